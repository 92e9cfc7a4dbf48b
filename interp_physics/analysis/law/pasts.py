"""Histories that lead smoothly to given states. They are made by running the world backwards."""

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.law.histories import Histories
from interp_physics.analysis.law.moments import Moments
from interp_physics.analysis.law.observed import positions_of

_LONGEST = 40
"""Much further back, a damped system has more energy than it ever had."""


def pasts(moments: Moments, presents: list[Float[Tensor, "row state"]], rows: Tensor | slice) -> list[Histories]:
    """For states in place of those of the moments' `rows`. The histories of a row are equally long: they start where
    none goes further or faster than the data do, and are NaN if that leaves too little."""
    own = moments.past
    world = own.world
    points = min(max(_LONGEST, moments.shortest), own.state.shape[1])
    states = [world.states_from(present, 1 - points).flip(1) for present in presents]
    positions = torch.stack([positions_of(world, state) for state in states])

    low = own.positions.amin((0, 1))
    high = own.positions.amax((0, 1))
    inside = (positions - (low + high) / 2).abs() <= 0.6 * (high - low)
    slow = positions.diff(dim=2).abs() <= 1.2 * own.positions.diff(dim=1).abs().amax((0, 1))
    usual = (inside[:, :, :-1] & slow).all(3).all(0)
    lengths = 1 + usual.flip(1).cumprod(1).sum(1)
    if world.time_column is not None:
        # Before its trajectory began, the clock shows times that a model has never seen.
        lengths = lengths.minimum(own.lengths[rows].clamp_min(moments.shortest))
    positions[:, lengths < min(moments.shortest, points)] = torch.nan

    offset = None if own.graph_offset is None else own.graph_offset[rows, -points:]
    return [Histories(world, state, shown, lengths, offset) for state, shown in zip(states, positions, strict=True)]
