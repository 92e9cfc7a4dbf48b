"""What every analysis returns."""

import base64
import html
import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import pandas as pd
import torch
from matplotlib.axes import Axes

from interp_physics import files, plotting
from interp_physics.errors import InputError, unknown
from interp_physics.models import checkpoint
from interp_physics.models.model import Model
from interp_physics.models.site_words import site_words
from interp_physics.plotting.style import render
from interp_physics.worlds.landmarks import unseen
from interp_physics.worlds.trajectories import Trajectories

_SITE_COLUMNS = ("site", "other_site", "term")
_NAMED_COLUMNS = (*_SITE_COLUMNS, "metric", "target", "concept", "variable")


def in_words(table: pd.DataFrame, sites: Mapping[str, str]) -> pd.DataFrame:
    """A tidy table for a reader's eyes. `sites` has the words for the names of sites."""

    def worded(column: str) -> pd.Series:
        names = table[column].dropna().unique()
        words = {name: plotting.words(name) for name in names}
        if column in _SITE_COLUMNS:
            # A hook's name with spaces in it would be neither words nor a name.
            words |= {name: name for name in names if "_" in str(name)}
            words |= {name: sites[name] for name in names if name in sites}
        distinct = len(set(words.values())) == len(words)
        return table[column].map(words) if distinct else table[column]

    return table.assign(**{column: worded(column) for column in _NAMED_COLUMNS if column in table})


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """What every analysis returns: a tidy table that can be filtered, drawn and saved."""

    table: pd.DataFrame
    """Tidy. `low` and `high` bound a 95% bootstrap interval over trajectories."""
    provenance: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """The analysis, every argument (the model's config and the seed among them), and the libraries' versions."""
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    """What was left out, and why."""
    site_words: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """By a site's name, the words that figures and pages show for it."""

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the result, on new axes if none are given."""

    def in_words(self, rows: pd.DataFrame | None = None) -> pd.DataFrame:
        """The table, or some of its rows, with words in place of the names of sites, metrics and quantities."""
        return in_words(self.table if rows is None else rows, self.site_words)

    def where(self, **values: Any) -> pd.DataFrame:
        """The rows that have these values."""
        for column in values:
            if column not in self.table:
                raise unknown("column", column, self.table)
        return self.table[(self.table[list(values)] == pd.Series(values, dtype=object)).all(axis=1)]

    def row(self, **values: Any) -> pd.Series:
        """The one row that has these values."""
        rows = self.where(**values)
        if len(rows) != 1:
            raise InputError(f"{len(rows)} rows of the table match {values}; exactly one must.")
        return rows.iloc[0]

    def __repr__(self) -> str:
        return "\n".join([type(self).__name__, str(self.table), *self.notes])

    def _picture(self, kind: str) -> bytes:
        canvas, (ax,) = plotting.figure(size=(7, 4.4))
        self.plot(ax)
        return render(plotting.fit_rows(canvas), kind)

    def _repr_html_(self) -> str:
        """In a notebook: the figure, then the table."""
        name = type(self).__name__
        picture = base64.b64encode(self._picture("png")).decode()
        table = self.table.to_html(max_rows=20, float_format="{:.4g}".format, index=False)
        notes = "".join(f"<p>{html.escape(text)}</p>" for text in self.notes)
        return f'<img src="data:image/png;base64,{picture}" alt="{name}">{table}{notes}'

    def save(self, folder: str | Path) -> None:
        """Write table.csv, provenance.json and the figure as PNG, SVG and PDF to a new folder."""
        with files.new_folder(Path(folder).expanduser()) as draft:
            files.write_table(draft / "table.csv", self.table)
            files.write(draft / "provenance.json", json.dumps(self.provenance, indent=2) + "\n")
            for kind in plotting.FORMATS:
                files.write(draft / f"figure.{kind}", self._picture(kind))


def described(value: Any) -> Any:
    """An argument of an analysis, as JSON."""
    if isinstance(value, Model):
        return value.describe()
    if isinstance(value, Trajectories):
        sample = {"shape": list(value.observations.shape), "seed": value.seed, "weighted": value.weights is not None}
        return {"world": value.world.describe(), **sample}
    if isinstance(value, Result):
        return value.provenance
    if isinstance(value, Mapping):
        return {str(key): described(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [described(item) for item in value]
    return value if isinstance(value, str | int | float | None) else repr(value)


Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome", bound=Result)


_NOTES: ContextVar[tuple[list[str], ...]] = ContextVar("notes", default=())
"""Those of each running analysis, since one may call another."""


def note(text: str) -> None:
    """Say in the running analysis's result that something was left out."""
    for notes in _NOTES.get():
        if text not in notes:
            notes.append(text)


def _note_training_data(arguments: Mapping[str, Any]) -> None:
    """To score a model on its training data is the caller's choice, which the result's reader must know of."""
    model = arguments.get("model")
    trajectories = arguments.get("trajectories")
    if not isinstance(model, Model) or model.trained_on is None or not isinstance(trajectories, Trajectories):
        return
    if len(unseen(trajectories, model.trained_on, model.world.steps)) < len(trajectories):
        beside = "" if trajectories.windows is None else ", or on windows beside them in their recordings"
        note(f"The model trained on some of these trajectories{beside}. `ip.held_out` leaves those out.")


def _site_words(argument: Any) -> dict[str, str]:
    """Of the model that an argument is or holds: a model, its snapshots, or a cache of its activations."""
    if isinstance(argument, Mapping):
        argument = next(iter(argument.values()), None)
    if isinstance(argument, Result):
        argument = getattr(argument, "model", None)
    return site_words(argument.sites) if isinstance(argument, Model) else {}


def analysis(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """An analysis runs without gradients, whatever the caller's mode, and its result records how it was made."""
    signature = inspect.signature(function)

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        notes: list[str] = []
        outer = _NOTES.set((*_NOTES.get(), notes))
        try:
            with torch.no_grad():
                result = function(*args, **kwargs)
            given = signature.bind(*args, **kwargs)
            _note_training_data(given.arguments)
        finally:
            _NOTES.reset(outer)
        given.apply_defaults()
        arguments = described(given.arguments)
        arguments |= arguments.pop("options", {})
        provenance = {"analysis": function.__name__, **arguments, "versions": checkpoint.versions()}
        if notes:
            provenance["notes"] = notes
        words = _site_words(given.arguments.get("other")) | _site_words(given.arguments.get("model"))
        return replace(result, provenance=provenance, notes=tuple(notes), site_words=words)

    return run


as_analysis = analysis
"""Its public name, since `interp_physics.analysis` is this package."""
