"""Taps for the places in a pre-norm block that are no submodule's input or output. None changes an unedited number."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from interp_physics.models.taps import Tap, Visit


def _last_input(stack: ExitStack, module: nn.Module) -> list[Tensor]:
    """A list that holds what the module was last given, after any edit."""
    kept: list[Tensor] = []

    def keep(_: nn.Module, given: tuple) -> None:
        kept[:] = given[:1]

    stack.enter_context(module.register_forward_pre_hook(keep))
    return kept


@dataclass(frozen=True)
class Embedding(Tap):
    """The embeddings that a backbone is given, or that it looks up."""

    def hook(self, stack: ExitStack, visit: Visit, rows: int) -> None:
        def embed(backbone: Any, given: tuple, named: dict) -> tuple[tuple, dict]:
            named = dict(named)
            tokens = given[0] if given else named.pop("input_ids", None)
            embedded = named.get("inputs_embeds") if tokens is None else backbone.get_input_embeddings()(tokens)
            if embedded is not None:
                named["inputs_embeds"] = visit(embedded)
            return (None, *given[1:]) if given else (), named

        stack.enter_context(self.module.register_forward_pre_hook(embed, with_kwargs=True))


@dataclass(frozen=True)
class Shared(Tap):
    """An output that all trajectories share, of which each gets its own copy."""

    def show(self, visit: Visit, axes: str, rows: int, own: Tensor) -> Tensor:
        return visit(own.expand(rows, -1, -1))


@dataclass(frozen=True)
class BlockOutput(Tap):
    """It comes before the hook by which transformers records `hidden_states`, so that those show any edit."""

    def hook(self, stack: ExitStack, visit: Visit, rows: int) -> None:
        stack.enter_context(self.module.register_forward_hook(lambda _, __, output: visit(output), prepend=True))


@dataclass(frozen=True)
class Projected(Tap):
    """The queries, keys or values that a projection gives, by head."""

    columns: slice = field(kw_only=True)

    def show(self, visit: Visit, axes: str, rows: int, own: Tensor) -> Tensor:
        seen = super().show(visit, axes, rows, own[..., self.columns])
        return own.slice_scatter(seen, -1, self.columns.start, self.columns.stop)


@dataclass(frozen=True)
class Reader(Tap):
    """The residual stream as only some columns of one projection read it, through the norm that they share."""

    columns: slice = field(kw_only=True)
    block: nn.Module = field(kw_only=True)
    norm: nn.Module = field(kw_only=True)

    def hook(self, stack: ExitStack, visit: Visit, rows: int) -> None:
        stream = _last_input(stack, self.block)

        def project(_: nn.Module, __: tuple, output: Tensor) -> Tensor:
            # `forward` passes by the hooks, which have fired once already.
            own = self.module.forward(self.norm.forward(visit(stream[0])))
            return output.slice_scatter(own[..., self.columns], -1, self.columns.start, self.columns.stop)

        stack.enter_context(self.module.register_forward_hook(project))


@dataclass(frozen=True)
class Middle(Tap):
    """The residual stream after attention. The block keeps it to itself, so an edit joins attention's output."""

    block: nn.Module = field(kw_only=True)

    def hook(self, stack: ExitStack, visit: Visit, rows: int) -> None:
        stream = _last_input(stack, self.block)

        def joined(output: Tensor) -> Tensor:
            middle = stream[0] + output
            return output + (visit(middle) - middle)

        super().hook(stack, joined, rows)
