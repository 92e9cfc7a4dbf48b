"""Whether a model uses a world's concepts and hidden parameters, from its behaviour alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from interp_physics import plotting
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.window import check_subjects
from interp_physics.analysis.law import contrasts
from interp_physics.analysis.law.contrasts import Contrast
from interp_physics.analysis.law.force_law import check_queries, force_law
from interp_physics.analysis.law.histories import Subject
from interp_physics.analysis.law.moments import Moments
from interp_physics.analysis.law.result import ForceLaw
from interp_physics.analysis.law.rules import FORGETS, UNDEFINED, Interval, median
from interp_physics.analysis.law.symptoms import Symptoms
from interp_physics.analysis.law.trial import Trial
from interp_physics.errors import unknown
from interp_physics.models.hooked import HookedModel
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

FOLLOWS, IGNORES = 0.25, 0.1
"""Bars on the gain: the change of the prediction, as a fraction of the change that physics makes."""
_FEWEST_PAIRS = 15
_OF_VERDICT = {"true law": "yes", "another law": "yes", "a law": "yes", "no law": "no"}

Answer = tuple[str, Interval, str]


@dataclass(frozen=True, eq=False, repr=False)
class Uses(Result):
    """A row for each concept. `used` is "yes", "no", "inconclusive" or "not tested", for the `reason` given.

    `value` is a gain: 1 if the prediction follows the concept as physics does, and 0 if it ignores it. For force,
    `used` follows the verdict of `force_law`, and `value` is 1 less the error after a kick, where that is known.
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.table.assign(label=self.table.concept + ": " + self.table.used)
        return plotting.dots(rows, "label", ax=ax, title="What the predictions follow", axis="gain", marks=(0, 1))


def _gain(contrast: Contrast, seed: int) -> Interval:
    enough = contrast.gain.isfinite().sum() >= _FEWEST_PAIRS
    return median(contrast.gain, seed) if enough else UNDEFINED


def _ignores(gain: Interval) -> bool:
    return gain.low > -IGNORES and gain.high < IGNORES


def _force(law: ForceLaw) -> Answer:
    errors = law.where(metric="error", predictor="model", k=1)
    saved = UNDEFINED
    for error in errors.itertuples():
        saved = Interval(1 - error.value, 1 - error.high, 1 - error.low)
    return _OF_VERDICT.get(law.verdict, "inconclusive"), saved, law.reason


def _velocity(subject: Subject, moments: Moments, seed: int) -> Answer:
    gain = _gain(contrasts.velocity(subject, moments, seed), seed)
    reason = (
        f"Two histories reach one point at different velocities; the prediction follows with gain {gain.value:.2f}."
    )
    if gain.low > FOLLOWS:
        return "yes", gain, reason
    return "no" if _ignores(gain) else "inconclusive", gain, reason


def _parameter(subject: Subject, moments: Moments, name: str, seed: int, most: int) -> Answer:
    if not contrasts.varies(moments, name):
        return "not tested", UNDEFINED, "It is the same in all of these trajectories."
    smooth, kicked = (_gain(contrast, seed) for contrast in contrasts.parameter(subject, moments, name, seed, most))
    if math.isnan(smooth.value + kicked.value):
        return "inconclusive", UNDEFINED, "Too few pairs of histories were found whose next step depends on it."
    reason = (
        f"Two histories differ in it and share their last two points; the prediction follows with gain "
        f"{kicked.value:.2f} after a kick, and {smooth.value:.2f} without one, as an extrapolator's may."
    )
    if min(kicked.low, smooth.low) > FOLLOWS:
        return "yes", kicked, reason
    return "no" if _ignores(kicked) and _ignores(smooth) else "inconclusive", kicked, reason


def _geometry(subject: Subject, moments: Moments, seed: int) -> Answer:
    trial = Trial(subject, moments, seed)
    symptoms = Symptoms(trial, len(moments))
    contrast = contrasts.old_path(trial)
    gain = _gain(contrast, seed)
    reason = (
        f"{contrasts.SINCE_KICK} steps after a kick, the prediction keeps to the old orbit with gain {gain.value:.2f}."
    )
    if gain.low > FOLLOWS and median(contrast.miss, seed).high < 1 and not symptoms.copies:
        return "yes", gain, reason
    if _ignores(gain) and median(symptoms.memory, seed).high < FORGETS:
        return "no", gain, f"{reason} It is a function of the last two points."
    return "inconclusive", gain, reason


def testable(world: World) -> list[str]:
    """The world's concepts, then its hidden parameters."""
    parameters = world.parameters if world.can("motion") else ()
    return list(dict.fromkeys([*world.concepts, *parameters]))


@analysis
def uses(
    model: HookedModel,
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
    moments = Moments.of(model, trajectories, queries // 4, seed)

    def answer(concept: str) -> Answer:
        if concept not in known:
            raise unknown("concept", concept, known)
        if concept == "force" or world.concept_variables.get(concept) == "force":
            return _force(law or force_law(model, trajectories, queries=queries, seed=seed))
        if not world.can("motion"):
            return "not tested", UNDEFINED, f"The {world.name} world has no equation of motion."
        if concept in world.parameters:
            return _parameter(
                subject, Moments.of(model, trajectories, max(queries, 600), seed), concept, seed, queries // 4
            )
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
