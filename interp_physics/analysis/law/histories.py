"""What a model is shown: stretches of trajectories that end at chosen steps, and changed copies of them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp_physics.analysis.behaviour.accuracy import next_steps
from interp_physics.analysis.law.observed import positions_of
from interp_physics.models.model import Model
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories


def around(values: Tensor, rows: Tensor, steps: Tensor, first: int, last: int) -> Tensor:
    """For each row, the values from `first` to `last` steps after its step. Past either end, the end is repeated."""
    wanted = (steps[:, None] + torch.arange(first, last + 1)).clamp(0, values.shape[1] - 1)
    return values[rows[:, None], wanted].cpu().double()


@dataclass(frozen=True)
class Histories:
    """They are lined up at their last step, and a short one is padded at its start. All is float64."""

    world: World
    state: Float[Tensor, "row step state"]
    positions: Float[Tensor, "row step coordinate"]
    """What the model is shown in place of the state's own positions."""
    lengths: Int[Tensor, "row"]
    graph_offset: Float[Tensor, "row step coordinate"] | None = None

    @classmethod
    def ending_at(cls, trajectories: Trajectories, rows: Tensor, steps: Tensor, width: int) -> Self:
        state = around(trajectories.state, rows, steps, 1 - width, 0)
        offset = trajectories.graph_offset
        if offset is not None:
            offset = around(offset, rows, steps, 1 - width, 0)
        positions = positions_of(trajectories.world, state)
        return cls(trajectories.world, state, positions, (steps + 1).clamp_max(width), offset)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        offset = None if self.graph_offset is None else self.graph_offset[rows]
        return type(self)(self.world, self.state[rows], self.positions[rows], self.lengths[rows], offset)

    @property
    def last_move(self) -> Tensor:
        return self.positions[:, -1] - self.positions[:, -2]

    @property
    def straight_on(self) -> Tensor:
        """The prediction of constant velocity."""
        return self.positions[:, -1] + self.last_move

    @property
    def coasting(self) -> Tensor:
        """The next point if the law gave nothing: straight on, or in a first-order world the last point again."""
        return self.straight_on if self.world.law_order == 2 else self.positions[:, -1]

    def cubic(self) -> Tensor:
        """The prediction of a cubic through the last four points, which is accurate on any smooth path."""
        return self.positions.new_tensor([-1, 4, -6, 4]) @ self.positions[:, -4:]

    def extended(self, later: Float[Tensor, "row step state"]) -> Self:
        offset = self.graph_offset
        if offset is not None:
            offset = torch.cat([offset, offset[:, -1:].expand(-1, later.shape[1], -1)], 1)
        state = torch.cat([self.state, later], 1)
        positions = torch.cat([self.positions, positions_of(self.world, later)], 1)
        return type(self)(self.world, state, positions, self.lengths + later.shape[1], offset)

    def moved(self, steps: slice, by: Float[Tensor, "row coordinate"]) -> Self:
        positions = self.positions.clone()
        positions[:, steps] += by[:, None]
        return replace(self, positions=positions)

    def delayed(self, steps: float) -> Self:
        return replace(self, state=self.world.later(self.state, steps))


class Subject:
    """A model that is asked for the position after each history. Nothing else here touches a model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.queries = 0
        self.precision = torch.finfo(model.dtype).eps
        """The relative rounding error of its answers."""

    def __call__(self, histories: Histories) -> Float[Tensor, "row coordinate"]:
        """NaN where a history is not finite, or the model's answer is not."""
        world = histories.world
        observations = world.with_positions(world.observe(histories.state), histories.positions)
        offset = histories.graph_offset
        lengths = histories.lengths.clamp_max(self.model.window)
        answers = torch.full_like(histories.positions[:, -1], torch.nan)
        for length in lengths.unique().tolist():
            rows = (lengths == length) & observations[:, -length:].isfinite().all(2).all(1)
            if not rows.any():
                continue
            part = (rows, slice(-length, None))
            shown = Trajectories(world, histories.state[part], observations[part])
            if offset is not None:
                shown = replace(shown, graph_offset=offset[part])
            answers[rows] = next_steps(self.model, shown, [length - 1])[:, 0]
            self.queries += len(shown)
        for column in world.angle_columns:
            # An answer may be wrapped, and still be right.
            index = world.position_columns.index(column)
            turns = (answers - histories.straight_on)[:, index] / math.tau
            answers[:, index] -= math.tau * turns.round()
        return torch.where(answers.isfinite().all(1, keepdim=True), answers, torch.nan)
