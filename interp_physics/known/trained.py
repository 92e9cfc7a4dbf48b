"""Small trained models whose structure fixes what they can do."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.known.lawless import RecentMoves
from interp_physics.known.parts import Predictor
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

_WIDTH = 48
_BATCH = 128
_SPAN = 5
_TRAINING_SET = 300
STEPS = 1000
Trained = TypeVar("Trained", bound=Predictor)


def network(inputs: int, outputs: int) -> nn.Sequential:
    hidden = [nn.Linear(inputs, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU()]
    return nn.Sequential(*hidden, nn.Linear(_WIDTH, outputs))


class Scales(nn.Module):
    """The sizes of some trajectories' positions, moves and bends."""

    centre: Tensor
    spread: Tensor
    move: Tensor
    bend: Tensor

    def __init__(self, trajectories: Trajectories) -> None:
        super().__init__()
        positions = trajectories.positions
        self.register_buffer("centre", positions.mean((0, 1)))
        self.register_buffer("spread", positions.std((0, 1)))
        self.register_buffer("move", positions.diff(dim=1).abs().mean((0, 1)))
        self.register_buffer("bend", positions.diff(dim=1, n=2).abs().mean((0, 1)))


class LearnedForce(nn.Module):
    """An MLP of the position and the velocity."""

    def __init__(self, trajectories: Trajectories) -> None:
        super().__init__()
        self.scales = Scales(trajectories)
        self.dt = trajectories.world.dt
        self.mlp = network(2 * len(self.scales.move), len(self.scales.move))

    def forward(self, positions: Tensor, velocities: Tensor) -> Tensor:
        scales = self.scales
        state = torch.cat([2 * (positions - scales.centre) / scales.spread, velocities * self.dt / scales.move / 4], -1)
        return self.mlp(state) * scales.bend / self.dt**2


class LearnedExtrapolator(Predictor):
    """An MLP of the last moves. It is never shown where the body is."""

    def __init__(self, trajectories: Trajectories) -> None:
        super().__init__(trajectories.world)
        self.scales = Scales(trajectories)
        self.moves = RecentMoves(3)
        self.mlp = network(2 * len(self.scales.move), len(self.scales.move))

    def move(self, positions: Tensor) -> Tensor:
        moves = self.moves(positions).unflatten(2, (-1, 3))
        bends = moves.diff(dim=-1) / self.scales.bend[:, None]
        return moves[..., 0] + self.mlp(bends.flatten(2)) * self.scales.bend


class LastPointOnly(Predictor):
    """An MLP of the last position."""

    def __init__(self, trajectories: Trajectories) -> None:
        super().__init__(trajectories.world)
        self.scales = Scales(trajectories)
        self.mlp = network(len(self.scales.move), len(self.scales.move))

    def move(self, positions: Tensor) -> Tensor:
        return self.mlp((positions - self.scales.centre) / self.scales.spread) * self.scales.move


def training_set(world: World, seed: int) -> Trajectories:
    return world.sample(_TRAINING_SET, seeds.derive(seed, "known training"))


def fitted(module: Trained, trajectories: Trajectories, steps: int, seed: int) -> Trained:
    """Train on the next step after short stretches, by the mean distance."""
    world = trajectories.world
    rng = seeds.generator(seed, "known batches")
    stretches = trajectories.observations.unfold(1, _SPAN, 1).flatten(0, 1).mT
    bend = trajectories.positions.diff(dim=1, n=2).abs().mean((0, 1))
    weights = [weight for name, weight in module.named_parameters() if name != "gain"]
    optimizer = torch.optim.Adam(weights, lr=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    with torch.enable_grad():
        for _ in range(steps):
            batch = stretches[torch.randint(len(stretches), (_BATCH,), generator=rng)]
            error = (module(batch[:, :-1])[:, -1] - world.positions(batch[:, -1])) / bend
            optimizer.zero_grad()
            error.norm(dim=-1).mean().backward()
            optimizer.step()
            schedule.step()
    return module
