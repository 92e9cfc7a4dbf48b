"""Whether a model goes by a law, and by which: the first step after a kick."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import einops
import pandas as pd
import torch
from sympy import Expr

from interp_physics.analysis.core.result import analysis
from interp_physics.analysis.core.window import check_subjects
from interp_physics.analysis.law import rules, validity
from interp_physics.analysis.law.evidence import UNDEFINED
from interp_physics.analysis.law.formula import find_formula
from interp_physics.analysis.law.histories import Histories, Subject
from interp_physics.analysis.law.moments import Moments
from interp_physics.analysis.law.reading import Reading, Regressor
from interp_physics.analysis.law.result import ForceLaw
from interp_physics.analysis.law.symptoms import Symptoms
from interp_physics.analysis.law.trial import HORIZON, Trial
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories

FEWEST_QUERIES = 150
MOST_QUERIES = 100_000
_LATER = (2, 3, HORIZON)
_FOLLOW_UPS = 7 + len(_LATER)
"""The most further predictions that are asked about one of the kicks that are followed up."""
_COARSEST = 0.02
"""Where the stencil is further off than this on the true path, a formula's constants would be too."""
_COLUMNS = ["verdict", "metric", "predictor", "k", "coordinate", "term", "value", "low", "high"]


def check_queries(queries: int) -> None:
    if not isinstance(queries, int) or not FEWEST_QUERIES <= queries <= MOST_QUERIES:
        raise InputError(f"queries must be a whole number from {FEWEST_QUERIES} to {MOST_QUERIES:,}, got {queries!r}.")


def _measurements(judge: rules.Judge, verdict: rules.Verdict) -> Iterator[dict[str, Any]]:
    symptoms = judge.symptoms
    trial = judge.trial

    def row(metric: str, values: torch.Tensor, predictor: str = "model", k: int = 1) -> dict[str, Any]:
        return {"metric": metric, "predictor": predictor, "k": k, **judge.median(values)._asdict()}

    yield row("error", symptoms.unkicked_error, k=0)
    if trial.has_truth:
        yield row("error", judge.errors)
        for k in _LATER:
            yield row("error", torch.div(*trial.errors(trial.subject, k, len(symptoms.kicked))), k=k)
    known_lags = (0, 1, *_LATER) if trial.has_truth else (0,)
    for k in known_lags:
        yield row("error", torch.div(*trial.errors(Histories.cubic, k, len(trial.kicked))), "cubic", k)
    yield row("inertia", symptoms.inertia)
    yield row("memory", symptoms.memory)
    # A formula in the velocity fits even a copy of the last point, so without a law there is nothing to explain.
    left = UNDEFINED if verdict == "no law" or trial.moments.forceless else judge.unexplained
    yield {"metric": "explained", "predictor": "model", "k": 1, **left.complement._asdict()}


def _accelerations(trial: Trial, order: int) -> pd.DataFrame:
    """Second differences over dt², or first ones over dt. Without a simulator, `true` is unknown."""
    world = trial.world
    dt = world.dt
    true = trial.true_bend / dt**order if trial.has_truth else torch.full_like(trial.bend, torch.nan)
    next_move = trial.prediction - trial.kicked.positions[:, -1]
    columns = {
        "position": trial.kicked.positions[:, -1],
        "velocity": (trial.kicked.last_move + next_move) / (2 * dt),
        "implied": trial.bend / dt**2 if order == 2 else next_move / dt,
        "true": true,
    }
    index = pd.MultiIndex.from_product([range(len(true)), world.position_names], names=["kick", "coordinate"])
    flat = {name: einops.rearrange(values, "kick coordinate -> (kick coordinate)") for name, values in columns.items()}
    return pd.DataFrame(flat, index)[trial.counted.flatten().numpy()].reset_index()


@analysis
def force_law(
    model: Model,
    trajectories: Trajectories,
    *,
    queries: int = 1000,
    terms: Sequence[Expr | str] = (),
    guesses: Mapping[str, float] | None = None,
    regressor: Regressor | None = None,
    seed: int = 0,
) -> ForceLaw:
    """Kick the trajectories, and see whether the next prediction follows a rule from state to acceleration.

    In a first-order world, a kick moves the last point itself, and the rule is one from state to velocity.

    The model makes at most `queries` predictions, on inputs without noise. `terms` join the library from which the
    formula is built, and `guesses` gives a first value to each unknown constant in them. A `regressor` takes the
    library's place: it maps a table of the variables and one coordinate's accelerations to a formula.

    >>> import interp_physics as ip
    >>> reader = ip.planted("reader")
    >>> law = ip.force_law(reader, reader.world.sample(100))
    >>> law.verdict, law.formula["x"].evalf(3)
    ('true law', -1.0*x/r**3)
    """
    check_subjects(model, trajectories)
    check_queries(queries)
    if regressor is not None and not callable(regressor):
        raise InputError("A regressor is a function from a table of the variables and the accelerations to a formula.")
    followed_up = min(max(10, queries // 16), 100)
    moments = Moments.of(model, trajectories, queries - _FOLLOW_UPS * followed_up, seed)
    subject = Subject(model)
    trial = Trial(subject, moments, seed)
    symptoms = Symptoms(trial, followed_up)
    reading = Reading(trial, order=1 if rules.is_first_order(symptoms, seed) else trial.order)
    given = [terms] if isinstance(terms, str | Expr) else terms
    extra = [reading.parsed(term, guesses or {}) for term in given]
    judge = rules.Judge(symptoms, partial(find_formula, reading, extra, regressor), seed)
    finding = judge.finding()

    rows = list(_measurements(judge, finding.verdict))
    reason = finding.reason
    expressions = {}
    ranges = pd.DataFrame(columns=validity.COLUMNS)
    formula = judge.formula if finding.verdict in rules.LAWFUL and judge.has_formula else None
    if formula is not None:
        if formula.read.rule == trial.rules[0] and trial.unresolved(with_field=True) > _COARSEST:
            reason += " The steps are too long for a formula to be read from them."
        else:
            expressions = formula.expressions
            rows += [{"predictor": "model", "k": 1, **constant} for constant in formula.constants(seed)]
    if finding.verdict == "true law" or finding.in_part:
        ranges = validity.ranges(trial, judge.errors)
    elif formula is not None and expressions:
        ranges = validity.ranges(trial, formula.unexplained)
    return ForceLaw(
        pd.DataFrame(rows).assign(verdict=finding.verdict).reindex(columns=_COLUMNS),
        verdict=finding.verdict,
        reason=reason,
        instead=finding.instead,
        formula=expressions,
        order=reading.order,
        ranges=ranges,
        accelerations=_accelerations(trial, reading.order),
        queries=subject.queries,
    )
