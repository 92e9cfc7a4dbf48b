"""The modes that a module runs in: training or evaluation, and with or without gradients."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from interp_physics.errors import Unsupported


def every_part(module: nn.Module) -> list[nn.Module]:
    """Those of `module.modules()`, which is too slow to ask in every pass because it builds each one's name."""
    found = [module]
    seen = {module}
    for part in found:
        for child in part._modules.values():
            if child is not None and child not in seen:
                seen.add(child)
                found.append(child)
    return found


@contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    """Afterwards each submodule is back in its own mode, which need not be its parent's."""
    before = {part: part.training for part in every_part(module)}
    if set(before.values()) == {training}:
        yield
        return
    module.train(training)
    try:
        yield
    finally:
        for part, mode in before.items():
            part.training = mode


def require_autograd(work: str, module: nn.Module | None = None) -> None:
    if torch.is_inference_mode_enabled():
        raise Unsupported(f"{work} needs gradients, which `torch.inference_mode` rules out. Call it outside that.")
    if module is not None and any(weight.is_inference() for weight in module.parameters()):
        raise Unsupported(f"{work} needs gradients, and the model was made in `torch.inference_mode`. Load it outside.")
