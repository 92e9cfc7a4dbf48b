"""Pairs of histories that lie to either side of a given one, so that their mean is that one again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.analysis.core.window import Window
from interp_physics.analysis.intervene.concepts import hides_parameters
from interp_physics.analysis.law import observed
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories

Mirror = Literal["position", "velocity"]
"""What the twins differ in. Every bend of their histories is the original's."""

MIRRORS: tuple[Mirror, ...] = ("position", "velocity")
LINEAR = 0.005
"""A force is linear if the mean of two twins' is within this share of the original's."""
_SHIFT = 0.5
"""As a share of the positions' spread."""
_SHEAR = 0.3
"""As a share of a typical move."""
_SHOTS = 4
_MOMENTS = ((0.0, 1 / 20), (0.25, 1 / 14), (0.5, 1 / 10))
"""How far into the usable steps each stretch ends, and the lag of its later copy as a share of all steps. The lags
differ so that not all can be a whole period."""


@dataclass(frozen=True)
class Stretch:
    """One window of some trajectories, and the step after it."""

    own: Trajectories
    later: Trajectories
    """The same trajectories a few steps on: another force, and the same hidden parameters."""
    shift: Float[Tensor, "trajectory coordinate"]
    shear: Float[Tensor, "trajectory coordinate"]

    @classmethod
    def of(cls, model: Model, trajectories: Trajectories, rows: Tensor, step: int, lag: int, seed: int) -> Self:
        start = max(0, step + 1 - model.window)
        positions = trajectories.positions.cpu().double()
        drawn = torch.randn(len(rows), positions.shape[-1], generator=seeds.generator(seed, "mirrors", step, lag))
        directions = F.normalize(drawn.double().unflatten(1, (trajectories.world.bodies, -1)), dim=-1).flatten(1)
        return cls(
            own=trajectories[rows, start : step + 2],
            later=trajectories[rows, start + lag : step + lag + 2],
            shift=_SHIFT * positions.std((0, 1)) * directions,
            shear=_SHEAR * positions.diff(dim=1).square().mean((0, 1)).sqrt() * directions,
        )

    @property
    def window(self) -> Window:
        return Window(0, (self.own.steps - 2,))

    def _mirrored(self, mirror: Mirror) -> list[Tensor]:
        if mirror == "position":
            offsets = self.shift[:, None]
        else:
            offsets = (torch.arange(self.own.steps) - self.window.steps[0])[:, None] * self.shear[:, None]
        positions = self.own.world.positions(self.own.observations).cpu().double()
        return [positions + offsets, positions - offsets]

    def _shown_at(self, trajectories: Trajectories, positions: Tensor) -> Trajectories:
        seen = trajectories.observations
        return replace(trajectories, observations=trajectories.world.with_positions(seen, positions.to(seen)))

    def rigid(self, mirror: Mirror) -> list[Trajectories]:
        """Each whole history is moved, so whatever is linear in any of the positions averages out."""
        return [self._shown_at(self.own, positions) for positions in self._mirrored(mirror)]

    def jumped(self, mirror: Mirror) -> list[Trajectories]:
        """Only the last two points are moved. Without a simulator, that leaves most of the history true."""
        own = self.own.world.positions(self.own.observations).cpu().double()
        is_early = (torch.arange(self.own.steps) < self.window.steps[0] - 1)[:, None]
        return [self._shown_at(self.own, own.where(is_early, moved)) for moved in self._mirrored(mirror)]

    def simulated(self, mirror: Mirror) -> tuple[list[Trajectories], Bool[Tensor, "trajectory"]]:
        """The same last two points, reached by the world's own motion, so that hidden parameters read the same.

        Also the rows for which such a past exists. The others keep their own.
        """
        world = self.own.world
        last = self.window.steps[0]
        own = self.own.state.cpu().double()
        exists = torch.ones(len(own), dtype=torch.bool)
        twins = []
        for wanted in self._mirrored(mirror):
            before = wanted[:, last - 1]
            now = wanted[:, last]
            present = own[:, last]
            for _ in range(_SHOTS):
                present = observed.shifted(world, present, now - observed.positions_of(world, present))
                reached = observed.positions_of(world, world.states_from(present, -1)[:, 1])
                present = observed.kicked(world, present, (reached - before).nan_to_num())
            states = torch.cat([world.states_from(present, -last).flip(1), present[:, None]], 1)
            found = states.isfinite().flatten(1).all(1)
            exists &= found
            states = torch.where(found[:, None, None], states, own)
            positions = observed.positions_of(world, states)
            positions[:, last - 1 : last + 1] = wanted[:, last - 1 : last + 1]
            twins.append(self._shown_at(replace(self.own, state=states.to(self.own.state)), positions))
        return twins, exists


@dataclass(frozen=True)
class Donors:
    by_stretch: Sequence[list[Trajectories]]
    exist: Bool[Tensor, "row"]
    may_differ: bool = True
    """False where physics says that their mean force is the original's."""


class Stretches:
    """Some rows of trajectories, shared out among three steps."""

    def __init__(self, model: Model, trajectories: Trajectories, rows: Tensor, seed: int) -> None:
        self.trajectories = trajectories
        self.every_row = torch.ones(len(rows), dtype=torch.bool)
        self.each = []
        first = max(1, model.first_trained_position, min(model.window - 1, trajectories.steps // 4))
        for part, (share, lag_share) in zip(rows.tensor_split(len(_MOMENTS)), _MOMENTS, strict=True):
            lag = max(1, min(round(lag_share * trajectories.steps), trajectories.steps - 2 - first))
            last = trajectories.steps - 2 - lag
            step = min(last, round(first + share * (last - first)))
            self.each.append(Stretch.of(model, trajectories, part, step, lag, seed))
        self.later = Donors([[stretch.later] for stretch in self.each], self.every_row)

    def twins(self, mirror: Mirror) -> list[Donors]:
        """Rigid twins also upset a model's reading of a hidden parameter, which is not the force. So where there may
        be one, a site must answer to a second kind of twin as well."""
        kinds = [Donors([stretch.rigid(mirror) for stretch in self.each], self.every_row)]
        if not self.trajectories.world.can("motion"):
            kinds.append(Donors([stretch.jumped(mirror) for stretch in self.each], self.every_row))
        elif hides_parameters(self.trajectories):
            kinds.append(self._simulated(mirror))
        return kinds

    def _simulated(self, mirror: Mirror) -> Donors:
        twins, found = zip(*(stretch.simulated(mirror) for stretch in self.each), strict=True)
        exist = torch.cat(found)
        sides = zip(*([stretch.own, *pair] for stretch, pair in zip(self.each, twins, strict=True)), strict=True)
        own, first, second = (
            torch.cat([part.world.accelerations(part.state[:, -2]) for part in side]).cpu()[exist] for side in sides
        )
        curve = ((first + second) / 2 - own).norm(dim=-1) / own.norm(dim=-1)
        return Donors(twins, exist, may_differ=bool(curve.nanmedian() > LINEAR))
