"""The main job: train the four variants on orbits, measure them, and report."""

import hashlib
import json
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from interp_physics import files
from interp_physics.analysis.behaviour.accuracy import bayes_floor, evaluate, roll_out
from interp_physics.analysis.behaviour.real_orbit import load_orbit, path_table, predict
from interp_physics.analysis.decode.delta_n import delta_n
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.report.page import PAGE
from interp_physics.report.study_page import write_study_page
from interp_physics.studies.comparison import compare
from interp_physics.studies.runner import run_folder
from interp_physics.studies.sweep_file import RunPlan, plan_run
from interp_physics.studies.variants import Study, gather, pooled, train_and_measure
from interp_physics.studies.workers import Workers
from interp_physics.training.recipe import RECIPES
from interp_physics.training.run import LOG

VARIANTS = ("baseline", "enrichment", "cross-attention", "bottleneck")
MAX_SEEDS = 100
_TABLES = ("losses", "accuracy", "delta_n", "probes", "rollouts", "real_orbit", "real_orbit_errors")


def _measure(orbit: Path | None, plan: RunPlan, folder: Path, device: torch.device) -> None:
    model = checkpoint.load(folder, device)
    orbits = model.world.sample(plan.options.test_trajectories)
    held_out, paper = delta_n(model, orbits, targets=["published"]), delta_n(model, orbits, protocol="paper")
    real, generated = predict(model, orbit), roll_out(model, orbits[:2])
    paths = [
        path.assign(orbit=row)
        for row, points in enumerate(generated)
        for path in (path_table("true", orbits.positions[row]), path_table("rollout", points, orbits.steps // 2))
    ]
    errors = ("rollout_error", "next_step_error", "constant_velocity_error")
    tables = {
        "losses": pd.read_csv(folder / LOG),
        "accuracy": evaluate(model, orbits[:1000]).table,
        "delta_n": pd.concat([held_out.table.assign(protocol="held-out"), paper.table.assign(protocol="paper")]),
        "probes": held_out.probes.table,
        "rollouts": pd.concat(paths),
        "real_orbit": real.table,
        "real_orbit_errors": pd.DataFrame([{name: getattr(real, name) for name in errors}]),
    }
    for name in _TABLES:
        files.write_table(folder / "measures" / f"{name}.csv", tables[name])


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
    runs = {name: [plan_run({"variant": name, "seed": seed, **shared}) for seed in range(seeds)] for name in VARIANTS}
    plans = [plan for seeded in runs.values() for plan in seeded]
    real = load_orbit(plans[0].world, orbit)
    orbit_digest = hashlib.blake2b(real.positions.round(6).tobytes(), digest_size=8).hexdigest()
    settings = {"format_version": 1, "seeds": seeds, **shared, "orbit": real.name, "orbit_digest": orbit_digest}
    files.claim(out, "study.json", json.dumps(settings, indent=2) + "\n")

    with files.locked(out):
        # One worker pre-trains the GNN for cross-attention while the other trains the baseline, which has none.
        order = sorted(plans, key=lambda plan: (plan.seed, not plan.config.cross_attention))
        measure = partial(_measure, None if orbit is None else Path(orbit).resolve())
        train_and_measure(order, out, measure, _TABLES[-1], target, pool, progress)
        tables = {name: gather(out, runs, name) for name in _TABLES}
        floor = bayes_floor(plans[0].world.sample(min(300, trajectories // 10)))
        tables |= {"summary": _summary(tables), "floor": floor}
        tables["delta_n_by_seed"] = tables["delta_n"]
        tables["delta_n"] = pooled(tables["delta_n"], ["variant", "protocol", "condition", "metric"])
        write_study_page(out, tables, real.name, real.notes)
    folders = {name: [run_folder(out, plan) for plan in seeded] for name, seeded in runs.items()}
    return Study(tables["summary"].reset_index(drop=True), out / PAGE, folders)
