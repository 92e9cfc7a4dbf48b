"""Run a model on a real body's orbit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.behaviour.accuracy import next_steps, roll_out, rollout_errors
from interp_physics.analysis.behaviour.baselines import constant_velocity
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.data.ephemerides import RealOrbit, read_orbit, to_model_units
from interp_physics.models.model import Model
from interp_physics.worlds import registry
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class RealPrediction(Result):
    """The table holds the true path and the model's, in model units."""

    orbit: RealOrbit
    trajectories: Trajectories
    """The orbit as one trajectory."""
    rollout_error: float | None
    """None if the table is too short for a rollout."""
    next_step_error: float | None
    constant_velocity_error: float | None
    """The next-step error of extrapolating in a straight line, as a control."""

    def plot(self, ax: Axes | None = None) -> Axes:
        return plotting.paths(self.table, ax=ax, title=self.orbit.name)


def load_orbit(
    world: World, file: str | Path | None, length_unit: str | None = None, mix: Sequence[str] = (), **scaling: Any
) -> RealOrbit:
    """`mix` names the worlds that the model trained on, if they are not its own."""
    training = world.orbit_range()
    seen = [registry.world(name).orbit_range() for name in mix]
    return to_model_units(read_orbit(file, length_unit=length_unit), training, mix=seen, **scaling)


def path_table(name: str, points: Tensor, first_step: int = 0) -> pd.DataFrame:
    x, y = points.cpu().T.tolist()
    return pd.DataFrame({"path": name, "step": range(first_step, first_step + len(x)), "x": x, "y": y})


@analysis
def predict(
    model: Model,
    file: str | Path | None = None,
    *,
    semi_major_axis: float | None = None,
    length_unit: str | None = None,
    from_row: int | None = None,
) -> RealPrediction:
    """Read a Horizons vector table or a CSV (by default, Mars), scale it to the model's units, and predict it.

    `semi_major_axis` is in model units: by default 1.25, or the middle of the model's range if that leaves 1.25 out.
    With `from_row`, the model gets the table's own rows from that one on, with no interpolation.

    >>> import interp_physics as ip
    >>> round(ip.predict(ip.load("baseline")).orbit.semi_major_axis_au, 2)
    1.52
    """
    mix = (model.recipe or {}).get("mix", ())
    scaling = {"semi_major_axis": semi_major_axis, "from_row": from_row, "trained_elsewhere": model.trained_elsewhere}
    orbit = load_orbit(model.world, file, length_unit, mix, **scaling)
    real = model.world.orbit_trajectories(torch.tensor(orbit.positions), torch.tensor(orbit.velocities))
    paths = [path_table("true", real.positions[0])]
    rollout = None
    next_step = None
    straight = None
    # No predictor has seen a velocity at the first step, and some models were trained only at later ones.
    first = max(1, model.first_trained_position)
    if real.steps > first + 1:
        guesses = next_steps(model, real[:, :-1])
        next_step, straight = (
            float((guess - real.positions[:, 1:])[:, first:].norm(dim=-1).mean())
            for guess in (guesses, constant_velocity(real)[:, :-1])
        )
        paths.append(path_table("next step", guesses[0], 1))
    if real.steps == model.world.steps:
        generated = roll_out(model, real)
        rollout = float(rollout_errors(generated, real))
        paths.append(path_table("rollout", generated[0], real.steps // 2))
    return RealPrediction(pd.concat(paths, ignore_index=True), orbit, real, rollout, next_step, straight)
