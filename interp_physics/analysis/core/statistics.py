"""Intervals. Draws are tensors whose row 0 is the sample itself and whose other rows are resamples of it.

The resamples depend only on the trajectories and the seed, so differences between draws are paired.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.analysis.core.result import note
from interp_physics.errors import InputError, unknown
from interp_physics.worlds import sampling
from interp_physics.worlds.origins import FEWEST_GROUPS, Origins
from interp_physics.worlds.trajectories import Trajectories

RESAMPLES = 400
_COUNTS_AT_ONCE = 2**16
"""For medians. Callers keep hundreds of small results, each of which can pin the memory of a block that was freed."""
_ROWS_AT_ONCE = 4096


@lru_cache(maxsize=4)
def _resample_counts(count: int, picks: int, seed: int) -> Tensor:
    """How often each of `count` things appears in each draw of so many `picks`: [draw, thing]."""
    rng = seeds.generator(seed, "bootstrap")
    counts = torch.ones(1 + RESAMPLES, count, dtype=torch.uint8)
    for draw in counts[1:]:
        draw.copy_(torch.bincount(torch.randint(count, (picks,), generator=rng), minlength=count))
    return counts


def _student_picks(count: int) -> int:
    """Resamples of a few recordings vary too little. With this many picks, they spread as Student's t does."""
    from scipy.special import stdtrit  # a quarter of a second that most commands need not spend

    freedom = max(1, count - 1)
    return max(1, round(freedom * (1.96 / stdtrit(freedom, 0.975)) ** 2))


def _window_counts(families: Tensor, recording: Tensor, seed: int) -> Tensor:
    """Resamples of windows, given the family and the recording of each: [draw, family].

    Of under five recordings, a draw takes just one, and resamples its stretches. That is as far as draws can differ.
    """
    count = int(families.max()) + 1
    if len(recording.unique()) >= FEWEST_GROUPS:
        return _resample_counts(count, _student_picks(count), seed)
    rng = seeds.generator(seed, "bootstrap")
    drawn = recording[torch.randint(len(recording), (RESAMPLES,), generator=rng)]
    counts = torch.zeros(1 + RESAMPLES, count, dtype=torch.uint8)
    counts[0] = 1
    for one in recording.unique():
        own = families[recording == one].unique()
        draws = (drawn == one).nonzero()
        counts[1 + draws, own] = _resample_counts(len(own), _student_picks(len(own)), seed)[1 + draws[:, 0]]
    return counts


def _note_scope(windows: Origins, families: int) -> None:
    if windows.few:
        note(
            "These recordings are few, so splits and intervals go by stretches of time. An interval is about more of "
            "the same recordings, and may be too narrow for others."
        )
    if families < FEWEST_GROUPS:
        note(f"An interval rests on only {families} recordings or stretches of time, and so covers less than 95%.")


