"""ΔN: the Newton probe score minus the Kepler one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes

from interp_physics import plotting
from interp_physics.analysis.features import Source
from interp_physics.analysis.probes import probe
from interp_physics.analysis.result import Result
from interp_physics.analysis.scoring import Probes
from interp_physics.analysis.statistics import estimate
from interp_physics.worlds.base import Trajectories, World

GROUPS = ("newton", "kepler", "robust_newton")


@dataclass(frozen=True)
class Score:
    delta_n: float
    newton: float
    kepler: float
    interval: tuple[float, float]
    robust_delta_n: float
    """With log |F| and the force's unit vector as the Newton score, since force is heavy-tailed."""
    robust_interval: tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class DeltaN(Result):
    """Scores by condition and metric. "trained − untrained" is paired over the same trajectories."""

    probes: Probes

    @classmethod
    def of(cls, probes: Probes, world: World) -> Self:
        """From probes of any kind that cover the Newton, Kepler and robust Newton targets."""
        draws = {}
        for condition in probes.best:
            scores = {group: probes.score(condition, world.group(group)) for group in GROUPS}
            draws[condition] = {
                "delta_n": scores["newton"] - scores["kepler"],
                "robust_delta_n": scores["robust_newton"] - scores["kepler"],
                **scores,
            }
        if "untrained" in draws:
            draws["trained − untrained"] = {m: d - draws["untrained"][m] for m, d in draws["trained"].items()}
        rows = [
            {"condition": condition, "metric": metric, **estimate(values)}
            for condition, metrics in draws.items()
            for metric, values in metrics.items()
        ]
        return cls(pd.DataFrame(rows), probes)

    def score(self, condition: str = "trained") -> Score:
        plain, robust, newton, kepler = (
            self.row(condition=condition, metric=metric) for metric in ("delta_n", "robust_delta_n", "newton", "kepler")
        )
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
        rows = self.table[self.table.condition.isin(list(self.probes.best))]
        return plotting.dots(rows, "metric", hue="condition", ax=ax, title="ΔN and its parts", axis="mean R²")


def delta_n(model: Source, trajectories: Trajectories, *, targets: Sequence[str] = (), **options: Any) -> DeltaN:
    """Newton is the mean R² of |F|, Fx and Fy; Kepler, that of a, b and the Laplace–Runge–Lenz vector.

    `options` are those of `probe`, and `targets` are probed as well, in the same pass.

    >>> import interp_physics as ip
    >>> result = ip.delta_n(ip.load("baseline"), ip.world("kepler").sample(400), seed=0)
    >>> result.delta_n < 0 and result.untrained.delta_n < 0
    True
    """
    return DeltaN.of(probe(model, trajectories, targets=[*targets, *GROUPS], **options), trajectories.world)
