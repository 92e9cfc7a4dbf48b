"""Faster ways to run a large layer forward on a CPU. They change its result only by rounding."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

_FEWEST_PRODUCTS = 2**22
"""Below this, setting oneDNN up for a new shape costs more than it saves."""
_FEWEST_NUMBERS = 2**15
_FEWEST_SCORES = 2**17
_QUERIES_AT_ONCE = 32
_HAS_WIDE_VECTORS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _is_plain(x: Tensor, weight: Tensor) -> bool:
    """These kernels know nothing of gradients, of autocast, or of the stacked weights of many seeds."""
    return (
        not torch.is_grad_enabled()
        and not torch.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and type(weight) is nn.Parameter
        and not torch.is_autocast_enabled("cpu")
    )


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return _HAS_WIDE_VECTORS and _is_plain(x, weight) and x.shape[:-1].numel() * weight.numel() >= _FEWEST_PRODUCTS


def suits_causal_attention(q: Float[Tensor, "batch head pos d"], mask: Tensor, weight: Tensor) -> bool:
    """`weight` is any that made the queries."""
    queries, keys = mask.shape[-2:]
    return _is_plain(q, weight) and queries == keys > _QUERIES_AT_ONCE and q.shape[:-1].numel() * keys >= _FEWEST_SCORES


def causal_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Float[Tensor, "batch pos head d"]:
    """The mask hides every later key, so a block of queries is given no key past its end. That halves the work."""
    mask = mask.expand(1, q.shape[1], -1, -1)
    gathered = q.new_empty(q.transpose(1, 2).shape)
    for start in range(0, q.shape[2], _QUERIES_AT_ONCE):
        own = slice(start, start + _QUERIES_AT_ONCE)
        seen = slice(own.stop)
        found = F.scaled_dot_product_attention(q[:, :, own], k[:, :, seen], v[:, :, seen], mask[:, :, own, seen])
        gathered[:, own] = found.transpose(1, 2)
    return gathered


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """`F.linear` calls MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there."""
    weight = layer.weight
    product = _onednn_linear if _suits_onednn(x, weight) else F.linear
    return product(x, weight, layer.bias)


def _transposed_linear(layer: Any, x: Tensor) -> Tensor:
    weight = layer.weight
    if _suits_onednn(x, weight):
        return _onednn_linear(x, weight.T, layer.bias)
    return type(layer).forward(layer, x)


def _tanh_gelu(layer: Any, x: Tensor) -> Tensor:
    """One operation, where GPT-2 takes eight."""
    if x.numel() >= _FEWEST_NUMBERS and x.dtype == torch.float32 and not torch.is_grad_enabled():
        return F.gelu(x, approximate="tanh")
    return type(layer).forward(layer, x)


def _is_unseen(layer: nn.Module, quicker: Callable) -> bool:
    """Whether the layer is still run by this function of ours, and has no hook that would miss a call."""
    is_ours = getattr(vars(layer).get("forward"), "func", None) is quicker
    on_every_module = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return is_ours and not (layer._forward_hooks or layer._forward_pre_hooks or on_every_module)


def _gpt2_mlp(mlp: Any, x: Tensor) -> Tensor:
    """oneDNN takes the GELU of each block of the product while it is in the cache, in a quarter of PyTorch's time."""
    up = mlp.c_fc
    if _is_unseen(up, _transposed_linear) and _is_unseen(mlp.act, _tanh_gelu) and _suits_onednn(x, up.weight):
        neurons = torch.ops.mkldnn._linear_pointwise.default(x, up.weight.T, up.bias, "gelu", [], "tanh")
        return mlp.dropout(mlp.c_proj(neurons))
    return type(mlp).forward(mlp, x)


_BY_CLASS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "torch.nn.modules.linear.Linear": linear,
    "transformers.pytorch_utils.Conv1D": _transposed_linear,
    "transformers.activations.NewGELUActivation": _tanh_gelu,
    "transformers.models.gpt2.modeling_gpt2.GPT2MLP": _gpt2_mlp,
}


def quicker_layers(network: nn.Module) -> dict[nn.Module, Callable[[Tensor], Tensor]]:
    """A `forward` for each layer that has a faster one. A subclass may do anything, and so has none."""
    found: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
    for layer in network.modules():
        if forward := _BY_CLASS.get(f"{type(layer).__module__}.{type(layer).__name__}"):
            found[layer] = partial(forward, layer)
    return found
