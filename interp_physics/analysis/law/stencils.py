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
Field = Callable[[Tensor, Tensor], Tensor]
"""From positions and velocities, both [point, row, coordinate], to accelerations of that shape."""


@dataclass(frozen=True)
class Stencil:
    """The claim that `implied` is the `weights`' mean of a law at `positions` and `velocities`."""

    rule: Rule
    weights: Float[Tensor, "point"]
    positions: Float[Tensor, "point row coordinate"]
    velocities: Float[Tensor, "point row coordinate"]
    implied: Float[Tensor, "row coordinate"]
    """The acceleration, or under a first-order rule the velocity."""

    def mean(self, field: Field) -> Float[Tensor, "row coordinate"]:
        return torch.tensordot(self.weights, field(self.positions, self.velocities), 1)


def stencil(rule: Rule, points: Float[Tensor, "3 row coordinate"], dt: float, field: Field | None = None) -> Stencil:
    """`points` are the last two positions and the predicted one.

    "exact" is for a model that solves its equation: Numerov's weights, which are right to fourth order. A `field`
    near the law gives the jerk, and with it velocities of that order too. "central" and "backward" are for a model
    that adds a·dt² to constant velocity, and name the difference that it takes for the velocity.
    """
    before, now, after = points
    acceleration = (after - 2 * now + before) / dt**2
    central = (after - before) / (2 * dt)
    ahead = (after - now) / dt
    one = points.new_ones(1)
    if rule == "central":
        return Stencil(rule, one, now[None], central[None], acceleration)
    if rule == "backward":
        return Stencil(rule, one, now[None], (now - before)[None] / dt, acceleration)
    if rule == "forward":
        return Stencil(rule, one, now[None], ahead[None], ahead)
    if rule == "exact, first order":
        return Stencil(rule, points.new_tensor([0.5, 0.5]), points[1:], ahead.expand(2, -1, -1), ahead)
    velocities = torch.stack([central - acceleration * dt, central, central + acceleration * dt])
    if field is not None:
        first, _, last = field(points, velocities)
        jerk = (last - first) / (2 * dt)
        velocities = velocities + points.new_tensor([1 / 3, -1 / 6, 1 / 3])[:, None, None] * jerk * dt**2
    return Stencil(rule, points.new_tensor([1, 10, 1]) / 12, points, velocities, acceleration)
