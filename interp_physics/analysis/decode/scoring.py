"""What linear and nonlinear probes share: splits by trajectory, the permuted control, R² and its table."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.core import statistics
from interp_physics.analysis.core.result import Result
from interp_physics.analysis.decode.features import Features
from interp_physics.errors import InputError
from interp_physics.worlds.base import World

Key = tuple[str, str]
CONDITIONS = ("trained", "untrained", "input", "permuted")


@dataclass(frozen=True, eq=False, repr=False)
class Probes(Result):
    """R² by condition, site and target. `best` marks the site that was chosen for each target.

    R² is NaN (undefined) for a target that is constant.
    """

    best: dict[str, dict[str, Float[Tensor, "draw"]]]
    """By condition and target, the chosen site's R²: the score first, then its paired bootstrap draws."""

    def score(self, condition: str, targets: Sequence[str]) -> Float[Tensor, "draw"]:
        """Draws of the mean R² of some targets, leaving out the undefined."""
        return torch.stack([self.best[condition][name] for name in targets]).nanmean(0)

    def plot(self, ax: Axes | None = None, title: str = "Probe scores") -> Axes:
        rows = sites_and_controls(self.table)
        return plotting.heatmap(rows, "site", "target", "r2", ax=ax, title=title, limits=(0, 1))


def sites_and_controls(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of a probe map: every site of the trained model, and each control at its best site."""
    rows = table[(table.condition == "trained") | table.best]
    return rows.assign(site=rows.site.where(rows.condition == "trained", "control: " + rows.condition))


def target_names(world: World, targets: str | Sequence[str]) -> list[str]:
    """Quantities, with any group of them spelled out."""
    given = [targets] if isinstance(targets, str) else targets
    if not given:
        raise InputError("No target was picked.")
    return list(dict.fromkeys(name for one in given for name in world.group(one)))


def three_way_split(count: int) -> tuple[range, range, range]:
    """Half of the trajectories to fit on, a quarter to choose on and a quarter to score on."""
    return range(count // 2), range(count // 2, 3 * count // 4), range(3 * count // 4, count)


class Targets:
    """The true values, followed, with controls, by those of another trajectory of the same split."""

    def __init__(self, features: Features, names: list[str], splits: Sequence[range], seed: int) -> None:
        self.features, self.names = features, names
        self.donors = torch.arange(len(features.trajectories))
        for rows in splits:
            shuffled = seeds.derangement(len(rows), seeds.generator(seed, "permuted"))
            self.donors[rows.start : rows.stop] = rows.start + shuffled

    def __call__(self, rows: slice) -> Float[Tensor, "trajectory step column"]:
        picks: list[slice | Tensor] = [rows] if self.features.untrained is None else [rows, self.donors[rows]]
        return torch.cat([self.features.targets(pick, self.names) for pick in picks], -1).double()

    def columns(self, key: Key) -> slice:
        """Only the trained model's sites are probed for the permuted values."""
        return slice(None if key[0] == "trained" else len(self.names))


class Scorer:
    """Gathers squared errors block by block, for every bootstrap draw at once."""

    def __init__(self, rows: range, names: list[str], seed: int) -> None:
        self.first, self.names = rows.start, names
        self.counts = statistics.Bootstrap(len(rows), seed).multiples(slice(None))
        self.sums: dict[Key | int, Tensor] = {}

    def add(self, rows: slice, y: Tensor, predictions: dict[Key, Tensor]) -> None:
        counts = self.counts[:, rows.start - self.first : rows.stop - self.first].to(y) / self.counts.shape[1]
        if not self.sums:
            self.origin = y.mean((0, 1))
        terms: dict[Key | int, Tensor] = {power: ((y - self.origin) ** power).mean(1) for power in (1, 2)}
        truth = y.to(next(iter(predictions.values())))
        terms |= {key: (g - truth[..., : g.shape[-1]]).square_().mean(1) for key, g in predictions.items()}
        for key, term in terms.items():
            self.sums[key] = self.sums.get(key, 0) + counts @ term.double()

    def result(self, choosing_errors: dict[Key, Tensor]) -> Probes:
        """Each target takes the site with the least error on the choosing split."""
        variance, width = self.sums[2] - self.sums[1] ** 2, len(self.names)
        variance[:, variance[0] <= 1e-12 * self.origin**2] = torch.nan
        scores: dict[str, dict[str, tuple[Tensor, Tensor]]] = {condition: {} for condition in CONDITIONS}
        for (condition, site), errors in choosing_errors.items():
            r2 = 1 - self.sums[condition, site] / variance[:, : len(errors)]
            for name, draws, error in zip(
                [condition, "permuted"], r2.split(width, 1), errors.split(width), strict=False
            ):
                scores[name][site] = (draws.cpu(), error.cpu())
        tables, best = [], {}
        for condition, sites in ((c, s) for c, s in scores.items() if s):
            draws = torch.stack([draws for draws, _ in sites.values()], 1)
            chosen = torch.stack([error for _, error in sites.values()]).argmin(0)
            best[condition] = dict(zip(self.names, draws[:, chosen, torch.arange(width)].T, strict=True))
            index = pd.MultiIndex.from_product([[condition], sites, self.names], names=["condition", "site", "target"])
            is_best = (torch.arange(len(sites))[:, None] == chosen).flatten().tolist()
            tables.append(pd.DataFrame({**statistics.estimate(draws, "r2"), "best": is_best}, index))
        table = pd.concat(tables).reset_index()
        if scores["permuted"]:
            trained, permuted = (table.r2[table.condition == name] for name in ("trained", "permuted"))
            table["selectivity"] = trained - permuted.to_numpy()
        return Probes(table, best)
