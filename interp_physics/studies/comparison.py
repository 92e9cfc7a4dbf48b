"""The study of a world whose injections are not compared: a transformer beside an RNN and an LSTM."""

import json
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
from interp_physics.report.comparison_page import write_comparison_page
from interp_physics.report.page import PAGE
from interp_physics.studies.measures import shifts
from interp_physics.studies.measuring import Measures, Subject, training_log
from interp_physics.studies.sweep_file import plan_run
from interp_physics.studies.variants import Study, finished_study, folders, pooled, sites_in_words, train_and_measure
from interp_physics.studies.workers import Workers
from interp_physics.worlds.base import World
from interp_physics.worlds.twins import parting_step

ARCHITECTURES = {"transformer": "baseline", "rnn": "rnn", "lstm": "lstm"}


def _by_step(run: Subject) -> pd.DataFrame:
    return error_by_step(run.model, run.sample(1000)).where(metric="distance")


def _shifts(run: Subject) -> pd.DataFrame:
    return shifts(run.model, run.sample(500))


def _probes(run: Subject) -> pd.DataFrame:
    step = parting_step(run.model.world.steps)
    return probe(run.model, weighted_sample(run.model.world, run.count, step=step), positions=step).table


_MEASURES: Measures = {"losses": training_log, "by_step": _by_step, "shifts": _shifts, "probes": _probes}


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
    runs = {
        name: [
            plan_run({"variant": variant, "seed": seed, "measures": list(_MEASURES), **shared}, world)
            for seed in range(seeds)
        ]
        for name, variant in ARCHITECTURES.items()
    }
    settings = {"format_version": 1, "seeds": seeds, "world": label, **shared}
    files.claim(out, "study.json", json.dumps(settings, indent=2) + "\n")
    if finished := finished_study(out, runs):
        return finished
    with files.locked(out):
        tables = train_and_measure(runs, out, _MEASURES, device, workers, progress)
        for name, keys in {"by_step": ["step"], "shifts": ["option", "at"]}.items():
            # The naive predictors are the same in every run, so the first one's stand for all.
            own, table = tables[name].predictor == "model", tables[name]
            naive = table[~own & (table.variant == "transformer") & (table.seed == 0)]
            keys = ["variant", "metric", *keys]
            tables[name] = pd.concat([pooled(table[own], keys), pooled(naive.assign(variant=naive.predictor), keys)])
        summary = tables["shifts"].query("option == 'noise' and at == @runs['rnn'][0].world.noise")
        tables["summary"] = summary.drop(columns=["option", "at"]).reset_index(drop=True)
        model = checkpoint.load(folders(out, runs)["transformer"][0])
        gif = animate(model, model.world.sample(1)) if model.world.can("scene") else b""
        sites = sites_in_words(out, runs)
        write_comparison_page(out, label if isinstance(label, str) else world.name, model.world, tables, sites, gif)
    return Study(tables["summary"], out / PAGE, folders(out, runs))
