"""What every study does with its variants: train and measure their seeds, and pool the tables."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from interp_physics.analysis.core.statistics import over_seeds
from interp_physics.errors import RunFailed
from interp_physics.studies.runner import Measure, run_folder, run_plans
from interp_physics.studies.sweep_file import RunPlan
from interp_physics.studies.workers import Workers


@dataclass(frozen=True)
class Study:
    summary: pd.DataFrame
    """By variant and metric, with a 95% interval: over seeds if there are several, and else over trajectories."""
    page: Path
    checkpoints: dict[str, list[Path]]
    """By variant, a folder for each seed."""


def pooled(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return over_seeds(table, by) if table.seed.nunique() > 1 else table[[*by, "value", "low", "high"]]


def gather(out: Path, runs: dict[str, list[RunPlan]], name: str) -> pd.DataFrame:
    """One of the tables that every run has measured, by variant and seed."""
    parts = {
        (variant, plan.seed): pd.read_csv(run_folder(out, plan) / "measures" / f"{name}.csv")
        for variant, plans in runs.items()
        for plan in plans
    }
    return pd.concat(parts, names=["variant", "seed"]).reset_index(["variant", "seed"]).reset_index(drop=True)


def train_and_measure(
    plans: list[RunPlan], out: Path, measure: Measure, last: str, device: torch.device, workers: Workers, progress: bool
) -> None:
    """Every run whose `last` table is missing. A study needs them all."""
    waiting = [plan for plan in plans if not (run_folder(out, plan) / "measures" / f"{last}.csv").exists()]
    for name, error in run_plans(waiting, out, measure, device, workers, progress).items():
        raise RunFailed(f"The run {name} failed. Repeat the command to resume it. {error}")
