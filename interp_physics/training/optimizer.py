"""A matrix optimiser on the matrices and AdamW on the rest, behind one step."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from interp_physics.models.model import Model
from interp_physics.training.matrices import Muon
from interp_physics.training.recipe import Recipe
from interp_physics.training.soap import Soap

_LONGEST_FOR_SOAP = 1024
"""SOAP keeps a square of each side of a matrix, so AdamW takes longer ones."""
_BESIDE_SOAP = 0.03
"""AdamW's share of SOAP's learning rate. It cannot shorten its steps along stiff axes, so all must be short."""


def matrices_for(model: Model, recipe: Recipe) -> set[str]:
    """The names of the weights that AdamW leaves to the recipe's other optimiser."""
    if recipe.optimizer == "soap":
        flat = {name: weight.shape for name, weight in model.named_parameters() if weight.ndim == 2}
        return {name for name, shape in flat.items() if max(shape) <= _LONGEST_FOR_SOAP}
    return model.matrices if recipe.optimizer == "muon" else set()


class Optimizer:
    """A recipe's optimizers. `matrices` names the weights that AdamW leaves to the other."""

    def __init__(self, weights: Mapping[str, Tensor], matrices: set[str], recipe: Recipe) -> None:
        gates = [name for name in weights if name.endswith(".gate")]
        rest = [name for name in weights if name not in matrices and name not in gates]
        share = _BESIDE_SOAP if recipe.optimizer == "soap" else 1
        groups: list[dict[str, Any]] = [
            {"params": [weights[name] for name in rest], "multiple": share},
            {"params": [weights[name] for name in gates], "multiple": share * recipe.gate_rate},
        ]
        self.on_gpu = next(iter(weights.values())).is_cuda
        adamw = torch.optim.AdamW(groups, betas=recipe.betas, weight_decay=0.0, fused=True, capturable=self.on_gpu)
        self.is_repeatable = recipe.optimizer != "soap"
        """Whether every step runs the same operations, so that one can be recorded. SOAP turns its axes at some."""
        self.parts: list[torch.optim.Optimizer] = [adamw]
        chosen = [weight for name, weight in weights.items() if name in matrices]
        if chosen and recipe.optimizer == "soap":
            self.parts.append(Soap(chosen, recipe.learning_rate, recipe.betas))
        elif chosen:
            self.parts.append(Muon(chosen, recipe.learning_rate))

    def step(self, rate: Tensor) -> None:
        """`rate` is one of the recipe's `rates`. It stays a tensor, which a recorded or compiled step can follow."""
        learning_rate = rate.float() if self.on_gpu else rate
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

    def started(self) -> dict[str, Tensor]:
        """The `tensors`, which torch otherwise makes only at a weight's first step. They start at zero."""
        before = {key: tensor.clone() for key, tensor in self.tensors().items()}
        for part in self.parts:
            for group in part.param_groups:
                for weight in group["params"]:
                    weight.grad = torch.zeros_like(weight)
        self.step(torch.zeros((), dtype=torch.float64))
        state = self.tensors()
        for key, tensor in state.items():
            tensor.copy_(before.get(key, torch.zeros(())))
        return state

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
