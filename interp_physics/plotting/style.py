"""One look for every figure, set on each axes and never globally."""

import colorsys
import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from interp_physics import files
from interp_physics.errors import unknown
from interp_physics.plotting.drawn import drawn_on

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#6A3D9A")
"""Okabe and Ito's palette, which colour-blind readers can tell apart, with purple for its faint yellow."""
FORMATS = ("png", "svg", "pdf")
_MARKERS = "osD^vP*X"
_GOLDEN = 0.618034
MOST_MARKED = 15
"""A line of more points than this has no markers."""

# The inches that a chart's parts need.
_ROW = 0.2
_ABOVE_AND_BELOW = 1.9
_COLUMN = 0.115
_LEFT_AND_RIGHT = 2.65
_LETTER = 0.045


def colour(index: int) -> str:
    """Past the palette, each hue is a golden turn from the last, so that none comes twice."""
    if index < len(COLOURS):
        return COLOURS[index]
    lightness = (0.28, 0.62, 0.42)[index % 3]
    return to_hex(colorsys.hls_to_rgb((0.2 + index * _GOLDEN) % 1, lightness, 0.65))


def marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def figure(columns: int = 1, rows: int = 1, size: tuple[float, float] = (6.4, 4.0)) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, each of `size` inches, that needs no display."""
    canvas = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return canvas, list(canvas.subplots(rows, columns, squeeze=False).flat)


def shown_axes() -> Axes:
    """Axes in a figure that pyplot will show."""
    from matplotlib import pyplot  # only now, since it picks a display

    return pyplot.subplots(figsize=(7, 4.4), layout="constrained")[1]


def prepare(ax: Axes | None, title: str = "") -> Axes:
    if ax is None:
        ax = shown_axes()
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    return ax


def fit_rows(canvas: Figure) -> Figure:
    """Make a figure of one row of panels large enough for its labels, and for the dots within each row."""
    drawn = [drawn_on(ax) for ax in canvas.axes]
    rows = max(len(one.rows) * max(1, one.dots_in_a_row / 2) for one in drawn)
    letters = max((len(label) for one in drawn for label in one.upright), default=0)
    width = sum(_LEFT_AND_RIGHT + _COLUMN * len(one.upright) for one in drawn if one.upright)
    canvas.set_figheight(max(canvas.get_figheight(), _ABOVE_AND_BELOW + _ROW * rows + _LETTER * letters))
    canvas.set_figwidth(max(canvas.get_figwidth(), width))
    return canvas


def render(canvas: Figure, kind: str = "png", dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    canvas.savefig(buffer, format=kind, dpi=dpi)
    return buffer.getvalue()


def save(canvas: Figure, path: str | Path) -> None:
    """The suffix picks PNG, SVG or PDF."""
    kind = Path(path).suffix.removeprefix(".").lower()
    if kind not in FORMATS:
        raise unknown("picture format", kind, FORMATS)
    files.write(Path(path).expanduser(), render(canvas, kind))
