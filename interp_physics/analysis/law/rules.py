"""From a trial's measurements to a verdict. A bar is passed only by a whole 95% interval."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.law.formula import Formula
from interp_physics.analysis.law.stencils import Field
from interp_physics.analysis.law.symptoms import Symptoms

Verdict = Literal["true law", "another law", "a law", "no law", "inconclusive"]
LAWFUL = ("true law", "another law", "a law")

ACCURATE, ACCURATE_BUT_NOISY, FAR = 0.1, 0.2, 0.3
"""Bars on the error after the kick, as a share of constant velocity's."""
EXPLAINED = 0.85
DEPARTURE = 0.025
"""A law is another if it is further from the truth than this, beyond the model's own scatter about it."""
MOST, SOME = 0.75, 0.15
"""Shares of the kicks."""
NO_FORCE = 0.05
INERT, NOT_INERT = 0.25, 0.5
FORGETS, REMEMBERS, ONLY_REMEMBERS = 0.1, 0.2, 0.75


class Interval(NamedTuple):
    value: float
    low: float
    high: float


UNDEFINED = Interval(torch.nan, torch.nan, torch.nan)


def median(values: Tensor, seed: int) -> Interval:
    """Over the kicks. NaNs are left out, and an interval of NaNs passes no bar."""
    return Interval(**estimate(Bootstrap(len(values), seed).medians(values)))


def share_below(values: Tensor, bar: float, seed: int) -> Interval:
    defined = values[~values.isnan()]
    if not len(defined):
        return UNDEFINED
    return Interval(**estimate(Bootstrap(len(defined), seed).means(defined < bar)))


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reason: str
    instead: str | None = None
    """What a model with no law does."""
    in_part: bool = False
    """Whether the verdict is inconclusive because a law holds over only part of the range."""


def is_first_order(symptoms: Symptoms, seed: int) -> bool:
    """Whether a model predicts a recording well from the last point alone, which is then the whole state."""
    if symptoms.trial.has_truth or not median(symptoms.uses_velocity, seed).high < FORGETS:
        return False
    return median(symptoms.unkicked_error_per_move, seed).high < ACCURATE / 2


