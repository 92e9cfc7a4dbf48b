"""The chart types. Where a table has `low` and `high` columns, they are drawn as the interval."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator

from interp_physics.plotting.drawn import drawn_on
from interp_physics.plotting.style import COLOURS, MOST_MARKED, colour, marker, prepare
from interp_physics.plotting.words import literal, words

_MOST_SLANTED = 14
_MOST_NUMBERS = 12
_FARTHEST_PATH = 4
"""In radii of the true path. A prediction that runs further away would shrink that path to a dot."""


def series(table: pd.DataFrame, hue: str | None, ax: Axes) -> Iterator[tuple[int, str, pd.DataFrame]]:
    """The rows of each hue, with its label and the number of a colour that is new to the axes."""
    groups = table.groupby(hue, sort=False) if hue else [("", table)]
    for name, rows in groups:
        yield drawn_on(ax).take_colour(), literal(name), rows


def next_colour(ax: Axes) -> str:
    return colour(drawn_on(ax).take_colour())


def add_legend(ax: Axes) -> None:
    """Below the axes, where it covers no data."""
    if labels := ax.get_legend_handles_labels()[1]:
        room = 64 - max((len(str(row)) for row in drawn_on(ax).rows), default=0) // 2
        columns = max(1, room // (max(map(len, labels)) + 6))
        gap = 4.2 + 1.5 * ax.get_xlabel().count("\n")
        ax.legend(
            frameon=False, fontsize=8.5, ncols=columns, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=gap
        )


def dots(
    table: pd.DataFrame,
    label: str,
    value: str = "value",
    hue: str | None = None,
    *,
    ax: Axes | None = None,
    title: str = "",
    axis: str | None = None,
    marks: tuple[float, ...] = (0.0,),
) -> Axes:
    """A row for each label, with a dot and whiskers for each hue. `marks` are reference lines."""
    ax = prepare(ax, title)
    drawn = drawn_on(ax)
    drawn.record("dots", table, label, value, hue)
    drawn.marks = marks
    rows = drawn.rows
    for name in table[label].unique():
        rows.setdefault(name, len(rows))
    count = table[hue].nunique() if hue else 1
    for place, (index, name, part) in enumerate(series(table, hue, ax)):
        y = part[label].map(rows).astype(float) + (place - (count - 1) / 2) * min(0.25, 0.7 / count)
        if "low" in part:
            ax.hlines(y, part["low"], part["high"], color=colour(index), linewidth=1.5)
        ax.plot(part[value], y, marker(index), color=colour(index), markersize=5, label=name)
    for row in range(1, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0)
    for mark in marks:
        ax.axvline(mark, color="0.6", linewidth=0.8, zorder=0.5)
    ax.set_yticks(range(len(rows)), map(literal, rows))
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=axis or words(value))
    add_legend(ax)
    return ax


def lines(
    table: pd.DataFrame,
    x: str,
    y: str = "value",
    hue: str | None = None,
    *,
    ax: Axes | None = None,
    title: str = "",
    **axes: Any,
) -> Axes:
    """A line and a band for each hue. `axes` go to `Axes.set`, such as `yscale="log"`."""
    ax = prepare(ax, title)
    drawn_on(ax).record("lines", table, x, y, hue)
    for index, name, part in series(table, hue, ax):
        part = part.sort_values(x)
        symbol = marker(index) if len(part) <= MOST_MARKED and len(part) != 2 else None
        ax.plot(part[x], part[y], color=colour(index), marker=symbol, markersize=4, label=name)
        if "low" in part:
            ax.fill_between(part[x], part["low"], part["high"], color=colour(index), alpha=0.18, lw=0)
    ax.set(**{"xlabel": words(x), "ylabel": words(y), **axes})
    if axes.get("xscale") == "log" and table[x].nunique() <= 10:
        ax.set_xticks(table[x].unique(), [f"{tick:g}" for tick in table[x].unique()])
    add_legend(ax)
    return ax


def log_x(ax: Axes) -> Axes:
    """A logarithmic x axis whose labels stay apart over a short range too."""
    ax.set_xscale("log")
    ax.autoscale(axis="x")
    low, high = ax.get_xlim()
    if 2.5 * low < high < 30 * low:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
    return ax


def signed_log(ax: Axes, axis: str, negligible: float) -> Axes:
    """Make the "x" or the "y" axis logarithmic on both sides of zero, and linear for what is negligible."""
    # At a power of ten, the first label lies a whole decade from that of zero.
    threshold = 10.0 ** np.ceil(np.log10(negligible)) if negligible > 0 else 1.0
    getattr(ax, f"set_{axis}scale")("symlog", linthresh=threshold)
    getattr(ax, f"{axis}axis").get_major_locator().set_params(numticks=7)
    ax.autoscale(axis=axis)  # type: ignore[arg-type]
    return ax


def mark_range(ax: Axes, trained: float | tuple[float, float]) -> None:
    """Shade the part of the x axis that a model trained on."""
    low, high = trained if isinstance(trained, tuple) else (trained, trained)
    ax.axvspan(low, high, color="0.88", linewidth=6, zorder=0)


def heatmap(
    table: pd.DataFrame,
    row: str,
    column: str,
    value: str,
    *,
    ax: Axes | None = None,
    title: str = "",
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Without `limits`, the colours diverge from zero. Undefined cells are grey."""
    ax = prepare(ax, title)
    grid = table.pivot(index=row, columns=column, values=value).loc[table[row].unique(), table[column].unique()]
    drawn_on(ax).rows = {name: place for place, name in enumerate(grid.index)}
    values = grid.to_numpy(float)
    reach = np.abs(np.nan_to_num(values)).max() or 1.0
    low, high = limits or (-reach, reach)
    ax.set_facecolor("0.8")
    image = ax.imshow(values, cmap="viridis" if limits else "RdBu_r", vmin=low, vmax=high, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=words(value))
    numeric = pd.api.types.is_numeric_dtype(grid.columns)
    every = math.ceil(len(grid.columns) / _MOST_NUMBERS) if numeric else 1
    ticks = np.arange(len(grid.columns))[::-every]
    slant: dict[str, Any] = {} if numeric else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    if len(ticks) > _MOST_SLANTED:
        slant = {"rotation": 90}
        drawn_on(ax).upright = list(map(str, grid.columns))
    ax.set_xticks(ticks, map(literal, grid.columns[ticks]), fontsize=8, **slant)
    ax.set_yticks(range(len(grid)), map(literal, grid.index), fontsize=8)
    ax.set(xlabel=words(column), ylabel=words(row))
    return ax


