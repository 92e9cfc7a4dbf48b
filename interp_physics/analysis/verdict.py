"""The verdict table. Whether a concept is used is settled by behaviour, and where by interventions.

An answer needs its whole 95% interval on one side of a bar.
"""

import math
from typing import Any

import pandas as pd

from interp_physics.analysis import bars
from interp_physics.analysis.bars import INCONCLUSIVE, NO, NOT_FOUND, NOT_RUN, UNDEFINED, YES, answer
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.decode.scoring import Probes
from interp_physics.analysis.intervene.alignment import Alignment
from interp_physics.analysis.intervene.erasure import Erasure
from interp_physics.analysis.intervene.locate import FEWEST_TRAJECTORIES, Location, judged_concepts, locate
from interp_physics.analysis.intervene.steering import Steering
from interp_physics.analysis.law.force_law import force_law
from interp_physics.analysis.law.result import ForceLaw
from interp_physics.analysis.law.uses import USED_BY_VERDICT, Uses, uses
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

FROM_HISTORY = 0.25
"""A model whose force follows its earlier points with more gain than this may only be extrapolating."""

RULES = {
    "used": "Whether the predictions follow the concept as physics does, on histories that mislead an extrapolator. "
    'Only behaviour gives "no". Where behaviour was not tested, steering and alignment together can give "yes".',
    "sites": "The sites that hold the concept and pass it on to the prediction. A concept can be used and not found.",
    "law": "For the force: whether the model goes by the true law, by another law, or by no law.",
    "decodable": f"The linear probe's held-out R² is above {bars.DECODABLE} (yes) or below it (no).",
    "above control": f"That R² beats each of the untrained model, the raw input and permuted targets by more than "
    f"{bars.ABOVE_CONTROL} (yes), or one of them by less (no).",
    "erasure": f"Erasing it adds more than {bars.ERASURE:.0%} of the loss beyond what erasing another function of "
    "position adds (yes), or less (not found). It has no vote: it also removes whatever shares those directions.",
    "steering": f"Pushing it moves the prediction as physics says, with a relative error below {bars.STEERS} and "
    f"below that of the controls (yes); or the error is above {bars.DOES_NOT_STEER} (not found).",
    "alignment": f"Swapping its subspace scores above {bars.ALIGNED} and above the untrained model (yes), or below "
    f"{bars.NOT_ALIGNED} (not found).",
}
COLUMNS = [
    *("concept", "used", "sites", "located", "law", "decodable", "above control"),
    *("erasure", "steering", "alignment", "r2", "low", "high", "reason"),
]


def decoding(probes: Probes | None, quantities: tuple[str, ...]) -> dict[str, Any]:
    """Whether some quantities are decodable, and above every control, with their mean R²."""
    if probes is None or not set(quantities) <= set(probes.table.target):
        return dict.fromkeys(["decodable", "above control"], NOT_RUN)
    draws = probes.score("trained", quantities)
    score = estimate(draws, "r2")
    leads = [estimate(draws - probes.score(control, quantities)) for control in probes.best if control != "trained"]
    beats_all = all(lead["low"] > bars.ABOVE_CONTROL for lead in leads)
    above = answer(beats_all, any(lead["high"] < bars.ABOVE_CONTROL for lead in leads), NO)
    return {
        "decodable": answer(score["low"] > bars.DECODABLE, score["high"] < bars.DECODABLE, NO),
        "above control": above if leads else NOT_RUN,
        **score,
    }


def _is_given_by_law(world: World, concept: str) -> bool:
    """The force; or the velocity, where that is what the law gives."""
    return world.law_concept in (concept, world.concept_variables.get(concept))


def _from_behaviour(world: World, concept: str, law: ForceLaw | None, used: Uses | None) -> dict[str, str] | None:
    if law is not None and _is_given_by_law(world, concept):
        return {"used": USED_BY_VERDICT.get(law.verdict, INCONCLUSIVE), "law": law.verdict, "reason": law.summary}
    if used is None:
        return None
    rows = used.where(concept=concept).query("used != 'not tested'")
    return None if rows.empty else {"used": rows.used.iloc[0], "reason": rows.reason.iloc[0]}


