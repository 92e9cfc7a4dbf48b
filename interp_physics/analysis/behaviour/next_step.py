"""The next-step error: along a trajectory, and in worlds that differ from the one that a model trained in."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.behaviour.accuracy import next_steps
from interp_physics.analysis.behaviour.baselines import naive_predictions
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, check_subjects, ready, require, window_at
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

MAX_WORLDS = 1000
_NAMES = {"distance": "mean distance", "mse": "squared error", "ratio": "error over constant velocity's"}


@dataclass(frozen=True, eq=False, repr=False)
class ErrorByStep(Result):
    """`distance` and `mse`, by predictor and by `step`, the last one seen."""

    def plot(self, ax: Axes | None = None, metric: str = "distance") -> Axes:
        axes = {"xlabel": "last step seen", "ylabel": _NAMES[metric], "yscale": "log"}
        return plotting.lines(self.where(metric=metric), "step", hue="predictor", ax=ax, title="Error by step", **axes)


@dataclass(frozen=True, eq=False, repr=False)
class ErrorMap(Result):
    """For each world of the grid and each predictor: `distance`, and its `ratio` to constant velocity's.

    `trained` says whether all of that world's options lie in the ranges of the model's own.
    """

    options: tuple[str, ...]

    def plot(self, ax: Axes | None = None, **fixed: float) -> Axes:
        """Lines for one option, or a map of the first two. Any other is `fixed`, by default at its first value."""
        free = [option for option in self.options if option not in fixed][:2]
        fixed = {option: fixed.get(option, self.table[option].iloc[0]) for option in self.options if option not in free}
        title = ", ".join(f"{option} {value:g}" for option, value in fixed.items())
        if len(free) == 1:
            rows = self.where(metric="distance", **fixed)
            axes = {"ylabel": _NAMES["distance"], "yscale": "log"}
            return plotting.lines(rows, free[0], hue="predictor", ax=ax, title=title, **axes)
        rows = self.where(metric="ratio", predictor="model", **fixed)
        return plotting.ratio_map(rows, *free, inside="trained", label=_NAMES["ratio"], ax=ax, title=title)


def _misses(
    model: Model, noisy: Trajectories, steps: list[int]
) -> dict[str, Float[Tensor, "trajectory step coordinate"]]:
    seen = noisy[:, :-1]
    guesses = {"model": next_steps(model, seen, steps), **naive_predictions(seen, steps)}
    truth = noisy.positions[:, 1:][:, steps]
    return {name: guess.sub_(truth) for name, guess in guesses.items()}


@analysis
def error_by_step(model: Model, trajectories: Trajectories, *, bayes: bool = False, seed: int = 0) -> ErrorByStep:
    """With the world's noise, beside the naive predictors; and in the published world, if asked, `bayes`.

    >>> import interp_physics as ip
    >>> errors = ip.error_by_step(ip.load("baseline"), ip.world("kepler").sample(20), bayes=True)
    >>> list(errors.table.predictor.unique())
    ['model', 'copy', 'constant velocity', 'parroting', 'Bayes']
    """
    check_subjects(model, trajectories)
    noisy = ready(trajectories, 2, "an interval", seed).noisy(seed)
    bootstrap = Bootstrap(noisy, seed)
    tables = []
    exact = {"Bayes": noisy.world.bayes_predictions(noisy) - noisy.positions[:, 1:].cpu()} if bayes else {}
    for name, miss in (_misses(model, noisy, list(range(noisy.steps - 1))) | exact).items():
        for metric, values in {"distance": noisy.world.distance(miss), "mse": miss.square().mean(-1)}.items():
            described = {"predictor": name, "metric": metric, "step": range(miss.shape[1])}
            tables.append(pd.DataFrame({**described, **estimate(bootstrap.means(values))}))
    return ErrorByStep(pd.concat(tables, ignore_index=True))


def _within(value: Any, own: Any) -> bool:
    """Either may be a range. An option that is not a range need not be a number either."""
    ends = value if isinstance(value, tuple) else (value,)
    if isinstance(own, tuple):
        return all(own[0] <= end <= own[1] for end in ends)
    return all(end == own for end in ends)


@analysis
def error_map(
    model: Model,
    trajectories: Trajectories,
    *,
    grid: Mapping[str, Sequence[float]],
    positions: Positions = "all",
    seed: int = 0,
) -> ErrorMap:
    """Change the trajectories' world by each combination of options in `grid`, and sample as many there.

    >>> import interp_physics as ip
    >>> errors = ip.error_map(ip.load("baseline"), ip.world("kepler").sample(20), grid={"noise": [0.1, 0.3]})
    >>> errors.where(predictor="model", metric="ratio").trained.tolist()
    [True, False]
    """
    steps = list(window_at(model, trajectories, positions).steps)
    require(trajectories, 2, "an interval")
    if not grid or not 1 <= math.prod(map(len, grid.values())) <= MAX_WORLDS:
        raise InputError(f"A grid needs options of the world, with 1 to {MAX_WORLDS:,} combinations of their values.")
    cells = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    # All are made first, so that a bad value is refused before any work is done.
    worlds = [trajectories.world.replace(**cell) for cell in cells]
    rows = []
    for cell, world in zip(cells, worlds, strict=True):
        noisy = sampling.shuffled(world.sample(len(trajectories), seed), seed).noisy(seed)
        misses = _misses(model, noisy, steps)
        bootstrap = Bootstrap(noisy, seed)
        draws = {name: bootstrap.means(world.distance(miss).mean(1)) for name, miss in misses.items()}
        trained = all(_within(value, getattr(model.world, key, math.nan)) for key, value in cell.items())
        for name, distance in draws.items():
            for metric, values in {"distance": distance, "ratio": distance / draws["constant velocity"]}.items():
                rows.append({**cell, "trained": trained, "predictor": name, "metric": metric, **estimate(values)})
    return ErrorMap(pd.DataFrame(rows), tuple(grid))
