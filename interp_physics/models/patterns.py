"""The attention pattern inside somebody else's layer, whether it takes a softmax or calls PyTorch's fused kernel."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_SOFTMAXES = (F.softmax, torch.softmax, Tensor.softmax)


class _Patterns(TorchFunctionMode):
    def __init__(self, visit: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.visit = visit

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is F.scaled_dot_product_attention:
            return result + self._change(*args, **(kwargs or {}))
        if func in _SOFTMAXES and result.ndim == 4:
            return self.visit(result)
        return result

    def _change(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        _dropout: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
        **_others: Any,
    ) -> Tensor:
        """What an edit adds to the fused kernel's output. With no edit it is zero, so the numbers stay the layer's."""
        if enable_gqa:
            key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
        precise = torch.promote_types(query.dtype, torch.float32)
        scores = query.to(precise) @ key.to(precise).mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, -math.inf)
        elif attn_mask is not None:
            scores = scores + attn_mask
        # A query that may see no key, such as padding, attends to nothing.
        pattern = scores.softmax(-1).nan_to_num()
        return ((self.visit(pattern) - pattern) @ value.to(precise)).to(value.dtype)


def pattern_hooks(stack: ExitStack, attention: nn.Module, visit: Callable[[Tensor], Tensor]) -> None:
    """Until the stack closes, the layer's pattern [batch, head, query, key] passes through `visit`."""
    under_mode(stack, attention, _Patterns(visit))


def under_mode(stack: ExitStack, attention: nn.Module, mode: TorchFunctionMode) -> None:
    """Until the stack closes, `mode` sees every function of PyTorch that the layer calls."""
    watching = stack.enter_context(ExitStack())

    def start(*_: Any) -> None:
        watching.enter_context(mode)

    def stop(*_: Any) -> None:
        watching.close()

    stack.enter_context(attention.register_forward_pre_hook(start))
    stack.enter_context(attention.register_forward_hook(stop, prepend=True, always_call=True))
