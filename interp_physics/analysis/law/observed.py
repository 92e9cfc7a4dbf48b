"""A world's equation of motion in the coordinates that a model sees, which need not be those of its state."""

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.worlds.base import World


def positions_of(world: World, state: Tensor) -> Tensor:
    return world.positions(world.observe(state))


def next_positions(world: World, state: Float[Tensor, "row state"]) -> Float[Tensor, "row coordinate"]:
    return positions_of(world, world.states_from(state, 1)[:, 1])


def _jacobian(world: World, state: Tensor) -> Float[Tensor, "*points seen own"]:
    """How the observed positions change with the state's own."""
    positions, velocities = world.motion_of(state)
    seen = positions_of(world, state)
    slopes = []
    for index, own in enumerate(positions.unbind(-1)):
        step = torch.zeros_like(positions)
        step[..., index] = 2.0**-16 * (float(own.nan_to_num().abs().max()) or 1.0)
        moved = positions_of(world, world.with_motion(state, positions + step, velocities))
        slopes.append((moved - seen) / step[..., index, None])
    return torch.stack(slopes, -1).nan_to_num()


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return (matrix @ vectors[..., None])[..., 0]


def kicked(world: World, state: Float[Tensor, "row state"], by: Float[Tensor, "row coordinate"]) -> Tensor:
    """The state with a velocity that takes it `by` this much further in a step."""
    return world.with_velocity_added(state, _times(_jacobian(world, state).pinverse(), by / world.dt))


def shifted(world: World, state: Float[Tensor, "row state"], by: Float[Tensor, "row coordinate"]) -> Tensor:
    """The state that is seen `by` this much further on."""
    positions, velocities = world.motion_of(state)
    return world.with_motion(state, positions + _times(_jacobian(world, state).pinverse(), by), velocities)


class TrueField:
    """The acceleration at any position and velocity near each of some states, with that state's parameters."""

    def __init__(self, world: World, state: Float[Tensor, "row state"]) -> None:
        self.world = world
        self.state = state
        self.inverse = _jacobian(world, state).pinverse()

    def __call__(self, positions: Float[Tensor, "*points row coordinate"], velocities: Tensor) -> Tensor:
        world = self.world
        own = world.motion_of(self.state)[0] + _times(self.inverse, positions - positions_of(world, self.state))
        state = world.with_motion(self.state.expand(*own.shape[:-1], -1), own, _times(self.inverse, velocities))
        return world.accelerations(state)
