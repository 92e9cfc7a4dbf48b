"""Where a concept is held, on models that keep it in a known place."""

from functools import cache

import pandas as pd
import pytest
import torch
from test_analyses import FORCE_IS_USED

import interp_physics as ip
from interp_physics.analysis.law.uses import Uses
from interp_physics.known import builders
from interp_physics.known.cases import Case
from interp_physics.known.catalogue import CASES
from interp_physics.known.codes import LogAndDirection
from interp_physics.known.kinds import known_model
from interp_physics.known.worlds import DampedPendulum


@cache
def known(name, world=None):
    return next(case for case in CASES["tuning"] if case.name == name and world in (None, case.world.name)).build(0)


def force_in(model, trajectories, **options):
    return ip.locate(model, trajectories, **{"concepts": "force", "uses": FORCE_IS_USED, **options})


def findings(result):
    return dict(zip(result.table.site, result.table.finding, strict=True))


@pytest.mark.parametrize(
    ("name", "world"),
    [
        ("log-polar force", None),
        ("log-polar force in a stream", None),
        ("late force after a carrier", None),
        ("late force after asinh positions", None),
        ("pull of r^-1.5", None),
        ("parameter in a stream", "damped-pendulum"),
        ("parameter in a stream", "cantilever"),
    ],
)
def test_the_known_site_is_named_and_no_other(name, world):
    case = known(name, world)
    assert force_in(case.model, case.trajectories).sites == {"force": case.sites}


def test_positions_and_an_unread_carrier_move_the_prediction_but_compute_nothing():
    case = known("late force after a carrier")
    result = force_in(case.model, case.trajectories)
    values = result.table.pivot_table("value", "site", "metric")
    assert values.moved.min() > 10
    assert values.computed[["hook_input", "early", "middle", "late"]].tolist() == pytest.approx([0, 0, 0, 1], abs=0.01)
    assert findings(result) == dict.fromkeys(["hook_input", "early", "middle"], "positions only") | {
        "late": "holds it",
        "head": "output",
    }


def test_a_log_polar_code_has_the_share_that_calculus_gives():
    """With u = δz/z, F''/F is ¾u² + 1½uū + 3¾ū², of which the logarithm's own curvature is ½u² + 1½ū²."""
    case = known("log-polar force")
    computed = force_in(case.model, case.trajectories, pairs=400).row(site="code", metric="computed")
    assert computed.value == pytest.approx((3 / 8 + 45 / 8) / (9 / 16 + 36 / 16 + 225 / 16), abs=0.05)


def test_a_folded_force_is_named_only_if_nothing_holds_it_apart_and_the_output_never():
    case = known("folded force")
    named = [force_in(case.model, case.trajectories, sites=sites).sites["force"] for sites in (None, "middle", "head")]
    assert named == [("early",), ("middle",), ()]


def test_a_code_whose_mean_overshoots():
    case = Case("", DampedPendulum(), "true law", "early middle head", builders.in_stream(LogAndDirection())).build(0)
    result = force_in(case.model, case.trajectories)
    assert result.sites["force"] == ("middle",) and findings(result)["middle"] == "encoded"


def test_a_linear_force_beside_positions_is_not_found_and_says_why():
    case = known("linear force in a stream")
    result = force_in(case.model, case.trajectories)
    assert result.sites["force"] == () and "linear in the state" in result.notes[0]


def test_a_model_that_adds_no_acceleration_has_nothing_to_find():
    model = known_model("constant velocity", DampedPendulum())
    result = force_in(model, model.world.sample(30))
    assert set(findings(result).values()) == {"not found"} and "same at every step" in repr(result)


@pytest.mark.parametrize(("used", "finding"), [("no", "not used"), ("inconclusive", "unconfirmed")])
def test_nothing_is_named_without_behaviour(used, finding):
    case = known("log-polar force")
    result = force_in(case.model, case.trajectories, uses=Uses(pd.DataFrame({"concept": ["force"], "used": [used]})))
    assert result.sites["force"] == () and findings(result)["code"] == finding


