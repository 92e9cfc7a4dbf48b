"""The main job: train the four variants in a world, measure them, and report."""

import hashlib
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from interp_physics import files
from interp_physics.analysis.behaviour.accuracy import bayes_floor
from interp_physics.analysis.behaviour.real_orbit import load_orbit
from interp_physics.analysis.decode.scoring import contrasted
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.report.page import PAGE
from interp_physics.report.study_page import HEADINGS, write_own_study_page, write_study_page
from interp_physics.studies import injections
from interp_physics.studies.comparison import compare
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
from interp_physics.training.recipe import RECIPES
from interp_physics.worlds import user_files
from interp_physics.worlds.base import World

VARIANTS = ("baseline", "enrichment", "cross-attention", "bottleneck")
MAX_SEEDS = 100


def _summary(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    scores = tables["delta_n"].query("protocol == 'held-out' and condition in ('trained', 'untrained')")
    scores = scores.assign(metric=scores.metric.where(scores.condition == "trained", "untrained_" + scores.metric))
    return pooled(pd.concat([tables["accuracy"].query("predictor == 'model'"), scores]), ["variant", "metric"])


def _conclusions(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    tables["why"] = injections.against_baseline(tables.pop("draws"), tables.pop("usage"))
    tables["law_error"] = pooled(tables["law"], ["variant"])
    tables["summary"] = _summary(tables)
    tables["delta_n_by_seed"] = tables["delta_n"]
    tables["delta_n"] = pooled(tables["delta_n"], ["variant", "protocol", "condition", "metric"])
    return tables


def _takes_injections(world: World) -> bool:
    """A user's world does if a GNN can learn its law. Of the built-in worlds, the published one has that study."""
    return not world.is_built_in() and world.can("graph_targets") and world.can("motion")


def study(
    out: str | Path = "runs/study",
    *,
    world: str | World = "kepler",
    seeds: int = 1,
    orbit: str | Path | None = None,
    steps: int | None = None,
    trajectories: int = 4000,
    workers: int | None = None,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Study:
    """Pre-train the GNN, train the baseline and the three injections, probe them, and run them on a real orbit.

    In your own `world`, which may be "file.py:Class", the same is done without the orbit. In the other built-in
    worlds, and in one of yours that has no equation, the transformer is compared with an RNN and an LSTM instead.
    `steps` is by default the recipe's. `out` gets the page, its tables and the checkpoints. The same call resumes
    after a kill.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"A study takes 1 to {MAX_SEEDS} seeds, got {seeds}.")
    out = Path(out).expanduser()
    target = checkpoint.resolve_device(device)
    pool = Workers.of(workers, target.type)
    place = world if isinstance(world, World) else user_files.world(world)
    is_published = place == user_files.world("kepler")
    # A file may be moved, so the study's folder knows such a world by its own name and options.
    label = world if isinstance(world, str) and place.is_built_in() else place.describe()
    if orbit is not None and not is_published:
        raise InputError(f"A real orbit belongs to the study of the kepler world, not of {place.name}.")
    if not is_published and not _takes_injections(place):
        return compare(out, place, label, seeds, steps, trajectories, target, pool, progress)

    steps = RECIPES["fast"].steps if steps is None else steps
    shared = {"steps": steps, "gnn_steps": max(1, min(steps, 2000)), "test_trajectories": trajectories}
    settings: dict[str, Any] = {"seeds": seeds, **shared}
    groups = list(contrasted(place))[:2]
    real = load_orbit(place, orbit) if is_published else None
    if real is None:
        measures = injections.IN_ANY_WORLD
        settings["world"] = label
    else:
        measures = injections.of_orbits(None if orbit is None else Path(orbit).expanduser().resolve())
        settings["orbit"] = real.name
        settings["orbit_digest"] = hashlib.blake2b(real.positions.round(6).tobytes(), digest_size=8).hexdigest()
    runs = plan_variants({name: name for name in VARIANTS}, place, seeds, measures, shared)
    claim_study(out, settings, runs)
    if finished := finished_study(out, runs, HEADINGS):
        return finished

    with files.locked(out):
        tables = _conclusions(train_and_measure(runs, out, measures, target, pool, progress))
        sites = sites_in_words(out, runs)
        if real is None:
            write_own_study_page(out, tables, sites, place, groups)
        else:
            tables["floor"] = bayes_floor(place.sample(min(300, trajectories // 10)))
            write_study_page(out, tables, sites, real.name, real.notes)
    return Study(tables["summary"].reset_index(drop=True), out / PAGE, folders(out, runs), HEADINGS)
