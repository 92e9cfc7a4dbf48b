"""What `force_law` returns."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from sympy import Expr, Float

from interp_physics import plotting
from interp_physics.analysis.core.result import Result
from interp_physics.analysis.law.rules import Verdict
from interp_physics.errors import unknown


def _rounded(law: Expr) -> Expr:
    """`evalf` alone would leave every digit of a frequency inside its cosine."""
    return law.xreplace({number: Float(number, 4) for number in law.atoms(Float)}).evalf(4)


@dataclass(frozen=True, eq=False, repr=False)
class ForceLaw(Result):
    """The verdict, its evidence, and the law if there is one. Intervals are over the kicks, or over recordings.

    In the table, `error` is the median error k steps after a kick (at k = 0, with no kick), as a share of constant
    velocity's. `explained` is the share of the implied acceleration that the best formula accounts for. `inertia`
    and `memory` are 0 for a force of position. Rows with a `coordinate` and a `term` are the formula's constants.
    """

    verdict: Verdict
    reason: str
    """The verdict's ground, in a sentence."""
    instead: str | None
    """What a model with no law does instead."""
    formula: Mapping[str, Expr]
    """Each coordinate's acceleration. It is empty if there is no law, or no formula explains it."""
    order: int
    """2, or 1 if the formula gives velocities, because the last point is the whole state."""
    ranges: pd.DataFrame
    """For each variable, the law holds from `start` to `stop`, of `tested_start` to `tested_stop`."""
    accelerations: pd.DataFrame
    """A row for each kick and coordinate: `position`, `velocity`, and the `implied` and `true` accelerations.
    At order 1, those two are velocities."""
    queries: int
    """How many predictions the model made."""

    @property
    def explained(self) -> float:
        return float(self.row(metric="explained").value)

    @property
    def summary(self) -> str:
        """The result in a few plain sentences."""
        sentences = [f"{self.verdict.capitalize()}.", self.reason]
        if self.instead:
            sentences.append(f"Instead, it {self.instead}.")
        if self.formula:
            primes = "'" * self.order
            equations = ", ".join(f"{name}{primes} = {_rounded(law)}" for name, law in self.formula.items())
            sentences.append(f"The formula {equations} explains {self.explained:.1%} of what it implies.")
        if len(self.ranges.dropna()):
            first = self.ranges.dropna().iloc[0]
            sentences.append(
                f"It holds for {first.variable} from {first.start:.4g} to {first.stop:.4g}, "
                f"of {first.tested_start:.4g} to {first.tested_stop:.4g} tested."
            )
        return " ".join(sentences)

    def __repr__(self) -> str:
        return f"ForceLaw: {self.summary}\n{self.table.drop(columns='verdict')}"

    def plot(self, ax: Axes | None = None, show: str = "field") -> Axes:
        """The implied "field" beside the true one, or the "error" by the steps since the kick."""
        if show == "field":
            rate = "acceleration" if self.order == 2 else "velocity"
            title = f"Implied {rate} after a kick: {self.verdict}"
            return plotting.field(self.accelerations, ax=ax, title=title, rate=rate)
        if show != "error":
            raise unknown("plot", show, ("field", "error"))
        errors = self.where(metric="error")
        rival = "copying's" if self.order == 1 and self.accelerations.true.notna().any() else "constant velocity's"
        labels = {"xlabel": "k, steps since the kick (0: no kick)", "ylabel": f"error over {rival}"}
        return plotting.lines(errors, "k", hue="predictor", ax=ax, title="Error after a kick", yscale="log", **labels)
