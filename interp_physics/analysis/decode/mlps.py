"""Many small MLPs, trained side by side as one batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp_physics import seeds

_HIDDEN = 64
_BATCH = 128
_STEPS = 600
_CHECK_EVERY = 25
_PATIENCE = 6
_ROWS_AT_ONCE = 256
_ROWS_WHITENED = 2048


@dataclass(frozen=True)
class Layout:
    """One fold's turn: the rows to fit on in random order, then those to choose on, then the fold's own."""

    order: Int[Tensor, "row"]
    fit: int
    choose: int
    """Where the choosing rows end."""

    @property
    def fitting(self) -> Int[Tensor, "row"]:
        return self.order[: self.fit]


def standardiser(fitting: Float[Tensor, "row feature"]) -> Callable[[Tensor], Tensor]:
    """It gives float64. A feature that holds only float32 rounding becomes zero."""
    fitting = fitting.to(torch.float64, copy=True)
    mean = fitting.mean(0)
    spread = fitting.std(0)
    spread = torch.where(spread > 1e-6 * fitting.abs_().mean(0), spread, math.inf)
    return lambda x: x.to(torch.float64, copy=True).sub_(mean).div_(spread)


def whiten(x: Float[Tensor, "row feature"], layout: Layout, out: Float[Tensor, "row feature"]) -> None:
    """Write the rows to `out` in the layout's order.

    Decorrelated inputs train in far fewer steps. The floor keeps the weakest directions from blowing up, and the
    clamp keeps a row that is unlike any fitted one from doing so.
    """
    standardise = standardiser(x[layout.fitting])
    fitting = standardise(x[layout.fitting])
    variances, axes = torch.linalg.eigh(fitting.T @ fitting / layout.fit)
    scale = (variances.clamp_min(0) + 1e-2).rsqrt()
    size = (variances * scale**2).sum().clamp_min(1e-12).sqrt()
    scaled_axes = axes * scale * 2 / size
    for rows, part in zip(layout.order.split(_ROWS_WHITENED), out.split(_ROWS_WHITENED), strict=True):
        # Turning back from the axes leaves nothing to their signs and order, which rounding decides.
        part.copy_(standardise(x[rows]) @ scaled_axes @ axes.T)
    out.clamp_(out[: layout.fit].amin(0), out[: layout.fit].amax(0))


def train_mlps(
    x: Float[Tensor, "probe row feature"],
    y: Float[Tensor, "probe target row"],
    weights: Float[Tensor, "row"],
    layout: Layout,
    seed: int,
) -> Float[Tensor, "probe target row"]:
    """Predictions for the rows that are not fitted. Each target keeps those of its best step on the choosing rows.

    Rows lie along the last axis, since a product whose last axis is a few targets is three times slower.
    """
    fit = layout.fit
    choose = layout.choose
    probes, _, width = x.shape
    first = torch.randn(width, _HIDDEN, generator=seeds.generator(seed, "mlp probes")).T / 4
    targets = y.shape[1]
    zeros = [torch.zeros(probes, *shape) for shape in [(_HIDDEN, 1), (targets, _HIDDEN), (targets, 1)]]
    w1, b1, w2, b2 = parameters = [w.to(x.device) for w in (first.repeat(probes, 1, 1), *zeros)]
    optimizer = torch.optim.Adam(parameters, fused=True)

    def forward(rows: Tensor) -> tuple[Tensor, Tensor]:
        hidden = torch.baddbmm(b1, w1, rows.mT).relu_()
        return hidden, torch.baddbmm(b2, w2, hidden)

    def guesses(rows: Tensor) -> Tensor:
        return torch.cat([forward(part)[1] for part in rows.split(_ROWS_AT_ONCE, 1)], 2).clamp_(lowest, highest)

    def choosing_error(guess: Tensor) -> Tensor:
        return ((guess - y[..., fit:choose]).square() * weights[fit:choose]).mean(2, keepdim=True)

    lowest, highest = y[..., :fit].aminmax(dim=2, keepdim=True)
    best = torch.zeros_like(y[..., fit:])
    least = choosing_error(best[..., : choose - fit])
    waited = 0
    for step in range(_STEPS):
        start = step * _BATCH % max(1, fit - _BATCH)
        rows = slice(start, min(start + _BATCH, fit))
        hidden, guess = forward(x[:, rows])
        # The gradients are written out, since autograd's bookkeeping would cost more than these products.
        miss = guess.sub_(y[..., rows]).mul_(weights[rows])
        w2.grad = miss @ hidden.mT
        b2.grad = miss.sum(2, keepdim=True)
        back = (w2.mT @ miss).mul_(hidden.sign_())
        w1.grad = back @ x[:, rows]
        b1.grad = back.sum(2, keepdim=True)
        optimizer.param_groups[0]["lr"] = 2e-2 * min((step + 1) / 20, 1 - step / _STEPS)
        optimizer.step()
        if (step + 1) % _CHECK_EVERY == 0:
            guess = guesses(x[:, fit:])
            error = choosing_error(guess[..., : choose - fit])
            waited = 0 if (error < least).any() else waited + 1
            best = torch.where(error < least, guess, best)
            least = torch.minimum(error, least)
            if waited == _PATIENCE:
                break
    return best
