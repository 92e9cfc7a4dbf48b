"""What an explanation found, in a few plain sentences. Each claim is made only where its interval supports it."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from interp_physics.report.page import listed

_MOST_SITES_NAMED = 3
_NAIVE = {"copy": "copying the last position", "parroting": "copying an earlier stretch"}


def _accuracy(table: pd.DataFrame) -> str:
    rows = table[table.metric == "distance"].set_index("predictor")
    own, others = rows.loc["model"], rows.drop("model")
    name = others.value.idxmin()
    best = others.loc[name]
    rival = f"{_NAIVE.get(name, name)}, the best of {len(others)} rules that know no physics"
    if not best.value > 0:
        return f"The next step is predicted exactly by {rival}; the model's error is {own.value:.2g}."
    ratio = f"its error is {own.value / best.value:.2g} times as large"
    if own.high < best.low:
        return f"The model predicts the next step better than {rival}: {ratio}."
    if own.low > best.high:
        return f"The model predicts the next step worse than {rival}: {ratio}."
    return f"The model predicts the next step about as well as {rival}."


def _law(law: Any) -> str:
    if law is None:
        return "Whether it follows a law of motion was not tested."
    instead = f": instead, it {law.instead}" if law.instead else ""
    return {
        "true law": "Just after a sudden kick, it follows the world's true law of motion.",
        "another law": "Just after a sudden kick, it follows a law of motion that is not the world's.",
        "a law": "When its last point is moved, it follows a law of motion.",
        "no law": f"Just after a sudden kick, it follows no law of motion{instead}.",
    }.get(law.verdict, f"The test for a law of motion was inconclusive. {law.reason}")


def _decodable_and_used(verdicts: pd.DataFrame) -> str:
    def concepts(column: str, answer: str) -> list[str]:
        return verdicts.concept[verdicts[column] == answer].tolist()

    decodable = concepts("decodable", "yes")
    if decodable:
        reading = f"A linear probe can read {listed(decodable)} out of it"
    elif len(concepts("decodable", "not run")) == len(verdicts):
        reading = "It was not probed for any concept"
    else:
        reading = "No concept was read out of it"
    clauses = []
    if used := concepts("used", "yes"):
        clauses.append(f"use {listed(used)}")
    if unused := concepts("used", "no"):
        clauses.append(f"do not use {listed(unused, 'or')}")
    behaviour = f"its predictions {', and '.join(clauses)}" if clauses else "no use of any was shown or ruled out"
    return f"{reading}; {behaviour}."


def _places(verdicts: pd.DataFrame) -> str:
    clauses = []
    for row in verdicts[verdicts.used == "yes"].itertuples():
        concept = row.concept.replace("_", " ")
        if row.sites:
            more = len(row.sites) - _MOST_SITES_NAMED
            sites = ", ".join(row.sites[:_MOST_SITES_NAMED]) + (f" and {more} more" if more > 0 else "")
            clauses.append(f"{concept} was found at {sites}")
        else:
            clauses.append(
                f"{concept} was {'not looked for' if row.located == 'not run' else 'not found at any one site'}"
            )
    return f"Inside the model, {'; '.join(clauses)}." if clauses else ""


def opening(verdicts: pd.DataFrame, results: Mapping[str, Any]) -> str:
    sentences = [_law(results.get("force law")), _decodable_and_used(verdicts), _places(verdicts)]
    if "accuracy" in results:
        sentences.insert(0, _accuracy(results["accuracy"].table))
    return " ".join(filter(None, sentences))
