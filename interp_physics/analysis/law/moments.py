"""The moments at which a model is tested, and the sizes against which its errors are judged.

A *move* is the first difference of the positions, and a *bend* the second: acceleration · dt². Every size is a
multiple of one of them, so nothing depends on the units, on the origin or on the time step.

A bend is what the law does in a step. In a first-order world, where the law gives the velocity, that is the move.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp_physics import seeds
from interp_physics.analysis.core.statistics import Bootstrap, fraction_along
from interp_physics.analysis.core.window import require
from interp_physics.analysis.law.histories import Histories, around
from interp_physics.analysis.law.observed import positions_of
from interp_physics.errors import Unsupported
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.origins import Origins
from interp_physics.worlds.trajectories import Trajectories

_NEARBY = 5
"""The usual move and bend at a step are the medians over this many steps on either side."""
_AT_REST = 0.1
"""A system that moves less than this share of a brisk move has come to rest, and shows no law."""
_SPARE = 3
_FEWEST_STEPS = 4
_FEWEST_STATES = 20
_FEWEST_LENGTHS = 20
_NARROWEST = 4


def _candidates(model: Model, trajectories: Trajectories, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Rows and steps. Each leaves the model a fair history, and has two steps after it."""
    last = trajectories.steps - 3
    first = min(last, max(1, model.first_trained_position, min(model.window, trajectories.steps // 4)))
    require(trajectories, math.ceil(_FEWEST_STATES / (last + 1 - first)), "a test for a law")
    rng = seeds.generator(seed, "moments")
    # Histories of one length share a pass, so no more steps are used than it takes to give each row its own state.
    steps = first + torch.randperm(last + 1 - first, generator=rng)[: max(_FEWEST_LENGTHS, count // len(trajectories))]
    rows = sampling.random_order(trajectories, seed)[torch.arange(count) % len(trajectories)]
    return rows, steps[torch.randint(len(steps), (count,), generator=rng)]


def _nearby_differences(trajectories: Trajectories, rows: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Moves and bends. A bend that holds a collision is NaN."""
    width = min(2 * _NEARBY + 1, trajectories.steps)
    starts = (steps - _NEARBY).clamp(0, trajectories.steps - width)
    world = trajectories.world
    states = around(trajectories.state, rows, starts, 0, width - 1)
    moves = positions_of(world, states).diff(dim=1)
    if world.law_order == 1:
        return moves, moves
    free = world.free_flight(states)
    return moves, torch.where(free[:, :-2] & free[:, 1:-1], moves.diff(dim=1), torch.nan)


@dataclass(frozen=True)
class Moments:
    """Steps of trajectories, spread evenly over the trajectories and in random order."""

    trajectories: Trajectories
    rows: Int[Tensor, "row"]
    steps: Int[Tensor, "row"]
    past: Histories
    """Up to and including each step."""
    unit: Float[Tensor, "coordinate"]
    """A brisk move along each coordinate. Differences of positions are divided by it before they are combined."""
    moving: Bool[Tensor, "coordinate"]
    """A coordinate that never moves, such as z in a plane, shows a model no law. It is neither kicked nor scored."""
    move: Float[Tensor, "row body"]
    bend: Float[Tensor, "row body"]
    """The usual lengths of each body's move and bend, in `unit`s."""
    shortest: int
    """The fewest points that make a fair history for the model."""

    @classmethod
    def of(cls, model: Model, trajectories: Trajectories, count: int, seed: int) -> Self:
        if trajectories.steps < _FEWEST_STEPS:
            raise Unsupported(f"A test for a law needs trajectories of at least {_FEWEST_STEPS} steps: {trajectories}.")
        rows, steps = _candidates(model, trajectories, _SPARE * count, seed)
        moves, bends = _nearby_differences(trajectories, rows, steps)
        unit = moves.square().mean(1).sqrt().quantile(0.9, dim=0)
        if not unit.any():
            raise Unsupported("Nothing moves in nine tenths of these trajectories, so they cannot show a law.")
        unit = torch.where(unit > 0, unit, unit.max())

        def usual(differences: Tensor) -> Tensor:
            lengths = (differences / unit).unflatten(-1, (trajectories.world.bodies, -1)).norm(dim=-1)
            return lengths.nanmedian(1).values.nan_to_num()

        move = usual(moves)
        speed = move.norm(dim=-1)
        kept = (speed >= _AT_REST * speed.quantile(0.9)).nonzero()[:count, 0]
        width = max(_NARROWEST, min(model.window, trajectories.steps))
        past = Histories.ending_at(trajectories, rows[kept], steps[kept], width)
        shortest = max(_NARROWEST, model.first_trained_position + 1)
        moving = moves.flatten(0, 1).any(0)
        return cls(trajectories, rows[kept], steps[kept], past, unit, moving, move[kept], usual(bends)[kept], shortest)

    def __len__(self) -> int:
        return len(self.rows)

    def bootstrap(self, picked: Int[Tensor, "row"], seed: int) -> Bootstrap:
        """Resamples of some of the moments. Those of one recording, or of one stretch of time, are drawn together."""
        if self.trajectories.origins is None:
            return Bootstrap(len(picked), seed)
        windows = self.trajectories.origins[self.rows[picked]]
        return Bootstrap(Origins(windows.recording, windows.start + self.steps[picked] / self.trajectories.steps), seed)

    def recorded(self, first: int, last: int) -> Float[Tensor, "row step state"]:
        """The trajectories' own states, from `first` to `last` steps after each moment."""
        return around(self.trajectories.state, self.rows, self.steps, first, last)

    def by_body(self, values: Float[Tensor, "*rows coordinate"]) -> Float[Tensor, "*rows body axis"]:
        return values.unflatten(-1, (self.past.world.bodies, -1))

    @property
    def forceless(self) -> bool:
        """Whether the paths are straight, up to the rounding of float32."""
        return bool(self.bend.norm(dim=-1).median() < 1e-4 * self.move.norm(dim=-1).median())

    @property
    def steady_force(self) -> bool:
        """Whether a body often bends just as it did three steps before, as it does in a uniform field."""
        positions = positions_of(self.past.world, self.recorded(-3, 2))
        order = self.past.world.law_order
        bends = self.by_body(positions.diff(dim=1, n=order) / self.unit)
        # A first-order world is always simulated, in float64, and any slow flow would pass a loose bar.
        tolerance = 1e-3 if order == 2 else 1e-9
        same = (bends[:, -1] - bends[:, 0]).norm(dim=-1) < tolerance * bends[:, -1].norm(dim=-1)
        return bool(same.double().mean() > 0.05)

    def kicks(self, seed: int) -> Float[Tensor, "row coordinate"]:
        """How far a kick moves each body in one step, in a random direction.

        It is about a fifth of the move, but from half a bend to three bends: a smaller one would not mislead an
        extrapolator, and beside a larger one the force would be lost.
        """
        rng = seeds.generator(seed, "kicks")
        lengths = 0.2 * self.move
        if not self.forceless:
            lengths = lengths.clamp(0.5 * self.bend, 3 * self.bend)
        lengths = lengths * seeds.uniform(0.75, 1.25, lengths.shape, rng)
        drawn = torch.randn(len(self), len(self.unit), generator=rng, dtype=torch.float64)
        directions = torch.nn.functional.normalize(self.by_body(drawn * self.moving), dim=-1)
        return (lengths[..., None] * directions).flatten(1) * self.unit

    def length(self, difference: Float[Tensor, "row coordinate"], counted: Tensor) -> Float[Tensor, "row"]:
        """The length over the `counted` coordinates, in `unit`s."""
        return torch.where(counted & self.moving, difference / self.unit, 0).norm(dim=-1)

    def along(self, change: Tensor, reference: Tensor, counted: Tensor) -> Float[Tensor, "row"]:
        """Each change projected on its reference, as a fraction of the reference."""
        counted = counted & self.moving
        return fraction_along(*(torch.where(counted, part / self.unit, 0) for part in (change, reference)))

    def yardstick(self, true_bend: Float[Tensor, "row coordinate"], counted: Tensor) -> Float[Tensor, "row"]:
        """What errors are divided by: constant velocity's own error, kept from vanishing where the force does."""
        if self.forceless:
            return 0.1 * self.move[: len(counted)].norm(dim=-1)
        bodies = self.by_body(counted).any(-1)
        usual = (self.bend[: len(bodies)] * bodies).norm(dim=-1)
        floor = (0.5 * usual).clamp_min(0.1 * usual.median())
        return torch.where(bodies.any(-1), self.length(true_bend, counted).maximum(floor), torch.nan)