def ratio_map(
    table: pd.DataFrame, x: str, y: str, *, inside: str, label: str, ax: Axes | None = None, title: str = ""
) -> Axes:
    """Each cell's `value`, blue below 1 and red above it. Cells where the column `inside` is true are outlined."""
    ax = prepare(ax, title)
    values, marked = (table.pivot(index=y, columns=x, values=name) for name in ("value", inside))
    image = ax.imshow(values.to_numpy(float), cmap="RdBu_r", norm=LogNorm(1 / 10, 10), origin="lower", aspect="auto")
    bar = ax.figure.colorbar(image, ax=ax, label=label)
    bar.set_ticks([0.1, 0.3, 1, 3, 10], labels=["0.1", "0.3", "1", "3", "10"])
    bar.minorticks_off()
    for (row, column), value in np.ndenumerate(values):
        ink = "k" if 0.25 < value < 4 else "w"
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=8.5, color=ink)
        if marked.iloc[row, column]:
            ax.add_patch(
                Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, linewidth=2, color=COLOURS[4], clip_on=False)
            )
    ax.set_xticks(range(values.shape[1]), map("{:g}".format, values.columns))
    ax.set_yticks(range(len(values)), map("{:g}".format, values.index))
    ax.set(xlabel=words(x), ylabel=words(y))
    return ax


def paths(table: pd.DataFrame, *, ax: Axes | None = None, title: str = "", legend: bool = True) -> Axes:
    """Columns `path`, `x` and `y`. The path called "true" is a grey line; the sun is at the origin."""
    ax = prepare(ax, title)
    true = table[table["path"] == "true"]
    ax.plot(true["x"], true["y"], ".-", color="0.7", linewidth=0.6, markersize=3, label="true")
    reach = _FARTHEST_PATH * np.hypot(true["x"], true["y"]).max()
    for index, name, part in series(table[table["path"] != "true"], "path", ax):
        near = part[np.hypot(part["x"], part["y"]) <= reach]
        label = name if len(near) == len(part) else f"{name} (runs off the plot)"
        ax.plot(near["x"], near["y"], marker(index), color=colour(index), markersize=2.5, label=label)
    ax.plot(0, 0, "*", color="k", markersize=8)
    ax.set(xlabel="x", ylabel="y")
    ax.set_aspect("equal", adjustable="datalim")
    if legend:
        add_legend(ax)
    return ax


def points(
    table: pd.DataFrame, x: str, y: str, colour: str | None = None, *, ax: Axes | None = None, title: str = ""
) -> Axes:
    """A scatter plot, coloured by a numeric column if one is named."""
    ax = prepare(ax, title)
    fill = table[colour] if colour else next_colour(ax)
    drawn = ax.scatter(table[x], table[y], c=fill, s=6 if len(table) > 200 else 14, linewidths=0)
    if colour:
        ax.figure.colorbar(drawn, ax=ax, label=words(colour))
    ax.set(xlabel=words(x), ylabel=words(y))
    return ax
