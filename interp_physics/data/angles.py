"""Angles that wrap around: a model would take each wrap for a leap across the whole circle."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import InputError

_TURNS = {"2π": 2 * math.pi, "360": 360.0}
_WIDEST = 1.25
"""Noise may carry a wrapped angle's range to this many turns."""
_SMOOTHER = 0.2
"""Jumps are wraps if unwrapping leaves under this share of the kinks that they make."""


def _unwrapped(values: Tensor, turn: float) -> Tensor:
    return torch.from_numpy(np.unwrap(values.numpy(), period=turn, axis=1))


def _extent(values: Tensor) -> float:
    return float(values.max() - values.min())


def unwrap(values: Float[Tensor, "trajectory step"]) -> Tensor:
    """In radians, or in degrees if the values span more than wrapped radians can."""
    if _extent(values) < 3 * math.pi:
        return _unwrapped(values, _TURNS["2π"])
    return _unwrapped(values, _TURNS["360"])


def _kinks(values: Tensor) -> Tensor:
    """How much each move differs from the moves before and after it."""
    changes = torch.nn.functional.pad(values.diff(n=2, dim=1).abs(), (1, 1))
    return changes[:, :-1] + changes[:, 1:]


def refuse_wraps(name: str, values: Float[Tensor, "trajectory step"]) -> None:
    for label, turn in _TURNS.items():
        jumps = values.diff(dim=1).abs() > turn / 2
        if not jumps.any() or _extent(values) > _WIDEST * turn:
            continue
        left = _kinks(_unwrapped(values, turn))[jumps] / _kinks(values)[jumps]
        if left.median() < _SMOOTHER:
            row, step = jumps.nonzero()[0].tolist()
            raise InputError(
                f"{name!r} jumps by about {label}, first after step {step} of trajectory {row}, as an angle does "
                f"when it wraps. If it is one, give angles=[{name!r}] (--angles) to unwrap it. If the jumps are real, "
                f"give jumps=[{name!r}] (--jumps)."
            )
