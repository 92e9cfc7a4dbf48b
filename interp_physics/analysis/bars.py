"""Whether erasure, steering and alignment pass at each site. A bar is passed only by a whole 95% interval."""

from collections.abc import Iterable, Sequence

from interp_physics.analysis.intervene.alignment import Alignment
from interp_physics.analysis.intervene.erasure import Erasure
from interp_physics.analysis.intervene.steering import Steering

YES = "yes"
NO = "no"
INCONCLUSIVE = "inconclusive"
NOT_FOUND = "not found"
NOT_RUN = "not run"
UNDEFINED = "undefined"
DECODABLE = 0.5
ABOVE_CONTROL = 0.01
ERASURE = 0.05
STEERS = 0.75
DOES_NOT_STEER = 0.9
ALIGNED = 0.5
NOT_ALIGNED = 0.1


def answer(passes: bool, fails: bool, failure: str = NOT_FOUND) -> str:
    if passes:
        return YES
    return failure if fails else INCONCLUSIVE


def at_any_site(answers: Iterable[str]) -> str:
    """A test passes if it passes at one site or more. It fails only if it fails at every site."""
    given = set(answers)
    return answer(YES in given, given == {NOT_FOUND}) if given else NOT_RUN


def erasure_by_site(result: Erasure, concept: str) -> dict[str, str]:
    rows = result.where(concept=concept, erased="concept − other function", metric="loss_added")
    bar = ERASURE * result.intact_loss
    return {row.site: answer(row.low > bar, row.high < bar) for row in rows.itertuples()}


def steering_by_site(result: Steering, concept: str) -> dict[str, str]:
    answers = {}
    for site, rows in result.where(concept=concept).query("expected != 'unknown'").groupby("site", sort=False):
        own = rows[rows.condition == "trained"].iloc[0]
        bar = min(STEERS, *rows.error_low[rows.condition != "trained"])
        answers[str(site)] = answer(own.error_high < bar, own.error_low > DOES_NOT_STEER)
    return answers


def alignment_by_site(result: Alignment, variables: Sequence[str]) -> dict[str, str]:
    """`variables` are the names that the concept may go by."""
    answers = {}
    for site, rows in result.table[result.table.variable.isin(variables)].groupby("site", sort=False):
        own = rows[rows.condition == "aligned"].iloc[0]
        bar = max([ALIGNED, *rows.high[rows.condition == "untrained"]])
        answers[str(site)] = answer(own.low > bar, own.high < NOT_ALIGNED)
    return answers
