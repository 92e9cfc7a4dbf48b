"""What erasure, steering, alignment and location share: which concepts they act on, and where."""

from collections.abc import Sequence
from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp_physics.analysis.core.linear import regress, spread_of, standardised
from interp_physics.analysis.core.names import listed
from interp_physics.analysis.core.window import Sites, site_groups
from interp_physics.errors import InputError, Unsupported, unknown
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

Concepts = str | Sequence[str] | None
"""Names of the world's concepts, of groups of quantities, or of single quantities."""
Held = Literal["position", "move", "both"]

_ONLY_A_POSITION = 0.999
_ONLY_A_VELOCITY = 0.9
"""Shares of a quantity's variance. A true velocity differs from the last move by half a step's acceleration."""


def quantities_of(trajectories: Trajectories, name: str) -> tuple[str, ...]:
    """A user's label comes first, then the world's concepts, its groups and its quantities."""
    world = trajectories.world
    if name in trajectories.labels:
        return (name,)
    if name in world.concepts or name in world.groups:
        return world.group(world.concepts.get(name, name))
    measured = trajectories[:1].quantities
    if name in measured:
        return (name,)
    components = tuple(f"{name}_{coordinate}" for coordinate in world.position_names)
    if all(component in measured for component in components):
        return components
    raise unknown("concept", name, dict.fromkeys([*world.concepts, *world.groups, *measured]))


def varies(trajectories: Trajectories, name: str) -> bool:
    values = sampling.subsample(trajectories, 1000, 0).stack(quantities_of(trajectories, name))
    return bool(spread_of(values.flatten(0, 1)).isfinite().any())


def hides_parameters(trajectories: Trajectories) -> bool:
    world = trajectories.world
    return world.can("motion") and any(varies(trajectories, name) for name in world.parameters)


def _default_concepts(trajectories: Trajectories) -> list[str]:
    world = trajectories.world
    if not world.concepts:
        raise Unsupported(f"No concept was picked. The {world.name} world has: none.")
    names = [name for name in world.concepts if varies(trajectories, name)]
    if not names:
        raise Unsupported(f"None of the concepts varies in these trajectories: {', '.join(world.concepts)}.")
    return names


def check_concepts(trajectories: Trajectories, names: list[str]) -> None:
    world = trajectories.world
    if not names:
        raise InputError(f"No concept was picked. The {world.name} world has: {', '.join(world.concepts) or 'none'}.")
    for name in names:
        if not varies(trajectories, name):
            raise InputError(f"{name!r} is the same in all these trajectories, so no direction stands for it.")


def concept_quantities(trajectories: Trajectories, concepts: Concepts) -> dict[str, tuple[str, ...]]:
    """The quantities of each concept; by default, of all that the world lists and that vary."""
    if concepts is None:
        names = _default_concepts(trajectories)
    else:
        names = listed(concepts)
        check_concepts(trajectories, names)
    return {name: quantities_of(trajectories, name) for name in names}


def usual(values: Float[Tensor, "row value"]) -> Bool[Tensor, "row"]:
    """All rows but the tenth farthest from the median. Force is so heavy-tailed that those would set any fit."""
    size = ((values - values.median(0).values) / spread_of(values)).norm(dim=1)
    return size <= size.quantile(0.9) * (1 + 1e-6)


def held_beside(values: Float[Tensor, "row value"], position: Tensor, move: Tensor) -> Held:
    """What can stay as it is while a quantity changes: the last two positions, unless it is made of them."""
    values = standardised(values)

    def explained(known: Tensor) -> Tensor:
        known = standardised(known)
        return 1 - (values - regress(known, values)(known)).square().sum() / values.square().sum()

    if explained(position) > _ONLY_A_POSITION:
        return "move"
    return "position" if explained(move) > _ONLY_A_VELOCITY else "both"


def held_values(held: Held, position: Tensor, move: Tensor) -> Tensor:
    return torch.cat({"position": [position], "move": [move], "both": [position, move]}[held], -1)


def middle_site(model: Model) -> str:
    """The residual stream where a state has been computed, and the prediction has not yet been."""
    return model.residual_sites[max(0, len(model.residual_sites) - 2)]


def concept_sites(model: Model, sites: Sites) -> dict[str, list[str]]:
    """By default, the GNN's output and the middle of the residual stream."""
    if sites is None:
        sites = ["gnn", middle_site(model)] if model.gnn_sites else [middle_site(model)]
    groups = site_groups(model, sites)
    for name in groups:
        if model.sites[groups[name][0]].axis("key"):
            raise InputError(f"{name} holds attention weights, which have no direction to erase, steer or locate.")
    return groups
