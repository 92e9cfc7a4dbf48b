"""One model in training: its log, its folder, and the state that it resumes from."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from interp_physics import files
from interp_physics.errors import InputError, RunFailed
from interp_physics.models import checkpoint
from interp_physics.models.model import Model
from interp_physics.training.identity import STATE, Work

LOG = "log.csv"
LAST_GOOD = "last-good"
LOG_EVERY = 25


class TrainingDiverged(RunFailed):
    """The loss turned NaN or infinite."""


def _snapshot_folder(folder: Path, step: int) -> Path:
    return folder / checkpoint.SNAPSHOTS / f"step-{step:06d}"


def check_snapshots(folder: Path, snapshots: Collection[int]) -> None:
    """A run cannot go back for a snapshot that it has passed."""
    if (folder / checkpoint.CONFIG).exists():
        passed = math.inf
    elif (folder / STATE).exists():
        passed = float(checkpoint.read_tensors(folder / STATE)["log"][-1, 0])
    else:
        return
    missed = [step for step in snapshots if step < passed and not _snapshot_folder(folder, step).exists()]
    if missed:
        raise InputError(
            f"The run in {folder} is past steps {missed}, and took no snapshots there. Choose a new folder."
        )


class Run:
    def __init__(self, model: Model, work: Work, folder: Path | None) -> None:
        """The `folder` must be this run's: see `identity.claim`."""
        self.model = model
        self.recipe = work.recipe
        self.seed = work.seed
        self.folder = folder
        self.weights = {name: weight for name, weight in model.own_parameters() if weight.requires_grad}
        self.gates = len(model.sites_of("gate"))
        self.step = 0
        self.rows: list[list[float]] = []
        self.optimizer_state: dict[str, Tensor] = {}
        model.recipe = work.described(model.seed)
        if folder is not None:
            self._resume(folder)

    def log_step(self, step: int, loss: float, gates: Sequence[float]) -> None:
        """A branch with no gate is wide open."""
        self.step = step
        self.rows.append([step, loss, *(gates or [1.0] * self.gates)])

    @property
    def log(self) -> pd.DataFrame:
        columns = ["step", "loss", *(f"gate_{layer}" for layer in range(self.gates))]
        return pd.DataFrame(self.rows, columns=columns).astype({"step": int})

    def stop(self, step: int, good_step: int, weights: dict[str, Tensor]) -> None:
        """Go back to the latest recorded weights that went on to give a finite loss."""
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
        if (folder / checkpoint.CONFIG).exists():
            self.model.load_state_dict(checkpoint.read_tensors(folder / checkpoint.WEIGHTS))
            self.rows = pd.read_csv(folder / LOG).to_numpy().tolist()
            self.step = self.recipe.steps
        elif (folder / STATE).exists():
            saved = checkpoint.read_tensors(folder / STATE)
            self.rows = saved.pop("log").tolist()
            self.step = int(self.rows[-1][0])
            self.model.load_state_dict({name: saved.pop(name) for name in self.model.state_dict()})
            self.optimizer_state = saved

    def save(self, optimizer_state: dict[str, Tensor]) -> None:
        """Write the finished checkpoint, or else the state to resume from."""
        if self.folder is None:
            return
        files.write_table(self.folder / LOG, self.log)
        if self.step == self.recipe.steps:
            checkpoint.write_into(self.model, self.folder)
            (self.folder / STATE).unlink(missing_ok=True)
        else:
            log = {"log": torch.tensor(self.rows, dtype=torch.float64)}
            checkpoint.write_tensors(self.folder / STATE, self.model.state_dict() | optimizer_state | log)

    def snapshot(self, step: int) -> None:
        if self.folder is not None:
            checkpoint.write_into(self.model, _snapshot_folder(self.folder, step))
