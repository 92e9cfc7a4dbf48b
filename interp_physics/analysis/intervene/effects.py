"""What a scan of the sites measures, and how a patch's effect is held against the effect that was expected."""

from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.statistics import Bootstrap, estimate, fraction_along
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.units import Units

Finding = Literal[
    "holds it", "folded in", "encoded", "output", "positions only", "not found", "unconfirmed", "not used"
]

_FEWEST_ROWS = 10


@dataclass(frozen=True)
class Scan:
    """What was found at one site."""

    finding: Finding
    draws: dict[str, Tensor]
    """By metric."""


def low(draws: Tensor) -> float:
    return estimate(draws)["low"]


def high(draws: Tensor) -> float:
    return estimate(draws)["high"]


def step_sizes(trajectories: Trajectories) -> Float[Tensor, "coordinate"]:
    """What each coordinate's differences are divided by, so that all count alike in any units."""
    return torch.tensor(Units.of(trajectories.observations, trajectories.positions).step, dtype=torch.float64)


@dataclass(frozen=True)
class Expected:
    """The change of each row's prediction that a patch should make: NaN where there is none to speak of."""

    change: Float[Tensor, "row coordinate"]
    bootstrap: Bootstrap

    def _medians(self, values: Tensor) -> Tensor:
        """A patch that ruins a prediction counts as infinitely far from what was expected."""
        defined = self.change.norm(dim=-1) > 0
        if defined.sum() < _FEWEST_ROWS:
            defined = torch.zeros_like(defined)
        return self.bootstrap.medians(values.nan_to_num(torch.inf).where(defined, torch.nan))

    def size(self, effect: Tensor) -> Float[Tensor, "draw"]:
        """The effect's length, as a multiple of the expected one."""
        return self._medians(effect.norm(dim=-1) / self.change.norm(dim=-1))

    def share(self, effect: Tensor) -> Float[Tensor, "draw"]:
        """How much of the expected change the effect makes: its gain, or 1 − (relative error)² if that is less.

        The gain alone would reward a large effect that happens to point the right way. The least is −1.
        """
        gain = self._medians(fraction_along(effect, self.change))
        return gain.minimum(1 - self.size(effect - self.change) ** 2).clamp_min(-1)
