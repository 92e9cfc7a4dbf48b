"""How well a model predicts, beside predictors that know no physics."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.behaviour.baselines import naive_predictions, naive_rollouts
from interp_physics.analysis.core.passes import passes
from interp_physics.analysis.core.result import Result, analysis, note
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Window, ready, window_at
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.model import Edits, Model
from interp_physics.models.pass_size import gathered
from interp_physics.models.poor_positions import poor_positions
from interp_physics.models.windows import predict_steps
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy(Result):
    """`noisy_mse`, `last_step_mse`, `distance` and `rollout_error`, by predictor.

    For a model that gives a density, also `log_likelihood`: of a step's next position, in nats. A naive predictor's
    is that of the Gaussian which best fits its errors.
    """

    noisy_mse = property(lambda self: float(self.row(predictor="model", metric="noisy_mse").value))
    rollout_error = property(lambda self: float(self.row(predictor="model", metric="rollout_error").value))

    def plot(self, ax: Axes | None = None) -> Axes:
        errors = self.in_words(self.table[self.table.metric != "log_likelihood"])
        ax = plotting.dots(errors, "metric", hue="predictor", ax=ax, title="Error", axis="error", marks=())
        return plotting.log_x(ax)


def losses(model: Model, trajectories: Trajectories, window: Window) -> Float[Tensor, "trajectory"]:
    return torch.cat([one.loss() for one in passes(model, trajectories, window)])


def _in_parts(trajectories: Trajectories, size: int) -> Iterator[Trajectories]:
    """The graphs of all trajectories at once would take many times their own memory."""
    for row in range(0, len(trajectories), size):
        yield trajectories[row : row + size]


@torch.no_grad()
def next_steps(
    model: Model, trajectories: Trajectories, steps: Sequence[int] | None = None
) -> Float[Tensor, "trajectory step coordinate"]:
    """The prediction after each of `steps`, by default all, from the window that ends there."""
    steps = range(trajectories.steps) if steps is None else steps
    parts = _in_parts(trajectories, model.rows_in_a_pass(trajectories.steps))
    inputs = (model.checked(part.observations, part.graph) for part in parts)
    found = gathered(({"guesses": predict_steps(model, one, steps)} for one in inputs), len(trajectories))
    return found["guesses"].to(trajectories.observations.device, torch.float64)


def roll_out(
    model: Model, trajectories: Trajectories, given: int | None = None, edits: Edits | None = None
) -> Float[Tensor, "trajectory step coordinate"]:
    """Give the first steps of each trajectory, by default half, and generate the rest.

    Nothing later reaches the model: its other inputs and its graph keep their last given values.
    """
    given = given or trajectories.steps // 2
    generated = []
    for part in _in_parts(trajectories[:, :given], model.rows_in_a_pass(16)):
        generated.append(model.rollout(part.observations, trajectories.steps - given, part.graph, edits=edits))
    return torch.cat(generated).to(trajectories.observations.device, torch.float64)


def roll_out_or_note(model: Model, trajectories: Trajectories) -> Float[Tensor, "trajectory step coordinate"] | None:
    """Where the model cannot be rolled out, the result of the running analysis says so."""
    try:
        return roll_out(model, trajectories)
    except Unsupported as reason:
        note(f"There is no rollout error, which starts from half of a trajectory. {reason}")
        return None


def rollout_errors(generated: Tensor, trajectories: Trajectories) -> Float[Tensor, "trajectory"]:
    return trajectories.world.distance(generated - trajectories.positions[:, -generated.shape[1] :]).mean(1)


def bayes_floor(trajectories: Trajectories) -> pd.DataFrame:
    """One row: the `noisy_mse` of the Bayes predictor, with its interval."""
    noisy = trajectories.noisy()
    errors = (noisy.world.bayes_predictions(noisy) - noisy.positions[:, 1:]).square().mean((1, 2))
    return pd.DataFrame([estimate(Bootstrap(noisy, 0).means(errors), "noisy_mse")])


def _forecasts(
    model: Model, trajectories: Trajectories, window: Window
) -> tuple[Float[Tensor, "trajectory step coordinate"], Float[Tensor, "trajectory step"] | None]:
    """The predictions at the window's steps, and the log-likelihoods if the model has them."""
    predictions = []
    likelihoods = []
    for whole in passes(model, trajectories, window):
        parts = [(one.forecast(), one.targets) for one in whole.forecast_parts()]
        predictions.append(torch.cat([forecast.mean.double() for forecast, _ in parts], 1))
        with suppress(Unsupported):
            likelihoods.append(torch.cat([forecast.log_prob(truth) for forecast, truth in parts], 1))
    return torch.cat(predictions), torch.cat(likelihoods) if likelihoods else None


