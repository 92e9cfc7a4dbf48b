"""Several models' activations, flattened to a plane."""

import itertools
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from interp_physics.plotting.charts import points
from interp_physics.plotting.style import figure


def projections(table: pd.DataFrame, colours: Sequence[str], title: str) -> Figure:
    """Columns `model`, `method`, `x`, `y` and `colours`. A model has a row, with a panel for each method and colour."""
    fits = table.groupby(["model", "method"], sort=False)
    canvas, axes = figure(table.method.nunique() * len(colours), table.model.nunique(), size=(3.4, 2.9))
    for ax, (((model, method), rows), colour) in zip(axes, itertools.product(fits, colours), strict=True):
        points(rows, "x", "y", colour, ax=ax, title=f"{model}, {method}")
        ax.set(xticks=[], yticks=[], xlabel=f"{method} 1", ylabel=f"{method} 2")
    canvas.suptitle(f"{title}. Each model has its own fit, so the axes differ between models.", fontsize=11)
    return canvas
