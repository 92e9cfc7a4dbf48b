"""What a model says of the next position: a point, or a distribution. All are in the world's own units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import Unsupported

Points = Float[Tensor, "trajectory position coordinate"]
Penalty = Callable[[Points], Float[Tensor, "trajectory position"]]


def squared(miss: Points) -> Float[Tensor, "trajectory position"]:
    return miss.square().mean(-1)


class Forecast:
    """A point forecast. Subclasses add a distribution around it."""

    def __init__(self, mean: Points) -> None:
        self.mean = mean
        """The prediction that analyses score and that rollouts feed back."""

    def loss(self, truth: Points, penalty: Penalty = squared) -> Float[Tensor, "trajectory position"]:
        """What training minimises: the `penalty` on a point's miss, or a distribution's own loss."""
        return penalty(self.mean - truth)

    def log_prob(self, truth: Points) -> Float[Tensor, "trajectory position"]:
        """The logarithm of the density at the truth, of all coordinates together."""
        raise Unsupported("This model's forecasts have no likelihood.")

    def sample(self, rng: torch.Generator) -> Points:
        raise Unsupported("This model's forecasts are points, so there is nothing to draw from.")


@dataclass(frozen=True)
class Bins:
    """`count` bins of equal width for each coordinate. The outer ones also take what lies beyond them."""

    low: Float[Tensor, "coordinate"]
    high: Float[Tensor, "coordinate"]
    count: int

    @property
    def width(self) -> Float[Tensor, "coordinate"]:
        return (self.high - self.low) / self.count

    @property
    def centres(self) -> Float[Tensor, "coordinate bin"]:
        return self.low[:, None] + self.width[:, None] * (torch.arange(self.count, device=self.low.device) + 0.5)

    def index(self, values: Float[Tensor, "*points coordinate"]) -> Tensor:
        return ((values - self.low) / self.width).floor().clamp(0, self.count - 1).long()


class Binned(Forecast):
    """A probability for each bin of each coordinate, spread evenly over the bin. Its loss is the cross-entropy."""

    def __init__(self, logits: Float[Tensor, "trajectory position coordinate bin"], bins: Bins) -> None:
        self.log_probabilities = logits.log_softmax(-1)
        self.bins = bins

    @cached_property
    def mean(self) -> Points:  # type: ignore[override]
        return (self.log_probabilities.exp() * self.bins.centres).sum(-1)

    def _of_bin(self, truth: Points) -> Points:
        return self.log_probabilities.gather(-1, self.bins.index(truth)[..., None])[..., 0]

    def loss(self, truth: Points, penalty: Penalty = squared) -> Tensor:
        return -self._of_bin(truth).mean(-1)

    def log_prob(self, truth: Points) -> Tensor:
        return (self._of_bin(truth) - self.bins.width.log()).sum(-1)

    def sample(self, rng: torch.Generator) -> Points:
        chance, within = torch.rand((2, *self.mean.shape), generator=rng).to(self.mean)
        passed = self.log_probabilities.exp().cumsum(-1)[..., :-1] < chance[..., None]
        return self.bins.low + (passed.sum(-1) + within) * self.bins.width


class Quantiles(Forecast):
    """Some quantiles of each coordinate, which say nothing of the tails. Its loss is the pinball loss."""

    def __init__(self, mean: Points, values: Float[Tensor, "*points level"], levels: Float[Tensor, "level"]) -> None:
        super().__init__(mean)
        self.values = values
        self.levels = levels

    def loss(self, truth: Points, penalty: Penalty = squared) -> Tensor:
        miss = truth[..., None] - self.values
        return torch.maximum(self.levels * miss, (self.levels - 1) * miss).mean((-1, -2))

    def sample(self, rng: torch.Generator) -> Points:
        """One of the quantiles, that of the level nearest to a uniform draw."""
        chance = torch.rand((*self.mean.shape, 1), generator=rng).to(self.mean)
        return self.values.gather(-1, (self.levels - chance).abs().argmin(-1, keepdim=True))[..., 0]
