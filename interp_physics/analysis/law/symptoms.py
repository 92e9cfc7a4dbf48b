"""How a prediction changes when the history does. None of this needs the true law.

Each measurement asks the model once more, on the trial's first rows, and only if it is read.
"""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from interp_physics.analysis.law.histories import Histories
from interp_physics.analysis.law.observed import positions_of
from interp_physics.analysis.law.pasts import pasts
from interp_physics.analysis.law.stencils import Field
from interp_physics.analysis.law.trial import HORIZON, Trial

_PAST = slice(None, -1)
_LAST = slice(-1, None)
_ALL = slice(None)
_DELAY = 2.7
"""Steps by which a shift puts on the clock of a driven world. A whole number might be the drive's period."""


class Symptoms:
    def __init__(self, trial: Trial, count: int) -> None:
        self.trial = trial
        self.rows = slice(count)
        self.kicked = trial.kicked[self.rows]
        self.kick = trial.kick[self.rows]
        self.counted = trial.counted[self.rows]

    def _change(self, changed: Histories) -> Tensor:
        """What changed histories do to the implied acceleration, times dt²."""
        return self.trial.subject(changed) - changed.coasting - self.trial.bend[self.rows]

    def _per_kick(self, change: Tensor) -> Tensor:
        length = self.trial.moments.length
        return length(change, self.counted) / length(self.kick, self.counted)

    @cached_property
    def _unkicked(self) -> tuple[Tensor, Tensor]:
        return self.trial.errors(self.trial.subject, 0, len(self.kicked))

    @property
    def unkicked_error(self) -> Tensor:
        """The error on the trajectories as they are, as a share of constant velocity's."""
        return torch.div(*self._unkicked)

    @property
    def unkicked_error_per_move(self) -> Tensor:
        return self._unkicked[0] / self.trial.moments.move[self.rows].norm(dim=-1)

    @cached_property
    def _past_moved(self) -> Tensor:
        return self._change(self.kicked.moved(_PAST, self.kick))

    @cached_property
    def inertia(self) -> Tensor:
        """The error in carrying a change of the last move on to the next, the last point held: 0 for any force of
        position, 1 for a model that reads only the last point, and 2 for a cubic."""
        return self._per_kick(self._past_moved)

    @cached_property
    def inertia_slope(self) -> Tensor:
        """That error along the change. Noise adds to `inertia`, and not to this."""
        return self.trial.moments.along(self._past_moved, self.kick, self.counted)

    @cached_property
    def noise(self) -> Tensor:
        """How much the answer changes when the very same question is asked again."""
        return self.trial.relative(self._change(self.kicked))

    @cached_property
    def uses_velocity(self) -> Tensor:
        """How far the prediction itself moves in that test."""
        return self._per_kick(self._past_moved - (self.trial.order - 1) * self.kick)

    @cached_property
    def true_inertia(self) -> float:
        """What `inertia` is for the true law, by its drag or other terms in the velocity."""
        if not self.trial.has_truth or self.trial.order == 1:
            return 0.0
        trial = self.trial
        position = trial.kicked.positions[:, -1]
        velocity = trial.kicked.last_move / trial.world.dt
        slower = velocity - trial.kick / trial.world.dt
        now = position.new_zeros(1)
        change = trial.true_field(position, slower, now) - trial.true_field(position, velocity, now)
        return float(self._per_kick(change[self.rows] * trial.world.dt**2).nanmedian())

    @cached_property
    def _other_past(self) -> Histories:
        """The same last two points after another past: one with no kick in it. Without a simulator it is their own
        past, a step later and slid back to meet them."""
        trial = self.trial
        if trial.order == 1:
            return pasts(trial.moments, [self.kicked.state[:, -1]], self.rows)[0]
        if trial.has_truth:
            (smooth,) = pasts(trial.moments, [trial.start[self.rows]], self.rows)
            return smooth.extended(self.kicked.state[:, _LAST])
        recorded = positions_of(trial.world, trial.moments.recorded(1, 1)[self.rows])
        later = torch.cat([self.kicked.positions[:, 1:-1], recorded], 1)
        slid = later - later[:, -1:] + self.kicked.positions[:, -2:-1]
        return replace(self.kicked, positions=torch.cat([slid, self.kicked.positions[:, _LAST]], 1))

    @cached_property
    def _other_past_change(self) -> Tensor:
        return self._change(self._other_past)

    @cached_property
    def memory(self) -> Tensor:
        """How much the past changes the implied acceleration. It is 0 for a function of the state."""
        return self.trial.relative(self._other_past_change)

    @cached_property
    def memory_slope(self) -> Tensor:
        """That change along the change of the last point before the state. Noise adds to `memory`, and not to this."""
        step = -1 - self.trial.order
        moved = self._other_past.positions[:, step] - self.kicked.positions[:, step]
        return self.trial.moments.along(self._other_past_change, moved, self.counted)

    @cached_property
    def long_memory(self) -> Tensor:
        """What the prediction does when all but the last `HORIZON` points are moved by five kicks."""
        return self.trial.relative(self._change(self.kicked.moved(slice(None, -HORIZON), 5 * self.kick)))

    def _change_by_law(self, changed: Histories, law: Field, delay: float = 0) -> Tensor:
        """What `_change` would be for a model with this law."""
        dt = self.trial.world.dt
        own = self.trial.kicked.positions[:, -2:]
        moved = torch.cat([changed.positions[:, -2:], own[len(changed) :]])

        def at(ends: Tensor, time: float) -> Tensor:
            return law(ends[:, 1], (ends[:, 1] - ends[:, 0]) / dt, ends.new_tensor([time]))

        return (at(moved, delay) - at(own, 0))[self.rows] * dt**self.trial.order

    @cached_property
    def _mirrored(self) -> tuple[Histories, Tensor]:
        changed = self.kicked.moved(_LAST, -2 * self.kick)
        return changed, self._change(changed)

    @cached_property
    def _shifted(self) -> tuple[Histories, Tensor]:
        changed = self.kicked.moved(_ALL, 5 * self.kick).delayed(_DELAY)
        return changed, self._change(changed)

    @cached_property
    def slip(self) -> Tensor:
        """In a first-order world, the share of a change of the last point that the next point fails to follow as the
        true one does. It is near 0 for any law like the true one, and near 1 for a constant prediction."""
        mirrored, change = self._mirrored
        true_change = self._change_by_law(mirrored, self.trial.true_field)
        return self.trial.moments.along(change - true_change, 2 * self.kick, self.counted)

    def _are_nothing(self, mirrored: Tensor, shifted: Tensor) -> bool:
        relative = self.trial.relative
        return bool(relative(mirrored).nanmean() < 0.001 and relative(shifted).nanmean() < 0.01)

    @property
    def blind(self) -> bool:
        """Whether the implied acceleration was fixed before the kick, wherever the kick or the whole path leads."""
        return self._are_nothing(self._mirrored[1], self._shifted[1])

    @property
    def truth_seems_blind(self) -> bool:
        """Whether the steps are so short that the true law would pass for `blind` too."""
        if not self.trial.has_truth:
            return False
        truth = self.trial.true_field
        mirrored = self._change_by_law(self._mirrored[0], truth)
        return self._are_nothing(mirrored, self._change_by_law(self._shifted[0], truth, _DELAY))

    def ignores_a_shift(self, law: Field | None) -> bool:
        """Whether a shift of the whole path changes the implied acceleration far less than it changes this law's,
        or with no law at hand, not at all."""
        shifted, change = self._shifted
        seen = self.trial.relative(change).nanmedian()
        if law is None:
            return bool(seen < 0.001)
        expected = self.trial.relative(self._change_by_law(shifted, law, _DELAY)).nanmedian()
        return bool(expected > 0.01 and seen < 0.2 * expected)

    def follows_the_kick(self, law: Field) -> bool:
        """Whether the opposite kick changes the implied acceleration about as it changes this law's."""
        mirrored, change = self._mirrored
        gain = self.trial.moments.along(change, self._change_by_law(mirrored, law), self.counted).nanmedian()
        return bool(0.5 < gain < 2)

    @cached_property
    def copies(self) -> bool:
        """Whether the predicted point, or the move to it, is one from the history, far beyond chance."""
        trial = self.trial
        positions = trial.kicked.positions
        now = positions[:, -1]
        for earlier, predicted in [
            (positions[:, :-2], trial.prediction),
            (positions.diff(dim=1)[:, :-2], trial.prediction - now),
        ]:
            nearest, by_chance = (
                ((earlier - point[:, None]) / trial.moments.unit).norm(dim=-1).amin(1).nanmedian()
                for point in (predicted, predicted + trial.kick)
            )
            if nearest < 0.1 * by_chance:
                return True
        return False

    def apart_from_momentum(self, bend: Tensor) -> tuple[float, Tensor]:
        """The share of the last move that a bend adds to the next, and the relative size of the rest of it."""
        move = self.trial.kicked.last_move
        share = float(self.trial.moments.along(bend, move, self.trial.counted).nanmedian())
        return share, self.trial.relative(bend - share * move)
