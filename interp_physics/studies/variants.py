"""What every study does with its variants: train and measure their seeds, and pool the tables."""

import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from interp_physics import files
from interp_physics.analysis.core.statistics import over_seeds
from interp_physics.errors import RunFailed
from interp_physics.models import checkpoint
from interp_physics.models.site_words import site_words
from interp_physics.report.page import PAGE
from interp_physics.report.study_sections import Headings
from interp_physics.studies.measuring import Measures, measure_files
from interp_physics.studies.runner import check_unchanged, is_finished, run_folder, run_plans
from interp_physics.studies.sweep_file import RunPlan, plan_run
from interp_physics.studies.workers import Workers
from interp_physics.worlds.base import World

Runs = dict[str, list[RunPlan]]
"""By variant, a run for each seed."""


@dataclass(frozen=True)
class Study:
    summary: pd.DataFrame
    """By variant and metric, with a 95% interval: over seeds if there are several, and else over trajectories."""
    page: Path
    checkpoints: dict[str, list[Path]]
    """By variant, a folder for each seed."""
    headings: Headings
    """The metrics of the summary that the page shows, each with its heading."""


def plan_variants(
    variants: Mapping[str, str], world: World, seeds: int, measures: Measures, shared: Mapping[str, int]
) -> Runs:
    """`variants` has the variant for each name that the study shows. `shared` are keys of a sweep file."""
    settings = {"measures": list(measures), **shared}
    return {
        name: [plan_run({"variant": variant, "seed": seed, **settings}, world) for seed in range(seeds)]
        for name, variant in variants.items()
    }


def pooled(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return over_seeds(table, by) if table.seed.nunique() > 1 else table[[*by, "value", "low", "high"]]


def _read(out: Path, plan: RunPlan, name: str) -> pd.DataFrame:
    return pd.read_csv(measure_files(plan, run_folder(out, plan))[name])


def folders(out: Path, runs: Runs) -> dict[str, list[Path]]:
    return {name: [run_folder(out, plan) for plan in plans] for name, plans in runs.items()}


def sites_in_words(out: Path, runs: Runs) -> dict[str, dict[str, str]]:
    """By variant, the words that the page shows for its sites."""
    return {name: site_words(checkpoint.load(seeds[0]).sites) for name, seeds in folders(out, runs).items()}


def claim_study(out: Path, settings: Mapping[str, Any], runs: Runs) -> None:
    """Tie the folder to these settings, and refuse it if their world has been edited since."""
    files.claim(out, "study.json", json.dumps({"format_version": 1, **settings}, indent=2) + "\n")
    for plan in itertools.chain(*runs.values()):
        check_unchanged(out, plan)


def finished_study(out: Path, runs: Runs, headings: Headings) -> Study | None:
    """The study in `out`, if it has its page. It stands as it is, whichever release wrote it."""
    if not (out / PAGE).exists():
        return None
    return Study(pd.read_csv(out / "summary.csv"), out / PAGE, folders(out, runs), headings)


def train_and_measure(
    runs: Runs, out: Path, measures: Measures, device: torch.device, workers: Workers, progress: bool
) -> dict[str, pd.DataFrame]:
    """Each measure's table, by variant and seed. A study needs every run."""
    # One worker pre-trains the GNN for cross-attention while another trains the baseline, which has none.
    plans = sorted(itertools.chain(*runs.values()), key=lambda plan: (plan.seed, not plan.config.cross_attention))
    waiting = [plan for plan in plans if not is_finished(out, plan)]
    if errors := run_plans(waiting, out, measures, device, workers, progress):
        name, error = next(iter(errors.items()))
        raise RunFailed(f"The run {name} failed. Repeat the command to resume it. {error}")
    tables = {}
    for name in measures:
        parts = {(variant, plan.seed): _read(out, plan, name) for variant, seeded in runs.items() for plan in seeded}
        joined = pd.concat(parts, names=["variant", "seed"])
        tables[name] = joined.reset_index(["variant", "seed"]).reset_index(drop=True)
    return tables
