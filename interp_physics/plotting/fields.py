"""Implied accelerations beside the true ones."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp_physics.plotting.charts import add_legend, next_colour, series
from interp_physics.plotting.style import colour, prepare
from interp_physics.plotting.words import literal

_TRUE = "0.65"
_HEAD: dict[str, Any] = {"headwidth": 3, "headlength": 3, "headaxislength": 2.8}
_CELLS = 13
"""A plane is cut into this many cells each way, and each cell shows one arrow."""


def _along_a_line(table: pd.DataFrame, ax: Axes, rate: str) -> None:
    name = literal(table.coordinate.iloc[0])
    if table.true.notna().any():
        ax.plot(table.position, table.true, "o", color=_TRUE, markersize=5, label="true")
    ax.plot(table.position, table.implied, ".", color=next_colour(ax), markersize=3.5, label="implied by the model")
    ax.set(xlabel=name, ylabel=f"{rate} of {name}")


def _in_a_plane(table: pd.DataFrame, ax: Axes) -> None:
    """An arrow's length grows ever more slowly with the acceleration, which may span decades."""
    names = list(table.coordinate.unique())
    wide = table.pivot(index="kick", columns="coordinate").dropna(subset=[("position", name) for name in names])
    cells = wide.position.apply(lambda values: pd.cut(values, _CELLS, labels=False))
    wide = wide[~cells.duplicated()]
    places = wide.position[names].to_numpy(float)
    extent = np.where(np.ptp(places, axis=0) > 0, np.ptp(places, axis=0), 1)
    if extent.max() < 3 * extent.min():
        extent[:] = extent.max()
        ax.set_aspect("equal", adjustable="datalim")
    arrows = {kind: wide[kind][names].to_numpy(float) / extent for kind in ("true", "implied")}
    arrows = {kind: values for kind, values in arrows.items() if np.isfinite(values).any()}
    lengths = {kind: np.linalg.norm(values, axis=1, keepdims=True) for kind, values in arrows.items()}
    usual = next((np.nanmedian(length) for length in lengths.values() if np.nanmedian(length)), 1)
    styles = {"true": (_TRUE, 0.008, "true"), "implied": (next_colour(ax), 0.003, "implied by the model")}
    for kind, values in arrows.items():
        ink, width, label = styles[kind]
        drawn = 1.5 * values / (lengths[kind] + 0.7 * usual) * extent / _CELLS
        ax.quiver(*places.T, *drawn.T, angles="xy", scale_units="xy", scale=1, color=ink, width=width, **_HEAD)
        ax.plot([], [], color=ink, linewidth=400 * width, label=label)
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))


def _against_each_other(table: pd.DataFrame, ax: Axes, rate: str) -> None:
    known = table.true.notna().any()
    for index, name, rows in series(table, "coordinate", ax):
        across = rows.true if known else rows.position
        ax.plot(across, rows.implied, ".", color=colour(index), markersize=3.5, label=name)
    if known:
        ax.axline((0, 0), slope=1, color=_TRUE, linewidth=1, zorder=0)
    ax.set(xlabel=f"true {rate}" if known else "position", ylabel=f"implied {rate}")


def field(table: pd.DataFrame, *, ax: Axes | None = None, title: str = "", rate: str = "acceleration") -> Axes:
    """Columns `kick`, `coordinate`, `position`, `implied` and `true`, which may be all NaN.

    One coordinate gives a curve, two give arrows, and more give the implied accelerations against the true ones.
    """
    ax = prepare(ax, title)
    if table.coordinate.nunique() == 1:
        _along_a_line(table, ax, rate)
    elif table.coordinate.nunique() == 2:
        _in_a_plane(table, ax)
    else:
        _against_each_other(table, ax, rate)
    add_legend(ax)
    return ax
