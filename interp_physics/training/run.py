"""One model in training: its step, its log, and the state that it resumes from."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from interp_physics import files
from interp_physics.errors import RunFailed
from interp_physics.models import checkpoint
from interp_physics.models.hooked import Embedding
from interp_physics.models.transformer import Transformer
from interp_physics.training.batches import Batch
from interp_physics.training.optimizer import Optimizer, has_native_bf16
from interp_physics.training.recipe import Recipe

STATE, LOG, LAST_GOOD = "resume.safetensors", "log.csv", "last-good"


class TrainingDiverged(RunFailed):
    """The loss turned NaN or infinite."""


def _loss(model: Transformer, batch: Batch, embedding: Embedding | None, bf16: bool) -> Tensor:
    with torch.autocast(batch.x.device.type, torch.bfloat16, enabled=bf16):
        prediction = model.predict(batch.x, batch.graph, embedding, last=batch.targets.shape[1] == 1)
    return F.mse_loss(prediction[:, -batch.targets.shape[1] :], batch.targets)


def _embed(model: Transformer, batch: Batch, bf16: bool) -> Embedding | None:
    with torch.no_grad(), torch.autocast(batch.x.device.type, torch.bfloat16, enabled=bf16):
        return model.embed_graph(batch.x, batch.graph)


def _compiled(step: Callable[..., Any]) -> Callable[..., Any]:
    """Only the training step is compiled, never the model, so hooks added later fire as usual."""
    # A sweep's worker meets many variants and shapes, and past the default of 8 it would stop compiling.
    return torch._dynamo.config.patch(recompile_limit=256)(torch.compile(step, dynamic=False))


class Run:
    def __init__(self, model: Transformer, recipe: Recipe, folder: Path | None, compile: bool) -> None:
        self.model, self.recipe, self.folder = model, recipe, folder
        self.weights = {name: weight for name, weight in model.own_parameters() if weight.requires_grad}
        matrices = {name for name, w in self.weights.items() if name.startswith("blocks.") and w.ndim == 2}
        self.optimizer = Optimizer(self.weights, matrices, recipe)
        self.gates = [block.xattn for block in model.blocks if block.xattn is not None]
        self.step = 0
        self.rows: list[list[float]] = []
        self._losses: list[Tensor] = []
        self.bf16 = recipe.bf16 and has_native_bf16(model.device)
        self._loss = _compiled(_loss) if compile else _loss
        self._embed = _compiled(_embed) if compile else _embed
        model.recipe = recipe.model_dump(mode="json")
        if folder is not None:
            self._resume(folder)
        self._good = self._trusted = self._copy_weights()

    def embed(self, batch: Batch) -> Embedding | None:
        return self._embed(self.model, batch, self.bf16) if self.model.gnn is not None else None

    def advance(self, batch: Batch, embedding: Embedding | None) -> None:
        loss = self._loss(self.model, batch, embedding, self.bf16)
        loss.backward()
        self.optimizer.step(self.step)
        self._losses.append(loss.detach())
        self.step += 1

    def record(self) -> None:
        """Log the mean loss since the last record. This is the only place that waits for a GPU."""
        losses, self._losses = torch.stack(self._losses), []
        if losses[0].isfinite():
            self._trusted = self._good
        if not (losses.isfinite().all() and all(w.isfinite().all() for w in self.weights.values())):
            self._stop(self.step - len(losses) + int(losses.isfinite().cumprod(0).sum()))
        self.rows.append([self.step, losses.mean().item(), *(xattn.opening.item() for xattn in self.gates)])
        self._good = self._copy_weights()

    @property
    def log(self) -> pd.DataFrame:
        columns = ["step", "loss", *(f"gate_{layer}" for layer in range(len(self.gates)))]
        return pd.DataFrame(self.rows, columns=columns).astype({"step": int})

    def _copy_weights(self) -> tuple[int, dict[str, Tensor]]:
        return self.step, {name: weight.detach().clone() for name, weight in self.weights.items()}

    def _stop(self, step: int) -> None:
        """Go back to the latest recorded weights that went on to give a finite loss."""
        good_step, weights = self._trusted
        self.model.load_state_dict(weights, strict=False)
        kept = "The model has its weights from"
        if self.folder is not None:
            checkpoint.write_into(self.model, self.folder / LAST_GOOD)
            files.write_table(self.folder / LOG, self.log)
            kept = f"{self.folder / LAST_GOOD} holds the last good state, from"
        raise TrainingDiverged(
            f"The loss turned NaN or infinite at step {step}. {kept} step {good_step}. Try a lower learning rate."
        )

    def _resume(self, folder: Path) -> None:
        files.claim(folder, checkpoint.PLAN, json.dumps(checkpoint.describe(self.model), indent=2) + "\n")
        if (folder / checkpoint.CONFIG).exists():
            self.model.load_state_dict(checkpoint.read_tensors(folder / checkpoint.WEIGHTS))
            self.rows, self.step = pd.read_csv(folder / LOG).to_numpy().tolist(), self.recipe.steps
        elif (folder / STATE).exists():
            saved = checkpoint.read_tensors(folder / STATE)
            self.rows = saved.pop("log").tolist()
            self.step = int(self.rows[-1][0])
            self.model.load_state_dict({name: saved.pop(name) for name in self.model.state_dict()})
            self.optimizer.restore(saved)

    def save(self) -> None:
        """Write the finished checkpoint, or else the state to resume from. Call it right after `record`."""
        if self.folder is None:
            return
        files.write_table(self.folder / LOG, self.log)
        if self.step == self.recipe.steps:
            checkpoint.write_into(self.model, self.folder)
            (self.folder / STATE).unlink(missing_ok=True)
        else:
            log = {"log": torch.tensor(self.rows, dtype=torch.float64)}
            checkpoint.write_tensors(self.folder / STATE, self.model.state_dict() | self.optimizer.tensors() | log)

    def snapshot(self) -> None:
        if self.folder is not None:
            checkpoint.write_into(self.model, self.folder / checkpoint.SNAPSHOTS / f"step-{self.step:06d}")
