"""What the study measures of each injection, and how each is set against the baseline of its seed."""

from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from interp_physics.analysis.behaviour.accuracy import evaluate, losses, roll_out
from interp_physics.analysis.behaviour.real_orbit import path_table, predict
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import window_at
from interp_physics.analysis.decode.delta_n import DeltaN, delta_n
from interp_physics.analysis.injection.gates import gate_usage
from interp_physics.analysis.law.force_law import force_law
from interp_physics.studies.measuring import Measures, Subject, training_log
from interp_physics.studies.variants import pooled

_SCORE_COLUMNS = ["metric", "value", "low", "high"]


def _accuracy(run: Subject) -> pd.DataFrame:
    return evaluate(run.model, run.sample(1000)).table


def _delta_n(run: Subject) -> pd.DataFrame:
    paper = delta_n(run.model, run.count, protocol="paper")
    return pd.concat([run.delta_n.table.assign(protocol="held-out"), paper.table.assign(protocol="paper")])


def _probes(run: Subject) -> pd.DataFrame:
    return run.delta_n.probes.table


def _delta_n_draws(run: Subject, result: DeltaN, condition: str) -> Tensor:
    first, second = (result.probes.score(condition, run.model.world.group(name)) for name in result.groups)
    return first - second


def _draws(run: Subject) -> pd.DataFrame:
    """Bootstrap draws of the scores that are compared. All runs share the resamples, so they subtract row by row."""
    noisy = run.sample(2000).noisy()
    loss = losses(run.model, noisy, window_at(run.model, noisy, "all"))
    draws = {
        "loss": Bootstrap(noisy, 0).means(loss),
        "delta_n": _delta_n_draws(run, run.delta_n, "trained"),
        "untrained_delta_n": _delta_n_draws(run, run.delta_n, "untrained"),
    }
    if run.model.gnn_sites:
        ablated = delta_n(run.model, run.weighted.with_shuffled_graph(), controls=False)
        draws["ablated_delta_n"] = _delta_n_draws(run, ablated, "trained")
    return pd.DataFrame({name: values.numpy() for name, values in draws.items()})


def _usage(run: Subject) -> pd.DataFrame:
    """The widest gate, and the loss that ablation adds as a multiple of the loss."""
    if not run.model.gnn_sites:
        return pd.DataFrame(columns=_SCORE_COLUMNS)
    usage = gate_usage(run.model, run.sample(400))
    rows = usage.table[usage.table.metric.isin(["reliance", "reliance_control"])].set_index("metric")
    rows = rows[_SCORE_COLUMNS[1:]] / usage.row(metric="loss").value
    if len(gates := usage.where(metric="gate")):
        rows.loc["gate"] = gates.value.abs().max()
    return rows.reset_index()


def _law(run: Subject) -> pd.DataFrame:
    """One row: the verdict, and the error at the first step after a kick."""
    law = force_law(run.model, run.sample(400))
    error = law.where(metric="error", predictor="model", k=1)[_SCORE_COLUMNS]
    return error.assign(verdict=law.verdict, instead=law.instead)


def _rollouts(run: Subject) -> pd.DataFrame:
    orbits = run.sample(2)
    paths = []
    for row, generated in enumerate(roll_out(run.model, orbits)):
        paths.append(path_table("true", orbits.positions[row]).assign(orbit=row))
        paths.append(path_table("rollout", generated, orbits.steps // 2).assign(orbit=row))
    return pd.concat(paths)


def _rollouts_by_coordinate(run: Subject) -> pd.DataFrame:
    trajectory = run.sample(1)
    world = trajectory.world
    names = world.position_names
    paths = {"true": trajectory.positions[0], "rollout": roll_out(run.model, trajectory)[0]}
    tables = []
    for path, points in paths.items():
        steps = range(trajectory.steps - len(points), trajectory.steps)
        wide = pd.DataFrame(points.cpu().numpy(), pd.Index(steps, name="step"), pd.Index(names, name="coordinate"))
        tables.append(wide.stack().reset_index(name="value").assign(path=path))
    return pd.concat(tables)


def _real_orbit(file: Path | None, run: Subject) -> pd.DataFrame:
    return predict(run.model, file).table


def _real_orbit_errors(file: Path | None, run: Subject) -> pd.DataFrame:
    real = predict(run.model, file)
    names = ("rollout_error", "next_step_error", "constant_velocity_error")
    return pd.DataFrame([{name: getattr(real, name) for name in names}])


IN_ANY_WORLD: Measures = {
    "losses": training_log,
    "accuracy": _accuracy,
    "delta_n": _delta_n,
    "probes": _probes,
    "draws": _draws,
    "usage": _usage,
    "law": _law,
    "rollouts": _rollouts_by_coordinate,
}


def of_orbits(orbit: Path | None) -> Measures:
    return {
        **IN_ANY_WORLD,
        "rollouts": _rollouts,
        "real_orbit": partial(_real_orbit, orbit),
        "real_orbit_errors": partial(_real_orbit_errors, orbit),
    }


def against_baseline(draws: pd.DataFrame, usage: pd.DataFrame) -> pd.DataFrame:
    """By variant and metric. Differences are taken within a seed, on the same trajectories, and only then pooled."""
    runs = {key: rows.reset_index(drop=True) for key, rows in draws.groupby(["variant", "seed"], sort=False)}
    found = []
    for (variant, seed), own in runs.items():
        if variant == "baseline":
            continue
        baseline = runs["baseline", seed]
        differences = {
            "benefit": 1 - own.loss / baseline.loss,
            "shift": own.delta_n - baseline.delta_n,
            "untrained_shift": own.untrained_delta_n - baseline.untrained_delta_n,
            "ablated_shift": own.ablated_delta_n - baseline.delta_n,
        }
        for metric, values in differences.items():
            found.append(
                {"variant": variant, "seed": seed, "metric": metric, **estimate(torch.tensor(values.tolist()))}
            )
    table = pd.concat([usage.astype(dict.fromkeys(_SCORE_COLUMNS[1:], float)), pd.DataFrame(found)], ignore_index=True)
    return pooled(table, ["variant", "metric"])
