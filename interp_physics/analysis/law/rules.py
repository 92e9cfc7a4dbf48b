"""From a trial's measurements to a verdict. A bar is passed only by a whole 95% interval."""

from dataclasses import dataclass
from typing import Literal

from interp_physics.analysis.law.evidence import (
    ACCURATE,
    ACCURATE_BUT_NOISY,
    DEPARTURE,
    FAR,
    FORGETS,
    INERT,
    MOST,
    NO_FORCE,
    NOT_INERT,
    ONLY_REMEMBERS,
    REMEMBERS,
    SOME,
    Evidence,
    Interval,
    median,
)
from interp_physics.analysis.law.symptoms import Symptoms

Verdict = Literal["true law", "another law", "a law", "no law", "inconclusive"]
LAWFUL = ("true law", "another law", "a law")


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reason: str
    instead: str | None = None
    """What a model with no law does."""
    in_part: bool = False
    """Whether the verdict is inconclusive because a law holds over only part of the range."""


def _beyond(interval: Interval, bar: float) -> bool:
    return interval.low > bar or interval.high < -bar


def is_first_order(symptoms: Symptoms, seed: int) -> bool:
    """Whether a model predicts a recording well from the last point alone, which is then the whole state."""
    moments = symptoms.trial.moments
    if symptoms.trial.has_truth or not median(symptoms.uses_velocity, moments, seed).high < FORGETS:
        return False
    return median(symptoms.unkicked_error_per_move, moments, seed).high < ACCURATE / 2


