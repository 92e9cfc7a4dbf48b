"""Whether a model uses a label of recordings, with no simulator: one recording's past is given another's present."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp_physics.analysis.law.histories import Histories, Subject
from interp_physics.analysis.law.moments import Moments
from interp_physics.analysis.law.observed import positions_of

_NEAR = 0.15
"""How far apart the states of a pair may be, in standard deviations of the positions and the moves."""
_FEWEST_POINTS = 4


@dataclass(frozen=True)
class Transplants:
    rows: Int[Tensor, "pair"]
    """The moments that got another past."""
    gain: Float[Tensor, "pair"]
    """The change of the prediction, as a fraction of the difference between the two recordings' own next steps."""


def is_label(moments: Moments, name: str) -> bool:
    """Whether a quantity has one value along each history."""
    values = moments.past.world.measure(moments.past.state, torch.float64)[name]
    return bool((values == values[:, -1:]).all())


def _pairs(past: Histories, name: str) -> tuple[Tensor, Tensor]:
    """Moments from the lowest third of the label's values, each with one of the highest third in nearly its state.

    A label that follows from the state, as the energy does, has no such pairs.
    """
    values = past.world.measure(past.state[:, -1], torch.float64)[name]
    low, high = values.quantile(values.new_tensor([1 / 3, 2 / 3]))
    has_a_past = past.lengths >= _FEWEST_POINTS
    own = (has_a_past & (values <= low)).nonzero()[:, 0]
    others = (has_a_past & (values >= high) & (values > low)).nonzero()[:, 0]
    if not len(own) or not len(others):
        return own[:0], others[:0]
    states = torch.cat([past.positions[:, -1], past.last_move], 1)
    states = ((states - states.mean(0)) / states.std(0)).nan_to_num()
    distances, nearest = torch.cdist(states[own], states[others]).min(1)
    return own[distances < _NEAR], others[nearest[distances < _NEAR]]


def _meeting(donor: Histories, own: Histories) -> Histories:
    """The donor's past, slid and tilted to end in the own last two points. That changes none of its bends."""
    steps_back = torch.arange(1 - donor.positions.shape[1], 1)[:, None]
    offset = own.positions[:, -1:] - donor.positions[:, -1:]
    positions = donor.positions + offset + steps_back * (own.last_move - donor.last_move)[:, None]
    return replace(
        own,
        state=torch.cat([donor.state[:, :-2], own.state[:, -2:]], 1),
        positions=torch.cat([positions[:, :-2], own.positions[:, -2:]], 1),
    )


def transplants(subject: Subject, moments: Moments, name: str, most: int) -> Transplants:
    past = moments.past
    rows, donors = (picks[:most] for picks in _pairs(past, name))
    if not len(rows):
        return Transplants(rows, torch.empty(0))
    own = replace(past[rows], lengths=past.lengths[rows].minimum(past.lengths[donors]))
    change = subject(_meeting(past[donors], own)) - subject(own)
    bends = positions_of(past.world, moments.recorded(1, 1)[:, 0]) - past.straight_on
    return Transplants(rows, moments.along(change, bends[donors] - bends[rows], moments.moving))
