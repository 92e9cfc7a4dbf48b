"""The sizes of a world's numbers."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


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
        seen, moves = observations.flatten(0, 1).double(), positions.diff(dim=1).flatten(0, 1).double()
        spread, step = (torch.where(size > 0, size, 1) for size in (seen.std(0), moves.square().mean(0).sqrt()))
        return cls(*(tuple(part.tolist()) for part in (seen.mean(0), spread, step)))
