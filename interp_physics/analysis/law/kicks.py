"""What follows a kick, in a world of either order."""

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.law import observed
from interp_physics.worlds.base import World


def kicked_path(
    world: World, state: Float[Tensor, "row state"], by: Float[Tensor, "row coordinate"], steps: int
) -> Float[Tensor, "row step state"]:
    """The state and so many after it, with the next point moved `by` this much.

    A first-order world has no velocity of its own to change, so there the next state itself is moved.
    """
    if world.law_order == 2:
        return world.states_from(observed.kicked(world, state, by), steps)
    moved = observed.shifted(world, world.states_from(state, 1)[:, 1], by)
    return torch.cat([state[:, None], world.states_from(moved, steps - 1)], 1)
