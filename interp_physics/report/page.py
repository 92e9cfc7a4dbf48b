"""A page is sections of text, tables and figures, with nothing to fetch."""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from interp_physics import files, plotting
from interp_physics.plotting.style import render
from interp_physics.report.wording import interval_text

PAGE = "report.html"
PANEL = (5.9, 4.2)
"""The inches of a chart, two of which fit side by side."""
Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    """How to read the section."""
    table: pd.DataFrame | None = None
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = ()
    frames: Mapping[str, "Section"] = field(default_factory=dict)
    """Shown one at a time, under a slider."""
    gif: bytes = b""
    meaning: str = ""
    """What this result means. It comes first."""


def panel(draw: Callable[..., object], *data: Any, size: tuple[float, float] = PANEL, **options: Any) -> Figure:
    """A figure of one chart. A page sets its figures side by side, or on a phone one under another."""
    canvas, (ax,) = plotting.figure(size=size)
    draw(*data, ax=ax, **options)
    return plotting.fit_rows(canvas)


def with_interval(table: pd.DataFrame, value: str = "value") -> pd.Series:
    return pd.Series(map(interval_text, table[value], table.low, table.high), table.index, dtype=object)


def interval_grid(table: pd.DataFrame, row: str, column: str) -> pd.DataFrame:
    """Values with their intervals as text, with rows and columns in the order that they first appear."""
    grid = table.assign(text=with_interval(table)).pivot(index=row, columns=column, values="text")
    return grid.loc[table[row].unique(), table[column].unique()]


def _cell(value: object) -> object:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    return f"{value:.3g}" if isinstance(value, float) else value


def write_page(
    folder: Path,
    title: str,
    lead: str,
    sections: Sequence[Section],
    tables: Tables,
    figures: Mapping[str, Figure] | None = None,
) -> None:
    """Write the page, each table as CSV, and each of `figures` as a PNG of its own too."""
    names = {figure: name for name, figure in (figures or {}).items()}

    def picture(figure: Figure) -> str:
        png = render(figure)
        if figure in names:
            files.write(folder / f"{names[figure]}.png", png)
        return "data:image/png;base64," + base64.b64encode(png).decode()

    for name, table in tables.items():
        files.write_table(folder / f"{name}.csv", table)
    environment = Environment(loader=PackageLoader("interp_physics.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"picture": picture, "cell": _cell, "base64": lambda raw: base64.b64encode(raw).decode()}
    content = {"title": title, "lead": lead, "sections": sections, "tables": list(tables)}
    files.write(folder / PAGE, environment.get_template("page.html").render(content, version=version("interp-physics")))
