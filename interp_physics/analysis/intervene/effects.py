"""What a scan of the sites measures, and how a patch's effect is held against the effect that was expected."""

from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.linear import Moments
from interp_physics.analysis.core.statistics import Bootstrap, estimate, fraction_along
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.units import Units

Finding = Literal["holds it", "folded in", "output", "positions only", "not found", "unconfirmed", "not used"]

_FEWEST_ROWS = 10
_MUCH_BETTER, _EXACT = 0.2, 0.002
"""A read-out is better if its error is this share of another's. None is below this share of a bend."""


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


@dataclass(frozen=True)
class Motion:
    """The last two positions of some rows and the model's prediction, in `step_sizes`."""

    before: Tensor
    now: Tensor
    prediction: Tensor

    @property
    def bend(self) -> Tensor:
        """What the model adds to constant velocity."""
        return self.prediction - 2 * self.now + self.before

    @classmethod
    def joined(cls, parts: list["Motion"]) -> "Motion":
        return cls(*(torch.cat(values) for values in zip(*(vars(part).values() for part in parts), strict=True)))

    def merged_in(self, activations: Float[Tensor, "row feature"]) -> Finding:
        """Whether a site keeps the bend apart from the motion, or has only their sum.

        A sum gives the prediction linearly, and neither of its terms. With the position beside it, it is a state
        into which the force has been folded. Alone, it is the model's output.
        """
        rows = activations.isfinite().all(1) & self.prediction.isfinite().all(1)
        if not rows.any():
            return "holds it"
        sizes = self.bend[rows].norm(dim=-1)
        sizes = sizes.clamp_min(max(float(sizes.median()), 1e-6))
        straight_on = 2 * self.now - self.before
        targets = [self.prediction, self.prediction - self.now, straight_on, self.now - self.before, self.bend]
        wanted = torch.cat(targets, -1)[rows]
        fitted = Moments.of(activations[rows], wanted, sizes**-2).solve([0.0])
        misses = activations[rows].double() @ fitted.weights[0] + fitted.bias[0] - wanted
        errors = (misses.unflatten(1, (len(targets), -1)).norm(dim=-1) / sizes[:, None]).median(0).values
        sums, terms = (errors + _EXACT).tensor_split([2])
        is_read = sums < _MUCH_BETTER * terms.min()
        if is_read.all():
            return "folded in"
        return "output" if is_read.any() else "holds it"
