"""Sites on the submodules of somebody else's network."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import einops
from torch import Tensor, nn

from interp_physics.models.model import Model


@dataclass(frozen=True)
class Tap:
    """Where in a network a site lies."""

    module: nn.Module
    side: Literal["output", "input"] = "output"
    index: int = 0
    """Which one, where there are several outputs or positional inputs."""
    layout: str | None = None
    """The module's own axes in einops's notation, where they are not the site's: "(batch channel) token feature"."""
    sizes: Mapping[str, int] | None = None
    """The lengths of the axes in brackets that `layout` leaves open. That of "batch" is known."""


def _through(model: Model, name: str, tap: Tap, rows: int, value: Any) -> Any:
    if isinstance(value, tuple | list):
        parts = [*value]
        parts[tap.index] = _through(model, name, tap, rows, value[tap.index])
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    own: Tensor = value
    # The copies keep a layer that works in place from changing what was read, or what an edit holds.
    seen = own.to(model.dtype, copy=True)
    if tap.layout is None:
        return model.tap(name, seen).to(own.dtype, copy=True)
    axes = model.sites[name].axes
    seen = model.tap(name, einops.rearrange(seen, f"{tap.layout} -> {axes}", batch=rows, **(tap.sizes or {})))
    return einops.rearrange(seen, f"{axes} -> {tap.layout}").to(own.dtype, copy=True).contiguous()


@contextmanager
def tapped(model: Model, taps: Mapping[str, Tap], rows: int) -> Iterator[None]:
    """Within it, a call of the network on so many trajectories passes through those sites that are hooked."""
    with ExitStack() as stack:
        for name, tap in taps.items():
            if not model.hook_dict[name].hooked:
                continue
            through = partial(_through, model, name, tap, rows)
            if tap.side == "input":
                handle = tap.module.register_forward_pre_hook(lambda _, given, through=through: through(given))
            else:
                handle = tap.module.register_forward_hook(lambda _, __, output, through=through: through(output))
            stack.enter_context(handle)
        yield
