"""The trial: kick a trajectory at step s, show the model one step more, and ask for the next.

The last two points give the whole state, and all that came before them misleads. In a first-order world, the last
point alone gives it.
"""

from collections.abc import Callable
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.law import observed
from interp_physics.analysis.law.histories import Histories, Subject
from interp_physics.analysis.law.moments import Moments
from interp_physics.analysis.law.observed import positions_of
from interp_physics.analysis.law.stencils import FIRST_ORDER, SECOND_ORDER, Rule, Stencil, stencil

HORIZON = 8
"""The most steps after a kick at which a model is asked."""


class Trial:
    """Recorded trajectories need no simulator: any displaced last point is the result of some kick."""

    def __init__(self, subject: Subject, moments: Moments, seed: int) -> None:
        self.subject = subject
        self.moments = moments
        self.world = moments.past.world
        self.has_truth = self.world.can("motion")
        self.order = self.world.law_order
        self.rules = SECOND_ORDER if self.order == 2 else FIRST_ORDER
        """The ways in which a step may stand for the world's law. The first is that of an exact solver."""
        self.kick = moments.kicks(seed)
        """How far the kick moves the last point."""
        if self.has_truth:
            path = self.path(2)
            self.start = path[:, 0]
            self.kicked = moments.past.extended(path[:, 1:2])
        else:
            path = moments.recorded(0, 2)
            self.kicked = moments.past.extended(path[:, 1:2]).moved(slice(-1, None), self.kick)
        self.true_points = positions_of(self.world, path).movedim(1, 0)
        """The three positions from the kick on; without a simulator, those of the recording itself."""
        self.counted = self.world.free_flight(path[:, :2]).all(1) & self.true_points.isfinite().all(0)
        """The coordinates of the bodies that touch nothing during those two steps."""
        self.true_bend = self._last_bend(self.true_points)
        self.yardstick = moments.yardstick(self.true_bend, self.counted)
        self.prediction = subject(self.kicked)
        self.bend = self.prediction - self.kicked.coasting

    def path(self, steps: int) -> Float[Tensor, "row step state"]:
        """The true state at the kick, and so many after it."""
        world = self.world
        state = self.moments.past.state[:, -1]
        if self.order == 2:
            return world.states_from(observed.kicked(world, state, self.kick), steps)
        # A first-order world has no velocity of its own to change, so the next state itself is moved.
        moved = observed.shifted(world, world.states_from(state, 1)[:, 1], self.kick)
        return torch.cat([state[:, None], world.states_from(moved, steps - 1)], 1)

    def _last_bend(self, points: Float[Tensor, "3 row coordinate"]) -> Float[Tensor, "row coordinate"]:
        before, now, after = points
        return after - 2 * now + before if self.order == 2 else after - now

    def relative(self, difference: Float[Tensor, "row coordinate"]) -> Float[Tensor, "row"]:
        """A difference of positions in the first rows, as a share of what the force does in one step."""
        rows = slice(len(difference))
        return self.moments.length(difference, self.counted[rows]) / self.yardstick[rows]

    @property
    def points(self) -> Float[Tensor, "3 row coordinate"]:
        """The last two positions, and the model's prediction."""
        return torch.stack([self.kicked.positions[:, -2], self.kicked.positions[:, -1], self.prediction])

    @cached_property
    def _steady_field(self) -> observed.TrueField:
        return observed.TrueField(self.world, self.kicked.state[:, -1])

    def true_field(self, positions: Tensor, velocities: Tensor, times: Tensor) -> Tensor:
        """The world's law as a `Field`, with each row's own parameters."""
        world = self.world
        state = world.later(self.kicked.state[:, -1], times)
        if self.order == 1:
            state = state.expand(*positions.shape[:-1], -1)
            return world.law_at(observed.shifted(world, state, positions - positions_of(world, state)))
        field = self._steady_field if world.time_column is None else observed.TrueField(world, state)
        return field(positions, velocities)

    def _miss(self, read: Stencil) -> Tensor:
        return (read.implied - read.mean(self.true_field)) * self.world.dt**self.order

    @cached_property
    def misses(self) -> dict[Rule, Tensor]:
        """How far the prediction is from the true law's under each rule for a step, the nearest rule first."""
        misses = {rule: self._miss(stencil(rule, self.points, self.world.dt)) for rule in self.rules[1:]}
        misses = {self.rules[0]: self.prediction - self.true_points[-1], **misses}
        return dict(sorted(misses.items(), key=lambda item: float(self.relative(item[1]).nanmedian())))

    @property
    def miss(self) -> Float[Tensor, "row coordinate"]:
        """A model that steps coarsely with the true force still has the true law, so the nearest rule counts."""
        return next(iter(self.misses.values()))

    def unresolved(self, with_field: bool) -> float:
        """The error of the exact stencil on the true path. It limits what a formula can show when dt is large."""
        if not self.has_truth:
            return 0.0
        read = stencil(self.rules[0], self.true_points, self.world.dt, self.true_field if with_field else None)
        return float(self.relative(self._miss(read)).nanquantile(0.75))

    def _after(self, k: int, count: int) -> tuple[Histories, Tensor]:
        """The first histories k steps after the kick, and the true states about their end. At 0 there is no kick."""
        past = self.moments.past[:count]
        if k:
            path = self._kicked_path[:count, : k + 2]
        elif self.has_truth:
            path = self.world.states_from(past.state[:, -1], 2)
        else:
            path = self.moments.recorded(0, 2)[:count]
        return past.extended(path[:, 1:-1]), path[:, -3:]

    @cached_property
    def _kicked_path(self) -> Tensor:
        return self.path(HORIZON + 1)

    def errors(self, predictor: Callable[[Histories], Tensor], k: int, count: int) -> tuple[Tensor, Tensor]:
        """The lengths of a predictor's errors k steps after the kick in the first rows, and their yardsticks."""
        shown, path = self._after(k, count)
        points = positions_of(self.world, path).movedim(1, 0)
        counted = self.world.free_flight(path[:, :2]).all(1)
        lengths = self.moments.length(predictor(shown) - points[-1], counted)
        return lengths, self.moments.yardstick(self._last_bend(points), counted)
