"""The sentence that opens each section of a page: right where the answer is known, and silent where it is not."""

import math

import pandas as pd
import pytest

import interp_physics as ip
from interp_physics.analysis.behaviour.accuracy import Accuracy
from interp_physics.analysis.core.result import in_words
from interp_physics.report import drift_answers, explain_answers, inside_answers, study_answers

SITE = "hook_resid_post"


def interval(low, high):
    return pd.Series({"value": (low + high) / 2, "low": low, "high": high})


@pytest.mark.parametrize(("kind", "uses_force"), [("reader", True), ("carrier", False)])
def test_only_a_model_that_reads_the_force_is_said_to_need_it(kind, uses_force):
    model = ip.planted(kind)
    orbits = model.world.sample(200)
    options = {"concepts": "force", "sites": SITE}
    said = [
        inside_answers.ablation(ip.ablate(model, orbits, sites="gnn")),
        inside_answers.erasure(ip.erase(model, orbits, rollouts=0, **options)),
        inside_answers.steering(ip.steer(model, orbits, **options)),
    ]
    claims = ["It relies on GNN output", "Erasing force (at stream after layer 0)", "Pushing force (at stream after"]
    assert [text.startswith(claim) for text, claim in zip(said, claims, strict=True)] == [uses_force] * 3


@pytest.mark.parametrize(
    ("benefit", "reliance", "said"),
    [
        ((0.1, 0.3), (5, 9), "gains by its GNN: it predicts better"),
        ((-0.4, -0.2), (5, 9), "predicts worse"),
        ((-0.1, 0.3), (5, 9), "cannot tell whether it gains"),
        ((math.nan, math.nan), (5, 9), "cannot tell whether it gains"),
        ((-0.02, 0.03), (5, 9), "used, but redundant"),
        ((-0.02, 0.03), (0, 0.01), "is ignored"),
        ((-0.02, 0.03), (0, 0.2), "cannot tell whether that is ignored or redundant"),
    ],
)
def test_an_injection_is_judged_by_whole_intervals(benefit, reliance, said):
    assert said in inside_answers.role_of_gnn(interval(*benefit), interval(*reliance))


@pytest.mark.parametrize(
    ("own", "said"), [((1, 2), "better than"), ((1, 5), "about as well as"), ((7, 8), "worse than")]
)
def test_a_model_beats_a_naive_rule_only_if_their_intervals_are_apart(own, said):
    rows = pd.DataFrame({"model": interval(*own), "copy": interval(4, 6), "parroting": interval(20, 30)}).T
    result = Accuracy(rows.rename_axis("predictor").reset_index().assign(metric="distance"))
    assert f"{said} copying the last position" in explain_answers.accuracy({"accuracy": result})


def test_a_study_names_a_winner_only_if_its_interval_is_clear_of_the_others():
    rows = pd.DataFrame({"a": interval(1, 3), "b": interval(2.5, 4), "c": interval(5, 6)}).T
    assert study_answers.lowest(rows, "error").endswith("for a, but its interval meets that of b.")
    assert "clearly that of a" in study_answers.lowest(rows.drop("b"), "error")


def test_a_benefit_too_small_to_matter_is_not_called_one():
    rows = pd.DataFrame({"a": interval(0.001, 0.003), "b": interval(0.2, 0.3)}).T.rename_axis("variant").reset_index()
    said = study_answers.benefits(rows.assign(metric="benefit"))
    assert said == "With a, the loss is within 5% of the baseline's. With b, the loss is below the baseline's."


def test_a_law_that_only_some_seeds_follow_is_said_to_be_so():
    table = pd.DataFrame({"variant": [*"aabbcc"], "verdict": ["true law"] * 3 + ["no law"] * 3})
    assert study_answers.laws(table) == "Yes: a. In some seeds only: b."
    assert study_answers.laws(table[2:]) == "In some seeds only: b."


def test_a_drift_within_the_intervals_is_called_so():
    ends = {
        ("a", 1): (0.4, 0.6),
        ("a", 9): (-0.1, 0.1),
        ("a, untrained", 1): (0, 0.8),
        ("a, untrained", 9): (-0.2, 0.2),
    }
    table = pd.DataFrame({key: interval(*pair) for key, pair in ends.items()}).T.rename_axis(["series", "context"])
    said = drift_answers.trend(
        table.reset_index().assign(variant="a", metric="m"), "context", "m", "ΔN", "from {} to {}"
    )
    assert said == "From 1 to 9, ΔN falls by 0.5 for a and falls by 0.4 for a untrained (within the intervals)."


def test_names_that_would_read_alike_are_left_as_they_are():
    table = pd.DataFrame({"target": ["a_b", "a b"], "site": ["blocks.0.hook_unknown", "gnn"]})
    assert in_words(table, {}).to_numpy().tolist() == [["a_b", "blocks.0.hook_unknown"], ["a b", "GNN output"]]
