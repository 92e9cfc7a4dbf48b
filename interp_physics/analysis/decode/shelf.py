"""Blocks of activations that are put aside to be gone over again: in memory if they are few, and else on disk."""

import os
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

    def whole(self, key: tuple[str, str]) -> Tensor:
        """One site's activations, from all blocks."""
        return torch.cat([block[key] for _, block in self.kept])


class _ShelfOnDisk(Shelf):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self.file = file
        self.offsets: dict[tuple[int, tuple[str, str]], int] = {}

    def put(self, rows: Tensor, block: Block) -> None:
        for key, values in block.items():
            self.offsets[len(self.kept), key] = self.file.seek(0, os.SEEK_END)
            # As bytes, since NumPy has no bfloat16.
            packed = torch.empty(values.shape, dtype=values.dtype).copy_(values)
            np.save(self.file, packed.view(torch.uint8).numpy())
        # An empty tensor remembers the type and the device.
        super().put(rows, {key: values.new_empty(0) for key, values in block.items()})

    def _read(self, index: int, key: tuple[str, str]) -> Tensor:
        _, empty = self.kept[index]
        self.file.seek(self.offsets[index, key])
        return torch.from_numpy(np.load(self.file)).view(empty[key].dtype).to(empty[key].device)

    def blocks(self) -> Iterator[tuple[Tensor, Block]]:
        for index, (rows, empty) in enumerate(self.kept):
            yield rows, {key: self._read(index, key) for key in empty}

    def whole(self, key: tuple[str, str]) -> Tensor:
        return torch.cat([self._read(index, key) for index in range(len(self.kept))])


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
