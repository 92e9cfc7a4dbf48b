"""Sites on the submodules of somebody else's network."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import einops
import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from interp_physics.models.model import Model
from interp_physics.models.patterns import pattern_hooks
from interp_physics.models.sites import SiteSpec

Visit = Callable[[Tensor], Tensor]
"""It is shown an activation, and gives the one to go on with."""


def parts_of(value: Any) -> dict[Any, Any]:
    """What a tuple, a mapping or a dataclass holds, by name if it has names. Anything else has no parts."""
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def _with_part(value: Any, key: Any, part: Any) -> Any:
    if isinstance(value, tuple | list):
        parts = (parts_of(value) | {key: part}).values()
        return getattr(value, "_make", type(value))(parts)
    changed = copy.copy(value)
    if isinstance(value, Mapping):
        changed[key] = part
    else:
        object.__setattr__(changed, key, part)
    return changed


def _through_packed(visit: Visit, packed: rnn.PackedSequence) -> rnn.PackedSequence:
    in_order = rnn.PackedSequence(packed.data, packed.batch_sizes)
    lengths = rnn.pad_packed_sequence(in_order)[1]
    padded = visit(rnn.pad_packed_sequence(packed, batch_first=True)[0])
    if packed.sorted_indices is not None:
        padded = padded[packed.sorted_indices]
    return packed._replace(data=rnn.pack_padded_sequence(padded, lengths, batch_first=True).data)


def _through(visit: Visit, value: Any, index: int = 0) -> Any:
    if isinstance(value, Tensor):
        return visit(value)
    if isinstance(value, rnn.PackedSequence):
        return _through_packed(visit, value)
    parts = list(parts_of(value).items())
    if index >= len(parts):
        return value
    key, part = parts[index]
    visited = _through(visit, part)
    return value if visited is part else _with_part(value, key, visited)


@dataclass(frozen=True)
class Tap:
    """Where in a network a site lies."""

    module: nn.Module
    side: Literal["output", "input", "pattern"] = "output"
    """The "pattern" is that of the attention which the module computes, as [batch, head, query, key]."""
    index: int = 0
    """Which one, where there are several outputs or inputs. Inputs by keyword come after the others."""
    layout: str | None = None
    """The module's own axes in einops's notation, where they are not the site's: "(batch channel) token feature"."""
    sizes: Mapping[str, int] | None = None
    """The lengths of the axes in brackets that `layout` leaves open. That of "batch" is known."""

    def hook(self, stack: ExitStack, visit: Visit, rows: int) -> None:
        """Show `visit` the network's own tensor, until the stack closes."""

        def on_input(_: nn.Module, given: tuple, named: dict) -> tuple[tuple, dict]:
            if self.index < len(given):
                return _through(visit, given, self.index), named
            return given, _through(visit, named, self.index - len(given))

        if self.side == "pattern":
            pattern_hooks(stack, self.module, visit)
        elif self.side == "input":
            stack.enter_context(self.module.register_forward_pre_hook(on_input, with_kwargs=True))
        else:
            stack.enter_context(self.module.register_forward_hook(lambda _, __, out: _through(visit, out, self.index)))

    def show(self, visit: Visit, axes: str, rows: int, own: Tensor) -> Tensor:
        """Pass the network's own tensor through `visit`, which sees it with the site's `axes`."""
        if self.layout is None:
            return visit(own)
        sizes = {"batch": rows, **(self.sizes or {})}
        seen = visit(einops.rearrange(own, f"{self.layout} -> {axes}", **sizes))
        return einops.rearrange(seen, f"{axes} -> {self.layout}").contiguous()


def on_copies(visit: Visit, dtype: torch.dtype, own: Tensor) -> Tensor:
    """The copies keep a layer that works in place from changing what was read, or what an edit holds."""
    shown = own.to(dtype, copy=True)
    returned = visit(shown)
    return own if returned is shown else returned.to(own.dtype, copy=True)


@contextmanager
def tapping(
    taps: Mapping[str, Tap], sites: Mapping[str, SiteSpec], visits: Mapping[str, Visit], rows: int
) -> Iterator[None]:
    """Within it, `visits` see their sites in a pass over so many trajectories."""
    with ExitStack() as stack:
        for name, tap in taps.items():
            if name in visits:
                tap.hook(stack, partial(tap.show, visits[name], sites[name].axes, rows), rows)
        yield


def tapped(model: Model, taps: Mapping[str, Tap], rows: int) -> AbstractContextManager:
    """Within it, a call of the network on so many trajectories passes through those sites that are hooked."""
    hooked = [name for name in taps if model.hook_dict[name].hooked]
    visits = {name: partial(on_copies, partial(model.tap, name), model.dtype) for name in hooked}
    return tapping(taps, model.sites, visits, rows)
