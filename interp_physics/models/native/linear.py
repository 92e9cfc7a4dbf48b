"""A linear layer that takes the faster of PyTorch's two CPU libraries when it only runs forward."""

import torch
from torch import Tensor, nn

_FEWEST_PRODUCTS = 2**22
"""Below this, setting oneDNN up for a new shape costs more than it saves."""
_HAS_WIDE_VECTORS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Linear(nn.Linear):
    """`F.linear` calls MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not self._suits_onednn(x):
            return super().forward(x)
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")

    def _suits_onednn(self, x: Tensor) -> bool:
        """Its product has no gradient, and knows nothing of autocast or of the stacked weights of many seeds."""
        return (
            _HAS_WIDE_VECTORS
            and not torch.compiler.is_compiling()
            and x.numel() * self.out_features >= _FEWEST_PRODUCTS
            and x.is_cpu
            and x.dtype == self.weight.dtype == torch.float32
            and isinstance(self.weight, nn.Parameter)
            and not torch.is_autocast_enabled("cpu")
        )
