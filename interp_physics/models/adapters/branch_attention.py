"""Attention in a pass of many branches, where a token sees few of the keys: its own branch's, and the kept run's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from interp_physics.models.branching import Tokens

QUERIES_AT_ONCE = 48
"""About so many are worth a call of the kernel."""


class BranchAttention(TorchFunctionMode):
    """Calls the fused kernel for a few whole branches at a time, with only the keys that those may see.

    The mask is that of `tokens`, whatever the layer passes on. The first `unwanted` tokens gather zeros.
    """

    def __init__(self, tokens: Tokens, unwanted: int) -> None:
        super().__init__()
        assert tokens.branches is not None
        self.unwanted = unwanted
        branches = tokens.branches[unwanted:]
        group_of_branch = branches.bincount().cumsum(0) // QUERIES_AT_ONCE
        groups, order = group_of_branch[branches].sort(stable=True)
        self.order = unwanted + order
        self.restoring = order.argsort()
        self.query_counts = groups.unique_consecutive(return_counts=True)[1].tolist()
        masks = tokens.mask.index_select(0, self.order).split(self.query_counts)
        keys = [(mask.amax(0) == 0).nonzero()[:, 0] for mask in masks]
        self.masks = [mask[:, seen] for mask, seen in zip(masks, keys, strict=True)]
        self.keys = torch.cat(keys)
        self.key_counts = [len(seen) for seen in keys]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.scaled_dot_product_attention:
            return func(*args, **(kwargs or {}))
        return self._attend(*args, **kwargs)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor, **options: Any) -> Tensor:
        """All are [batch, head, token, d]. In memory, the result has tokens before heads, as the layer wants next."""
        queries = q.transpose(1, 2).index_select(1, self.order).transpose(1, 2).split(self.query_counts, 2)
        parts = []
        for own, keys, values, mask in zip(queries, self._by_group(k), self._by_group(v), self.masks, strict=True):
            found = F.scaled_dot_product_attention(own, keys, values, mask.to(attn_mask), **options)
            parts.append(found.transpose(1, 2))
        gathered = torch.cat(parts, 1).index_select(1, self.restoring)
        if self.unwanted:
            gathered = F.pad(gathered, (0, 0, 0, 0, self.unwanted, 0))
        return gathered.transpose(1, 2)

    def _by_group(self, by_key: Tensor) -> tuple[Tensor, ...]:
        # Selecting is twice as fast with one axis in front.
        selected = by_key.flatten(0, 1).index_select(1, self.keys)
        return selected.unflatten(0, by_key.shape[:2]).split(self.key_counts, 2)
