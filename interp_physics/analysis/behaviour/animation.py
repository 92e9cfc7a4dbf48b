"""Predicted against true motion of bouncing balls."""

from pathlib import Path

import pandas as pd

from interp_physics import files
from interp_physics.analysis.behaviour.accuracy import next_steps
from interp_physics.analysis.behaviour.baselines import constant_velocity
from interp_physics.analysis.core.window import check_subjects, require
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.plotting.animation import discs
from interp_physics.worlds.trajectories import Trajectories


def animate(model: Model, trajectories: Trajectories, path: str | Path | None = None) -> bytes:
    """A GIF of the first sequence, with the model's next-frame predictions and constant velocity's.

    It is also saved to `path`, if that is given and new.
    """
    check_subjects(model, trajectories)
    trajectories.world.require("scene")
    require(trajectories[:1], 1, "an animation")
    if path is not None and Path(path).expanduser().exists():
        raise InputError(f"{path} exists, and nothing is overwritten. Choose a new name.")
    one = trajectories[:1].to("cpu")
    points = {"true": one.positions[:, 1:], "model": next_steps(model, one[:, :-1])}
    points["constant velocity"] = constant_velocity(one[:, :-1])
    scene = one.world.scene(one.observations[0, 0])
    rows = [
        {"step": step, "ball": ball, "predictor": name, "x": x, "y": y, "radius": scene.radii[ball]}
        for name, frames in points.items()
        for step, frame in enumerate(frames[0].unflatten(-1, (-1, 2)).tolist(), 1)
        for ball, (x, y) in enumerate(frame)
    ]
    gif = discs(pd.DataFrame(rows), scene.obstacles, scene.size)
    if path is not None:
        files.write(Path(path).expanduser(), gif)
    return gif
