"""Training mode and evaluation mode, for a while."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    """Afterwards each submodule is back in its own mode, which need not be its parent's."""
    before = {part: part.training for part in module.modules()}
    if set(before.values()) == {training}:
        yield
        return
    module.train(training)
    try:
        yield
    finally:
        for part, mode in before.items():
            part.training = mode
