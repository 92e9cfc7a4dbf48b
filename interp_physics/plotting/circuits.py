"""A circuit as a graph."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from interp_physics.plotting.style import COLOURS, prepare

_ENTERS = {
    "": ("into an MLP or the output", "0.35"),
    "Q": ("query", COLOURS[1]),
    "K": ("key", COLOURS[2]),
    "V": ("value", COLOURS[0]),
}
_BENDS = sorted(np.linspace(-0.6, 0.6, 15), key=abs)
_CLEARANCE = (0.08, 0.035)
"""How far an edge keeps from other nodes, as shares of the width and the height."""


def _places(nodes: set[str], depths: Mapping[str, int]) -> dict[str, np.ndarray]:
    """A row for each depth. Lone nodes lean left and right in turn, so that edges can pass them."""
    levels = sorted({depths[node] for node in nodes})
    places = {}
    for row, level in enumerate(levels):
        together = [node for node in depths if node in nodes and depths[node] == level]
        across = (np.arange(len(together)) + 0.5) / len(together)
        if len(together) == 1 and 0 < row < len(levels) - 1:
            across += 0.14 * (-1) ** (row * (row + 1) // 2)
        for node, x in zip(together, across, strict=True):
            places[node] = np.array([x, (row + 0.5) / len(levels)])
    return places


def _bend(start: np.ndarray, end: np.ndarray, others: np.ndarray, taken: list[float]) -> float:
    """The slightest bend that passes through no other node, and that no edge between these two has yet."""
    along = np.linspace(0, 1, 40)[:, None]
    sideways = np.array([end[1] - start[1], start[0] - end[0]])

    def crowding(bend: float) -> float:
        curve = start + along * (end - start) + 2 * along * (1 - along) * bend * sideways
        nearness = 1 - (np.abs(curve[:, None] - others) / _CLEARANCE).max(-1)
        return nearness.clip(0).sum() + 100 * (bend in taken) + (np.abs(curve[:, 0] - 0.5) > 0.5).sum()

    return min(_BENDS, key=crowding)


def circuit(edges: pd.DataFrame, depths: Mapping[str, int], *, ax: Axes | None = None, title: str = "") -> Axes:
    """Columns `writer`, `reader`, `enters`, `effect` and `strength`, which sets the width. Nodes rise with depth."""
    ax = prepare(ax, title)
    places = _places({*edges.writer, *edges.reader}, depths)
    box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": "0.3"}
    for node, (x, y) in places.items():
        ax.text(x, y, node, ha="center", va="center", fontsize=8.5, bbox=box, zorder=3, parse_math=False)

    widest = edges.strength.max() or 1.0
    bends: dict[tuple[str, str], list[float]] = {}
    for edge in edges.itertuples():
        start = places[edge.writer]
        end = places[edge.reader]
        others = np.array([place for node, place in places.items() if node not in (edge.writer, edge.reader)])
        taken = bends.setdefault((edge.writer, edge.reader), [])
        taken.append(_bend(start, end, others.reshape(-1, 2), taken))
        arc = FancyArrowPatch(tuple(start), tuple(end), connectionstyle=f"arc3,rad={taken[-1]}", arrowstyle="-")
        arc.set_color(_ENTERS.get(edge.enters, _ENTERS[""])[1])
        arc.set_alpha(0.8)
        arc.set(linewidth=0.5 + 6 * edge.strength / widest, linestyle="-" if edge.effect >= 0 else (0, (2, 1)))
        ax.add_patch(arc)

    for enters, (label, colour) in _ENTERS.items():
        if enters in set(edges.enters):
            ax.plot([], [], color=colour, linewidth=2.5, label=label)
    if (edges.effect < 0).any():
        ax.plot([], [], color="0.35", linestyle=(0, (2, 1)), label="works against the change")
    ax.legend(frameon=False, fontsize=8.5, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.05))
    ax.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[])
    ax.set_xlabel(f"Signals run upwards. The widest edge has a strength of {widest:.2g}.", fontsize=8.5)
    ax.spines[:].set_visible(False)
    return ax
