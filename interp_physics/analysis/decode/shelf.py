"""Blocks of activations that are put aside to be gone over again: in memory if they are few, and else on disk."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from interp_physics.analysis.decode.features import Block

_MOST_BYTES_IN_MEMORY = 2**26
_MOST_BYTES_ON_DISK = 2**32
_SHARE_OF_THE_DISK = 1 / 4


class Shelf:
    """It gives blocks back in the order in which they came."""

    def __init__(self) -> None:
        self.kept: list[tuple[Tensor, Block]] = []

    def put(self, rows: Tensor, block: Block) -> None:
        self.kept.append((rows, block))

    def blocks(self) -> Iterator[tuple[Tensor, Block]]:
        return iter(self.kept)


class _ShelfOnDisk(Shelf):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self.file = file

    def put(self, rows: Tensor, block: Block) -> None:
        for values in block.values():
            np.save(self.file, values.cpu().numpy())
        super().put(rows, {key: values.new_empty(0) for key, values in block.items()})

    def blocks(self) -> Iterator[tuple[Tensor, Block]]:
        self.file.seek(0)
        for rows, empty in self.kept:
            yield rows, {key: torch.from_numpy(np.load(self.file)).to(like) for key, like in empty.items()}


@contextmanager
def shelves(count: int, size: int) -> Iterator[list[Shelf]]:
    """So many shelves for `size` bytes in all, or none if there is no room for that."""
    with ExitStack() as stack:
        if size <= _MOST_BYTES_IN_MEMORY:
            yield [Shelf() for _ in range(count)]
        elif size <= min(_MOST_BYTES_ON_DISK, _SHARE_OF_THE_DISK * shutil.disk_usage(tempfile.gettempdir()).free):
            yield [_ShelfOnDisk(stack.enter_context(tempfile.TemporaryFile())) for _ in range(count)]
        else:
            yield []