class Judge(Evidence):
    @property
    def _rate(self) -> str:
        return "acceleration" if self.trial.order == 2 else "velocity"

    @property
    def _cause(self) -> str:
        return self.trial.world.law_concept

    @property
    def _mimics(self) -> Finding:
        reason = f"Its {self._rate} varies from place to place, yet not when the whole path is shifted."
        return Finding("inconclusive", reason)

    def finding(self) -> Finding:
        return (
            self._untestable()
            or self._first_order()
            or self._true_law()
            or self._lost_in_rounding()
            or self._true_in_part()
            or self._no_law()
            or self._some_law()
            or Finding(
                "inconclusive", f"It neither keeps to one rule from state to {self._rate} nor clearly lacks one."
            )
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
        error = self.median(self.errors)
        if not error.high < ACCURATE_BUT_NOISY or self.departs:
            return None
        departure, scatter = self.departure
        only_noisy = self.has_formula and departure.high < 2 * DEPARTURE
        if not error.high < (ACCURATE_BUT_NOISY if only_noisy else ACCURATE):
            return None
        if carried := self._carries_acceleration():
            return carried
        # A model that reads a parameter or a centre from the history may undo a shift, but it still follows the kick.
        truth = self.trial.true_field
        if self.symptoms.ignores_a_shift(truth) and not self.symptoms.follows_the_kick(truth):
            return self._mimics
        if self.share_below(self.errors, FAR).value < MOST:
            return None
        if departure.value > DEPARTURE + 1.5 * scatter:
            return Finding("inconclusive", f"Its law is {departure.value:.1%} from the true one, which is borderline.")
        reason = f"On the first step after a kick, it is within {100 * error.value:.2g}% of the true {self._cause}."
        return Finding("true law", reason)

    def _lost_in_rounding(self) -> Finding | None:
        trial = self.trial
        largest = trial.points.abs().amax(0)
        rounding = trial.relative(trial.subject.precision * largest).nanmedian()
        if rounding < FAR:
            return None
        return Finding(
            "inconclusive",
            f"What the {self._cause} does in one step is lost in the rounding of its predictions. Use a longer step, "
            "coordinates nearer to zero, or a model in float64.",
        )

    def _true_in_part(self) -> Finding | None:
        if not self.trial.has_truth:
            return None
        share = self.share_below(self.errors, ACCURATE)
        if not share.low > SOME or (self.departs and self.formula_covers_most) or self._carries_acceleration():
            return None
        reason = (
            f"It is within {ACCURATE:.0%} of the true {self._cause} after {share.value:.0%} of the kicks, and not the "
            "rest."
        )
        return Finding("inconclusive", reason, in_part=True)

    def _carries_acceleration(self) -> Finding | None:
        """With short steps, an acceleration measured before the kick is nearly right after it too."""
        if self.trial.moments.steady_force or not self.symptoms.blind:
            return None
        if self.formula is not None and self.has_formula and self.formula.is_uniform:
            return None
        if self.symptoms.truth_seems_blind:
            reason = f"The steps are too short to tell a law from carrying the {self._rate} over. Use a longer step."
            return Finding("inconclusive", reason)
        reason = f"Its {self._rate} does not depend on where the body is: it is carried over from before the kick."
        return Finding("no law", reason, self._instead())

    def _no_force(self) -> Finding | None:
        share, own = self.symptoms.apart_from_momentum(self.trial.bend)
        _, true = self.symptoms.apart_from_momentum(self.trial.true_bend)
        if self.median(true).value < FAR:
            # Drag is the world's own law, so here it counts as a force.
            own = self.trial.relative(self.trial.bend)
        if not self.median(own).high < NO_FORCE:
            return None
        kept = share + self.trial.order - 1
        instead = "copies the last point" if kept < 0.1 else "repeats the last move"
        return Finding("no law", f"It implies no {self._cause} of its own: at most, it scales the last move.", instead)

    def _no_law(self) -> Finding | None:
        symptoms = self.symptoms
        if finding := self._no_force() or self._carries_acceleration():
            return finding
        inertia = self.median(symptoms.inertia)
        if self.trial.order == 1 and inertia.high < INERT and _beyond(self.median(symptoms.slip), NOT_INERT):
            reason = "When its last point is moved, its prediction does not go with it."
            return Finding("no law", reason, "does not set out from the last point")
        lacks_inertia = inertia.low > NOT_INERT + 2 * symptoms.true_inertia and not self._fits_the_recording
        # Noise on top of a law would give that too, but not steadily, and not by the whole kick.
        is_plain = inertia.low > 0.9 or _beyond(self.median(symptoms.inertia_slope), INERT)
        if lacks_inertia and (is_plain or self.nothing_fits):
            reason = f"It does not carry a kick on into the next step: it misses by {inertia.value:.0%} of the kick."
            if self.trial.order == 1:
                reason = (
                    f"From one and the same point, its next move follows {inertia.value:.0%} of a shift of the past."
                )
            return Finding("no law", reason, self._instead())
        if self.has_formula:
            return None
        memory = self.median(symptoms.memory)
        own_size = self.median(self.trial.relative(self.trial.bend)).value
        slope = self.median(symptoms.memory_slope)
        only_memory = memory.low > ONLY_REMEMBERS * min(1, own_size) and self.nothing_fits
        if only_memory or (_beyond(slope, REMEMBERS) and not self.departs):
            reason = f"In one and the same state, another past changes its {self._rate} by {memory.value:.0%}."
            return Finding("no law", reason, self._instead())
        return None

    @property
    def _fits_the_recording(self) -> bool:
        """With no truth at hand, a function of the state that is right without kicks may have a strong drag."""
        if self.trial.has_truth or not self.median(self.symptoms.unkicked_error).high < ACCURATE_BUT_NOISY:
            return False
        return self.median(self.symptoms.memory).high < FORGETS

    def _some_law(self) -> Finding | None:
        symptoms = self.symptoms
        inertia = self.median(symptoms.inertia).high - symptoms.true_inertia
        covered = self.formula_covers_most
        if not inertia < (NOT_INERT if covered and self._fits_the_recording else INERT):
            return None
        if self.trial.order == 1 and not self.median(symptoms.slip.abs()).high < INERT:
            return None
        if not covered and not self.median(symptoms.memory).high < FORGETS:
            return None
        field = self.formula.field if self.formula is not None and covered else None
        if not self.trial.moments.steady_force and symptoms.ignores_a_shift(field):
            return self._mimics
        rule = f"After a kick, its {self._rate} is a function of the state"
        if not self.trial.has_truth:
            return Finding("a law", f"{rule}.")
        error = self.median(self.errors)
        if self.departs or error.low > FAR:
            return Finding("another law", f"{rule}, and {error.value:.0%} from the true {self._cause}.")
        return None

    def _instead(self) -> str:
        symptoms = self.symptoms
        if symptoms.copies:
            return "copies an earlier pass"
        if self.median(symptoms.long_memory).value > FORGETS + 2 * self.median(symptoms.noise).value:
            if self.median(symptoms.unkicked_error).low > 1:
                rival = "constant velocity" if self.trial.order == 2 else "copying the last point"
                return f"reads the long history, and is worse than {rival} even without a kick"
            return "fits the long history"
        if self.trial.order == 2 and self.median(symptoms.uses_velocity).value < FORGETS:
            return "reads only the last point"
        return "extrapolates a few points"
