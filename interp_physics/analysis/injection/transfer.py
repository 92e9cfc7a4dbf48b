"""Does a model compute with the force that its GNN gives it? Then another GNN makes it follow another law."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes

from interp_physics import plotting
from interp_physics.analysis.behaviour.accuracy import roll_out, rollout_errors
from interp_physics.analysis.behaviour.baselines import naive_rollouts
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import check_subjects, ready
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class Transfer(Result):
    """`rollout_error` by predictor, and each one's `ratio` to that of the model with its own GNN."""

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.where(metric="rollout_error")
        ax = plotting.dots(rows, "predictor", ax=ax, title="A swapped law", axis="rollout error", marks=())
        return plotting.log_x(ax)


@analysis
def law_transfer(
    model: Model, trajectories: Trajectories, *, swapped: Model, steps: int = 20, seed: int = 0
) -> Transfer:
    """Give the first half of clean trajectories of another field, and roll out. `swapped` is from `swap_law`.

    The controls are the `model` with its own GNN and the unit sun that it knows, and the naive predictors.

    >>> import interp_physics as ip
    >>> swapped = ip.load("laws/two-suns")
    >>> result = ip.law_transfer(ip.load("newtonian"), swapped.world.sample(20), swapped=swapped)
    >>> bool(result.row(predictor="swapped GNN", metric="ratio").high < 1)
    True
    """
    for one in (model, swapped):
        check_subjects(one, trajectories)
    trajectories = ready(trajectories, 2, "an interval", seed)
    bootstrap = Bootstrap(trajectories, seed)
    given = trajectories.steps // 2
    most = trajectories.steps - given
    if not 1 <= steps <= most:
        raise InputError(f"These trajectories leave 1 to {most} steps to roll out, got {steps}.")
    part = trajectories[:, : given + steps]
    own = model.rollout(part.observations[:, :given], steps).to(part.observations)
    generated = {"swapped GNN": roll_out(swapped, part, given), "own GNN": own, **naive_rollouts(part, given)}
    draws = {name: bootstrap.means(rollout_errors(points, part)) for name, points in generated.items()}
    rows = [
        {"predictor": name, "metric": metric, **estimate(values)}
        for name, errors in draws.items()
        for metric, values in {"rollout_error": errors, "ratio": errors / draws["own GNN"]}.items()
    ]
    return Transfer(pd.DataFrame(rows))
