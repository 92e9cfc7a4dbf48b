"""Discs that move, beside where they were predicted to be."""

import io
from typing import Any

import pandas as pd
from matplotlib.patches import Circle, Polygon
from numpy.typing import ArrayLike
from PIL import Image

from interp_physics.plotting.style import colour, figure, prepare, render

_DISC: dict[str, Any] = {"fill": True, "alpha": 0.45, "lw": 0}
_RING: dict[str, Any] = {"fill": False, "alpha": 1, "lw": 2}


def discs(table: pd.DataFrame, obstacles: list[ArrayLike], size: float) -> bytes:
    """A GIF from `step`, `ball`, `predictor`, `x`, `y` and `radius`: the "true" discs filled, each other in a panel."""
    names = [name for name in table.predictor.unique() if name != "true"]
    canvas, axes = figure(len(names), size=(3.6, 3.9))
    for ax in axes:
        ax.set(xlim=(0, size), ylim=(0, size), aspect="equal", xlabel="x", ylabel="y")
        for corners in obstacles:
            ax.add_patch(Polygon(corners, color="0.7"))
    frames = []
    for step, rows in table.groupby("step"):
        drawn = []
        for ax, name in zip(axes, names, strict=True):
            prepare(ax, f"{name} (rings), frame {step}").spines[:].set_visible(True)
            for row in rows[rows.predictor.isin(["true", name])].itertuples():
                style = _DISC if row.predictor == "true" else _RING
                drawn.append(ax.add_patch(Circle((row.x, row.y), row.radius, color=colour(row.ball), **style)))
        frames.append(Image.open(io.BytesIO(render(canvas, dpi=90))).convert("RGB"))
        canvas.set_layout_engine("none")
        for patch in drawn:
            patch.remove()
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=250, loop=0)
    return buffer.getvalue()
