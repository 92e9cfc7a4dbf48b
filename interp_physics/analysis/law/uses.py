"""Whether a model uses a world's concepts and hidden parameters, from its behaviour alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import check_subjects
from interp_physics.analysis.law import contrasts
from interp_physics.analysis.law.contrasts import Contrast
from interp_physics.analysis.law.evidence import FORGETS, UNDEFINED, Interval, median
from interp_physics.analysis.law.force_law import check_queries, force_law
from interp_physics.analysis.law.histories import Subject
from interp_physics.analysis.law.moments import Moments
from interp_physics.analysis.law.result import ForceLaw
from interp_physics.analysis.law.rules import LAWFUL
from interp_physics.analysis.law.symptoms import Symptoms
from interp_physics.analysis.law.transplants import is_label, transplants
from interp_physics.analysis.law.trial import Trial
from interp_physics.errors import unknown
from interp_physics.models.model import Model
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

# Bars on the gain: the change of the prediction, as a fraction of the change that physics makes.
FOLLOWS = 0.25
IGNORES = 0.1
_UNMOVED = 0.01

_FEWEST_PAIRS = 15
_MOST_PAIRS = 200
_CANDIDATES = 2000
"""The moments of recordings among which pairs are sought that pass through the same state."""
USED_BY_VERDICT = dict.fromkeys(LAWFUL, "yes") | {"no law": "no"}

Answer = tuple[str, Interval, str]


@dataclass(frozen=True, eq=False, repr=False)
class Uses(Result):
    """A row for each concept. `used` is "yes", "no", "inconclusive" or "not tested", for the `reason` given.

    `value` is a gain: 1 if the prediction follows the concept as physics does, and 0 if it ignores it. For force,
    `used` follows the verdict of `force_law`, and `value` is 1 less the error after a kick, where that is known.
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.in_words()
        rows = rows.assign(label=rows.concept + ": " + rows.used)
        return plotting.dots(rows, "label", ax=ax, title="What the predictions follow", axis="gain", marks=(0, 1))


def _gain(gains: Tensor, seed: int) -> Interval:
    if gains.isfinite().sum() < _FEWEST_PAIRS:
        return UNDEFINED
    return Interval(**estimate(Bootstrap(len(gains), seed).medians(gains)))


def _ignores(gains: Tensor, seed: int) -> bool:
    """The mean must be near zero too, or a model that follows in under half of the pairs would be said not to."""
    middle = _gain(gains, seed)
    if not (middle.low > -IGNORES and middle.high < IGNORES):
        return False
    defined = gains[gains.isfinite()].clamp(-1, 1)
    return estimate(Bootstrap(len(defined), seed).means(defined))["high"] < IGNORES


def _force(law: ForceLaw) -> Answer:
    errors = law.where(metric="error", predictor="model", k=1)
    error = Interval(*errors[["value", "low", "high"]].iloc[0]) if len(errors) else UNDEFINED
    return USED_BY_VERDICT.get(law.verdict, "inconclusive"), error.complement, law.reason


def _velocity(subject: Subject, moments: Moments, seed: int) -> Answer:
    gains = contrasts.velocity(subject, moments, seed).gain
    gain = _gain(gains, seed)
    reason = (
        f"Two histories reach one point at other velocities, and the prediction follows with gain {gain.value:.2f}."
    )
    if gain.low > FOLLOWS:
        return "yes", gain, reason
    if _ignores(gains, seed):
        return "no", gain, reason
    return "inconclusive", gain, reason


def _parameter(pairs: list[Contrast], moments: Moments, law: Callable[[], ForceLaw], seed: int) -> Answer:
    gains = [_gain(pair.gain, seed) for pair in pairs]
    if len(gains) < 2 or math.isnan(gains[0].value + gains[1].value):
        return "inconclusive", UNDEFINED, "Too few pairs of histories were found whose next step depends on it."
    smooth, kicked = gains
    shared = "two points" if moments.past.world.law_order == 2 else "point"
    reason = (
        f"Two histories differ in it and share their last {shared}, and the prediction follows with gain "
        f"{smooth.value:.2f}, or {kicked.value:.2f} after a kick."
    )
    if all(_ignores(pair.gain, seed) for pair in pairs):
        return "no", smooth, reason
    if not min(kicked.low, smooth.low) > FOLLOWS:
        return "inconclusive", smooth, reason
    # A uniform force is nothing but the last bend, so there an extrapolator does use it.
    confounded = _gain(pairs[0].control, seed).value > FOLLOWS and not moments.steady_force
    if confounded and law().verdict not in LAWFUL:
        return "inconclusive", smooth, f"{reason} So does an extrapolator's, and this model shows no law to put it in."
    return "yes", smooth, reason


