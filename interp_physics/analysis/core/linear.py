"""Least squares from running sums: one float64 Gram matrix serves every target and ridge strength."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

_ROUNDING = 1e-11
"""Directions with less than this share of the largest variance hold only float32 rounding."""
CONSTANT = 1e-12
"""A float64 quantity whose spread is less than this share of its size holds only rounding."""
_BATCHES = 4
"""Threads share a batch of products better than they share one long, thin product."""


@dataclass(frozen=True)
class LinearMap:
    weights: Float[Tensor, "feature target"]
    bias: Float[Tensor, "target"]

    def __call__(self, x: Tensor) -> Tensor:
        return x.double() @ self.weights + self.bias


@dataclass(frozen=True)
class Ridges:
    """A linear map for each of some ridge strengths."""

    weights: Float[Tensor, "ridge feature target"]
    bias: Float[Tensor, "ridge target"]
    freedom: Float[Tensor, "ridge"]
    """The degrees of freedom that each fit uses."""

    def pick(self, strengths: Int[Tensor, "target"]) -> LinearMap:
        """Each target's map at its own strength, given by its index."""
        targets = torch.arange(len(strengths), device=strengths.device)
        return LinearMap(self.weights[strengths, :, targets].T, self.bias[strengths, targets])


def _upper_gram(rows: Tensor, width: int, band: int = 32) -> Tensor:
    """The first `width` rows of RᵀR, from the diagonal on, which skips much of a wide site's work."""
    gram = rows.new_zeros(width, rows.shape[1])
    batches = rows.unflatten(0, (_BATCHES, -1))
    for start in range(0, width, band):
        stop = min(start + band, width)
        gram[start:stop, start:] = (batches[..., start:stop].mT @ batches[..., start:]).sum(0)
    return gram


@dataclass(frozen=True)
class Moments:
    """Weighted means and covariances of features x and targets y. Those of two sets of rows add up to their union's."""

    weight: float
    x_mean: Float[Tensor, "feature"]
    y_mean: Float[Tensor, "target"]
    xx: Float[Tensor, "feature feature"]
    xy: Float[Tensor, "feature target"]
    yy: Float[Tensor, "target"]

    @classmethod
    def of(cls, x: Float[Tensor, "row feature"], y: Float[Tensor, "row target"], weights: Tensor | None = None) -> Self:
        count, width = x.shape
        padded = torch.zeros(count + -count % _BATCHES, width + y.shape[1], dtype=torch.float64, device=x.device)
        rows = padded[:count]
        rows[:, :width] = x
        rows[:, width:] = y
        weights = rows.new_ones(count) if weights is None else weights.to(rows)
        shares = weights / weights.sum()
        # Measured from the first row, a constant is exactly zero, however large it is.
        origin = rows[0].clone()
        mean = shares @ rows.sub_(origin)
        rows.sub_(mean).mul_(shares.sqrt()[:, None])
        gram = _upper_gram(padded, width)
        upper = gram[:, :width]
        x_mean, y_mean = (origin + mean).tensor_split([width])
        xx = upper.triu() + upper.triu(1).T
        return cls(float(weights.sum()), x_mean, y_mean, xx, gram[:, width:], rows[:, width:].square().sum(0))

    def __add__(self, other: "Moments") -> "Moments":
        share = other.weight / (self.weight + other.weight)
        between = share * (1 - share)
        dx = other.x_mean - self.x_mean
        dy = other.y_mean - self.y_mean
        return Moments(
            self.weight + other.weight,
            self.x_mean + share * dx,
            self.y_mean + share * dy,
            self.xx.lerp(other.xx, share).addr_(dx, dx, alpha=between),
            self.xy.lerp(other.xy, share).addr_(dx, dy, alpha=between),
            self.yy.lerp(other.yy, share) + between * dy**2,
        )

    def solve(self, ridges: Sequence[float]) -> Ridges:
        """Minimise mean squared error + ridge·|w|², with w on standardised features."""
        variance = self.xx.diagonal()
        varies = variance > _ROUNDING * (self.x_mean**2 + variance.max())
        scale = torch.where(varies, variance.rsqrt(), 0)
        values, vectors = torch.linalg.eigh(scale[:, None] * self.xx * scale)
        inverse = torch.where(values > _ROUNDING * values[-1], 1 / (values + values.new_tensor(ridges)[:, None]), 0)
        vectors = scale[:, None] * vectors
        weights = vectors @ (inverse[..., None] * (vectors.T @ self.xy))
        return Ridges(weights, self.y_mean - self.x_mean @ weights, 1 + (inverse * values).sum(1))

    def mean_squared_error(self, fitted: Ridges) -> Float[Tensor, "ridge target"]:
        w = fitted.weights
        offset = self.x_mean @ w + fitted.bias - self.y_mean
        return self.yy + (w * (self.xx @ w - 2 * self.xy)).sum(-2) + offset**2


def regress(x: Float[Tensor, "row feature"], y: Float[Tensor, "row target"], ridge: float = 0.0) -> LinearMap:
    fitted = Moments.of(x, y).solve([ridge])
    return LinearMap(fitted.weights[0], fitted.bias[0])


def spread_of(values: Float[Tensor, "row value"]) -> Float[Tensor, "value"]:
    """The standard deviation of float64 values, to divide by: infinite where they differ only by rounding."""
    spread = values.std(0, correction=0)
    return torch.where(spread > CONSTANT * values.abs().mean(0), spread, torch.inf)


def standardised(values: Float[Tensor, "row value"]) -> Float[Tensor, "row value"]:
    """Physical values, free of their units and offsets. A constant becomes zero."""
    values = values.double()
    return (values - values.mean(0)) / spread_of(values)


def directions(values: Tensor, held: Tensor, activations: Tensor) -> Float[Tensor, "value feature"]:
    """How the activations move with each value while `held` stays as it is, in float64."""
    values, held = (part.to(activations.device, torch.float64) for part in (values, held))
    weights = regress(standardised(torch.cat([values, held], -1)), activations).weights
    return weights[: values.shape[-1]] / spread_of(values)[:, None]
