"""What a model's behaviour and its verdicts mean, in sentences. A claim is made only where its interval supports it."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from interp_physics.plotting import words
from interp_physics.report.wording import compared, listed, named, number, sentences

Results = Mapping[str, Any]
_MOST_SITES_NAMED = 3
_NAIVE = {"copy": "copying the last position", "parroting": "copying an earlier stretch"}


def _against_naive(table: pd.DataFrame) -> str:
    rows = table[table.metric == "distance"].set_index("predictor")
    own = rows.loc["model"]
    others = rows.drop("model")
    name = others.value.idxmin()
    best = others.loc[name]
    rival = f"{_NAIVE.get(name, name)}, the best of {len(others)} rules that know no physics"
    if pd.isna(own.value):
        return "the model's error is undefined."
    if not best.value > 0:
        return f"the next step is predicted exactly by {rival}; the model's error is {own.value:.2g}."
    ratio = f"its error is {own.value / best.value:.2g} times as large"
    standing = compared(
        own, best, f"worse than {rival}: {ratio}", f"better than {rival}: {ratio}", f"about as well as {rival}"
    )
    return f"the model predicts the next step {standing}."


def accuracy(results: Results) -> str:
    table = results["accuracy"].table
    rollouts = table[table.metric == "rollout_error"].set_index("predictor").dropna(subset="value")
    if "model" not in rollouts.index or len(rollouts) < 2:
        return sentences(_against_naive(table))
    best = rollouts.loc[rollouts.value.drop("model").idxmin()]
    standing = compared(rollouts.loc["model"], best, "worse than", "better than", "about as good as")
    return sentences(_against_naive(table), f"Its rollouts are {standing} those of the best such rule.")


def _law(law: Any) -> str:
    if law is None:
        return "Whether it follows a law of motion was not tested."
    instead = f": instead, it {law.instead}" if law.instead else ""
    when = "When its last point is moved" if law.order == 1 else "Just after a sudden kick"
    return {
        "true law": f"{when}, it follows the world's true law of motion.",
        "another law": f"{when}, it follows a law of motion that is not the world's.",
        "a law": "When its last point is moved, it follows a law of motion.",
        "no law": f"{when}, it follows no law of motion{instead}.",
    }.get(law.verdict, f"The test for a law of motion was inconclusive. {law.reason}")


def _use(table: pd.DataFrame) -> str:
    """From any table that has the columns `concept` and `used`."""
    clauses = []
    if used := named(table.concept[table.used == "yes"]):
        clauses.append(f"use {used}")
    if unused := named(table.concept[table.used == "no"], "or"):
        clauses.append(f"do not use {unused}")
    return f"its predictions {', and '.join(clauses)}" if clauses else "no use of any concept was shown or ruled out"


def uses(results: Results) -> str:
    table = results["uses"].table
    unsettled = named(table.concept[table.used == "inconclusive"])
    return sentences(f"{_use(table)}.", unsettled and f"For {unsettled}, the test was inconclusive.")


def decodable_and_used(verdicts: pd.DataFrame) -> str:
    if decodable := named(verdicts.concept[verdicts.decodable == "yes"]):
        reading = f"A linear probe can read {decodable} out of it"
    elif (verdicts.decodable == "not run").all():
        reading = "It was not probed for any concept"
    else:
        reading = "No concept was read out of it"
    return f"{reading}; {_use(verdicts)}."


def _places(sites: Mapping[str, tuple[str, ...] | None], site_words: Mapping[str, str]) -> str:
    """`sites` has None for a concept that was not looked for."""
    clauses = []
    for concept, found in sites.items():
        if found:
            place = "found at " + listed((site_words.get(site, site) for site in found), most=_MOST_SITES_NAMED)
        elif found is None:
            place = "not looked for"
        else:
            place = "not found at any one site"
        clauses.append(f"{words(concept)} was {place}")
    return f"Inside the model, {'; '.join(clauses)}." if clauses else ""


def location(results: Results) -> str:
    found = results["location"]
    caution = "" if all(found.sites.values()) else "Not finding a concept does not show that it is unused."
    return sentences(_places(found.sites, found.site_words), caution)


def after_a_kick(results: Results) -> str:
    rows = results["behaviour"].where(metric="kick_response", k=1).set_index("predictor")
    own = rows.loc["model"]
    copy = rows.loc["copy"]
    if pd.isna(own.value):
        return "Its response to a kick is undefined."
    standing = compared(own, copy, "more than", "less than", "about the same as")
    return (
        f"One step after a kick, its prediction follows {number(own)} of the change. That is {standing} copying the "
        f"last position does ({copy.value:.2f})."
    )


def after_a_change(results: Results, kinds: tuple[str, ...]) -> str:
    found = []
    for kind in kinds:
        rows = results["behaviour"].where(metric=f"{kind}_response", predictor="model").dropna(subset="value")
        if len(rows):
            first = rows.iloc[0]
            last = rows.iloc[-1]
            found.append(
                f"When the {words(kind)} changes, its prediction follows {number(first)} of the true change at "
                f"k = {first.k}, and {number(last)} at k = {last.k}."
            )
    return sentences(*found) or "Its response to such a change is undefined."


def opening(verdicts: pd.DataFrame, results: Results) -> str:
    used = verdicts[verdicts.used == "yes"]
    sites = {row.concept: None if row.located == "not run" else row.sites for row in used.itertuples()}
    return sentences(
        _against_naive(results["accuracy"].table) if "accuracy" in results else "",
        _law(results.get("force law")),
        decodable_and_used(verdicts),
        _places(sites, results["location"].site_words if "location" in results else {}),
    )
