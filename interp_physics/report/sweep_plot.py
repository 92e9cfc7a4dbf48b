"""One metric of a sweep, against the settings that vary."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from interp_physics import plotting
from interp_physics.analysis.core.statistics import over_seeds
from interp_physics.errors import InputError, unknown

_NOT_SETTINGS = ("run", "seed", "metric", "value")
_LOGARITHMIC = 20
"""An axis whose positive values span this factor is logarithmic."""


def _picked(table: pd.DataFrame, metric: str, fixed: Mapping[str, Any]) -> pd.DataFrame:
    if metric not in set(table.metric):
        raise unknown("metric", metric, table.metric.unique())
    rows = table[table.metric == metric]
    for setting, value in fixed.items():
        if setting not in rows:
            raise unknown("setting", setting, rows.columns)
        rows = rows[rows[setting] == (str(value) if isinstance(value, list) else value)]
    if rows.empty:
        raise InputError(f"No run that measured {metric!r} has {dict(fixed)}.")
    return rows


def _is_number(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column) and column.notna().all()


def _telling(table: pd.DataFrame, settings: Sequence[str]) -> list[str]:
    """The settings that are needed to tell the runs apart. A grid's `label` makes most of its others needless."""
    kept: list[str] = []
    groups = 1
    for setting in settings:
        finer = len(table.drop_duplicates([*kept, setting]))
        if finer > groups:
            kept.append(setting)
            groups = finer
    return kept


def _label(row: pd.Series, settings: Sequence[str]) -> str:
    """A run whose grid leaves a setting out has no value for it."""
    parts = []
    for setting in settings:
        value = row[setting]
        if pd.isna(value) or value == "":
            continue
        text = f"{value:g}" if isinstance(value, float) else str(value)
        parts.append(text if setting in ("label", "variant") else f"{plotting.words(setting)} {text}")
    return ", ".join(parts) or "default"


def _scale(values: pd.Series) -> str:
    return "log" if values.min() > 0 and values.max() >= _LOGARITHMIC * values.min() else "linear"


def plot_sweep(
    table: pd.DataFrame, metric: str | None, x: str | None, ax: Axes | None, fixed: Mapping[str, Any]
) -> Axes:
    if table.empty:
        raise InputError("This sweep has measured nothing. Its `runs` say which runs failed, and why.")
    metric = metric or table.metric.iloc[0]
    rows = _picked(table, metric, fixed)
    varied = [name for name in rows if name not in _NOT_SETTINGS and rows[name].nunique(dropna=False) > 1]
    numeric = [name for name in varied if _is_number(rows[name])]
    if x is None:
        x = max(numeric, key=lambda name: (name == "at", rows[name].nunique()), default=None)
    elif x not in numeric:
        raise InputError(f"x must be a number that varies between these runs: {', '.join(numeric) or 'none does'}.")

    means = over_seeds(rows, ["metric", *varied])
    others = _telling(means, [name for name in varied if name != x])
    means["runs"] = [_label(row, others) for _, row in means.iterrows()]
    name = plotting.words(metric)
    fewest = means.seeds.min()
    most = means.seeds.max()
    count = f"{most}" if fewest == most else f"{fewest} to {most}"
    title = "One seed" if most <= 1 else f"Means over {count} seeds, with 95% intervals"
    if x is None:
        return plotting.dots(means, "runs", ax=ax, title=title, axis=name, marks=())
    axes = {"xlabel": "step or lag" if x == "at" else plotting.words(x), "ylabel": name}
    scales = {"xscale": _scale(means[x]), "yscale": _scale(means.value)}
    return plotting.lines(means, x, hue="runs" if others else None, ax=ax, title=title, **axes, **scales)
