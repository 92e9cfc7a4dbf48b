"""How many trajectories one pass takes, from the memory that the model is seen to use; and joining passes again."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from interp_physics import memory, seeds
from interp_physics.models.inputs import Inputs

if TYPE_CHECKING:
    from interp_physics.models.model import Model

Key = TypeVar("Key")

TOKENS_IN_CACHE = 8192
"""The most tokens in one pass on a CPU. Larger passes fall out of its cache and run slower."""
_TOKENS_ON_A_GPU = 64 * 8192
_BYTES_ON_A_CPU = 2**31
"""It is fixed, so that passes are the same on every machine with 8 GiB or more. Controls pair the rows of a pass."""
_SHARE_OF_A_DEVICE = 1 / 4
_BYTES_IN_CACHE = 2**26
_TOKENS_TO_SHARE_WEIGHTS = 512
"""With fewer, reading the weights takes longer than using them."""


class _Allocations(TorchFunctionMode):
    """Adds up the tensors that PyTorch's functions make. A pass that keeps gradients holds about as much."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for made in result if isinstance(result, tuple) else [result]:
            if isinstance(made, Tensor) and made._base is None and not any(made is given for given in args):
                self.bytes += made.numel() * made.element_size()
        return result


def _trial(model: "Model", rows: int) -> Inputs:
    """Random windows of the world's size."""
    units = model.world.units()
    x = seeds.uniform(-1, 1, (rows, model.window, model.world.d_observation), seeds.generator(0, "size"))
    x = x.new_tensor(units.centre) + x.new_tensor(units.spread) * x
    inputs = model.precompute(model.checked(x))
    return model.tokenise(inputs.asking(model.forecast_positions(model.window)))


def _allocated(model: "Model", inputs: Inputs) -> int:
    with _Allocations() as allocations:
        model.predict(inputs)
    return allocations.bytes


@dataclass(frozen=True)
class Size:
    """How much work a model is."""

    tokens_a_step: float
    bytes_a_step: float
    """Of one trajectory, in a full window."""

    @classmethod
    @torch.no_grad()
    def of(cls, model: "Model") -> "Size":
        with model.unhooked():
            one, two = (_trial(model, rows) for rows in (1, 2))
            # The first pass may set things up. Of the others, the difference leaves out what all rows share.
            model.predict(one)
            row = _allocated(model, two) - _allocated(model, one)
        tokens = max((spans.count for spans in one.spans.values()), default=model.window)
        return cls(tokens / model.window, max(row, 1) / model.window)

    def rows(self, steps: int, device: torch.device) -> int:
        """How many trajectories of so many steps one pass takes."""
        room = _SHARE_OF_A_DEVICE * memory.capacity(device)
        tokens = _TOKENS_ON_A_GPU
        if device.type == "cpu":
            room = min(room, _BYTES_ON_A_CPU)
            tokens = TOKENS_IN_CACHE
        fitting = int(room / (steps * self.bytes_a_step))
        return max(1, min(fitting, tokens // math.ceil(steps * self.tokens_a_step)))

    def quickest_rows(self, steps: int, device: torch.device) -> int:
        """As `rows`, or fewer if a CPU is faster for it. It is for work whose result does not depend on its passes."""
        rows = self.rows(steps, device)
        if device.type != "cpu":
            return rows
        in_cache = _BYTES_IN_CACHE / (steps * self.bytes_a_step)
        return min(rows, math.ceil(max(in_cache, _TOKENS_TO_SHARE_WEIGHTS / (steps * self.tokens_a_step))))


def gathered(parts: Iterable[Mapping[Key, Tensor]], rows: int) -> dict[Key, Tensor]:
    """Each key's parts, one after another, in a tensor of so many rows.

    Small parts that were kept until the end would lie between the large tensors of later passes, and keep the
    allocator from using that memory again.
    """
    whole: dict[Key, Tensor] = {}
    filled: dict[Key, int] = {}
    for part in parts:
        for key, values in part.items():
            if key not in whole:
                whole[key] = values.new_empty(rows, *values.shape[1:])
            start = filled.get(key, 0)
            filled[key] = start + len(values)
            whole[key][start : filled[key]] = values
    return whole
