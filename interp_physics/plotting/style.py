"""One look for every figure, set on each axes and never globally."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp_physics import files
from interp_physics.errors import unknown

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
FORMATS = ("png", "svg", "pdf")
MARKERS = "osD^vP*X"


def figure(columns: int = 1, rows: int = 1, size: tuple[float, float] = (6.4, 4.0)) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, each of `size` inches, that needs no display."""
    canvas = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return canvas, list(canvas.subplots(rows, columns, squeeze=False).flat)


def prepare(ax: Axes | None, title: str = "") -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only now, since it picks a display

        ax = pyplot.subplots(figsize=(7, 4.4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    return ax


def render(canvas: Figure, kind: str = "png", dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    canvas.savefig(buffer, format=kind, dpi=dpi)
    return buffer.getvalue()


def save(canvas: Figure, path: str | Path) -> None:
    """The suffix picks PNG, SVG or PDF."""
    if (kind := Path(path).suffix.removeprefix(".").lower()) not in FORMATS:
        raise unknown("picture format", kind, FORMATS)
    files.write(Path(path), render(canvas, kind))
