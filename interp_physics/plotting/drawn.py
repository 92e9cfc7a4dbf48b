"""What the charts have drawn on each axes, so that more can be added in other colours, or set beside another's."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.text import Text


@dataclass
class Drawn:
    colours: int = 0
    """How many colours are taken."""
    rows: dict[object, int] = field(default_factory=dict)
    """The place of each label on the y axis."""
    upright: list[str] = field(default_factory=list)
    """The labels of the x axis, if they are so many that they stand upright."""
    charts: list[tuple[str, pd.DataFrame]] = field(default_factory=list)
    """Each chart of "dots" or "lines", with its numbers: `at`, `series`, `value`, `low` and `high`."""
    marks: tuple[float, ...] = ()

    @property
    def dots_in_a_row(self) -> int:
        return sum(numbers.series.nunique() for kind, numbers in self.charts if kind == "dots")

    def take_colour(self) -> int:
        self.colours += 1
        return self.colours - 1

    def record(self, kind: str, table: pd.DataFrame, at: str, value: str, hue: str | None) -> None:
        numbers = table.reindex(columns=["low", "high"]).assign(at=table[at], value=table[value])
        self.charts.append((kind, numbers.assign(series=table[hue] if hue else "")))


_DRAWN: WeakKeyDictionary[Text, Drawn] = WeakKeyDictionary()


def drawn_on(ax: Axes) -> Drawn:
    # Clearing an axes gives it a new title object, so it then starts afresh.
    return _DRAWN.setdefault(ax.title, Drawn())
