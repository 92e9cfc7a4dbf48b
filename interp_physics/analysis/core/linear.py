"""Least squares from running sums: one float64 Gram matrix serves every target and ridge strength."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

_ROUNDING = 1e-11
"""Directions with less than this share of the largest variance hold only float32 rounding."""
_CONSTANT = 1e-12
"""A float64 quantity whose spread is less than this share of its size holds only rounding."""
_BATCHES = 4
"""Threads share a batch of products better than they share one long, thin product."""


@dataclass(frozen=True)
class LinearMap:
    weights: Float[Tensor, "*ridge feature target"]
    bias: Float[Tensor, "*ridge target"]

    def __call__(self, x: Tensor) -> Tensor:
        return x.double() @ self.weights + self.bias


def _upper_gram(rows: Tensor, width: int, band: int = 32) -> Tensor:
    """The first `width` rows of RᵀR, from the diagonal on, which skips much of a wide site's work."""
    gram, batches = rows.new_zeros(width, rows.shape[1]), rows.unflatten(0, (_BATCHES, -1))
    for start in range(0, width, band):
        stop = min(start + band, width)
        gram[start:stop, start:] = (batches[..., start:stop].mT @ batches[..., start:]).sum(0)
    return gram


class Moments:
    """Sums of products, taken about the first batch's mean so that large means cost no precision."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, x: Float[Tensor, "row feature"], y: Float[Tensor, "row target"]) -> "Moments":
        if not self.count:
            self.x_origin, self.y_origin = x.double().mean(0), y.double().mean(0)
        count, width = x.shape
        rows = self.x_origin.new_empty(count + -count % _BATCHES, width + y.shape[1])
        rows[:count, :width], rows[:count, width:], rows[count:] = x, y, 0
        rows[:count] -= torch.cat([self.x_origin, self.y_origin])
        totals, gram = rows.sum(0), _upper_gram(rows, width)
        sums = [totals[:width], totals[width:], gram[:, :width], gram[:, width:], rows[:, width:].square_().sum(0)]
        self.sums: list[Tensor] = [a + b for a, b in zip(self.sums, sums, strict=True)] if self.count else sums
        self.count += count
        return self

    def centred(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The means of x and y, Cov(x, x), Cov(x, y) and Var(y)."""
        x, y, xx, xy, yy = (total / self.count for total in self.sums)
        xx = xx.triu() + xx.triu(1).T
        return x + self.x_origin, y + self.y_origin, xx - x.outer(x), xy - x.outer(y), yy - y**2

    def solve(self, ridges: Sequence[float]) -> LinearMap:
        """Minimise mean squared error + ridge·|w|², with w on standardised features."""
        x_mean, y_mean, xx, xy, _ = self.centred()
        variance = xx.diagonal()
        varies = variance > _ROUNDING * (x_mean**2 + variance.max())
        scale = torch.where(varies, variance.rsqrt(), 0)
        values, vectors = torch.linalg.eigh(scale[:, None] * xx * scale)
        inverse = torch.where(values > _ROUNDING * values[-1], 1 / (values + xx.new_tensor(ridges)[:, None]), 0)
        vectors = scale[:, None] * vectors
        weights = vectors @ (inverse[..., None] * (vectors.T @ xy))
        return LinearMap(weights, y_mean - x_mean @ weights)

    def mean_squared_error(self, fitted: LinearMap) -> Float[Tensor, "*ridge target"]:
        x_mean, y_mean, xx, xy, yy = self.centred()
        w = fitted.weights
        return yy + (w * (xx @ w - 2 * xy)).sum(-2) + (x_mean @ w + fitted.bias - y_mean) ** 2


def regress(x: Float[Tensor, "row feature"], y: Float[Tensor, "row target"], ridge: float = 0.0) -> LinearMap:
    fitted = Moments().add(x, y).solve([ridge])
    return LinearMap(fitted.weights[0], fitted.bias[0])


def spread_of(values: Float[Tensor, "row value"]) -> Float[Tensor, "value"]:
    """The standard deviation of float64 values, to divide by: infinite where they differ only by rounding."""
    spread = values.std(0, correction=0)
    return torch.where(spread > _CONSTANT * values.abs().mean(0), spread, torch.inf)


def standardised(values: Float[Tensor, "row value"]) -> Float[Tensor, "row value"]:
    """Physical values, free of their units and offsets. A constant becomes zero."""
    values = values.double()
    return (values - values.mean(0)) / spread_of(values)


def directions(values: Tensor, held: Tensor, activations: Tensor) -> Float[Tensor, "value feature"]:
    """How the activations move with each value while `held` stays as it is, in float64."""
    values, held = (part.to(activations.device, torch.float64) for part in (values, held))
    weights = regress(standardised(torch.cat([values, held], -1)), activations).weights
    return weights[: values.shape[-1]] / spread_of(values)[:, None]
