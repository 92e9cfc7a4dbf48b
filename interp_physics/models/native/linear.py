"""The linear layer of our own models."""

from torch import Tensor, nn

from interp_physics.models import kernels


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return kernels.linear(self, x)
