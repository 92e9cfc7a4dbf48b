"""The compiled step of a CPU. Its operations are too small to share between cores, so the batch is shared instead.

Each thread finds the gradients of a part of the batch, in C++ that leaves Python's lock free.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from interp_physics.models.model import Model
from interp_physics.models.native.transformer import Transformer
from interp_physics.training.batches import Batches
from interp_physics.training.cuda_graphs import Step
from interp_physics.training.stack import Stack
from interp_physics.training.stepper import Stepper
from interp_physics.training.tracing import compiled

_FEWEST_TOKENS = 512
"""A smaller part costs more to start than to compute."""
_TOKENS_IN_CACHE = 1600


def count_parts(rows: int, tokens_in_a_row: int, threads: int) -> int:
    """Into how many equal parts to cut a batch: about one for each thread, or more if they would outgrow the cache."""
    tokens = rows * tokens_in_a_row
    wanted = max(threads, tokens / _TOKENS_IN_CACHE)
    most = min(rows, max(1, tokens // _FEWEST_TOKENS))
    divisors = [count for count in range(1, most + 1) if rows % count == 0]
    return min(divisors, key=lambda count: abs(math.log(count / wanted)))


def can_compile_whole(model: Model) -> bool:
    """A user's world may make graphs or frames in NumPy, where a trace would see only their first values."""
    if not isinstance(model, Transformer) or model.device.type != "cpu":
        return False
    return model.world.is_built_in() or not (model.config.uses_gnn or model.config.pixels)


@contextmanager
def _threads_for_each_operation(count: int) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


class CompiledStepper(Stepper):
    """It runs none of the models' Python, and works until `context` ends."""

    def __init__(self, stacks: Sequence[Stack], batches: Batches, context: ExitStack) -> None:
        super().__init__(stacks, batches)
        threads = torch.get_num_threads()
        self.parts = count_parts(batches.size, batches.window, threads)
        self.workers = min(threads, self.parts)
        context.enter_context(_threads_for_each_operation(threads // self.workers))
        self.pool = context.enter_context(ThreadPoolExecutor(self.workers))
        self.weights = [weight for stack in stacks for weight in stack.weights.values()]

        step = stacks[0].step
        part = self._cut(self.draw(step))[0]
        read = dict.fromkeys(tensor for stack in stacks for tensor in stack.tensors())
        self.gradients = compiled(self._gradients, part, list(read))
        self.update: Step = self._update
        if stacks[0].optimizer.is_repeatable:
            (found,) = self.gradients(part)
            examples = [self.rates[step], *(found.clone() for _ in range(self.parts))]
            kept = [tensor for stack in stacks for tensor in stack.optimizer.started().values()]
            self.update = compiled(self._update, examples, [*read, *kept])

    def _cut(self, batch: list[Tensor]) -> list[list[Tensor]]:
        return [list(part) for part in zip(*(tensor.chunk(self.parts, 1) for tensor in batch), strict=True)]

    def _gradients(self, part: list[Tensor]) -> list[Tensor]:
        """One vector: the losses, and then the gradients."""
        found = [losses.detach() for losses in self.backward(part)]
        for weight in self.weights:
            found.append(torch.zeros_like(weight) if weight.grad is None else weight.grad)
            weight.grad = None
        return [torch.cat([tensor.flatten() for tensor in found])]

    def _update(self, inputs: list[Tensor]) -> list[Tensor]:
        rate, *found = inputs
        sizes = [len(stack.runs) for stack in self.stacks] + [weight.numel() for weight in self.weights]
        means = torch.stack(found).mean(0).split(sizes)
        losses = means[: len(self.stacks)]
        for weight, gradient in zip(self.weights, means[len(self.stacks) :], strict=True):
            weight.grad = gradient.view_as(weight)
        return self.descend(losses, rate)

    def _gradients_of_each(self, parts: list[list[Tensor]]) -> list[Tensor]:
        return [self.gradients(part)[0] for part in parts]

    def __call__(self, step: int) -> list[Tensor]:
        parts = self._cut(self.draw(step))
        own, *others = (parts[worker :: self.workers] for worker in range(self.workers))
        theirs = self.pool.map(self._gradients_of_each, others)
        found = [*self._gradients_of_each(own), *itertools.chain(*theirs)]
        # The update takes one core, so another draws the next batches, which `Batches` keeps.
        drawing = self.pool.submit(self.draw, step + 1)
        outcomes = self.update([self.rates[step], *found])
        drawing.result()
        return outcomes
