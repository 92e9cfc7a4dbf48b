"""A world's true quantities."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from interp_physics.errors import unknown


class Quantities(Mapping[str, Tensor]):
    """Values by name, each handed out as a copy."""

    def __init__(self, values: dict[str, Tensor], dtype: torch.dtype) -> None:
        self._values = values
        self._dtype = dtype

    def _exact(self, name: str) -> Tensor:
        return self._values[name]

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise unknown("quantity", name, self)
        return self._exact(name).to(self._dtype, copy=True)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return sum(1 for _ in self)
