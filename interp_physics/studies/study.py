"""The main job: train the four variants on orbits, measure them, and report."""

import hashlib
import json
from pathlib import Path

import pandas as pd
import torch

from interp_physics import files
from interp_physics.analysis.behaviour.accuracy import bayes_floor
from interp_physics.analysis.behaviour.real_orbit import load_orbit
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.report.page import PAGE
from interp_physics.report.study_page import write_study_page
from interp_physics.studies import injections
from interp_physics.studies.comparison import compare
from interp_physics.studies.sweep_file import plan_run
from interp_physics.studies.variants import Study, finished_study, folders, pooled, train_and_measure
from interp_physics.studies.workers import Workers
from interp_physics.training.recipe import RECIPES

VARIANTS = ("baseline", "enrichment", "cross-attention", "bottleneck")
MAX_SEEDS = 100


def _summary(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    scores = tables["delta_n"].query("protocol == 'held-out' and condition in ('trained', 'untrained')")
    scores = scores.assign(metric=scores.metric.where(scores.condition == "trained", "untrained_" + scores.metric))
    return pooled(pd.concat([tables["accuracy"].query("predictor == 'model'"), scores]), ["variant", "metric"])


def study(
    out: str | Path = "runs/study",
    *,
    world: str = "kepler",
    seeds: int = 1,
    orbit: str | Path | None = None,
    steps: int | None = None,
    trajectories: int = 4000,
    workers: int | None = None,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Study:
    """Pre-train the GNN, train the baseline and the three injections, probe them, and run them on a real orbit.

    In any other `world`, compare the transformer with an RNN and an LSTM instead. `steps` is by default the recipe's.
    `out` gets the page, its tables and the checkpoints. The same call resumes after a kill.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"A study takes 1 to {MAX_SEEDS} seeds, got {seeds}.")
    out, target = Path(out), checkpoint.resolve_device(device)
    pool = Workers.of(workers, target.type)
    if world != "kepler":
        if orbit is not None:
            raise InputError(f"A real orbit belongs to the study of the kepler world, not of {world}.")
        return compare(out, world, seeds, steps, trajectories, target, pool, progress)
    steps = RECIPES["fast"].steps if steps is None else steps
    shared = {"steps": steps, "gnn_steps": max(1, min(steps, 2000)), "test_trajectories": trajectories}
    measures = injections.measures(None if orbit is None else Path(orbit).resolve())
    runs = {
        name: [plan_run({"variant": name, "seed": seed, "measures": list(measures), **shared}) for seed in range(seeds)]
        for name in VARIANTS
    }
    orbits = runs["baseline"][0].world
    real = load_orbit(orbits, orbit)
    orbit_digest = hashlib.blake2b(real.positions.round(6).tobytes(), digest_size=8).hexdigest()
    settings = {"format_version": 1, "seeds": seeds, **shared, "orbit": real.name, "orbit_digest": orbit_digest}
    files.claim(out, "study.json", json.dumps(settings, indent=2) + "\n")
    if finished := finished_study(out, runs):
        return finished

    with files.locked(out):
        tables = train_and_measure(runs, out, measures, target, pool, progress)
        tables["why"] = injections.against_baseline(tables.pop("draws"), tables.pop("usage"))
        tables["law_error"] = pooled(tables["law"], ["variant"])
        tables["summary"] = _summary(tables)
        tables["floor"] = bayes_floor(orbits.sample(min(300, trajectories // 10)))
        tables["delta_n_by_seed"] = tables["delta_n"]
        tables["delta_n"] = pooled(tables["delta_n"], ["variant", "protocol", "condition", "metric"])
        write_study_page(out, tables, real.name, real.notes)
    return Study(tables["summary"].reset_index(drop=True), out / PAGE, folders(out, runs))
