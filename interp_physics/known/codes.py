"""Ways to store an acceleration inside a model, and a stream to store it in."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from interp_physics import seeds

_DISTRACTORS = 6
_LEAST = 1e-12


class Code:
    """The acceleration as it is, in units of a typical one."""

    def encode(self, force: Tensor) -> Tensor:
        return force

    def decode(self, code: Tensor) -> Tensor:
        return code

    def width(self, coordinates: int) -> int:
        return self.encode(torch.ones(coordinates)).numel()


class LogPolar(Code):
    """The logarithm of its length, and its angle in the plane."""

    def encode(self, force: Tensor) -> Tensor:
        length = force.norm(dim=-1).clamp_min(_LEAST)
        return torch.stack([length.log(), force[..., 1].atan2(force[..., 0])], -1)

    def decode(self, code: Tensor) -> Tensor:
        return code[..., :1].exp() * torch.stack([code[..., 1].cos(), code[..., 1].sin()], -1)


class LogAndDirection(Code):
    """The logarithm of its length, and a unit vector."""

    def encode(self, force: Tensor) -> Tensor:
        return torch.cat([force.norm(dim=-1, keepdim=True).clamp_min(_LEAST).log(), F.normalize(force, dim=-1)], -1)

    def decode(self, code: Tensor) -> Tensor:
        return code[..., :1].exp() * F.normalize(code[..., 1:], dim=-1)


class Compressed(Code):
    """The inverse hyperbolic sine of each component."""

    def encode(self, force: Tensor) -> Tensor:
        return force.asinh()

    def decode(self, code: Tensor) -> Tensor:
        return code.sinh()


class SignedRoot(Code):
    """The square root of each component's size, with its sign."""

    def encode(self, force: Tensor) -> Tensor:
        return force.sign() * force.abs().sqrt()

    def decode(self, code: Tensor) -> Tensor:
        return code * code.abs()


class Rectified(Code):
    """Two units for each component, one for each sign."""

    def encode(self, force: Tensor) -> Tensor:
        return torch.cat([force.relu(), (-force).relu()], -1)

    def decode(self, code: Tensor) -> Tensor:
        return torch.sub(*code.relu().chunk(2, -1))


class Stream(nn.Module):
    """Some values and cosines of the first of them, which nothing reads, in one randomly rotated vector."""

    rotation: Tensor
    frequencies: Tensor

    def __init__(self, widths: list[int], seed: int, label: str) -> None:
        super().__init__()
        self.widths = widths
        rng = seeds.generator(seed, "stream", label)
        size = sum(widths) + _DISTRACTORS
        self.register_buffer("rotation", torch.linalg.qr(torch.randn(size, size, generator=rng)).Q)
        self.register_buffer("frequencies", 1.5 * torch.randn(widths[0], _DISTRACTORS, generator=rng))

    def forward(self, *values: Tensor) -> Tensor:
        return torch.cat([*values, (values[0] @ self.frequencies + 1).cos()], -1) @ self.rotation

    def carry(self, *values: Tensor) -> tuple[Tensor, ...]:
        """The values as the next stage reads them, after whatever a hook has done to the stream."""
        return (self(*values) @ self.rotation.T).split([*self.widths, _DISTRACTORS], -1)[:-1]
