"""How well a model predicts, beside predictors that know no physics."""

from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.result import Result
from interp_physics.analysis.statistics import estimate, means
from interp_physics.analysis.window import Positions, Window, passes, require, window_at
from interp_physics.models.hooked import HookedModel
from interp_physics.worlds.base import Trajectories
from interp_physics.worlds.bayes import bayes_predictions

NAIVE = {"copy": 0.0, "constant velocity": 1.0}
"""Predictors that add this multiple of the last displacement to the last position."""


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy(Result):
    """`noisy_mse`, `last_step_mse` and `rollout_error`, by predictor."""

    noisy_mse = property(lambda self: float(self.row(predictor="model", metric="noisy_mse").value))
    rollout_error = property(lambda self: float(self.row(predictor="model", metric="rollout_error").value))

    def plot(self, ax: Axes | None = None) -> Axes:
        ax = plotting.dots(self.table, "metric", hue="predictor", ax=ax, title="Error", axis="error", marks=())
        ax.set_xscale("log")
        return ax


def naive_predictions(trajectories: Trajectories, momentum: float) -> Float[Tensor, "trajectory step coordinate"]:
    seen = trajectories.world.positions(trajectories.observations)
    return seen + momentum * seen.diff(dim=1, prepend=seen[:, :1])


def losses(model: HookedModel, trajectories: Trajectories, window: Window) -> Float[Tensor, "trajectory"]:
    return torch.cat([one.loss() for one in passes(model, trajectories, window)])


def roll_out(model: HookedModel, trajectories: Trajectories) -> Float[Tensor, "trajectory step coordinate"]:
    """Give the first half of each trajectory, and generate the second."""
    given, generated = trajectories.steps // 2, []
    for row in range(0, len(trajectories), 512):
        part = trajectories[row : row + 512]
        generated.append(model.rollout(part.observations[:, :given], part.steps - given, part.graph))
    return torch.cat(generated).to(trajectories.observations.device)


def rollout_errors(generated: Tensor, trajectories: Trajectories) -> Float[Tensor, "trajectory"]:
    return (generated - trajectories.positions[:, -generated.shape[1] :]).norm(dim=-1).mean(1)


def bayes_floor(trajectories: Trajectories) -> pd.DataFrame:
    """One row: the `noisy_mse` of the Bayes predictor, with its interval."""
    noisy = trajectories.noisy()
    errors = (bayes_predictions(noisy) - noisy.positions[:, 1:]).square().mean((1, 2))
    return pd.DataFrame([estimate(means(errors, 0), "noisy_mse")])


@torch.no_grad()
def evaluate(
    model: HookedModel, trajectories: Trajectories, *, positions: Positions = "all", seed: int = 0
) -> Accuracy:
    """Squared error per coordinate with the world's noise added, and the mean distance of a clean rollout.

    >>> import interp_physics as ip
    >>> ip.evaluate(ip.load("baseline"), ip.world("kepler").sample(200)).noisy_mse < 0.003
    True
    """
    window = window_at(model, trajectories, positions)
    require(trajectories, 2, "an interval")
    noisy, steps, given = trajectories.noisy(seed), list(window.steps), trajectories.steps // 2
    guesses = [one.run()[0][:, window.positions] for one in passes(model, noisy, window)]
    predictors = {"model": (torch.cat(guesses).to(noisy.observations.device), roll_out(model, trajectories))}
    before, last = (
        trajectories.positions[:, given - 2 : given].split(1, 1) if given > 1 else [trajectories.positions[:, :1]] * 2
    )
    ahead = torch.arange(1, trajectories.steps - given + 1, device=last.device)[:, None]
    for name, momentum in NAIVE.items():
        predictors[name] = (naive_predictions(noisy, momentum)[:, steps], last + momentum * ahead * (last - before))

    rows = []
    for name, (guess, generated) in predictors.items():
        squared = (guess - trajectories.positions[:, 1:][:, steps]).square().mean(-1)
        errors = {
            "noisy_mse": squared.mean(1),
            "last_step_mse": squared[:, -1],
            "rollout_error": rollout_errors(generated, trajectories),
        }
        rows += [{"predictor": name, "metric": key, **estimate(means(e, seed))} for key, e in errors.items()]
    return Accuracy(pd.DataFrame(rows))
