"""Angles that wrap around: a model would take each wrap for a leap across the whole circle."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.data.clock import runs
from interp_physics.data.recordings import Array, Indices
from interp_physics.errors import InputError

_TURNS = {"2π": 2 * math.pi, "360": 360.0}
_WIDEST = 1.25
"""Noise may carry a wrapped angle's range to this many turns."""
_SMOOTHER = 0.2
"""Jumps are wraps if unwrapping leaves under this share of the kinks that they make."""


def _unwrapped(values: Tensor, turn: float) -> Tensor:
    return torch.from_numpy(np.unwrap(values.numpy(), period=turn, axis=1))


def unwrap(values: Array, recording: Indices, picks: Indices) -> Array:
    """The windows `picks` of an angle that is unwrapped along each recording, before any thinning can hide a turn.

    It is in radians, or in degrees if the values span more than wrapped radians can. Each window starts within a turn
    of its recording's first value, so a wheel's late windows are like its early ones.
    """
    turn = _TURNS["2π"] if np.ptp(values) < 3 * math.pi else _TURNS["360"]
    turns = np.append(0, -np.round(np.diff(values) / turn).cumsum())
    firsts, lengths = runs(np.diff(recording) != 0)
    first = firsts.repeat(lengths)[picks[:, :1]]
    turns = turns[picks] - turns[first]
    turns -= np.trunc(turns[:, :1] + (values[picks[:, :1]] - values[first]) / turn)
    return values[picks] + turn * turns


def _kinks(values: Tensor) -> Tensor:
    """How much each move differs from the moves before and after it."""
    changes = torch.nn.functional.pad(values.diff(n=2, dim=1).abs(), (1, 1))
    return changes[:, :-1] + changes[:, 1:]


def refuse_wraps(name: str, values: Float[Tensor, "trajectory step"]) -> None:
    extent = float(values.max() - values.min())
    for label, turn in _TURNS.items():
        if not turn / 2 < extent <= _WIDEST * turn:
            continue
        jumps = values.diff(dim=1).abs() > turn / 2
        if not jumps.any():
            continue
        left = _kinks(_unwrapped(values, turn))[jumps] / _kinks(values)[jumps]
        if left.median() < _SMOOTHER:
            row, step = jumps.nonzero()[0].tolist()
            raise InputError(
                f"{name!r} jumps by about {label}, first after step {step} of trajectory {row}, as an angle does "
                f"when it wraps. If it is one, give angles=[{name!r}] (--angles) to unwrap it. If the jumps are real, "
                f"give jumps=[{name!r}] (--jumps)."
            )