class Judge:
    def __init__(self, symptoms: Symptoms, find_formula: Callable[[], Formula | None], seed: int) -> None:
        self.symptoms = symptoms
        self.trial = symptoms.trial
        self._find_formula = find_formula
        self.seed = seed

    @cached_property
    def formula(self) -> Formula | None:
        """The search for it is most of the work, and a model that plainly has no law needs none."""
        return self._find_formula()

    def _median(self, values: Tensor) -> Interval:
        return median(values, self.seed)

    @cached_property
    def errors(self) -> Tensor:
        return self.trial.relative(self.trial.miss)

    @cached_property
    def unexplained(self) -> Interval:
        if self.formula is None:
            return UNDEFINED
        return self._median(self.formula.unexplained)

    @property
    def has_formula(self) -> bool:
        return self.unexplained.value < 1 - EXPLAINED

    @cached_property
    def departure(self) -> tuple[Interval, float]:
        """How far the model's law is from the true one, and the scatter of the model about its law.

        Its law is the formula, or the true law times a constant if that describes the model better.
        """
        trial = self.trial
        excess = trial.moments.along(trial.miss, trial.true_bend, trial.counted).nanmedian()
        scatters = [trial.miss - excess * trial.true_bend]
        if self.formula is not None and self.has_formula:
            scatters.append(self.formula.residual * trial.world.dt**2)
        scatter = min(scatters, key=lambda scatter: float(trial.relative(scatter).nanmedian()))
        return self._median(trial.relative(trial.miss - scatter)), self._median(trial.relative(scatter)).value

    @cached_property
    def departs(self) -> bool:
        if not self.trial.has_truth:
            return False
        departure, scatter = self.departure
        return min(departure.low, self._median(self.errors).low) > DEPARTURE + scatter

    def finding(self) -> Finding:
        return (
            self._untestable()
            or self._first_order()
            or self._true_law()
            or self._lost_in_rounding()
            or self._true_in_part()
            or self._no_law()
            or self._some_law()
            or Finding("inconclusive", "It neither keeps to one rule from state to acceleration nor clearly lacks one.")
        )

    def _untestable(self) -> Finding | None:
        trial = self.trial
        asked = trial.yardstick.isfinite()
        if trial.moments.forceless:
            return Finding("inconclusive", "These paths are straight, so their law cannot be told from extrapolation.")
        if asked.sum() < 20:
            return Finding("inconclusive", f"Only {int(asked.sum())} kicks were followed by two steps of free motion.")
        if (unanswered := trial.prediction[asked].isnan().any(1).double().mean()) > 1 - MOST:
            return Finding("inconclusive", f"{unanswered:.0%} of its predictions are not finite.")
        return None

    def _first_order(self) -> Finding | None:
        if not is_first_order(self.symptoms, self.seed):
            return None
        if not self.has_formula:
            return Finding("inconclusive", "It predicts well from the last point alone, but by no formula found.")
        return Finding("a law", "It predicts well from the last point alone, by a first-order law: one for velocity.")

    def _true_law(self) -> Finding | None:
        if not self.trial.has_truth:
            return None
        error = self._median(self.errors)
        if not error.high < ACCURATE_BUT_NOISY or self.departs:
            return None
        departure, scatter = self.departure
        only_noisy = self.has_formula and departure.high < 2 * DEPARTURE
        if not error.high < (ACCURATE_BUT_NOISY if only_noisy else ACCURATE):
            return None
        if doubt := self._carries_acceleration() or self._only_mimics(self.trial.true_field):
            return doubt
        if share_below(self.errors, FAR, self.seed).value < MOST:
            return None
        if departure.value > DEPARTURE + scatter:
            return Finding("inconclusive", f"Its law is {departure.value:.1%} from the true one, which is borderline.")
        return Finding("true law", f"On the first step after a kick, it is within {error.value:.1%} of the true force.")

    def _lost_in_rounding(self) -> Finding | None:
        trial = self.trial
        rounding = trial.relative(trial.subject.precision * trial.kicked.positions[:, -1]).nanmedian()
        if rounding < FAR:
            return None
        return Finding(
            "inconclusive",
            "What the force does in one step is lost in the rounding of its predictions. Use a longer step, "
            "coordinates nearer to zero, or a model in float64.",
        )

    def _true_in_part(self) -> Finding | None:
        if not self.trial.has_truth:
            return None
        share = share_below(self.errors, ACCURATE, self.seed)
        if not share.low > SOME or (self.departs and self._formula_covers_most) or self._carries_acceleration():
            return None
        reason = (
            f"It is within {ACCURATE:.0%} of the true force after {share.value:.0%} of the kicks, and not the rest."
        )
        return Finding("inconclusive", reason, in_part=True)

    @property
    def _formula_covers_most(self) -> bool:
        if self.formula is None or not self.has_formula:
            return False
        return share_below(self.formula.unexplained, FAR, self.seed).value >= MOST

    def _carries_acceleration(self) -> Finding | None:
        """With short steps, an acceleration measured before the kick is nearly right after it too."""
        if self.trial.moments.steady_force or not self.symptoms.blind:
            return None
        if self.formula is not None and self.has_formula and self.formula.is_uniform:
            return None
        reason = "Its acceleration does not depend on where the body is: it is carried over from before the kick."
        return Finding("no law", reason, self._instead())

    def _only_mimics(self, law: Field) -> Finding | None:
        if not self.symptoms.only_mimics(law):
            return None
        return Finding("inconclusive", "Its accelerations fit a law, but stay the same when the whole path is shifted.")

    def _no_force(self) -> Finding | None:
        share, own = self.symptoms.apart_from_momentum(self.trial.bend)
        _, true = self.symptoms.apart_from_momentum(self.trial.true_bend)
        if self._median(true).value < FAR:
            # Drag is the world's own law, so here it counts as a force.
            own = self.trial.relative(self.trial.bend)
        if not self._median(own).high < NO_FORCE:
            return None
        instead = "copies the last point" if share < -0.9 else "repeats the last move"
        return Finding("no law", "It implies no force: at most, it scales the last move.", instead)

    def _no_law(self) -> Finding | None:
        symptoms = self.symptoms
        if finding := self._no_force() or self._carries_acceleration():
            return finding
        inertia = self._median(symptoms.inertia)
        if inertia.low > NOT_INERT + 2 * symptoms.true_inertia and not self._fits_the_recording:
            reason = f"It does not carry a kick on into the next step: it misses by {inertia.value:.0%} of the kick."
            return Finding("no law", reason, self._instead())
        if self.has_formula or self.departs:
            return None
        memory = self._median(symptoms.memory)
        slope = self._median(symptoms.memory_slope)
        only_memory = memory.low > ONLY_REMEMBERS and self.unexplained.low > ONLY_REMEMBERS
        if only_memory or max(slope.low, -slope.high) > REMEMBERS:
            reason = f"In one and the same state, another past changes its acceleration by {memory.value:.0%}."
            return Finding("no law", reason, self._instead())
        return None

    @property
    def _fits_the_recording(self) -> bool:
        """With no truth at hand, a function of the state that is right without kicks may have a strong drag."""
        if self.trial.has_truth or not self._median(self.symptoms.unkicked_error).high < ACCURATE_BUT_NOISY:
            return False
        return self._median(self.symptoms.memory).high < FORGETS

    def _some_law(self) -> Finding | None:
        symptoms = self.symptoms
        inertia = self._median(symptoms.inertia).high - symptoms.true_inertia
        covered = self._formula_covers_most
        if not inertia < (NOT_INERT if covered and self._fits_the_recording else INERT):
            return None
        if not covered and not self._median(symptoms.memory).high < FORGETS:
            return None
        if self.formula is not None and covered and (doubt := self._only_mimics(self.formula.field)):
            return doubt
        rule = "After a kick, its acceleration is a function of the state"
        if not self.trial.has_truth:
            return Finding("a law", f"{rule}.")
        error = self._median(self.errors)
        if self.departs or error.low > FAR:
            return Finding("another law", f"{rule}, and {error.value:.0%} from the true force.")
        return None

    def _instead(self) -> str:
        symptoms = self.symptoms
        if symptoms.copies:
            return "copies an earlier pass"
        if self._median(symptoms.long_memory).value > FORGETS:
            return "fits the long history"
        if self._median(symptoms.uses_velocity).value < FORGETS:
            return "reads only the last point"
        return "extrapolates a few points"
