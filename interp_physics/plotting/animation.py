"""Discs that move, beside where they were predicted to be."""

import io

import pandas as pd
from matplotlib.patches import Circle, Polygon
from numpy.typing import ArrayLike
from PIL import Image

from interp_physics.plotting.style import colour, figure, prepare, render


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
                true = row.predictor == "true"
                style = {
                    "color": colour(row.ball),
                    "fill": true,
                    "alpha": 0.45 if true else 1,
                    "lw": 0 if true else 2,
                }
                drawn.append(ax.add_patch(Circle((row.x, row.y), row.radius, **style)))
        frames.append(Image.open(io.BytesIO(render(canvas, dpi=90))).convert("RGB"))
        canvas.set_layout_engine("none")
        for patch in drawn:
            patch.remove()
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=250, loop=0)
    return buffer.getvalue()
