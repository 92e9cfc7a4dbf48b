"""What each look inside a model means, in sentences. A claim is made only where its interval supports it.

Each function takes one result.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from interp_physics.analysis import bars
from interp_physics.analysis.verdict import decoding
from interp_physics.models.model import INPUT
from interp_physics.plotting import words
from interp_physics.report.wording import MATTERS, compared, largest, listed, named, number, signed

_MOST_NAMED = 4
_CLOSE_AGREEMENT = 0.9
REDUNDANT = "Its GNN is used, but redundant: the model takes that route, and gains little or nothing by it."


def _site(result: Any, name: str) -> str:
    return result.site_words.get(name) or words(name)


def probes(result: Any, kind: str = "A linear probe") -> str:
    answers = pd.DataFrame({name: decoding(result, (name,)) for name in result.table.target.unique()}).T
    read = answers[answers.decodable == bars.YES]
    count = f"of the {len(answers)} targets with an R² clearly above {bars.DECODABLE}"
    if read.empty:
        return f"{kind} reads none {count}."
    if learned := named(read.index[read["above control"] == bars.YES], most=_MOST_NAMED):
        return f"{kind} reads {len(read)} {count}, and beats every control on these: {learned}."
    return f"{kind} reads {len(read)} {count}, but was not shown to beat every control for any of them."


def delta_n(result: Any) -> str:
    own = result.row(condition="trained", metric="delta_n")
    if pd.isna(own.value):
        return "ΔN is undefined, since a group's quantities never vary."
    first, second = (f'"{group}"' for group in result.groups)
    lead = signed(
        own,
        f"{first} is read better than {second}",
        f"{second} is read better than {first}",
        f"this sample does not tell whether {first} or {second} is read better",
    )
    change = result.where(condition="trained − untrained", metric="delta_n")
    if change.empty:
        return f"ΔN is {number(own)}: {lead}. There is no untrained model to compare with."
    by = f"it, with a change of {number(change.iloc[0])}"
    training = signed(change.iloc[0], f"raised {by}", f"lowered {by}", "was not shown to change it")
    return f"ΔN is {number(own)}: {lead}. Training {training}."


def similarity(result: Any) -> str:
    same = result.table[result.table.site == result.table.other_site]
    least = largest(same.assign(change=-same.cka), "change")
    if least is None:
        return ""
    return f"The site least like its untrained self is {_site(result, least.site)}, at a CKA of {number(least, 'cka')}."


def spatial_map(result: Any) -> str:
    rows = result.where(protocol="held-out")
    mapped = [
        name
        for name, scores in rows.groupby("coordinate", sort=False)
        if scores.low[scores.condition == "trained"].min() > scores.high[scores.condition != "trained"].max()
    ]
    if not mapped:
        return "No map of space was found: no coordinate is read from the embeddings better than from the controls."
    worst = rows[(rows.condition == "trained") & rows.coordinate.isin(mapped)].sort_values("r2").iloc[0]
    return f"The bins of {named(mapped)} are laid out as a map of space. The lowest R² is {number(worst, 'r2')}."


def _passed(result: Any, answers: Mapping[str, Mapping[str, str]]) -> str:
    """Each name that passed, with its sites."""
    found = []
    for name, by_site in answers.items():
        if sites := [_site(result, site) for site, answer in by_site.items() if answer == bars.YES]:
            found.append(f"{words(name)} (at {listed(sites, most=2)})")
    return listed(found)


def erasure(result: Any) -> str:
    answers = {concept: bars.erasure_by_site(result, concept) for concept in result.table.concept.unique()}
    if costly := _passed(result, answers):
        return f"Erasing {costly} costs more than erasing another function does. That alone does not show use."
    return "No concept was shown to cost more to erase than another function does."


def steering(result: Any) -> str:
    answers = {concept: bars.steering_by_site(result, concept) for concept in result.table.concept.unique()}
    if steered := _passed(result, answers):
        return f"Pushing {steered} moves the prediction roughly as expected, and better than the controls do."
    return "No push was shown to move the prediction as expected."


def alignment(result: Any) -> str:
    answers = {variable: bars.alignment_by_site(result, [variable]) for variable in result.table.variable.unique()}
    if aligned := _passed(result, answers):
        return f"A subspace acts much as {aligned} would when it is swapped."
    return "No subspace was shown to act as one of these variables. They may be held in a form that is not linear."


def patching(result: Any) -> str:
    inside = result.table[result.table.site != INPUT]
    best = largest(inside[inside.direction == "into original"], "effect")
    if best is None:
        return "No patch inside the model has a defined effect."
    control = result.row(direction="control", site=best.site, position=best.position)
    doubt = "" if best.low > max(0, control.high) else ", which is not clearly more than its control does"
    return (
        f"Inside the model, the largest single patch is {_site(result, best.site)} at step {best.position}. "
        f"It closes {number(best, 'effect')} of the gap{doubt}."
    )


def attribution_patching(result: Any) -> str:
    if pd.isna(result.agreement):
        return ""
    quality = "agrees closely" if result.agreement > _CLOSE_AGREEMENT else "does not agree closely"
    return f"The first-order estimate {quality} with the exact patches (r = {result.agreement:.2f})."


def paths(result: Any) -> str:
    rows = result.table[~result.table.path.isin(["rest", "total", "control"])]
    best = largest(rows[rows.low > 0], "effect")
    if best is None:
        return "No single path was shown to carry the difference."
    reader = "the output itself" if best.path == "direct" else best.path
    return (
        f"The largest path from {_site(result, best.site)} enters {reader}, with {number(best, 'effect')} of the gap."
    )


def direct_attribution(result: Any) -> str:
    best = largest(result.where(condition="trained"), "share")
    if best is None:
        return ""
    return f"The largest direct term is {_site(result, best.term)}, with {number(best, 'share')} of the variance."


def ablation(result: Any) -> str:
    rows = result.where(method="resample")
    worst = largest(rows[rows.low > MATTERS * result.intact_loss], "loss_added")
    if worst is None:
        return "It was not shown to rely on any of these sites."
    control = result.row(method="control", site=worst.site)
    standing = compared(worst, control, "more than", "less than", "not clearly different from")
    return (
        f"It relies on {_site(result, worst.site)}. Resampling there adds {number(worst, 'loss_added')} to a loss of "
        f"{result.intact_loss:.2g}. That is {standing} what an arbitrary change of that size adds."
    )


def role_of_gnn(benefit: pd.Series, reliance: pd.Series) -> str:
    """Both are shares of a loss."""
    if benefit.low > MATTERS:
        return "It gains by its GNN: it predicts better than the baseline."
    if benefit.high < -MATTERS:
        return "It loses by its injection: it predicts worse than the baseline."
    if not benefit.high < MATTERS:
        return "This run cannot tell whether it gains by its GNN."
    if reliance.low > MATTERS:
        return REDUNDANT
    if reliance.high < MATTERS:
        return "Its GNN is ignored: the model predicts as well without it."
    return "It gains little or nothing by its GNN, and this run cannot tell whether that is ignored or redundant."


def gate_usage(result: Any) -> str:
    shares = result.where(site="gnn").set_index("metric")[["value", "low", "high"]] / result.row(metric="loss").value
    reliance = shares.loc["reliance"]
    measured = f"Giving its GNN another trajectory adds {number(reliance)} times the loss."
    if "benefit" not in shares.index:
        return f"{measured} With no paired baseline, whether it gains by its GNN is not known."
    return f"{role_of_gnn(shares.loc['benefit'], reliance)} {measured}"


def bottleneck_content(result: Any) -> str:
    shares = result.where(condition="trained", metric="share").set_index("part")
    clauses = [f"{number(row)} is {part}" for part, row in shares.iterrows()]
    return f"Of the mean square of its bottleneck's acceleration, {listed(clauses)}."


def attention(result: Any) -> str:
    rows = result.where(condition="trained", metric="distance").dropna(subset="value").sort_values("value")
    if rows.empty:
        return ""
    nearest = rows.iloc[0]
    furthest = rows.iloc[-1]
    if len(rows) == 1:
        return f"Its one head looks {nearest.value:.1f} steps back on average."
    return (
        f"On average, its heads look from {nearest.value:.1f} steps back ({_site(result, nearest.site)}, head "
        f"{nearest['head']}) to {furthest.value:.1f} ({_site(result, furthest.site)}, head {furthest['head']})."
    )
