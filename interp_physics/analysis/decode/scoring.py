"""What linear and nonlinear probes share: splits by trajectory, the permuted control, and the table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.core import statistics
from interp_physics.analysis.core.names import listed
from interp_physics.analysis.core.result import Result, note
from interp_physics.analysis.decode.features import Features
from interp_physics.errors import InputError, Unsupported
from interp_physics.worlds import sampling
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

Key = tuple[str, str]
CONDITIONS = ("trained", "untrained", "input", "permuted")
CAUTIOUS = slice(2, None, 2)
"""The draws that make the lower end of a probe's interval."""
HOPEFUL = slice(1, None, 2)
"""Those that make the upper end."""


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
        rows = self.in_words(sites_and_controls(self.table))
        return plotting.heatmap(rows, "site", "target", "r2", ax=ax, title=title, limits=(0, 1))


def sites_and_controls(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of a probe map: every site of the trained model, and each control at its best site."""
    rows = table[(table.condition == "trained") | table.best]
    return rows.assign(site=rows.site.where(rows.condition == "trained", "control: " + rows.condition))


def target_names(world: World, targets: str | Sequence[str]) -> list[str]:
    """Quantities, with any group of them spelled out."""
    given = listed(targets)
    if not given:
        raise InputError("No target was picked.")
    return list(dict.fromkeys(name for one in given for name in world.group(one)))


Groups = Sequence[str] | Mapping[str, Sequence[str]] | None
"""Two of the world's groups or quantities; or two names of your own, each with its quantities."""


def contrasted(world: World, groups: Groups = None) -> dict[str, list[str]]:
    """The two groups, by default the world's first; then the first one's `robust_` form, if the world has it."""
    given = list(world.groups)[:2] if groups is None else groups
    if isinstance(given, str) or len(set(given)) != 2:
        refusal = Unsupported if groups is None else InputError
        raise refusal(f"A contrast needs two groups of quantities, got {given!r}. Name them with `groups=`.")
    if isinstance(given, Mapping):
        return {name: target_names(world, members) for name, members in given.items()}
    robust = [f"robust_{given[0]}"] if f"robust_{given[0]}" in world.groups else []
    return {name: target_names(world, name) for name in [*given, *robust]}


@dataclass(frozen=True)
class Folds:
    """One part of the trajectories chooses sites and settings. Each of the others is scored by probes that were
    fitted without it."""

    choosing: Tensor
    scored: list[Tensor]

    @classmethod
    def of(cls, trajectories: Trajectories, seed: int) -> Self:
        choosing, *scored = sampling.split_rows(trajectories, (1, 1, 1, 1), seed)
        return cls(choosing, scored)


def _tells_only_the_recording(trajectories: Trajectories, name: str) -> bool:
    """Where folds share their recordings, a probe can look up whatever is constant along each, and learn nothing."""
    windows = trajectories.windows
    if windows is None or not windows.few:
        return False
    order = windows.in_time_order()
    values = trajectories.stack([name]).cpu()[order, :, 0]
    changes = values[:, 0].diff() != 0
    within_a_recording = windows.recording[order].diff() == 0
    return bool(changes.any() and not changes[within_a_recording].any() and not values.diff().any())


class Targets:
    """The true values, followed, with controls, by those of another trajectory of the same part."""

    def __init__(self, features: Features, names: list[str], parts: Sequence[Tensor], seed: int) -> None:
        self.features = features
        self.names = names
        self.testable = torch.tensor([not _tells_only_the_recording(features.trajectories, name) for name in names])
        for name, testable in zip(names, self.testable, strict=True):
            if not testable:
                note(f"R² is undefined for {name!r}: it has one value in each recording, and there are too few.")
        self.donors = torch.arange(len(features.trajectories))
        for rows in parts:
            self.donors[rows] = rows[seeds.derangement(len(rows), seeds.generator(seed, "permuted"))]

    def __call__(self, rows: Tensor) -> Float[Tensor, "trajectory step column"]:
        picks = [rows, self.donors[rows]] if self.features.controls else [rows]
        values = [self.features.targets(pick, self.names) for pick in picks]
        return torch.cat([part * self.testable.to(part.device) for part in values], -1)

    def columns(self, key: Key) -> slice:
        """Only the trained model's sites are probed for the permuted values."""
        return slice(None if key[0] == "trained" else len(self.names))

    def weights(self, rows: Tensor) -> Float[Tensor, "row"]:
        """The weight of every step of these trajectories."""
        steps = len(self.features.window.steps)
        return sampling.weights(self.features.trajectories)[rows].repeat_interleave(steps)


def tabulate(names: list[str], scores: dict[Key, Tensor], choosing_errors: dict[Key, Tensor]) -> Probes:
    """From each site's draws of R², [draw, column]. Each target takes the site with the least choosing error."""
    width = len(names)
    by_condition: dict[str, dict[str, tuple[Tensor, Tensor]]] = {condition: {} for condition in CONDITIONS}
    for (condition, site), errors in choosing_errors.items():
        own_and_permuted = zip(scores[condition, site].split(width, 1), errors.cpu().split(width), strict=True)
        for name, found in zip([condition, "permuted"], own_and_permuted, strict=False):
            by_condition[name][site] = found

    tables = []
    best = {}
    for condition, sites in by_condition.items():
        if not sites:
            continue
        draws = torch.stack([draws for draws, _ in sites.values()], 1)
        chosen = torch.stack([error for _, error in sites.values()]).argmin(0)
        # The choosing rows may miss the best site, so the chosen one's interval reaches as high as any site's.
        columns = torch.arange(width)
        highest = draws[HOPEFUL].nanmean(0).nan_to_num(-torch.inf).argmax(0)
        draws[HOPEFUL, chosen, columns] = draws[HOPEFUL, highest, columns]
        best[condition] = dict(zip(names, draws[:, chosen, columns].T, strict=True))
        index = pd.MultiIndex.from_product([[condition], sites, names], names=["condition", "site", "target"])
        is_best = (torch.arange(len(sites))[:, None] == chosen).flatten().tolist()
        tables.append(pd.DataFrame({**statistics.estimate(draws, "r2"), "best": is_best}, index))
    table = pd.concat(tables).reset_index()
    if by_condition["permuted"]:
        trained, permuted = (table.r2[table.condition == name] for name in ("trained", "permuted"))
        table["selectivity"] = trained - permuted.to_numpy()
    return Probes(table, best)
