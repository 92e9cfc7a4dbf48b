"""Estimated effects of many small patches, of which the largest are checked by patching."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn import functional as F

from interp_physics import plotting
from interp_physics.analysis.circuits.contrast import Contrast, check_count, shares
from interp_physics.analysis.core.result import Result
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.intervene.pairs import Pairs, shuffled
from interp_physics.models.model import Edits

EXACT = 16
"""How many of the strongest patches are checked by default."""
ByToken = Float[Tensor, "trajectory token patch"]


@dataclass(frozen=True)
class Linearised:
    """Many patches of one run, to first order."""

    nudges: Mapping[Any, Tensor]
    """Zeros, where the patches act."""
    edits: Edits
    """They add the nudges."""
    changes: Mapping[Any, Tensor]
    products: Callable[[Mapping[Any, Tensor], Mapping[Any, Tensor]], list[ByToken]]
    """From the nudges' gradients and some changes, the effect of each patch at each token, in blocks."""


def largest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The strongest rows, strongest first."""
    return table.sort_values("strength", ascending=False, kind="stable").head(count)


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Result):
    """`effect` estimates the share of the gap that goes this way, and `control` is the same with another pair's
    change. `strength` sets the rank, and in it nothing cancels: each token of each pair counts without its sign, at
    the point of the way where it acts most. `exact` is the share that patching it alone closes, if it was checked."""

    @staticmethod
    @abstractmethod
    def labels(rows: pd.DataFrame) -> pd.Series: ...

    def top(self, count: int = EXACT) -> pd.DataFrame:
        check_count("count", count, 1)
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


def _side_by_side(blocks: list[ByToken]) -> ByToken:
    """Streams may differ in their number of tokens."""
    tokens = max(block.shape[1] for block in blocks)
    return torch.cat([F.pad(block, (0, 0, 0, tokens - block.shape[1])) for block in blocks], 2)


def _integrated(run: Contrast, patches: Linearised, points: int) -> Float[Tensor, "trajectory column patch"]:
    """Each pair's effect, strength and control, dotted with its gap."""
    others = {key: shuffled(change) for key, change in patches.changes.items()}
    effects = []
    controls = []
    steepest = torch.zeros(())
    for edits in run.on_the_way(patches.edits, points):
        gradients = run.gradients(patches.nudges, edits)
        by_token = _side_by_side(patches.products(gradients.scaled, patches.changes))
        by_others = _side_by_side(patches.products(gradients.scaled, others))
        effects.append(by_token.sum(1, dtype=torch.float64))
        controls.append(by_others.sum(1, dtype=torch.float64))
        steepest = by_token.abs().clamp_min(steepest.to(by_token))
    columns = [torch.stack(effects).mean(0), steepest.sum(1, dtype=torch.float64), torch.stack(controls).mean(0)]
    # The objective is linear, so every point has the same unit.
    return torch.stack(columns, 1).cpu() * gradients.unit


def estimated(
    pairs: Pairs, runs: Iterable[Contrast], linearised: Callable[[Contrast], Linearised], points: int
) -> dict[str, Any]:
    """The columns `effect`, with its interval, `strength` and `control`."""
    along = []
    gaps = []
    for run in runs:
        along.append(_integrated(run, linearised(run), points))
        gaps.append(run.gap)
    effect, strength, control = (shares([column], gaps, pairs) for column in torch.cat(along).unbind(1))
    return {**estimate(effect, "effect"), "strength": strength[0].tolist(), "control": control[0].tolist()}


def patched(
    pairs: Pairs, runs: Iterable[Contrast], patches: Sequence[Any], edits: Callable[[Contrast, Any], Edits]
) -> Float[Tensor, "draw patch"]:
    """The share of the gap that each patch really closes."""
    along = []
    gaps = []
    for run in runs:
        along.append(torch.stack([run.along(edits(run, patch)) for patch in patches], 1))
        gaps.append(run.gap)
    return shares(along, gaps, pairs)


def checked(
    table: pd.DataFrame, count: int, pairs: Pairs, runs: Iterable[Contrast], edits: Callable[[Contrast, int], Edits]
) -> pd.DataFrame:
    """With the column `exact`, for the `count` strongest rows."""
    rows = list(largest(table, count).index)
    exact = patched(pairs, runs, rows, edits)[0].tolist() if rows else []
    return table.assign(exact=pd.Series(exact, rows, dtype=float))
