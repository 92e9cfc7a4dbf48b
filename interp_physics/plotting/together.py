"""Several models' charts as one figure, with a colour for each model."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp_physics.plotting.charts import add_legend, dots, log_x, signed_log
from interp_physics.plotting.drawn import drawn_on
from interp_physics.plotting.style import MOST_MARKED, colour, figure, fit_rows, marker, prepare, shown_axes
from interp_physics.plotting.words import literal

Painter = Callable[[Axes], object]
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (1, 4)))
_SHARED = "0.6"
_PANELS_ACROSS = 3


def _can_share_axes(trials: list[Axes]) -> bool:
    """Whether each has one chart, and those show the same things. Lists of each model's top neurons do not."""
    if any(len(drawn_on(ax).charts) != 1 for ax in trials):
        return False
    looks = set()
    for ax in trials:
        kind, numbers = drawn_on(ax).charts[0]
        looks.add((kind, ax.get_title("left"), ax.get_xlabel(), ax.get_ylabel()))
        own = set(numbers.series)
        if kind == "lines" and not all(own & set(drawn_on(other).charts[0][1].series) for other in trials):
            return False
    rows = [set(drawn_on(ax).rows) for ax in trials]
    return len(looks) == 1 and 2 * len(set.intersection(*rows)) >= min(map(len, rows))


def _dots(numbers: pd.DataFrame, like: Axes, ax: Axes) -> None:
    """Each dot of a single model's chart becomes a row."""
    place = {name: index for index, name in enumerate(numbers["at"].unique())}
    numbers = numbers.assign(label=numbers["at"].astype(str), place=numbers["at"].map(place))
    title = ax.get_title("left")
    if numbers.series.nunique() > 1 and len(place) == 1:
        title = f"{title}: {next(iter(place))}"
        numbers["label"] = numbers.series.astype(str)
    elif numbers.series.nunique() > 1:
        numbers["label"] += " · " + numbers.series.astype(str)
    labels = numbers.sort_values("place", kind="stable").label.unique()
    drawn_on(ax).rows = {label: row for row, label in enumerate(labels)}
    dots(numbers, "label", hue="model", ax=ax, title=title, marks=drawn_on(like).marks)


def _curve(rows: pd.DataFrame, ax: Axes, **style: Any) -> None:
    rows = rows.sort_values("at")
    (line,) = ax.plot(rows["at"], rows.value, markersize=4, **style)
    ax.fill_between(rows["at"], rows.low, rows.high, color=line.get_color(), alpha=0.15, linewidth=0)


def _lines(numbers: pd.DataFrame, ax: Axes) -> None:
    """A colour for each model, and dashes for each of a model's curves. One that all share is drawn once, in grey."""
    models = list(numbers.model.unique())
    for index, model in enumerate(models):
        ax.plot([], [], color=colour(index), marker=marker(index), markersize=4, label=literal(model))
    for order, (name, rows) in enumerate(numbers.groupby("series", sort=False)):
        dashes = _DASHES[order % len(_DASHES)]
        label = literal(name) if numbers.series.nunique() > 1 else ""
        distinct = rows.drop_duplicates(["at", "value"])
        if len(models) > 1 and len(distinct) * len(models) == len(rows):
            _curve(distinct, ax, color=_SHARED, linestyle=dashes, label=label)
            continue
        # The curves of the model itself need no entry besides the models' names.
        ax.plot([], [], color="0.2", linestyle=dashes, label="" if name == "model" else label)
        for model, own in rows.groupby("model", sort=False):
            index = models.index(model)
            symbol = marker(index) if len(own) <= MOST_MARKED else None
            _curve(own, ax, color=colour(index), linestyle=dashes, marker=symbol)
    add_legend(ax)


def _negligible(axis: Any) -> float:
    return axis.get_transform().linthresh


def _overlaid(trials: Mapping[str, Axes], ax: Axes) -> None:
    like = next(iter(trials.values()))
    numbers = pd.concat(drawn_on(one).charts[0][1].assign(model=name) for name, one in trials.items())
    prepare(ax, like.get_title("left"))
    if drawn_on(like).charts[0][0] == "dots":
        _dots(numbers, like, ax)
    else:
        _lines(numbers, ax)
    ax.set(xlabel=like.get_xlabel(), ylabel=like.get_ylabel())
    if like.get_xscale() == "log":
        log_x(ax)
    elif like.get_xscale() == "symlog":
        signed_log(ax, "x", _negligible(like.xaxis))
    if like.get_yscale() == "log":
        ax.set_yscale("log")
    elif like.get_yscale() == "symlog":
        signed_log(ax, "y", _negligible(like.yaxis))


def _side_by_side(painters: Mapping[str, Painter], ax: Axes, by_model: bool) -> list[Axes]:
    """Panels take the place of the axes. A figure that holds nothing else grows to fit them.

    A chart of one colour takes its model's. In any other, a colour keeps its meaning from panel to panel.
    """
    across = min(len(painters), _PANELS_ACROSS)
    down = math.ceil(len(painters) / across)
    canvas = ax.figure
    place = ax.get_subplotspec()
    assert place is not None, "Panels need axes that lie in a grid."
    if isinstance(canvas, Figure) and canvas.axes == [ax]:
        canvas.set_size_inches(0.8 * across * canvas.get_figwidth(), 1.2 * down * canvas.get_figheight())
    cells = place.subgridspec(down, across)
    ax.remove()
    panels = []
    for index, (name, paint) in enumerate(painters.items()):
        panel = canvas.add_subplot(cells[index])
        drawn_on(panel).colours = index if by_model else 0
        paint(panel)
        prepare(panel, f"{name}\n{panel.get_title('left')}".strip())
        panels.append(panel)
    # One colour must mean one value in every panel.
    images = [image for panel in panels for image in [*panel.images, *panel.collections] if image.colorbar]
    limits = [limit for image in images for limit in image.get_clim()]
    for image in images:
        image.set_clim(min(limits), max(limits))
    return panels


def together(painters: Mapping[str, Painter], ax: Axes | None = None) -> Axes:
    """Draw what each painter would draw alone, by the model's name.

    Dots and lines of the same things share one axes. Anything else, such as a map or a field, gets a panel for
    each model, and the first of those is returned.
    """
    trials = {name: figure()[1][0] for name in painters}
    for name, paint in painters.items():
        paint(trials[name])
    target = shown_axes() if ax is None else ax
    if _can_share_axes(list(trials.values())):
        _overlaid(trials, target)
    else:
        one_colour = all(drawn_on(trial).colours <= 1 for trial in trials.values())
        target = _side_by_side(painters, target, one_colour)[0]
    if ax is None and isinstance(target.figure, Figure):
        fit_rows(target.figure)
    return target