def _gaussian_log_prob(miss: Float[Tensor, "trajectory step coordinate"]) -> Float[Tensor, "trajectory step"]:
    variance = miss.square().mean((0, 1))
    return -(miss.square() / variance + (2 * math.pi * variance).log()).sum(-1) / 2


def _rollout_draws(model: Model, trajectories: Trajectories, count: int | None, seed: int) -> dict[str, Tensor]:
    """Each predictor's mean rollout error, on the same trajectories."""
    if count == 0:
        note("No trajectory was rolled out, so there is no rollout error.")
        return {}
    if count is not None:
        if count < 2:
            raise InputError(f"`rollouts` must be 0, or at least 2 for an interval, got {count}.")
        trajectories = sampling.subsample(trajectories, count, seed)
    own = roll_out_or_note(model, trajectories)
    if own is None:
        return {}
    generated = {"model": own, **naive_rollouts(trajectories, trajectories.steps // 2)}
    bootstrap = Bootstrap(trajectories, seed)
    return {name: bootstrap.means(rollout_errors(path, trajectories)) for name, path in generated.items()}


@analysis
def evaluate(
    model: Model,
    trajectories: Trajectories,
    *,
    positions: Positions = "all",
    rollouts: int | None = None,
    seed: int = 0,
) -> Accuracy:
    """The next step's squared error and distance with the world's noise added, and a clean rollout's distance.

    For a slow model, `rollouts` limits how many trajectories are rolled out; 0 leaves that score out.

    >>> import interp_physics as ip
    >>> ip.evaluate(ip.load("baseline"), ip.world("kepler").sample(200)).noisy_mse < 0.003
    True
    """
    window = window_at(model, trajectories, positions)
    trajectories = ready(trajectories, 2, "an interval", seed)
    bootstrap = Bootstrap(trajectories, seed)
    noisy = trajectories.noisy(seed)
    truth = trajectories.positions[:, 1:][:, list(window.steps)]
    predictions, likelihoods = _forecasts(model, noisy, window)
    guesses = {"model": predictions.to(truth.device), **naive_predictions(noisy, window.steps)}
    rollout_draws = _rollout_draws(model, trajectories, rollouts, seed)

    if model.recipe is None:
        own, copying = ((guesses[name] - truth).square().mean(-1) for name in ("model", "copy"))
        if poor := poor_positions(own, copying, window.steps):
            note(poor)

    rows = []
    for name, guess in guesses.items():
        miss = guess - truth
        squared = miss.square().mean(-1)
        errors = {
            "noisy_mse": squared.mean(1),
            "last_step_mse": squared[:, -1],
            "distance": trajectories.world.distance(miss).mean(1),
        }
        draws = {metric: bootstrap.means(values) for metric, values in errors.items()}
        if rollout_draws:
            draws["rollout_error"] = rollout_draws[name]
        if likelihoods is not None:
            log_prob = likelihoods if name == "model" else _gaussian_log_prob(miss)
            draws["log_likelihood"] = bootstrap.means(log_prob.mean(1))
        rows += [{"predictor": name, "metric": metric, **estimate(values)} for metric, values in draws.items()]
    return Accuracy(pd.DataFrame(rows))
