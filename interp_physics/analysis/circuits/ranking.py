"""Estimated effects of many small patches, of which the largest are checked by patching."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.circuits.contrast import Contrast, shares
from interp_physics.analysis.core.result import Result
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.intervene.pairs import Pairs
from interp_physics.models.model import Edits

EXACT = 16
"""How many of the largest effects are checked by default."""
Products = Callable[[Contrast], tuple[Float[Tensor, "trajectory patch"], Float[Tensor, "trajectory patch"]]]
"""Each patch's change dotted with the gradient, and the same with another pair's change."""


def largest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The strongest rows, strongest first."""
    return table.sort_values("strength", ascending=False, kind="stable").head(count)


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Result):
    """`effect` estimates the share of the gap that goes this way, and `control` is the same with another pair's
    change. `strength` is the effect with each pair's sign dropped, so that none cancels another; it sets the rank.
    `exact` is the share that patching it alone closes, for those that were checked."""

    @staticmethod
    @abstractmethod
    def labels(rows: pd.DataFrame) -> pd.Series: ...

    def top(self, count: int = EXACT) -> pd.DataFrame:
        return largest(self.table, count)

    @property
    def agreement(self) -> float:
        """The correlation with exact patching among those that were checked; NaN if none was."""
        return float(self.table.effect.corr(self.table.exact, min_periods=2))

    def plot(self, ax: Axes | None = None, count: int = EXACT) -> Axes:
        rows = self.in_words(self.top(count))
        rows = rows.assign(label=self.labels(rows))
        kinds = [rows.assign(kind="estimated")]
        for column, kind in {"exact": "patched alone", "control": "another pair's change"}.items():
            kinds.append(rows[["label"]].assign(kind=kind, effect=rows[column]).dropna())
        title = f"The {len(rows)} strongest of {len(self.table):,}"
        return plotting.dots(pd.concat(kinds), "label", "effect", "kind", ax=ax, title=title, axis="share of the gap")


def estimated(pairs: Pairs, runs: Iterable[Contrast], products: Products) -> dict[str, Any]:
    """The columns `effect`, with its interval, `strength` and `control`."""
    along, controls, gaps = [], [], []
    for run in runs:
        found, control = products(run)
        along.append(found.cpu())
        controls.append(control.cpu())
        gaps.append(run.gap)
    effect, strength, control = (shares(parts, gaps, pairs) for parts in (along, list(map(torch.abs, along)), controls))
    return {**estimate(effect, "effect"), "strength": strength[0].tolist(), "control": control[0].tolist()}


def patched(
    pairs: Pairs, runs: Iterable[Contrast], patches: Sequence[Any], edits: Callable[[Contrast, Any], Edits]
) -> Float[Tensor, "draw patch"]:
    """The share of the gap that each patch really closes."""
    along, gaps = [], []
    for run in runs:
        along.append(torch.stack([run.along(edits(run, patch)) for patch in patches], 1))
        gaps.append(run.gap)
    return shares(along, gaps, pairs)


def checked(
    table: pd.DataFrame, count: int, pairs: Pairs, runs: Iterable[Contrast], edits: Callable[[Contrast, int], Edits]
) -> pd.DataFrame:
    """With the column `exact`, for the rows of the `count` largest effects."""
    rows = list(largest(table, count).index)
    exact = patched(pairs, runs, rows, edits)[0].tolist() if rows else []
    return table.assign(exact=pd.Series(exact, rows, dtype=float))
