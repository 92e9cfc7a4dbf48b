"""Muon on matrices and AdamW on the rest, behind one step."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from interp_physics.training.recipe import Recipe


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five quintic Newton–Schulz steps, which bring each wide matrix's singular values near 1."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` with `match_rms_adamw` and no decay, for all matrices of one shape at once.

    A weight may be a stack of matrices, one for each seed.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[tuple(sorted(matrix.shape[-2:]))].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        def wide(matrix: Tensor) -> Tensor:
            return matrix.mT if matrix.shape[-2] > matrix.shape[-1] else matrix

        for group in self.param_groups:
            for matrix in group["params"]:
                # A layer that a pass leaves out has no gradient.
                if matrix.grad is None:
                    matrix.grad = torch.zeros_like(matrix)
            gradients = torch.stack([wide(matrix.grad) for matrix in group["params"]], -3)
            state = self.state[group["params"][0]]
            momentum = state.setdefault("momentum", torch.zeros_like(gradients)).lerp_(gradients, 0.05)
            updates = orthogonalise(gradients.lerp(momentum, 0.95).flatten(0, -3)).view_as(gradients)
            updates *= group["lr"] * (0.2 * updates.shape[-1] ** 0.5)
            torch._foreach_sub_([wide(matrix) for matrix in group["params"]], updates.unbind(-3))


class Optimizer:
    """A recipe's optimizers. `matrices` names the weights that Muon may take."""

    def __init__(self, weights: Mapping[str, Tensor], matrices: set[str], recipe: Recipe) -> None:
        by_muon = [name for name in weights if name in matrices and recipe.optimizer == "muon"]
        gates = [name for name in weights if name.endswith(".gate")]
        groups: list[dict[str, Any]] = [
            {"params": [weights[name] for name in weights if name not in {*by_muon, *gates}]},
            {"params": [weights[name] for name in gates], "multiple": recipe.gate_rate},
        ]
        self.on_gpu = next(iter(weights.values())).is_cuda
        adamw = torch.optim.AdamW(groups, betas=recipe.betas, weight_decay=0.0, fused=True, capturable=self.on_gpu)
        self.parts: list[torch.optim.Optimizer] = [adamw]
        if by_muon:
            self.parts.append(Muon([weights[name] for name in by_muon], recipe.learning_rate))

    def step(self, rate: Tensor) -> None:
        """`rate` is one of the recipe's `rates`. On a GPU it stays a tensor, which a recorded step can follow."""
        learning_rate = rate.float() if self.on_gpu else rate.item()
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = learning_rate * group.get("multiple", 1)
            part.step()
            part.zero_grad()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{number}/{weight}/{key}": value
            for number, part in enumerate(self.parts)
            for weight, state in part.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states: list[dict[int, dict[str, Tensor]]] = [defaultdict(dict) for _ in self.parts]
        for name, value in tensors.items():
            number, weight, key = name.split("/")
            states[int(number)][int(weight)][key] = value
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict({**part.state_dict(), "state": dict(state)})


def has_native_bf16(device: torch.device) -> bool:
    """Emulated, bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
