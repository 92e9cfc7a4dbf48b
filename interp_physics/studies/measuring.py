"""Measure a trained run. Each measure is a table, which is saved in the run's folder and never measured twice."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch

from interp_physics import files
from interp_physics.analysis.decode.delta_n import DeltaN, delta_n
from interp_physics.analysis.decode.weighted import weighted_sample
from interp_physics.models import checkpoint
from interp_physics.models.native.network import Network
from interp_physics.studies.sweep_file import RunPlan
from interp_physics.training.run import LOG
from interp_physics.worlds.trajectories import Trajectories

FORMAT_VERSION = 2
"""Of the measures. Those of two versions are made by other methods, so no table mixes them."""


@dataclass(frozen=True)
class Subject:
    """A trained run. Every run of a world is scored on the same trajectories and noise, so differences are paired."""

    model: Network
    folder: Path
    count: int

    def sample(self, most: int) -> Trajectories:
        return self.model.world.sample(min(most, self.count))

    def snapshots(self) -> dict[int, Network]:
        return checkpoint.snapshots(self.folder, self.model.device)

    @cached_property
    def weighted(self) -> Trajectories:
        """For probes at the last step."""
        return weighted_sample(self.model.world, self.count)

    @cached_property
    def delta_n(self) -> DeltaN:
        published = ["published"] if "published" in self.model.world.groups else []
        return delta_n(self.model, self.weighted, targets=published)


Measures = Mapping[str, Callable[[Subject], pd.DataFrame]]


def training_log(run: Subject) -> pd.DataFrame:
    return pd.read_csv(run.folder / LOG)


def measure_files(plan: RunPlan, folder: Path, version: int = FORMAT_VERSION) -> dict[str, Path]:
    ending = ".csv" if version == 1 else f"-v{version}.csv"
    count = plan.options.test_trajectories
    return {name: folder / "measures" / f"{name}-{count}{ending}" for name in plan.options.measures}


def measure(measures: Measures, plan: RunPlan, folder: Path, device: torch.device) -> None:
    """Save those of the plan's measures that the folder lacks."""
    subject = Subject(checkpoint.load(folder, device), folder, plan.options.test_trajectories)
    for name, path in measure_files(plan, folder).items():
        if not path.exists():
            files.write_table(path, measures[name](subject))
