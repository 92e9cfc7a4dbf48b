"""The study of a world whose injections are not compared: a transformer beside an RNN and an LSTM."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch

from interp_physics import files
from interp_physics.analysis.behaviour.animation import animate
from interp_physics.analysis.behaviour.next_step import error_by_step
from interp_physics.analysis.decode.probes import probe
from interp_physics.analysis.decode.scoring import contrasted
from interp_physics.analysis.decode.weighted import weighted_sample
from interp_physics.models import checkpoint
from interp_physics.report.comparison_page import HEADINGS, write_comparison_page
from interp_physics.report.page import PAGE
from interp_physics.studies.measures import noises, shifts
from interp_physics.studies.measuring import Measures, Subject, training_log
from interp_physics.studies.variants import (
    Study,
    claim_study,
    finished_study,
    folders,
    plan_variants,
    pooled,
    sites_in_words,
    train_and_measure,
)
from interp_physics.studies.workers import Workers
from interp_physics.worlds.base import World
from interp_physics.worlds.twins import parting_step

ARCHITECTURES = {"transformer": "baseline", "rnn": "rnn", "lstm": "lstm"}


def _by_step(run: Subject) -> pd.DataFrame:
    return error_by_step(run.model, run.sample(1000)).where(metric="distance")


def _shifts(run: Subject) -> pd.DataFrame:
    """The world's own noise is always among those tried, since the summary is of that."""
    world = run.model.world
    return shifts(run.model, run.sample(500), sorted({*noises(world), world.noise}))


def _probes(run: Subject) -> pd.DataFrame:
    step = parting_step(run.model.world.steps)
    return probe(run.model, weighted_sample(run.model.world, run.count, step=step), positions=step).table


_MEASURES: Measures = {"losses": training_log, "by_step": _by_step, "shifts": _shifts, "probes": _probes}


def _by_predictor(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Pooled over seeds, with each naive predictor as a variant. Those are the same in every run, so one run's do."""
    own = table.predictor == "model"
    naive = table[~own & (table.variant == "transformer") & (table.seed == 0)]
    by = ["variant", "metric", *keys]
    return pd.concat([pooled(table[own], by), pooled(naive.assign(variant=naive.predictor), by)])


def _conclusions(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    unshifted = tables["shifts"].query("option == 'noise' and trained")
    return tables | {
        "by_step": _by_predictor(tables["by_step"], "step"),
        "shifts": _by_predictor(tables["shifts"], "option", "at"),
        "summary": _by_predictor(unshifted).reset_index(drop=True),
    }


def compare(
    out: Path,
    world: World,
    label: str | dict[str, Any],
    seeds: int,
    steps: int | None,
    trajectories: int,
    device: torch.device,
    workers: Workers,
    progress: bool,
) -> Study:
    """`label` is what the folder knows the world by."""
    contrasted(world)
    shared = {"test_trajectories": trajectories} | ({} if steps is None else {"steps": steps})
    runs = plan_variants(ARCHITECTURES, world, seeds, _MEASURES, shared)
    claim_study(out, {"seeds": seeds, "world": label, **shared}, runs)
    if finished := finished_study(out, runs, HEADINGS):
        return finished
    with files.locked(out):
        tables = _conclusions(train_and_measure(runs, out, _MEASURES, device, workers, progress))
        model = checkpoint.load(folders(out, runs)["transformer"][0])
        gif = animate(model, model.world.sample(1)) if model.world.can("scene") else b""
        sites = sites_in_words(out, runs)
        write_comparison_page(out, label if isinstance(label, str) else world.name, model.world, tables, sites, gif)
    return Study(tables["summary"], out / PAGE, folders(out, runs), HEADINGS)
