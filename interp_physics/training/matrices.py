"""Optimisers that treat a weight as a matrix, and step all matrices of one shape at once."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


def _wide(matrix: Tensor) -> Tensor:
    return matrix.mT if matrix.shape[-2] > matrix.shape[-1] else matrix


class MatrixOptimizer(torch.optim.Optimizer):
    """A weight may be a stack of matrices, one for each seed."""

    def __init__(self, matrices: Iterable[Tensor], lr: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[tuple(sorted(matrix.shape[-2:]))].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr})

    def _updates(self, gradients: Tensor, state: dict[str, Tensor], rate: Tensor | float) -> Tensor:
        """What to subtract. Gradients are [..., matrix, row, column], with no more rows than columns."""
        raise NotImplementedError

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            for matrix in matrices:
                # A layer that a pass leaves out has no gradient.
                if matrix.grad is None:
                    matrix.grad = torch.zeros_like(matrix)
            gradients = torch.stack([_wide(matrix.grad) for matrix in matrices], -3)
            updates = self._updates(gradients, self.state[matrices[0]], group["lr"])
            torch._foreach_sub_([_wide(matrix) for matrix in matrices], updates.unbind(-3))


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five quintic Newton–Schulz steps, which bring each wide matrix's singular values near 1."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(MatrixOptimizer):
    """`torch.optim.Muon` with `match_rms_adamw` and no decay."""

    def _updates(self, gradients: Tensor, state: dict[str, Tensor], rate: Tensor | float) -> Tensor:
        momentum = state.setdefault("momentum", torch.zeros_like(gradients)).lerp_(gradients, 0.05)
        updates = orthogonalise(gradients.lerp(momentum, 0.95).flatten(0, -3)).view_as(gradients)
        return updates.mul_(rate * (0.2 * updates.shape[-1] ** 0.5))
