"""Angles that wrap around: a model would take each wrap for a leap across the whole circle."""

import math

import numpy as np
from numpy.typing import NDArray

from interp_physics.data.clock import runs
from interp_physics.data.recordings import Array, Indices
from interp_physics.errors import InputError

_TURNS = {"2π": 2 * math.pi, "360": 360.0}
_WIDEST = 1.25
"""Noise may carry a wrapped angle's range to this many turns."""
_SMOOTHER = 0.2
"""Jumps are wraps if unwrapping leaves under this share of the kinks that they make."""


def _kinks(values: Array) -> Array:
    """How much each move differs from the moves before and after it."""
    changes = np.pad(np.abs(np.diff(values, n=2)), [(0, 0), (1, 1)])
    return changes[:, :-1] + changes[:, 1:]


def _kinks_left(values: Array, jumps: NDArray[np.bool_], turn: float) -> float:
    """The usual share of a jump's kinks that is left after unwrapping. There is a row for each trajectory."""
    after = _kinks(np.unwrap(values, period=turn))[jumps]
    before = _kinks(values)[jumps]
    # A long step in an even motion has no kink to begin with.
    return float(np.median(np.divide(after, before, out=np.full_like(after, np.inf), where=before > 0)))


def unwrap(values: Array, recording: Indices, picks: Indices) -> Array:
    """The windows `picks` of an angle that is unwrapped along each recording, before any thinning can hide a turn.

    It is in radians, or in degrees if the values span more than wrapped radians can. Each window starts within a turn
    of its recording's first value, so a wheel's late windows are like its early ones. Only a wrap shows how large a
    turn is, so an angle that has none stays as it is.
    """
    turn = _TURNS["2π"] if np.ptp(values) < 3 * math.pi else _TURNS["360"]
    is_new = np.diff(recording) != 0
    wraps = np.round(np.diff(values) / turn)
    jumps = (wraps != 0) & ~is_new
    if not jumps.any() or _kinks_left(values[None], jumps[None], turn) >= 1:
        return values[picks]
    turns = np.append(0, -wraps.cumsum())
    firsts, lengths = runs(is_new)
    first = firsts.repeat(lengths)[picks[:, :1]]
    turns = turns[picks] - turns[first]
    turns -= np.trunc(turns[:, :1] + (values[picks[:, :1]] - values[first]) / turn)
    return values[picks] + turn * turns


def refuse_wraps(name: str, values: Array) -> None:
    """`values` are [trajectory, step]."""
    extent = np.ptp(values)
    for label, turn in _TURNS.items():
        if not turn / 2 < extent <= _WIDEST * turn:
            continue
        jumps = np.abs(np.diff(values)) > turn / 2
        if jumps.any() and _kinks_left(values, jumps, turn) < _SMOOTHER:
            row, step = np.argwhere(jumps)[0]
            raise InputError(
                f"{name!r} jumps by about {label}, first after step {step} of trajectory {row}, as an angle does "
                f"when it wraps. If it is one, give angles=[{name!r}] (--angles) to unwrap it. If the jumps are real, "
                f"give jumps=[{name!r}] (--jumps)."
            )
