"""The sizes of a world's numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import InputError

_FINEST = 1e-5
"""The least that a column may move, as a share of its distance from zero. Float32 resolves about 1e-7."""
_SIZES = (1e-30, 1e30)


def _spreads(observations: Tensor) -> Tensor:
    seen = observations.flatten(0, 1).double()
    # The standard deviation of a constant need not round to zero.
    return torch.where(seen.amax(0) > seen.amin(0), seen.std(0), 0)


def _steps(positions: Tensor) -> Tensor:
    return positions.diff(dim=1).flatten(0, 1).double().square().mean(0).sqrt()


def _positive(sizes: Tensor) -> tuple[float, ...]:
    """A column that never changes has no size of its own, and takes the smallest of the others."""
    known = sizes[sizes > 0]
    fallback = known.min() if len(known) else 1.0
    return tuple(torch.where(sizes > 0, sizes, fallback).tolist())


@dataclass(frozen=True)
class Units:
    """Typical sizes, by which a model brings what it reads and writes near 1."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]
    """Both by column of the observation."""
    step: tuple[float, ...]
    """How far each position moves in a step."""

    @classmethod
    def of(cls, observations: Tensor, positions: Tensor) -> Self:
        centre = observations.flatten(0, 1).double().mean(0)
        return cls(tuple(centre.tolist()), _positive(_spreads(observations)), _positive(_steps(positions)))


def check_resolution(
    observations: Float[Tensor, "trajectory step observation"], names: Sequence[str], predicted: Sequence[int]
) -> None:
    """Refuse exact observations whose changes float32, in which models work, would round away."""
    centres = observations.double().mean((0, 1)).tolist()
    spreads = _spreads(observations).tolist()
    steps = _steps(observations).tolist()
    for column, (name, centre) in enumerate(zip(names, centres, strict=True)):
        change = steps[column] if column in predicted else spreads[column]
        if 0 < change < _FINEST * abs(centre):
            raise InputError(f"{name!r} moves by {change:.2g} about {centre:.6g}, too little for float32. Centre it.")
        if 0 < change < _SIZES[0] or max(change, abs(centre)) > _SIZES[1]:
            raise InputError(
                f"{name!r} moves by {change:.2g} about {centre:.6g}, and models take sizes from {_SIZES[0]:g} to "
                f"{_SIZES[1]:g}. Give it in other units."
            )
