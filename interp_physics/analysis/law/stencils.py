"""The ways in which a step of a model may stand for an equation of motion.

Three positions give a second difference, which is the acceleration only while a step bends little. A stencil says
which weighted mean of accelerations it is instead, and so keeps the fit of a formula linear in its terms.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

Rule = Literal["exact", "central", "backward", "exact, first order", "forward"]
SECOND_ORDER: tuple[Rule, ...] = ("exact", "central", "backward")
FIRST_ORDER: tuple[Rule, ...] = ("exact, first order", "forward")
_TIMES = (-1, -1 / 2, 0, 1 / 2, 1)
_WEIGHTS = (1 / 60, 4 / 15, 13 / 30, 4 / 15, 1 / 60)
"""Times in steps from the last point, and weights that average any quintic exactly under a triangle."""
_SIMPSON = (1 / 6, 2 / 3, 1 / 6)
Field = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From positions and velocities, both [point, row, coordinate], and the points' times in steps from the last one,
[point, 1], to what a law gives there."""


@dataclass(frozen=True)
class Stencil:
    """The claim that `implied` is the `weights`' mean of a law at `positions` and `velocities`."""

    rule: Rule
    weights: Float[Tensor, "point"]
    positions: Float[Tensor, "point row coordinate"]
    velocities: Float[Tensor, "point row coordinate"]
    times: Float[Tensor, "point 1"]
    implied: Float[Tensor, "row coordinate"]
    """The acceleration, or under a first-order rule the velocity."""

    def mean(self, field: Field) -> Float[Tensor, "row coordinate"]:
        return torch.tensordot(self.weights, field(self.positions, self.velocities, self.times), 1)


def _path(points: Tensor, dt: float, slope: Tensor | float, curve: Tensor | float) -> tuple[Tensor, Tensor]:
    """Positions and velocities on the path through the points whose a·dt² is a constant + slope·t + curve·t²."""
    before, now, after = points
    t = points.new_tensor(_TIMES)[:, None, None]
    bend = after - 2 * now + before - curve / 6
    move = (after - before) / 2 - slope / 6
    positions = now + move * t + bend * t**2 / 2 + slope * t**3 / 6 + curve * t**4 / 12
    return positions, (move + bend * t + slope * t**2 / 2 + curve * t**3 / 3) / dt


def _first_order_path(now: Tensor, after: Tensor, dt: float, field: Field | None) -> Stencil:
    """The trapezium rule; or with a `field` Simpson's, through the middle of the cubic that has the field's slopes."""
    rule: Rule = "exact, first order"
    ahead = (after - now) / dt
    ends = torch.stack([now, after])
    times = now.new_tensor([[0], [1 / 2], [1]])
    trapezium = Stencil(rule, now.new_tensor([0.5, 0.5]), ends, ahead.expand(2, -1, -1), times[::2], ahead)
    if field is None:
        return trapezium
    first, last = field(ends, trapezium.velocities, trapezium.times)
    positions = torch.stack([now, (now + after) / 2 + dt * (first - last) / 8, after])
    return Stencil(rule, now.new_tensor(_SIMPSON), positions, ahead.expand(3, -1, -1), times, ahead)


def stencil(rule: Rule, points: Float[Tensor, "3 row coordinate"], dt: float, field: Field | None = None) -> Stencil:
    """`points` are the last two positions and the predicted one.

    "exact" is for a model that solves its equation: the second difference is then the mean acceleration along the
    path, weighted by a triangle. The path is a parabola, which is right to fourth order like Numerov's rule, or
    with a `field` near the law a quartic, which is right to sixth. "central" and "backward" are for a model that
    adds a·dt² to constant velocity, and name the difference that it takes for the velocity.
    """
    before, now, after = points
    acceleration = (after - 2 * now + before) / dt**2
    central = (after - before) / (2 * dt)
    ahead = (after - now) / dt
    one = points.new_ones(1)
    present = points.new_zeros(1, 1)
    if rule == "central":
        return Stencil(rule, one, now[None], central[None], present, acceleration)
    if rule == "backward":
        return Stencil(rule, one, now[None], (now - before)[None] / dt, present, acceleration)
    if rule == "forward":
        return Stencil(rule, one, now[None], ahead[None], present, ahead)
    if rule == "exact, first order":
        return _first_order_path(now, after, dt, field)
    times = points.new_tensor(_TIMES)[:, None]
    positions, velocities = _path(points, dt, 0, 0)
    if field is not None:
        # The second round has better velocities to give the field.
        for _ in range(2):
            first, middle, last = field(positions[::2], velocities[::2], times[::2]) * dt**2
            positions, velocities = _path(points, dt, (last - first) / 2, (last - 2 * middle + first) / 2)
    return Stencil(rule, points.new_tensor(_WEIGHTS), positions, velocities, times, acceleration)
