"""One analysis of several models, as one table and one figure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from interp_physics import plotting
from interp_physics.analysis.core.result import Result
from interp_physics.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The results' tables one after another. The first column, `name`, says whose each row is."""

    results: Mapping[str, Result]

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """A colour for each model; for a map or a field, a panel for each. `options` are those of a result's plot."""
        return plotting.together({name: partial(one.plot, **options) for name, one in self.results.items()}, ax)


def _picked(name: str, result: Result, values: Mapping[str, Any]) -> Result:
    if not values:
        return result
    rows = result.where(**values)
    if rows.empty:
        raise InputError(f"No row of the result {name!r} has {dict(values)}.")
    return replace(result, table=rows)


def compare(results: Mapping[str, Result], **values: Any) -> Comparison:
    """Gather the results of one analysis on any number of models, by the names that the figure is to show.

    `values` keep only some rows, as in `Result.where`.

    >>> import interp_physics as ip
    >>> orbits = ip.world("kepler").sample(20)
    >>> errors = {name: ip.evaluate(ip.load(name), orbits, rollouts=0) for name in ("baseline", "bottleneck")}
    >>> ip.compare(errors, predictor="model", metric="distance").table.name.tolist()
    ['baseline', 'bottleneck']
    """
    if not isinstance(results, Mapping) or not results or not all(isinstance(r, Result) for r in results.values()):
        raise InputError('`compare` takes results by name, such as {"baseline": ip.evaluate(model, trajectories)}.')
    kinds = sorted({type(result).__name__ for result in results.values()})
    if len(kinds) > 1:
        raise InputError(f"`compare` takes the results of one analysis, and these are {' and '.join(kinds)}.")
    picked = {str(name): _picked(name, result, values) for name, result in results.items()}
    tables = {name: result.table for name, result in picked.items()}
    return Comparison(
        pd.concat(tables, names=["name"]).reset_index("name", allow_duplicates=True).reset_index(drop=True),
        picked,
        provenance={name: result.provenance for name, result in picked.items()},
        notes=tuple(f"{name}: {note}" for name, result in picked.items() for note in result.notes),
        site_words={site: words for result in picked.values() for site, words in result.site_words.items()},
    )