class Bootstrap:
    """Resamples of whole trajectories. A weighted sample keeps its weights.

    Copies are drawn together, and so are the windows of one recording, or of one stretch of time.
    """

    def __init__(self, trajectories: Trajectories | Origins | int, seed: int, rows: Tensor | None = None) -> None:
        """A number stands for that many independent things, and origins for things at those places in recordings.
        `rows` picks some of the trajectories, in its order."""
        windows = None
        if isinstance(trajectories, int):
            self.families = torch.arange(trajectories)
            self.weights = torch.ones(trajectories, dtype=torch.float64)
        elif isinstance(trajectories, Origins):
            windows = trajectories
            self.families = windows.groups()
            self.weights = torch.ones(len(self.families), dtype=torch.float64)
        else:
            windows = trajectories.windows
            rows = torch.arange(len(trajectories)) if rows is None else rows
            self.families = sampling.families(trajectories, rows)
            self.weights = sampling.weights(trajectories)[rows]
        count = int(self.families.max()) + 1
        if windows is None:
            self._counts = _resample_counts(count, count, seed)
        else:
            _note_scope(windows, count)
            recording = windows.recording if rows is None else windows.recording[rows]
            self._counts = _window_counts(self.families, recording, seed)

    def multiples(self, rows: slice | Tensor, draws: slice | Tensor = slice(None)) -> Float[Tensor, "draw row"]:
        """How much each of these trajectories counts in each draw."""
        return self._counts[draws].index_select(1, self.families[rows]) * self.weights[rows]

    def means(self, values: Float[Tensor, "trajectory *shape"]) -> Float[Tensor, "draw *shape"]:
        if len(values) != len(self.families):
            raise ValueError(f"{len(values)} values do not go with {len(self.families)} trajectories.")
        flat = F.pad(values.detach().cpu().double().reshape(len(values), -1), (1, 0), value=1)
        totals = flat.new_zeros(1 + RESAMPLES, flat.shape[1])
        for start in range(0, len(flat), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            totals += self.multiples(rows) @ flat[rows]
        return (totals[:, 1:] / totals[:, :1]).view(-1, *values.shape[1:])

    def medians(self, values: Float[Tensor, "trajectory"]) -> Float[Tensor, "draw"]:
        """NaNs are left out."""
        ordered, order = values.detach().cpu().double().sort()
        defined = int((~ordered.isnan()).sum())
        medians = torch.full((1 + RESAMPLES,), torch.nan, dtype=torch.float64)
        if not defined:
            return medians
        families = self.families[order[:defined]]
        weights = self.weights[order[:defined]]
        size = math.ceil(_COUNTS_AT_ONCE / defined)
        for counts, found in zip(self._counts.split(size), medians.split(size), strict=True):
            reached = (counts.index_select(1, families) * weights).cumsum_(1)
            found.copy_(ordered[torch.searchsorted(reached, reached[:, -1:] / 2)[:, 0]])
        return medians


def fraction_along(change: Tensor, reference: Tensor) -> Tensor:
    """Each change projected on its reference, as a fraction of the reference."""
    return (change * reference).sum(-1) / reference.square().sum(-1)


def estimate(draws: Float[Tensor, "draw *shape"], name: str = "value") -> dict[str, Any]:
    """The value and its 95% interval, as columns of a table: numbers, or flat lists for shaped draws."""
    flat = draws.reshape(len(draws), -1) if draws.ndim > 1 else draws
    low, high = flat[1:].nanquantile(flat.new_tensor([0.025, 0.975]), dim=0)
    return {name: flat[0].tolist(), "low": low.tolist(), "high": high.tolist()}


def _check_one_row_a_seed(table: pd.DataFrame, by: list[str], value: str) -> None:
    for name in (*by, value, "seed"):
        if name not in table:
            raise unknown("column", name, map(str, table.columns))
    keys = list(dict.fromkeys([*by, "seed"]))
    repeated = table[table.duplicated(keys, keep=False)]
    if repeated.empty:
        return
    others = [name for name in table if name not in (*keys, value, "low", "high", "run")]
    groups = repeated.groupby(keys, dropna=False)
    differing = [repr(name) for name in others if groups[name].nunique(dropna=False).max() > 1]
    if not differing:
        raise InputError(f"The table has several rows for one seed and one value of {by}. Drop the repeated rows.")
    raise InputError(
        f"Rows of one seed differ in {', '.join(differing)}, and would be counted as more seeds. "
        "Add that to `by`, or pick one of its values first."
    )


def over_seeds(table: pd.DataFrame, by: Sequence[str], value: str = "value") -> pd.DataFrame:
    """The mean over seeds with Student's 95% interval, which is undefined for a single seed.

    The table needs a column `seed`, and one row for each seed and each value of the columns in `by`.

    >>> runs = pd.DataFrame({"variant": "a", "seed": [0, 1, 2], "value": [1.0, 2.0, 3.0]})
    >>> over_seeds(runs, ["variant"]).round(2).iloc[0].tolist()[1:] == [2.0, -0.48, 4.48, 3]
    True
    """
    from scipy.special import stdtrit  # a quarter of a second that most commands need not spend

    _check_one_row_a_seed(table, list(by), value)
    summary = table.groupby(list(by), sort=False, dropna=False)[value].agg(["mean", "sem", "count"])
    reach = stdtrit(summary["count"] - 1, 0.975) * summary["sem"]
    columns = {value: summary["mean"], "low": summary["mean"] - reach, "high": summary["mean"] + reach}
    return pd.DataFrame({**columns, "seeds": summary["count"]}).reset_index()