def test_a_recording_with_a_hidden_parameter_and_a_meaningless_column():
    case = known("parameter in a stream", "damped-pendulum")
    columns = {
        "angle": case.trajectories.positions[..., 0],
        "stiffness": case.trajectories.quantities["stiffness"][:, 0],
        "noise": torch.rand(len(case.trajectories), generator=torch.Generator().manual_seed(0)),
    }
    recorded = ip.from_arrays({name: values.numpy() for name, values in columns.items()}, coordinates=["angle"], dt=0.1)
    model = ip.wrap(case.model.module, recorded.world, ["estimate", "middle", "late", "head"], context=16)
    assert ip.locate(model, recorded).sites == {"force": ("late",), "stiffness": ("estimate", "middle"), "noise": ()}

    steered = ip.steer(model, recorded, sites="middle").where(condition="trained").set_index("concept")
    assert steered.expected.to_dict() == {"stiffness": "fit", "noise": "unknown"}
    assert steered.gain["stiffness"] == pytest.approx(1, abs=0.15) and steered.gain.isna()["noise"]
    with pytest.raises(ip.Unsupported, match="what a swap of noise would do"):
        ip.align(model, recorded, concepts="noise")


@pytest.fixture(scope="module")
def labelled():
    orbits = ip.planted("reader").world.sample(300)
    return orbits.with_quantities(mine=1e20 * (orbits.quantities["force_x"].double() + 5))


def test_a_users_label_in_any_units(labelled):
    reader, carrier = ip.planted("reader"), ip.planted("carrier")
    options = {"concepts": "mine", "sites": "hook_resid_post"}
    assert [ip.locate(model, labelled, **options).sites["mine"] for model in (reader, carrier)] == [
        ("hook_resid_post",),
        (),
    ]
    left = ip.erase(reader, labelled, rollouts=0, **options).where(metric="r2").set_index("erased").value
    assert left["nothing"] > 0.9 > 0.1 > left["concept"]
    assert ip.align(reader, labelled[:90], concepts="mine").row(condition="aligned").score > 0.7


def test_erasers_directions_and_subspaces_work_as_hooks(labelled):
    model, site = ip.planted("reader"), "hook_resid_post"
    x = labelled.observations[:, 50:58]
    squared_step = model.world.dt**2

    def moved(hook):
        return (model.run_with_hooks(x, fwd_hooks=[(site, hook)]) - model(x))[:, -1]

    direction = ip.steer(model, labelled, concepts="force", sites=site).directions["force", site]
    pushed = moved(direction.hook([0.5, -1.0])) / squared_step
    torch.testing.assert_close(pushed, torch.tensor([0.5, -1.0]).expand_as(pushed), atol=0.02, rtol=0)
    with pytest.raises(ip.InputError, match="a number for each of"):
        direction.hook(1.0)

    force = labelled.stack(("force_x", "force_y"))[:, 57].float()
    subspace = ip.align(model, labelled[:120], hypotheses="force", sites=site).subspaces["force", site]
    swapped = moved(subspace.hook(model.run_with_cache(x.flip(0))[1][site])) / squared_step
    assert (swapped - (force.flip(0) - force)).norm(dim=-1).median() < 0.2 * force.norm(dim=-1).median()

    eraser = ip.erase(model, labelled, concepts="force", sites=site, rollouts=0).erasers["force", site]
    once = eraser(model.run_with_cache(x)[1][site])
    torch.testing.assert_close(eraser(once), once, atol=1e-4, rtol=0)
    assert moved(eraser).norm(dim=-1).median() > 0.1 * squared_step * force.norm(dim=-1).median()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concepts": "forse"}, "Unknown concept 'forse'. The nearest are: force"),
        ({"concepts": []}, "No concept was picked"),
        ({"concepts": "sun_mass"}, "is the same in all these trajectories"),
        ({"pairs": 5}, "pairs must be a whole number from 30"),
        ({"uses": "yes"}, "must be the result of `ip.uses`"),
    ],
)
def test_bad_input(options, message, labelled):
    with pytest.raises(ip.InputError, match=message):
        ip.locate(ip.planted("reader"), labelled, **options)
