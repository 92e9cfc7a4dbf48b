"""A model of the benchmark, with the right answers about its force."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from interp_physics import seeds
from interp_physics.analysis.law.uses import USED_BY_VERDICT
from interp_physics.known.trained import training_set
from interp_physics.models.adapters.wrap import wrap
from interp_physics.models.model import Model
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

Make = Callable[[Trajectories, int], nn.Module]
"""From training trajectories and a seed to a module."""

TRAJECTORIES = 400
_HOLDS = "+"
_CARRIES = "!"
_EITHER = "?"


@dataclass(frozen=True)
class KnownModel:
    """A model, trajectories to judge it on, and the right answers. A site in none of the lists is open to dispute."""

    name: str
    model: Model
    trajectories: Trajectories
    law: str
    """What `force_law` should say."""
    sites: tuple[str, ...]
    """Where the force is held, and read."""
    carriers: tuple[str, ...]
    """Where it is held, and never read."""
    others: tuple[str, ...]
    """Sites that have only positions, a hidden parameter, the prediction, or a lawless model's workings."""
    trained: bool

    @property
    def used(self) -> str:
        return USED_BY_VERDICT[self.law]


@dataclass(frozen=True)
class Case:
    name: str
    """It starts with "learned" if the model has trained weights."""
    world: World
    law: str
    marked_sites: str
    """In order. "+" marks one that holds the force, "!" an unread carrier, and "?" one that is open to dispute."""
    make: Make
    context: int = 8

    @property
    def trained(self) -> bool:
        return self.name.startswith("learned")

    def build(self, seed: int) -> KnownModel:
        data = training_set(self.world, seed)
        with seeds.isolated(seeds.derive(seed, "known weights")):
            module = self.make(data, seed)
        marks = {site.lstrip(_HOLDS + _CARRIES + _EITHER): site[0] for site in self.marked_sites.split()}
        model = wrap(module, self.world, list(marks), context=self.context)
        if not self.trained:
            # It has no weights to draw afresh, so its untrained control would be the model itself.
            model.declared -= {"re-initialisable"}
        return KnownModel(
            name=self.name,
            model=model,
            trajectories=self.world.sample(TRAJECTORIES, seeds.derive(seed, "known test")),
            law=self.law,
            sites=tuple(site for site, mark in marks.items() if mark == _HOLDS),
            carriers=tuple(site for site, mark in marks.items() if mark == _CARRIES),
            others=tuple(site for site, mark in marks.items() if mark.isalpha()),
            trained=self.trained,
        )
