"""One step of some stacks that have come equally far: draw their batches, find the gradients, and descend."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from interp_physics.training.batches import Batches
from interp_physics.training.cuda_graphs import Recorded
from interp_physics.training.stack import Stack


class Stepper:
    """Called with the step's number, it gives each stack's outcome. A `recorded` one is replayed on a GPU."""

    def __init__(self, stacks: Sequence[Stack], batches: Batches, recorded: bool = False) -> None:
        self.stacks = stacks
        self.batches = batches
        self.rates = batches.recipe.rates().to(batches.device)
        self.names = list(batches.at(stacks[0].step, stacks[0].seeds))
        self.advance = Recorded(self._advance) if recorded else self._advance

    def draw(self, step: int) -> list[Tensor]:
        """Each stack's batch, laid flat."""
        return [tensor for stack in self.stacks for tensor in self.batches.at(step, stack.seeds).values()]

    def backward(self, drawn: list[Tensor]) -> list[Tensor]:
        """Each stack's losses. The gradients are left on the weights."""
        tensors = iter(drawn)
        embeddings: dict[Any, Any] = {}
        return [stack.backward({name: next(tensors) for name in self.names}, embeddings) for stack in self.stacks]

    def descend(self, losses: Sequence[Tensor], rate: Tensor) -> list[Tensor]:
        return [stack.descend(own, rate) for stack, own in zip(self.stacks, losses, strict=True)]

    def _advance(self, inputs: list[Tensor]) -> list[Tensor]:
        rate, *drawn = inputs
        return self.descend(self.backward(drawn), rate)

    def __call__(self, step: int) -> list[Tensor]:
        return self.advance([self.rates[step], *self.draw(step)])
