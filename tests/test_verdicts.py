"""The verdict table, and the benchmark that scores it."""

import pandas as pd
import pytest
from test_locate import known

import interp_physics as ip
from interp_physics.known.catalogue import CASES

TESTS = ["erasure", "steering", "alignment"]


def force_row(table):
    return table.set_index("concept").loc["force"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("late force", ["yes", ("late",), "found", "true law"]),
        ("pull of r^-1.5", ["yes", ("force",), "found", "another law"]),
        ("solver", ["yes", (), "not found", "true law"]),
        ("cubic with a carrier", ["no", (), "not found", "no law"]),
    ],
)
def test_behaviour_says_whether_and_interventions_where(name, expected):
    case = known(name)
    row = force_row(ip.judge(case.model, case.trajectories))
    assert row[["used", "sites", "located", "law"]].tolist() == expected
    assert set(row[["decodable", *TESTS]]) == {"not run"} and row.reason


def test_a_hidden_parameter_gets_a_row():
    case = known("parameter reader", "damped-pendulum")
    table = ip.judge(case.model, case.trajectories)
    assert table[["concept", "used", "sites"]].to_numpy().tolist() == [
        ["force", "yes", ("force",)],
        ["stiffness", "yes", ("parameter",)],
    ]


def test_too_few_trajectories_to_locate_still_get_a_verdict():
    case = known("late force")
    assert force_row(ip.judge(case.model, case.trajectories[:10]))[["used", "located"]].tolist() == ["yes", "not run"]


def without_behaviour(model, orbits, **options):
    return [
        ip.probe(model, orbits, targets=["force_vector", "kepler"]),
        ip.erase(model, orbits, concepts="force", rollouts=0, **options),
        ip.steer(model, orbits, concepts="force", **options),
        ip.align(model, orbits[:180], hypotheses="force", **options),
    ]


@pytest.mark.parametrize(("kind", "used", "test"), [("reader", "yes", "yes"), ("carrier", "inconclusive", "not found")])
def test_interventions_alone_never_say_no(kind, used, test):
    model = ip.planted(kind)
    orbits = model.world.sample(600, seed=3)
    results = without_behaviour(model, orbits)
    force, geometry = ip.verdicts(model.world, *results).to_dict("records")
    assert [force[column] for column in ("decodable", "used", "located", *TESTS)] == [
        "yes",
        used,
        "not run",
        *[test] * 3,
    ]
    assert [geometry[column] for column in ("used", *TESTS)] == ["not run"] * 4
    assert force_row(ip.verdicts(model.world, results[0], results[1], None, None)).used == "not run"
    if kind == "carrier":
        assert force_row(ip.verdicts(model.world, *results, law=ip.force_law(model, orbits))).used == "no"


def test_an_extrapolator_that_can_be_steered_is_not_said_to_use_the_force():
    case = known("cubic with a carrier")
    results = without_behaviour(case.model, case.trajectories, sites="middle")
    row = force_row(ip.verdicts(case.model.world, *results))
    assert [row.steering, row.used] == ["yes", "inconclusive"]
    assert results[2].history_gain["force"] > 0.75


def test_each_part_has_a_third_of_trained_models_and_shares_none():
    for cases in CASES.values():
        assert len(cases) >= 24 and 3 * sum(case.trained for case in cases) >= len(cases)
        assert len({case.world.name for case in cases}) >= 3
    tuning, held_out = ({(case.name, case.world) for case in cases} for cases in CASES.values())
    assert not tuning & held_out


def test_the_known_models_come_with_their_answers(monkeypatch):
    monkeypatch.setitem(CASES, "held-out", [case for case in CASES["tuning"] if case.name == "cubic with a carrier"])
    (cubic,) = ip.known_models()
    assert (cubic.used, cubic.sites, cubic.carriers, cubic.others) == ("no", (), ("middle",), ("head",))


def test_a_users_method_is_scored():
    methods = {
        "every site": lambda model, _: (True, model.probe_sites),
        "gives up": lambda model, _: model.require("attention", "It"),
        "table": lambda model, _: pd.DataFrame({"concept": ["force"], "used": ["no"], "law": ["no law"]}),
    }
    models = ["late force after a carrier", "three-point conic"]
    found = ip.benchmark(methods, part="tuning", models=models, seeds=[4])
    assert found.confusion.to_numpy().tolist() == [[1, 0, 0], [1, 0, 0], [0, 0, 1], [0, 0, 1], [0, 1, 0], [0, 1, 0]]
    shares = found.scores.set_index(["method", "measure"]).value
    assert shares["every site"].to_dict() == {
        "wrong": 0.5,
        "inconclusive": 0,
        "site named": 1,
        "carrier named": 1,
        "other site named": 1,
    }
    assert (shares["gives up", "inconclusive"], shares["table", "wrong law"], shares["table", "site named"]) == (
        1,
        0.5,
        0,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": lambda *_: 0.7}, 'must answer "yes", "no"'),
        ({"method": lambda *_: ("yes", ["lat"])}, "Unknown site 'lat'"),
        ({"method": "probe"}, "Unknown method 'probe'"),
        ({"part": "test"}, "Unknown part 'test'"),
        ({"models": "late"}, "Unknown model 'late'"),
        ({"models": []}, "No model was picked"),
        ({"seeds": 0}, "at least one seed"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ip.InputError, match=message):
        ip.benchmark(**{"part": "tuning", "models": "late force", "seeds": 1, **options})
