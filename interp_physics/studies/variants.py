"""What every study does with its variants: train and measure their seeds, and pool the tables."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from interp_physics.analysis.core.statistics import over_seeds
from interp_physics.errors import RunFailed
from interp_physics.models import checkpoint
from interp_physics.models.site_words import site_words
from interp_physics.report.page import PAGE
from interp_physics.studies.measuring import Measures, measure_files
from interp_physics.studies.runner import check_unchanged, is_finished, run_folder, run_plans
from interp_physics.studies.sweep_file import RunPlan
from interp_physics.studies.workers import Workers

Runs = dict[str, list[RunPlan]]
"""By variant, a run for each seed."""


@dataclass(frozen=True)
class Study:
    summary: pd.DataFrame
    """By variant and metric, with a 95% interval: over seeds if there are several, and else over trajectories."""
    page: Path
    checkpoints: dict[str, list[Path]]
    """By variant, a folder for each seed."""


def pooled(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return over_seeds(table, by) if table.seed.nunique() > 1 else table[[*by, "value", "low", "high"]]


def _read(out: Path, plan: RunPlan, name: str) -> pd.DataFrame:
    return pd.read_csv(measure_files(plan, run_folder(out, plan))[name])


def folders(out: Path, runs: Runs) -> dict[str, list[Path]]:
    return {name: [run_folder(out, plan) for plan in plans] for name, plans in runs.items()}


def sites_in_words(out: Path, runs: Runs) -> dict[str, dict[str, str]]:
    """By variant, the words that the page shows for its sites."""
    return {name: site_words(checkpoint.load(seeds[0]).sites) for name, seeds in folders(out, runs).items()}


def finished_study(out: Path, runs: Runs) -> Study | None:
    """The study in `out`, if it has its page. It stands as it is, whichever release wrote it."""
    if not (out / PAGE).exists():
        return None
    for plan in itertools.chain(*runs.values()):
        check_unchanged(out, plan)
    return Study(pd.read_csv(out / "summary.csv"), out / PAGE, folders(out, runs))


def train_and_measure(
    runs: Runs, out: Path, measures: Measures, device: torch.device, workers: Workers, progress: bool
) -> dict[str, pd.DataFrame]:
    """Each measure's table, by variant and seed. A study needs every run."""
    # One worker pre-trains the GNN for cross-attention while another trains the baseline, which has none.
    plans = sorted(itertools.chain(*runs.values()), key=lambda plan: (plan.seed, not plan.config.cross_attention))
    waiting = [plan for plan in plans if not is_finished(out, plan)]
    for name, error in run_plans(waiting, out, measures, device, workers, progress).items():
        raise RunFailed(f"The run {name} failed. Repeat the command to resume it. {error}")
    tables = {}
    for name in measures:
        parts = {(variant, plan.seed): _read(out, plan, name) for variant, seeded in runs.items() for plan in seeded}
        joined = pd.concat(parts, names=["variant", "seed"])
        tables[name] = joined.reset_index(["variant", "seed"]).reset_index(drop=True)
    return tables
