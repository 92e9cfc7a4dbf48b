"""ΔN: the Newton probe score minus the Kepler one; or the same contrast of any two groups of quantities."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes

from interp_physics import plotting
from interp_physics.analysis.core.activations import Activations
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.core.window import check_subjects, window_at
from interp_physics.analysis.decode.features import Source
from interp_physics.analysis.decode.probes import probe
from interp_physics.analysis.decode.scoring import Groups, Probes, contrasted
from interp_physics.analysis.decode.weighted import weighted_sample
from interp_physics.errors import unknown
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

TRAJECTORIES = 4000


@dataclass(frozen=True)
class Score:
    delta_n: float
    newton: float
    kepler: float
    """The scores of the first group and of the second, whatever they are called."""
    interval: tuple[float, float]
    robust_delta_n: float
    """With log |F| and the force's unit vector as the Newton score, since force is heavy-tailed. NaN for
    a contrast with no robust form."""
    robust_interval: tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class DeltaN(Result):
    """Scores by condition and metric. "trained − untrained" is paired over the same trajectories."""

    probes: Probes
    groups: tuple[str, str]

    @classmethod
    def of(cls, probes: Probes, world: World, groups: Groups = None) -> Self:
        """From probes of any kind that cover the groups' quantities."""
        draws = {}
        members = contrasted(world, groups)
        first, second, *robust = members
        for condition in probes.best:
            scores = {group: probes.score(condition, names) for group, names in members.items()}
            contrasts = zip(["delta_n", "robust_delta_n"], [first, *robust], strict=False)
            draws[condition] = {metric: scores[group] - scores[second] for metric, group in contrasts} | scores
        if "untrained" in draws:
            draws["trained − untrained"] = {m: d - draws["untrained"][m] for m, d in draws["trained"].items()}
        rows = [
            {"condition": condition, "metric": metric, **estimate(values)}
            for condition, metrics in draws.items()
            for metric, values in metrics.items()
        ]
        return cls(pd.DataFrame(rows), probes, (first, second))

    def score(self, condition: str = "trained") -> Score:
        if condition not in set(self.table.condition):
            raise unknown("condition", condition, self.table.condition.unique())
        rows = self.where(condition=condition).set_index("metric").reindex(["delta_n", "robust_delta_n", *self.groups])
        plain, robust, newton, kepler = rows.itertuples()
        ends = [(float(row.low), float(row.high)) for row in (plain, robust)]
        return Score(
            float(plain.value), float(newton.value), float(kepler.value), ends[0], float(robust.value), ends[1]
        )

    delta_n = property(lambda self: self.score().delta_n)
    newton = property(lambda self: self.score().newton)
    kepler = property(lambda self: self.score().kepler)
    interval = property(lambda self: self.score().interval)
    untrained = property(lambda self: self.score("untrained"))

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.in_words(self.table[self.table.condition.isin(list(self.probes.best))])
        return plotting.dots(rows, "metric", hue="condition", ax=ax, title="ΔN and its parts", axis="mean R²")


@analysis
def delta_n(
    model: Source,
    trajectories: Trajectories | int = TRAJECTORIES,
    *,
    groups: Groups = None,
    targets: Sequence[str] = (),
    seed: int = 0,
    **options: Any,
) -> DeltaN:
    """Newton is the mean R² of |F|, Fx and Fy; Kepler, that of a, b and the Laplace–Runge–Lenz vector.

    Given a number of `trajectories`, it draws a `weighted_sample`, which gives a far steadier score than a plain one.
    Other worlds contrast their own first two groups, and `groups` picks any two.
    `options` are those of `probe`, and `targets` are probed as well, in the same pass.

    >>> import interp_physics as ip
    >>> result = ip.delta_n(ip.load("baseline"), 400, seed=0)
    >>> result.delta_n < 0 and result.untrained.delta_n < 0
    True
    """
    subject = model.subject(trajectories) if isinstance(model, Activations) else model
    if isinstance(trajectories, int) and options.get("protocol") == "paper":
        trajectories = subject.world.sample(trajectories, seed)
    elif isinstance(trajectories, int):
        positions: Any = "last" if options.get("positions") is None else options["positions"]
        step = window_at(subject, subject.world.sample(1), positions).steps[-1]
        trajectories = weighted_sample(subject.world, trajectories, groups=groups, step=step, seed=seed)
    check_subjects(subject, trajectories)
    wanted = [*targets, *itertools.chain(*contrasted(trajectories.world, groups).values())]
    return DeltaN.of(probe(model, trajectories, targets=wanted, seed=seed, **options), trajectories.world, groups)
