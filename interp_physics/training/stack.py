"""Runs of one config that take their steps side by side, with their weights stacked along a first axis."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call, vmap

from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Model
from interp_physics.training.batches import Batch
from interp_physics.training.loss import Loss
from interp_physics.training.optimizer import Optimizer, has_native_bf16, matrices_for
from interp_physics.training.recipe import Recipe
from interp_physics.training.run import LOG_EVERY, Run

Embedding = Mapping[str, Tensor]
"""What a model precomputes of each step: its GNN's output."""


def _embed(model: Model, batch: Batch) -> Embedding:
    with torch.no_grad():
        return model.precompute(Inputs(batch["x"], batch.get("graph"))).by_step


def _alone(loss: Loss, batch: Batch, embedding: Embedding | None) -> Tensor:
    return loss(batch, embedding)


def _side_by_side(loss: Loss, weights: dict[str, Tensor], batch: Batch) -> Tensor:
    return vmap(lambda own, rows: functional_call(loss, own, (rows,)))(weights, batch)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # A sweep's worker meets many variants and shapes, and past the default of 8 it would stop compiling.
    return torch._dynamo.config.patch(recompile_limit=256)(torch.compile(function, dynamic=False))


class Stack:
    """A stack of one trains its model's own weights, with no `vmap`."""

    def __init__(self, runs: list[Run], recipe: Recipe) -> None:
        self.runs = runs
        self.recipe = recipe
        self.model = runs[0].model
        self.step = runs[0].step
        self.seeds = tuple(run.seed for run in runs)
        self.alone = len(runs) == 1
        # Gradients that the user left on a model must not join those of training.
        self.model.zero_grad()
        self.weights: dict[str, Tensor] = dict(runs[0].weights)
        everything: dict[str, Tensor] = dict(self.model.named_parameters())
        if not self.alone:
            each = [dict(run.model.named_parameters()) for run in runs]
            everything = {name: torch.stack([own[name].detach() for own in each]) for name in everything}
            self.weights = {name: everything[name].requires_grad_() for name in self.weights}
        self._everything = {f"model.{name}": weight for name, weight in everything.items()}
        self._gates = [weight for name, weight in everything.items() if name.endswith("xattn.gate")]
        self.optimizer = Optimizer(self.weights, matrices_for(self.model, recipe), recipe)
        if runs[0].optimizer_state:
            self.optimizer.restore({key: self._join(key) for key in runs[0].optimizer_state})
        self._bf16 = recipe.bf16 and has_native_bf16(self.model.device)
        self._module = Loss(self.model, recipe.loss)
        self._pending: list[Tensor] = []
        self._loss: Callable[..., Tensor] = _alone if self.alone else _side_by_side
        self._embed: Callable[..., Embedding] = _embed
        self._good = self._copy_weights()
        self._trusted = self._good

    def compile_loss(self) -> None:
        """The model itself is never compiled, so hooks added later fire as usual."""
        self._loss = _compiled(_alone if self.alone else _side_by_side)
        self._embed = _compiled(_embed)

    def tensors(self) -> list[Tensor]:
        """All that the loss reads besides the batch."""
        return [*self._everything.values(), *self._module.buffers()]

    def _join(self, key: str) -> Tensor:
        parts = [run.optimizer_state[key] for run in self.runs]
        return parts[0] if self.alone or key.endswith("/step") else torch.stack(parts)

    def _share(self, tensors: dict[str, Tensor], index: int) -> dict[str, Tensor]:
        return {key: value if self.alone or key.endswith("/step") else value[index] for key, value in tensors.items()}

    def backward(self, batch: Batch, embeddings: dict[Any, Embedding]) -> Tensor:
        """Each run's loss. Its gradients are left on the weights.

        `embeddings` holds the GNN passes that other stacks have made of this step's batches.
        """
        with torch.autocast(self.model.device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False):
            if self.alone:
                batch = {name: part[0] for name, part in batch.items()}
                gnn = getattr(self.model, "gnn", None)
                if gnn is not None and (gnn, self.seeds) not in embeddings:
                    embeddings[gnn, self.seeds] = self._embed(self.model, batch)
                losses = self._loss(self._module, batch, embeddings.get((gnn, self.seeds)))
            else:
                losses = self._loss(self._module, self._everything, batch)
        (losses.sum() / self._module.typical).backward()
        return losses

    @torch.no_grad()
    def descend(self, losses: Tensor, rate: Tensor) -> Tensor:
        """Update the weights, with no wait for the device. It gives each run's loss and gates: [run, 1 + gate]."""
        self.optimizer.step(rate)
        columns = [losses, *(gate.tanh() for gate in self._gates)]
        return torch.stack([column.reshape(-1) for column in columns], 1)

    def note(self, outcome: Tensor) -> None:
        self._pending.append(outcome)
        self.step += 1

    def _copy_weights(self) -> tuple[int, dict[str, Tensor]]:
        copies = torch._foreach_mul([weight.detach() for weight in self.weights.values()], 1)
        return self.step, dict(zip(self.weights, copies, strict=True))

    def record(self) -> None:
        """Log the steps since the last record. This is the only place that waits for a GPU."""
        outcomes = torch.stack(self._pending).cpu()
        self._pending = []
        now = self._copy_weights()
        finite = outcomes[..., 0].isfinite()
        first = self.step - len(outcomes)
        if finite[0].all():
            self._trusted = self._good
        flat = torch.cat([weight.reshape(len(self.runs), -1) for weight in now[1].values()], 1)
        for index in (~(finite.all(0) & flat.isfinite().all(1).cpu())).nonzero()[:, 0].tolist():
            step, weights = self._trusted
            self.runs[index].stop(first + int(finite[:, index].cumprod(0).sum()), step, self._share(weights, index))
        for part in outcomes.split(LOG_EVERY):
            first += len(part)
            losses = part[..., 0].T.contiguous().mean(1).tolist()
            for run, loss, last in zip(self.runs, losses, part[-1].tolist(), strict=True):
                run.log_step(first, loss * self._module.physical, last[1:])
        self._good = now

    @torch.no_grad()
    def update_models(self) -> None:
        for index, run in enumerate([] if self.alone else self.runs):
            torch._foreach_copy_(list(run.weights.values()), list(self._share(self.weights, index).values()))

    def save(self) -> None:
        """Call it right after `record`."""
        self.update_models()
        state = self.optimizer.tensors() if self.runs[0].folder and self.step < self.recipe.steps else {}
        for index, run in enumerate(self.runs):
            run.save(self._share(state, index))
