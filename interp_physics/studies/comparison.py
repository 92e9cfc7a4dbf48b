"""The study of any world but the published orbits: a transformer beside an RNN and an LSTM."""

import json
from pathlib import Path

import pandas as pd
import torch

from interp_physics import files
from interp_physics.analysis.behaviour.animation import animate
from interp_physics.analysis.behaviour.next_step import error_by_step
from interp_physics.analysis.decode.probes import probe
from interp_physics.models import checkpoint
from interp_physics.report.comparison_page import write_comparison_page
from interp_physics.report.page import PAGE
from interp_physics.studies.measures import shifts
from interp_physics.studies.runner import run_folder
from interp_physics.studies.sweep_file import RunPlan, plan_run
from interp_physics.studies.variants import Study, gather, pooled, train_and_measure
from interp_physics.studies.workers import Workers
from interp_physics.training.run import LOG
from interp_physics.worlds.twins import parting_step

ARCHITECTURES = {"transformer": "baseline", "rnn": "rnn", "lstm": "lstm"}
_TABLES = ("losses", "by_step", "shifts", "probes")


def _measure(plan: RunPlan, folder: Path, device: torch.device) -> None:
    model = checkpoint.load(folder, device)
    test = model.world.sample(plan.options.test_trajectories)
    tables = {
        "losses": pd.read_csv(folder / LOG),
        "by_step": error_by_step(model, test[:1000]).where(metric="distance"),
        "shifts": shifts(model, test),
        "probes": probe(model, test, positions=parting_step(model.world.steps)).table,
    }
    for name in _TABLES:
        files.write_table(folder / "measures" / f"{name}.csv", tables[name])


def compare(
    out: Path,
    world: str,
    seeds: int,
    steps: int | None,
    trajectories: int,
    device: torch.device,
    workers: Workers,
    progress: bool,
) -> Study:
    shared = {"world": world, "test_trajectories": trajectories} | ({} if steps is None else {"steps": steps})
    runs = {
        name: [plan_run({"variant": variant, "seed": seed, **shared}) for seed in range(seeds)]
        for name, variant in ARCHITECTURES.items()
    }
    files.claim(out, "study.json", json.dumps({"format_version": 1, "seeds": seeds, **shared}, indent=2) + "\n")
    with files.locked(out):
        train_and_measure(
            [plan for plans in runs.values() for plan in plans], out, _measure, _TABLES[-1], device, workers, progress
        )
        tables = {name: gather(out, runs, name) for name in _TABLES}
        for name, keys in {"by_step": ["step"], "shifts": ["option", "at"]}.items():
            # The naive predictors are the same in every run, so the first one's stand for all.
            own, table = tables[name].predictor == "model", tables[name]
            naive = table[~own & (table.variant == "transformer") & (table.seed == 0)]
            keys = ["variant", "metric", *keys]
            tables[name] = pd.concat([pooled(table[own], keys), pooled(naive.assign(variant=naive.predictor), keys)])
        summary = tables["shifts"].query("option == 'noise' and at == @runs['rnn'][0].world.noise")
        tables["summary"] = summary.drop(columns=["option", "at"]).reset_index(drop=True)
        folders = {name: [run_folder(out, plan) for plan in plans] for name, plans in runs.items()}
        model = checkpoint.load(folders["transformer"][0])
        gif = animate(model, model.world.sample(1)) if model.world.can("scene") else b""
        write_comparison_page(out, world, model.world, tables, gif)
    return Study(tables["summary"], out / PAGE, folders)
