"""One batched integrator for every world without a closed form. Each row keeps its own clock and step size."""

from collections.abc import Callable

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp_physics.errors import InputError

Slope = Callable[[Tensor, Tensor], Tensor]
"""From what moves and what is fixed, both [variable, row], to the rate of change of what moves."""
Allowed = Callable[[Tensor, Tensor], Tensor]
Jolt = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""From what moves and what is fixed in some rows, their numbers and the points that they have just reached, to what
moves on from there."""

TOLERANCE = 1e-8
MOST_TRIES_A_POINT = 200
_SHORTEST_STEP = 1e-4
_SUBSTEPS = (2, 4, 6, 8)


def _extrapolated(slope: Slope, y: Tensor, fixed: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Gragg's midpoint rule extrapolated to order 8 (Bulirsch and Stoer), and its distance from order 6."""
    first = slope(y, fixed)
    previous: list[Tensor] = []
    for level, count in enumerate(_SUBSTEPS):
        double = 2 * size / count
        before = y
        now = y.addcmul(first, double, value=0.5)
        for _ in range(count - 1):
            before, now = now, before.addcmul(slope(now, fixed), double)
        row = [now]
        for back, coarser in enumerate(previous, 1):
            row.append(torch.lerp(row[-1], coarser, 1 / (1 - (count / _SUBSTEPS[level - back]) ** 2)))
        previous = row
    return row[-1], (row[-1] - row[-2]).abs()


def integrate(
    slope: Slope,
    moving: Float[Tensor, "variable row"],
    fixed: Float[Tensor, "parameter row"],
    points: int,
    dt: float,
    allowed: Allowed | None = None,
    may_fail: bool = False,
    jolt: Jolt | None = None,
) -> tuple[Float[Tensor, "row point variable"], Bool[Tensor, "row"]]:
    """The state at `points` times `dt` apart, and which rows got there. A row stops once it is not `allowed`,
    or with `may_fail` once its steps shrink to nothing. The points that it did not reach are NaN."""
    y = moving
    rows = torch.arange(moving.shape[1], device=moving.device)
    states = y.new_full((len(rows), points, len(y)), torch.nan)
    states[:, 0] = y.T
    finished = torch.zeros_like(rows, dtype=torch.bool)
    point = torch.zeros_like(rows)
    left = torch.full_like(y[0], dt)
    size = torch.full_like(y[0], dt)
    for _ in range(MOST_TRIES_A_POINT * points):
        fits = torch.ones_like(rows, dtype=torch.bool) if allowed is None else allowed(y, fixed)
        if may_fail:
            fits = fits & (size > _SHORTEST_STEP * dt)
        finished[rows] = fits
        going = fits & (point < points - 1)
        if not going.all():
            y, fixed, rows, point, left, size = (part[..., going] for part in (y, fixed, rows, point, left, size))
        if not len(rows):
            return states, finished
        # Equal steps to the next point leave no sliver at the end.
        parts = (left / size).ceil()
        tried = left / parts
        new, miss = _extrapolated(slope, y, fixed, tried)
        error = (miss / (y.abs() + new.abs() + 1e-300)).amax(0).nan_to_num(1.0) / TOLERANCE
        good = error <= 1
        y = torch.where(good, new, y)
        size = tried * (0.9 * error ** (-1 / 7)).clamp(0.2, 4)
        arrived = good & (parts == 1)
        left = torch.where(arrived, dt, left - good * tried)
        point = point + arrived
        if jolt is not None:
            y[:, arrived] = jolt(y[:, arrived], fixed[:, arrived], rows[arrived], point[arrived])
        states[rows[arrived], point[arrived]] = y.T[arrived]
    if may_fail:
        finished[rows] = False
        return states, finished
    raise InputError(
        f"The motion cannot be integrated past step {int(point.min())}: its law is NaN or singular there, "
        f"or changes over {MOST_TRIES_A_POINT} times within dt = {dt:g}. Soften it, or shorten dt."
    )
