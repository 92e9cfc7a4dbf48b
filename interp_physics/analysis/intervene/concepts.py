"""What erasure and steering share: which concepts they act on, and where."""

from collections.abc import Sequence

from jaxtyping import Bool, Float
from torch import Tensor

from interp_physics.analysis.core.linear import spread_of
from interp_physics.analysis.core.window import Sites, site_groups
from interp_physics.errors import InputError, Unsupported, unknown
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

Concepts = str | Sequence[str] | None


def concept_quantities(trajectories: Trajectories, concepts: Concepts) -> dict[str, tuple[str, ...]]:
    """The quantities of each concept; by default, of all that the world names and that vary."""
    world, few = trajectories.world, sampling.subsample(trajectories, 1000, 0)

    def varying(name: str) -> bool:
        return bool(spread_of(few.stack(world.group(world.concepts[name])).flatten(0, 1)).isfinite().any())

    names = [concepts] if isinstance(concepts, str) else concepts
    names = list(filter(varying, world.concepts)) if names is None else names
    if not names:
        refusal = Unsupported if concepts is None else InputError
        raise refusal(f"No concept was picked. The {world.name} world has: {', '.join(world.concepts) or 'none'}.")
    for name in set(names) - world.concepts.keys():
        raise unknown("concept", name, world.concepts)
    for name in (name for name in names if not varying(name)):
        raise InputError(f"{name!r} is the same in all these trajectories, so no direction stands for it.")
    return {name: world.group(world.concepts[name]) for name in names}


def usual(values: Float[Tensor, "row value"]) -> Bool[Tensor, "row"]:
    """All rows but the tenth farthest from the median. Force is so heavy-tailed that those would set any fit."""
    size = ((values - values.median(0).values) / spread_of(values)).norm(dim=1)
    return size <= size.quantile(0.9) * (1 + 1e-6)


def middle_site(model: Model) -> str:
    """The residual stream where a state has been computed, and the prediction has not yet been."""
    return model.residual_sites[max(0, len(model.residual_sites) - 2)]


def concept_sites(model: Model, sites: Sites) -> dict[str, list[str]]:
    """By default, the GNN's output and the middle of the residual stream."""
    default = ["gnn"] * bool(model.gnn_sites) + [middle_site(model)]
    groups = site_groups(model, default if sites is None else sites)
    for name in groups:
        if model.sites[groups[name][0]].axis("key"):
            raise InputError(f"{name} holds attention weights, which have no direction to erase or steer.")
    return groups
