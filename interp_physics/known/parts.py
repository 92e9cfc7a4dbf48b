"""What the known models are made of. Each maps [trajectory, step, ...] to the same, and looks only backwards."""

import torch
from torch import Tensor, nn

from interp_physics.worlds.base import World

_FOR_USUAL_STATE = 64


def delayed(values: Tensor, steps: int = 1) -> Tensor:
    """The values some steps before. Before the start, the first one is repeated."""
    return values[:, (torch.arange(values.shape[1], device=values.device) - steps).clamp_min(0)]


def running_median(values: Tensor) -> Tensor:
    """At each step, the median of all the values so far that are not NaN: [trajectory, step]."""
    steps = torch.arange(values.shape[1], device=values.device)
    so_far = (steps[:, None] >= steps)[..., None]
    return torch.where(so_far, values[:, None], torch.nan).flatten(2).nanmedian(2).values


class Predictor(nn.Module):
    """A model of a world. Its one weight, 1, multiplies what it adds to the last position."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world
        self.gain = nn.Parameter(torch.ones(()))

    def move(self, positions: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, observations: Tensor) -> Tensor:
        positions = self.world.positions(observations)
        return positions + self.gain * self.move(positions)


class Velocity(nn.Module):
    """The last move, over dt."""

    def __init__(self, dt: float) -> None:
        super().__init__()
        self.dt = dt

    def forward(self, positions: Tensor) -> Tensor:
        return (positions - delayed(positions)) / self.dt


class Force(nn.Module):
    """A world's acceleration, times `strength`. Hidden parameters have their mean values unless one is given."""

    usual_state: Tensor

    def __init__(self, world: World, strength: float = 1.0) -> None:
        super().__init__()
        self.world = world
        self.strength = strength
        self.register_buffer("usual_state", world.sample(_FOR_USUAL_STATE).state[:, 0].mean(0).float())

    def forward(self, positions: Tensor, velocities: Tensor, parameter: Tensor | float | None = None) -> Tensor:
        world = self.world
        state = world.with_motion(self.usual_state.expand(*positions.shape[:-1], -1), positions, velocities)
        if parameter is not None:
            state[..., world.state_names.index(world.parameters[0])] = parameter
        return self.strength * world.accelerations(state).to(positions)
