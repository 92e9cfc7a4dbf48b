"""What the adapters of pretrained networks share."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.capabilities import Capability
from interp_physics.models.model import Model
from interp_physics.models.sites import SiteSpec
from interp_physics.worlds.base import World

FEWEST_STEPS = 3
"""In a window. Fewer do not show an acceleration."""


def positions_first(world: World) -> list[int]:
    """Every column of an observation, with those that are predicted at the front."""
    others = [column for column in range(world.d_observation) if column not in world.position_columns]
    return [*world.position_columns, *others]


def chosen_window(window: int | None, default: int, most: int, name: str) -> int:
    if most < FEWEST_STEPS:
        raise InputError(
            f"The context of {name} is too short: it holds {most} of this world's steps, and needs {FEWEST_STEPS}."
        )
    if window is None:
        return min(default, most)
    if type(window) is not int or not 1 <= window <= most:
        raise InputError(f"`window` must be from 1 to {most} steps, which fill the context of {name}, got {window!r}.")
    return window


class Pretrained(Model):
    """Around a network of transformers's kind, which can be built afresh from its config."""

    trained_elsewhere = True

    def __init__(
        self,
        network: Any,
        name: str,
        world: World,
        window: int,
        sites: Mapping[str, SiteSpec],
        capabilities: Collection[Capability],
    ) -> None:
        super().__init__(world, window, sites, ["re-initialisable", "distribution", *capabilities])
        self.network = network
        self.source_name = name
        self.eval()

    def fresh_network(self, seed: int) -> Any:
        """With the weights that its own library starts training from."""
        with seeds.isolated(seeds.derive(seed, "untrained")):
            network = type(self.network)(copy.deepcopy(self.network.config))
        return network.to(self.device, self.network.dtype).requires_grad_(False)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "model": f"hf:{self.source_name}", "window": self.window}