def _from_interventions(world: World, concept: str, tests: dict[str, str], steering: Steering | None) -> dict[str, str]:
    """Without behaviour there is no "no", and a "yes" needs what physics expects, not what a fit does."""
    if steering is None or not len(steering.where(concept=concept, expected="physics")):
        return {"used": NOT_RUN, "reason": "Its use was not tested by behaviour."}
    extrapolates = _is_given_by_law(world, concept) and not abs(steering.history_gain.get(concept, 0)) < FROM_HISTORY
    if tests["steering"] == tests["alignment"] == YES and not extrapolates:
        return {"used": YES, "reason": "Steering and alignment both move it. Its use was not tested by behaviour."}
    return {"used": INCONCLUSIVE, "reason": "Its use was not tested by behaviour, and interventions do not settle it."}


def _place(location: Location | None, concept: str) -> dict[str, Any]:
    if location is None or concept not in location.sites:
        return {"sites": (), "located": NOT_RUN}
    return {"sites": location.sites[concept], "located": "found" if location.sites[concept] else NOT_FOUND}


def verdicts(
    world: World,
    probes: Probes | None = None,
    erasure: Erasure | None = None,
    steering: Steering | None = None,
    alignment: Alignment | None = None,
    *,
    law: ForceLaw | None = None,
    uses: Uses | None = None,
    location: Location | None = None,
) -> pd.DataFrame:
    """A row for each of the world's concepts, and for any other that was judged or located, by `RULES`.

    A test whose result is None is "not run". Every answer about a concept that never varies is "undefined", unless
    behaviour could still test it.
    """
    concepts = list(world.concepts)
    if (
        law is not None
        and not any(_is_given_by_law(world, concept) for concept in concepts)
        and not world.can("motion")
    ):
        concepts.append("force")
    if uses is not None:
        concepts += list(uses.table.query("used != 'not tested'").concept)
    if location is not None:
        concepts += list(location.sites)
    rows = []
    for concept in dict.fromkeys(concepts):
        variables = [concept, world.concept_variables.get(concept, concept)]
        by_site = {
            "erasure": bars.erasure_by_site(erasure, concept) if erasure else {},
            "steering": bars.steering_by_site(steering, concept) if steering else {},
            "alignment": bars.alignment_by_site(alignment, variables) if alignment else {},
        }
        tests = {test: bars.at_any_site(answers.values()) for test, answers in by_site.items()}
        decoded = decoding(probes, world.group(world.concepts.get(concept, concept)))
        use = _from_interventions(world, concept, tests, steering)
        if math.isnan(decoded.get("r2", 0)):
            tests = dict.fromkeys(tests, UNDEFINED)
            decoded |= dict.fromkeys(["decodable", "above control"], UNDEFINED)
            use = {"used": UNDEFINED, "reason": "It does not vary enough among these trajectories to be tested."}
        use = _from_behaviour(world, concept, law, uses) or use
        rows.append({"concept": concept, "law": "", **use, **_place(location, concept), **decoded, **tests})
    return pd.DataFrame(rows, columns=COLUMNS)


def judge(model: Model, trajectories: Trajectories, *, seed: int = 0) -> pd.DataFrame:
    """The verdict table from `force_law`, `uses` and `locate` alone, which are all that decide it.

    With fewer than 20 trajectories, `locate` is not run.

    >>> import interp_physics as ip
    >>> carrier = ip.planted("carrier")
    >>> ip.judge(carrier, carrier.world.sample(100)).loc[0, ["concept", "used", "sites", "law"]].tolist()
    ['force', 'no', (), 'no law']
    """
    law = force_law(model, trajectories, seed=seed)
    used = uses(model, trajectories, concepts=judged_concepts(trajectories), law=law, seed=seed)
    location = None
    if sampling.distinct(trajectories) >= FEWEST_TRAJECTORIES:
        location = locate(model, trajectories, uses=used, seed=seed)
    return verdicts(trajectories.world, law=law, uses=used, location=location)
