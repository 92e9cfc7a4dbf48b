"""What a trial shows, with intervals, and the bars that it is held against."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.law.formula import Formula
from interp_physics.analysis.law.moments import Moments
from interp_physics.analysis.law.symptoms import Symptoms

# Bars on the error after the kick, as a share of constant velocity's.
ACCURATE = 0.1
ACCURATE_BUT_NOISY = 0.2
FAR = 0.3

EXPLAINED = 0.85
"""The share of the implied acceleration that a formula must account for."""
DEPARTURE = 0.025
"""How far from the truth a law must be to be another, for a model with no scatter about it."""
PLAIN_DEPARTURE = 0.15
"""The same for any model that has a formula."""
NO_FORCE = 0.05
"""A model that implies less than this share of the usual force implies none."""

# Shares of the kicks.
MOST = 0.75
SOME = 0.15

# Bars on `Symptoms.inertia`.
INERT = 0.25
NOT_INERT = 0.5

# Bars on how much the past matters.
FORGETS = 0.1
REMEMBERS = 0.2
ONLY_REMEMBERS = 0.75


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def complement(self) -> "Interval":
        """What a share leaves of 1."""
        return Interval(1 - self.value, 1 - self.high, 1 - self.low)


UNDEFINED = Interval(torch.nan, torch.nan, torch.nan)


def median(values: Tensor, moments: Moments, seed: int) -> Interval:
    """Over the first of the moments. NaNs are left out, and an interval of NaNs passes no bar."""
    return Interval(**estimate(moments.bootstrap(torch.arange(len(values)), seed).medians(values)))


class Evidence:
    """A trial's measurements, held against the true law and against the best formula."""

    def __init__(self, symptoms: Symptoms, find_formula: Callable[[], Formula | None], seed: int) -> None:
        self.symptoms = symptoms
        self.trial = symptoms.trial
        self._find_formula = find_formula
        self.seed = seed

    @cached_property
    def formula(self) -> Formula | None:
        """The search for it is most of the work, and a model that plainly has no law needs none."""
        return self._find_formula()

    def median(self, values: Tensor) -> Interval:
        return median(values, self.trial.moments, self.seed)

    def share_below(self, values: Tensor, bar: float) -> Interval:
        defined = (~values.isnan()).nonzero()[:, 0]
        if not len(defined):
            return UNDEFINED
        return Interval(**estimate(self.trial.moments.bootstrap(defined, self.seed).means(values[defined] < bar)))

    @cached_property
    def errors(self) -> Tensor:
        return self.trial.relative(self.trial.miss)

    @cached_property
    def unexplained(self) -> Interval:
        if self.formula is None:
            return UNDEFINED
        return self.median(self.formula.unexplained)

    @property
    def has_formula(self) -> bool:
        return self.unexplained.value < 1 - EXPLAINED

    @cached_property
    def _apart(self) -> tuple[Tensor, Tensor]:
        """At each kick, how far the model's law is from the true one, and how far the model is from its law.

        Its law is the formula, or the true law times a constant if that describes the model better.
        """
        trial = self.trial
        excess = trial.moments.along(trial.miss, trial.true_bend, trial.counted).nanmedian()
        scatters = [trial.miss - excess * trial.true_bend]
        if self.formula is not None and self.has_formula:
            scatters.append(self.formula.residual * trial.world.dt**trial.order)
        scatter = min(scatters, key=lambda scatter: float(trial.relative(scatter).nanmedian()))
        return trial.relative(trial.miss - scatter), trial.relative(scatter)

    @property
    def departure(self) -> tuple[Interval, float]:
        departures, scatters = self._apart
        return self.median(departures), self.median(scatters).value

    @cached_property
    def departs(self) -> bool:
        if not self.trial.has_truth:
            return False
        departures, scatters = self._apart
        departures = departures.minimum(self.errors)
        scatter = self.median(scatters).value
        bar = DEPARTURE + scatter
        if self.has_formula:
            # A formula takes up some of a network's smooth error, which is still no other law.
            bar = min(DEPARTURE + 3 * scatter, PLAIN_DEPARTURE)
        if self.median(departures).low > bar:
            return True
        # Two laws may part only where the force is strong, as a sine and its angle do.
        bar = 2 * DEPARTURE + 4 * float(scatters.nanquantile(1 - SOME))
        return self.share_below(departures, bar).high < 1 - SOME

    @property
    def formula_covers_most(self) -> bool:
        if self.formula is None or not self.has_formula:
            return False
        return self.share_below(self.formula.unexplained, FAR).value >= MOST

    @property
    def nothing_fits(self) -> bool:
        return self.unexplained.value > MOST and self.unexplained.low > 0.5
