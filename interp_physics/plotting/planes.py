"""A value over a plane, cell by cell."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp_physics.plotting.style import prepare
from interp_physics.plotting.words import words


def _every_centre(seen: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The centres of an even grid, of which whole rows may be missing, and the index of each value among them."""
    centres = np.unique(seen)
    step = np.diff(centres).min() if len(centres) > 1 else 1.0
    index = np.rint((seen.to_numpy() - centres[0]) / step).astype(int)
    return centres[0] + step * np.arange(index.max() + 1), index


def plane(
    table: pd.DataFrame, x: str, y: str, value: str, labels: Sequence[str], *, ax: Axes | None = None, title: str = ""
) -> Axes:
    """`x` and `y` are the centres of even cells. Colours diverge from zero, and cells with no row are grey."""
    ax = prepare(ax, title)
    across, columns = _every_centre(table[x])
    up, rows = _every_centre(table[y])
    grid = np.full((len(up), len(across)), np.nan)
    grid[rows, columns] = table[value]
    reach = table[value].abs().max() or 1.0
    ax.set_facecolor("0.85")
    mesh = ax.pcolormesh(across, up, grid, cmap="RdBu_r", vmin=-reach, vmax=reach, shading="nearest")
    ax.figure.colorbar(mesh, ax=ax, label=words(value))
    if np.ptp(up) / 2 < np.ptp(across) < 2 * np.ptp(up):
        ax.set_aspect("equal")
    ax.set(xlabel=labels[0], ylabel=labels[1])
    return ax
