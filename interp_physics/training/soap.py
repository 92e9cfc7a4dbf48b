"""An optimiser for fitting a law to many digits: Adam along the axes of each matrix's curvature.

It is SOAP (Vyas et al., arXiv:2409.11321), with the curvature estimated as in KL-Shampoo (Lin et al.,
arXiv:2509.03378). Adam's steps are equally long along every axis, so those along the stiffest axes shake the output
most, and set the smallest error that training can reach. Here they are shortened, as Newton's method would.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from interp_physics.training.matrices import MatrixOptimizer

_TURN_EVERY = 10
"""Steps between turns of the axes, which cost a QR decomposition."""
_STIFF = 10.0
"""Steps shorten along an axis that is this many times stiffer than the median one."""
_RIDGE = 1e-6
"""Float32 cannot resolve a curvature below this share of the largest."""
_TINY = 1e-30


def _floored(curvatures: Tensor) -> Tensor:
    return curvatures + _RIDGE * curvatures.amax((-2, -1), keepdim=True) + _TINY


def _over_median(curvatures: Tensor) -> Tensor:
    return curvatures / curvatures.flatten(-2).median(-1).values[..., None, None]


def _turned(covariance: Tensor, axes: Tensor) -> Tensor:
    """One step of the power method, towards the eigenvectors. They are laid out as a resumed run would read them."""
    scaled = covariance / (covariance.amax((-2, -1), keepdim=True) + _TINY)
    return torch.linalg.qr(scaled @ axes + _RIDGE * axes).Q.contiguous()


class Soap(MatrixOptimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, betas: tuple[float, float]) -> None:
        super().__init__(matrices, lr)
        self.betas = betas

    @staticmethod
    def _first_state(gradients: Tensor) -> dict[str, Tensor]:
        """Each side of a matrix has a covariance, its axes, and the curvature along each axis."""
        *stack, rows, columns = gradients.shape
        size = gradients.square().mean((-2, -1), keepdim=True).sqrt()
        return {
            "step": torch.tensor(0.0),
            "momentum": torch.zeros_like(gradients),
            "square": torch.zeros_like(gradients),
            "row_covariance": gradients.new_zeros(*stack, rows, rows),
            "column_covariance": gradients.new_zeros(*stack, columns, columns),
            "row_axes": torch.eye(rows).to(gradients).repeat(*stack, 1, 1),
            "column_axes": torch.eye(columns).to(gradients).repeat(*stack, 1, 1),
            "row_curvature": size.expand(*stack, rows, 1).clone(),
            "column_curvature": size.expand(*stack, 1, columns).clone(),
        }

    def _updates(self, gradients: Tensor, state: dict[str, Tensor], rate: Tensor | float) -> Tensor:
        if not state:
            state.update(self._first_state(gradients))
        step = int(state["step"].add_(1))
        first, second = self.betas
        rows, columns = gradients.shape[-2:]
        row_axes = state["row_axes"]
        column_axes = state["column_axes"]
        row_curvature = _floored(state["row_curvature"])
        column_curvature = _floored(state["column_curvature"])

        half_turned = row_axes.mT @ gradients
        turned = half_turned @ column_axes
        momentum = state["momentum"].lerp_(turned, 1 - first) / (1 - first**step)
        square = state["square"].lerp_(turned.square(), 1 - second) / (1 - second**step)
        stiffness = _over_median(row_curvature) * _over_median(column_curvature)
        steps = momentum * (square * (1 + stiffness / _STIFF) + _TINY).rsqrt()

        # Each side's covariance is that of the gradient once the other side is whitened.
        by_row = turned * column_curvature.rsqrt()
        by_column = half_turned * row_curvature.rsqrt()
        state["row_curvature"].lerp_(by_row.square().mean(-1, keepdim=True), 1 - second)
        state["column_curvature"].lerp_((turned.square() / row_curvature).mean(-2, keepdim=True), 1 - second)
        by_row = row_axes @ by_row
        state["row_covariance"].lerp_(by_row @ by_row.mT / columns, 1 - second)
        state["column_covariance"].lerp_(by_column.mT @ by_column / rows, 1 - second)

        if step % _TURN_EVERY == 0 or step < 2 * _TURN_EVERY:
            state["row_axes"] = _turned(state["row_covariance"], row_axes)
            state["column_axes"] = _turned(state["column_covariance"], column_axes)
            unturned = row_axes @ state["momentum"] @ column_axes.mT
            state["momentum"] = state["row_axes"].mT @ unturned @ state["column_axes"]
        return rate * (row_axes @ steps @ column_axes.mT)
