"""Behavioural scores: how predictions follow a kick or a changed parameter, beside predictors with no physics."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.behaviour.accuracy import next_steps
from interp_physics.analysis.behaviour.baselines import naive_predictions
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate, fraction_along
from interp_physics.analysis.core.window import Positions, check_subjects, one_step, ready
from interp_physics.analysis.intervene.steering import steer
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.twins import FOLLOWED, parting_step, twins


@dataclass(frozen=True, eq=False, repr=False)
class Behaviour(Result):
    """Medians by metric, predictor and k, the steps since the physics changed.

    A response of 1 follows the new physics, and 0 stays on the old path. `recovery` is the next-step error
    after the kick over constant velocity's. `force_gain` is the mass response at k = 0, when only the graph
    differs, and `force_gain_error` its relative error. `steering_gain` is that of `steer` for force in the GNN.
    """

    def plot(self, ax: Axes | None = None, metric: str = "kick_response") -> Axes:
        name = metric.replace("_", " ")
        scale = "log" if metric == "recovery" else "linear"
        labels = {"xlabel": "k, steps since the change", "ylabel": name, "yscale": scale}
        return plotting.lines(self.where(metric=metric), "k", hue="predictor", ax=ax, title=name.capitalize(), **labels)


def _predictions(model: Model, trajectories: Trajectories, step: int, horizon: int) -> dict[str, Tensor]:
    """Each predictor's guesses from `step` to `horizon` steps later."""
    stop = step + horizon + 1
    seen = trajectories[:, max(0, step + 1 - model.window) : stop]
    guesses = next_steps(model, seen, range(seen.steps - horizon - 1, seen.steps))
    return {"model": guesses, **naive_predictions(trajectories, range(step, stop))}


@analysis
def behaviour(
    model: Model, trajectories: Trajectories, *, positions: Positions | None = None, seed: int = 0
) -> Behaviour:
    """Change the physics at one step (by default, where twins part), and follow up to 10 more, without noise.

    >>> import interp_physics as ip
    >>> scores = ip.behaviour(ip.load("baseline"), ip.world("kepler").sample(100))
    >>> round(float(scores.row(metric="kick_response", predictor="copy", k=1).value), 1)
    0.5
    """
    check_subjects(model, trajectories)
    world = trajectories.world
    if "kick" not in world.disturbances:
        raise Unsupported(f"The {world.name} world has no twins whose physics changes.")
    parting = parting_step(trajectories.steps) if positions is None else positions
    step = one_step(model, trajectories, parting, "Behaviour").steps[0]
    trajectories = ready(trajectories, 40, "a behavioural score", seed)
    bootstrap = Bootstrap(trajectories, seed)
    horizon = min(FOLLOWED, trajectories.steps - 2 - step)
    if horizon < 1:
        raise InputError(f"The physics must change by step {trajectories.steps - 3}, got {step}.")
    ahead = slice(step + 1, step + horizon + 2)
    draws = {}
    pairs = {kind: twins(trajectories, kind, step=step, seed=seed) for kind in world.disturbances}
    before = _predictions(model, pairs["kick"].original, step, horizon)
    for kind, pair in pairs.items():
        after = _predictions(model, pair.twin, step, horizon)
        truth = pair.twin.positions[:, ahead].double()
        true_change = truth - pair.original.positions[:, ahead]
        straight = world.distance(after["constant velocity"] - truth)
        for name, guesses in after.items():
            change = guesses - before[name]
            error = world.distance(guesses - truth)
            for k in range(horizon + 1):
                draws[f"{kind}_response", name, k] = bootstrap.medians(fraction_along(change[:, k], true_change[:, k]))
                if kind == "kick":
                    draws["recovery", name, k] = bootstrap.medians(error[:, k]) / bootstrap.medians(straight[:, k])
            if kind == "mass":
                miss = (change - true_change)[:, 0].norm(dim=-1) / true_change[:, 0].norm(dim=-1)
                draws["force_gain", name, 0] = draws["mass_response", name, 0]
                draws["force_gain_error", name, 0] = bootstrap.medians(miss)

    rows = [{"metric": metric, "predictor": name, "k": k, **estimate(d)} for (metric, name, k), d in draws.items()]
    if model.gnn_sites and "force" in world.concepts:
        steered = steer(model, trajectories, concepts="force", sites="gnn", seed=seed)
        for row in steered.table.itertuples():
            name = "model" if row.condition == "trained" else row.condition
            interval = {"value": row.gain, "low": row.low, "high": row.high}
            rows.append({"metric": "steering_gain", "predictor": name, "k": 0, **interval})
    return Behaviour(pd.DataFrame(rows))