def _label(subject: Subject, moments: Moments, name: str, most: int, law: Callable[[], ForceLaw], seed: int) -> Answer:
    """Two recordings differ in much besides the label, so it is used only if the model's formula holds it too."""
    found = transplants(subject, moments, name, most)
    if found.gain.isfinite().sum() < _FEWEST_PAIRS:
        return "not tested", UNDEFINED, "Too few recordings that differ in it pass through the same states."
    bootstrap = moments.bootstrap(found.rows, seed)
    gain = Interval(**estimate(bootstrap.medians(found.gain)))
    reason = (
        "A recording that differs in it lends its past to the same last two points, and the prediction follows with "
        f"gain {gain.value:.2f}."
    )
    # Noise in the recorded steps shrinks a gain, so only a prediction that hardly moves at all ignores the label.
    if found.gain.abs().nanquantile(0.9) < _UNMOVED:
        return "no", gain, reason
    if not gain.low > FOLLOWS:
        return "inconclusive", gain, reason
    if not any(symbol.name == name for formula in law().formula.values() for symbol in formula.free_symbols):
        return "inconclusive", gain, f"{reason} But the model shows no law whose formula holds it."
    return "yes", gain, f"{reason} The model's formula holds it too."


def _geometry(subject: Subject, moments: Moments, seed: int) -> Answer:
    trial = Trial(subject, moments, seed)
    symptoms = Symptoms(trial, len(moments))
    contrast = contrasts.old_path(trial)
    gain = _gain(contrast.gain, seed)
    reason = (
        f"{contrasts.SINCE_KICK} steps after a kick, the prediction keeps to the old orbit with gain {gain.value:.2f}."
    )
    if median(symptoms.memory, moments, seed).high < FORGETS:
        return "no", gain, f"{reason} It is a function of the last two points."
    # A model that merely lags has a gain too, but misses even the unkicked orbit by several times as much.
    if gain.low > FOLLOWS and median(contrast.miss, moments, seed).high < gain.low and not symptoms.copies:
        return "yes", gain, reason
    return "inconclusive", gain, reason


def testable(world: World) -> list[str]:
    """The world's concepts, then its hidden parameters."""
    parameters = world.parameters if world.can("motion") else ()
    return list(dict.fromkeys([*world.concepts, *parameters]))


@analysis
def uses(
    model: Model,
    trajectories: Trajectories,
    *,
    concepts: str | Sequence[str] | None = None,
    law: ForceLaw | None = None,
    queries: int = 1000,
    seed: int = 0,
) -> Uses:
    """Judge each concept by at most `queries` predictions. `law` is a `force_law` already made, to be used again.

    By default the concepts are the world's, and its hidden parameters. "force" and "velocity" may always be named.

    >>> import interp_physics as ip
    >>> reader = ip.planted("reader")
    >>> ip.uses(reader, reader.world.sample(50), concepts=["velocity", "geometry"]).table.used.tolist()
    ['yes', 'no']
    """
    check_subjects(model, trajectories)
    check_queries(queries)
    world = trajectories.world
    known = list(dict.fromkeys([*testable(world), "force", "velocity"]))
    wanted = [concepts] if isinstance(concepts, str) else concepts
    subject = Subject(model)
    pairs = min(queries // 4, _MOST_PAIRS)
    moments = Moments.of(model, trajectories, pairs, seed)

    @cache
    def found_law() -> ForceLaw:
        return law or force_law(model, trajectories, queries=queries, seed=seed)

    def answer(concept: str) -> Answer:
        if concept not in known:
            raise unknown("concept", concept, known)
        if world.law_concept in (concept, world.concept_variables.get(concept)):
            return _force(found_law())
        if concept == "force":
            return "not tested", UNDEFINED, f"The {world.name} world is of the first order, and has no force."
        if not world.can("motion"):
            if concept not in trajectories.quantities or not is_label(moments, concept):
                return "not tested", UNDEFINED, f"The {world.name} world has no equation of motion."
            return _label(subject, Moments.of(model, trajectories, _CANDIDATES, seed), concept, pairs, found_law, seed)
        if concept in world.parameters:
            if not contrasts.varies(moments, concept):
                return "not tested", UNDEFINED, "It is the same in all of these trajectories."
            candidates = Moments.of(model, trajectories, 2 * _MOST_PAIRS, seed)
            found = list(contrasts.parameter(subject, candidates, concept, seed, pairs))
            return _parameter(found, moments, found_law, seed)
        if concept == "velocity":
            return _velocity(subject, moments, seed)
        if concept == "geometry":
            return _geometry(subject, moments, seed)
        return "not tested", UNDEFINED, "No test of behaviour is known for it."

    rows: list[dict[str, Any]] = []
    for concept in testable(world) if wanted is None else wanted:
        used, interval, reason = answer(concept)
        rows.append({"concept": concept, "used": used, **interval._asdict(), "reason": reason})
    return Uses(pd.DataFrame(rows, columns=["concept", "used", "value", "low", "high", "reason"]))
