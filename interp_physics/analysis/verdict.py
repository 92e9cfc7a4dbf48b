"""From measurements to "yes", "no" or "inconclusive", by rules that look only at 95% intervals."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.decode.scoring import Probes
from interp_physics.analysis.intervene.alignment import Alignment
from interp_physics.analysis.intervene.erasure import Erasure
from interp_physics.analysis.intervene.steering import Steering
from interp_physics.worlds.base import World

YES, NO, INCONCLUSIVE = "yes", "no", "inconclusive"
DECODABLE, ABOVE_CONTROL, ERASURE = 0.5, 0.01, 0.05
STEERS, DOES_NOT_STEER, ALIGNED, NOT_ALIGNED = 0.75, 0.9, 0.5, 0.1

RULES = {
    "decodable": f"The linear probe's held-out R² is above {DECODABLE} (yes) or below it (no).",
    "above control": f"That R² beats each of the untrained model, the raw input and permuted targets by more than "
    f"{ABOVE_CONTROL} (yes), or one of them by less (no).",
    "erasure": f"Erasing it adds more than {ERASURE:.0%} of the loss beyond what erasing another function of "
    "position adds (yes), or less (no).",
    "steering": f"Pushing it moves the prediction as physics says, with a relative error below {STEERS} and "
    f"below that of both controls (yes); or the error is above {DOES_NOT_STEER} (no).",
    "alignment": f"Swapping its subspace scores above {ALIGNED} and above the untrained model (yes), or below "
    f"{NOT_ALIGNED} (no).",
    "used": "The answer that at least two of erasure, steering and alignment give. Each of the three says yes if "
    "it does at any site tested, and no if it does at all of them. Erasure alone cannot settle it, since it "
    'also removes whatever shares the concept\'s directions. A "no" is about those sites and that step: a later '
    "layer may still work the concept out afresh from earlier steps.",
}


def _answer(yes: bool, no: bool) -> str:
    return YES if yes else NO if no else INCONCLUSIVE


def _at_any_site(answers: Iterable[str]) -> str:
    given = set(answers)
    return _answer(YES in given, given == {NO})


def _decoding(probes: Probes, quantities: tuple[str, ...]) -> dict[str, Any]:
    draws = probes.score("trained", quantities)
    score = estimate(draws, "r2")
    leads = [estimate(draws - probes.score(control, quantities)) for control in probes.best if control != "trained"]
    beats_all = bool(leads) and all(lead["low"] > ABOVE_CONTROL for lead in leads)
    return {
        "decodable": _answer(score["low"] > DECODABLE, score["high"] < DECODABLE),
        "above control": _answer(beats_all, any(lead["high"] < ABOVE_CONTROL for lead in leads)),
        **score,
    }


def _erasure(result: Erasure, concept: str) -> str:
    rows = result.where(concept=concept, erased="concept − other function", metric="loss_added")
    bar = ERASURE * result.intact_loss
    return _at_any_site(_answer(row.low > bar, row.high < bar) for row in rows.itertuples())


def _steering(result: Steering, concept: str) -> str:
    def at_site(rows: pd.DataFrame) -> str:
        own, controls = rows.loc["trained"], rows.drop("trained")
        return _answer(own.error_high < min(STEERS, *controls.error_low), own.error_low > DOES_NOT_STEER)

    return _at_any_site(
        at_site(rows) for _, rows in result.where(concept=concept).set_index("condition").groupby("site")
    )


def _alignment(result: Alignment, variable: str | None) -> str:
    def at_site(rows: pd.DataFrame) -> str:
        own = rows.loc["aligned"]
        return _answer(own.low > max([ALIGNED, *rows.high[rows.index == "untrained"]]), own.high < NOT_ALIGNED)

    return _at_any_site(
        at_site(rows) for _, rows in result.where(variable=variable).set_index("condition").groupby("site")
    )


def verdicts(
    world: World, probes: Probes, erasure: Erasure | None, steering: Steering | None, alignment: Alignment | None
) -> pd.DataFrame:
    """A row for each of the world's concepts, by `RULES`. A test that was not run is inconclusive, and
    every answer about a concept that never varies is undefined."""
    rows = []
    for concept, group in world.concepts.items():
        tests = {
            "erasure": _erasure(erasure, concept) if erasure else INCONCLUSIVE,
            "steering": _steering(steering, concept) if steering else INCONCLUSIVE,
            "alignment": _alignment(alignment, world.concept_variables.get(concept)) if alignment else INCONCLUSIVE,
        }
        votes = list(tests.values())
        used = _answer(votes.count(YES) >= 2, votes.count(NO) >= 2)
        row = {**_decoding(probes, world.group(group)), "used": used, **tests}
        if math.isnan(row["r2"]):
            row |= dict.fromkeys(["decodable", "above control", "used", *tests], "undefined")
        rows.append({"concept": concept, **row})
    columns = ["concept", "decodable", "above control", "used", "erasure", "steering", "alignment", "r2", "low", "high"]
    return pd.DataFrame(rows, columns=columns)
