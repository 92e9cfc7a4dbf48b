"""Whether a model has a law, and which, on models whose answer is known."""

import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from torch import nn

import interp_physics as ip
from interp_physics import plotting
from interp_physics.analysis.law.stencils import stencil
from interp_physics.known import lawful, lawless
from interp_physics.known.kinds import KINDS, known_model
from interp_physics.known.worlds import DampedPendulum, MagneticField

KEPLER = ip.world("kepler", steps=60)
PENDULUM = DampedPendulum(steps=24)
HIDDEN = DampedPendulum(steps=24, stiffness=(2, 6))
FEW = {"queries": 300}


@pytest.fixture(scope="module")
def orbits():
    return KEPLER.sample(100, seed=1)


@pytest.fixture(scope="module")
def swings():
    return PENDULUM.sample(60, seed=1)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = nn.Parameter(torch.ones(()))
        self.site = nn.Identity()

    def forward(self, x):
        return self.function(self.site(x))


def stepping(world, force, dtype=torch.float32):
    """A model that adds `force` of the position and the velocity, times dt², to constant velocity."""
    return ip.wrap(lawful.OneStep(world, force).to(dtype), world, ["velocity"])


def assert_formula(law, expected, tolerance=0.02):
    assert list(law.formula) == list(expected)
    for name, text in expected.items():
        found = law.formula[name].as_coefficients_dict()
        true = sympy.sympify(text).as_coefficients_dict()
        assert found.keys() == true.keys(), law.formula
        assert [float(found[term]) for term in true] == pytest.approx(list(map(float, true.values())), rel=tolerance)


@pytest.mark.parametrize(
    ("kind", "instead"),
    [
        ("noisy true force", None),
        ("stronger force", None),
        ("noisy weaker force", None),
        ("last point", "copies the last point"),
        ("constant velocity", "repeats the last move"),
        ("cubic", "extrapolates a few points"),
        ("carried acceleration", "extrapolates a few points"),
        ("three-point conic", "extrapolates a few points"),
        ("long conic", "fits the long history"),
        ("copier", "copies an earlier pass"),
    ],
)
def test_the_verdict_and_what_a_lawless_model_does(kind, instead, orbits):
    law = ip.force_law(known_model(kind, KEPLER), orbits, **FEW)
    assert (law.verdict, law.instead) == (KINDS[kind].verdict, instead)
    assert bool(law.formula) == (instead is None)
    assert law.queries <= FEW["queries"]


def test_the_shipped_models(orbits):
    law = ip.force_law(ip.load("newtonian"), orbits, **FEW)
    assert law.verdict == "true law"
    assert_formula(law, {"x": "-x / r**3", "y": "-y / r**3"})
    for name in ("baseline", "enrichment", "kepler-best"):
        law = ip.force_law(ip.load(name), orbits, queries=150)
        assert (law.verdict, law.instead, law.formula) == ("no law", "fits the long history", {})


@pytest.mark.parametrize(
    ("world", "kind", "expected"),
    [
        (KEPLER, "pull of r^-1.5", {"x": "-x / r**(5/2)", "y": "-y / r**(5/2)"}),
        (ip.world("spring", steps=12), "true force", {"x": "-x", "y": "-y"}),
        (ip.world("uniform-field", steps=20), "true force", {"x": "0.05 - x / r**3", "y": "-y / r**3"}),
        (PENDULUM, "solver", {"angle": "-4 * sin(angle) - 0.3 * velocity_angle"}),
        (HIDDEN, "parameter reader", {"angle": "-stiffness * sin(angle) - 0.3 * velocity_angle"}),
        (MagneticField(steps=12), "true force", {"x": "1.5 * velocity_y", "y": "-1.5 * velocity_x"}),
        (MagneticField(steps=12, dt=0.5), "solver", {"x": "1.5 * velocity_y", "y": "-1.5 * velocity_x"}),
    ],
)
def test_the_formula(world, kind, expected):
    law = ip.force_law(known_model(kind, world), world.sample(60, seed=1), **FEW)
    assert law.verdict == KINDS[kind].verdict
    assert_formula(law, expected)


def test_the_intervals_of_a_free_exponent_hold_it(orbits):
    model = stepping(KEPLER, lawful.Jittered(lawful.Pull(-1.7), KEPLER, 0.03, seed=0))
    law = ip.force_law(model, orbits)
    exponent = law.row(metric="exponent", coordinate="x")
    coefficient = law.row(metric="coefficient", coordinate="x")
    assert exponent.low < -1.7 < exponent.high < exponent.low + 0.04
    assert coefficient.low < -1 < coefficient.high < coefficient.low + 0.02
    assert law.explained == pytest.approx(0.97, abs=0.01)


def test_the_range_ends_where_the_law_does(orbits):
    def fading(edge):
        return lambda x, v: lawful.Pull(-2)(x, v) * (x.norm(dim=-1, keepdim=True) < edge)

    for edge, verdict in [(2.1, "true law"), (1.2, "inconclusive")]:
        law = ip.force_law(stepping(KEPLER, fading(edge)), orbits, queries=600)
        radii = law.ranges.set_index("variable").loc["r"]
        assert law.verdict == verdict
        assert radii.start == radii.tested_start and radii.tested_stop > 2.5
        assert radii.stop == pytest.approx(edge, abs=0.1)


def test_units_origin_and_order_change_nothing(swings):
    class Scaled(DampedPendulum):
        def start(self, draw):
            start = super().start(draw)
            return {**start, "angle": 1e9 * (start["angle"] + 50), "velocity_angle": 1e9 * start["velocity_angle"]}

        def acceleration(self, q):
            return [-1e9 * q["stiffness"] * (q["angle"] / 1e9 - 50).sin() - self.damping * q["velocity_angle"]]

    world = Scaled(steps=24)
    model = stepping(PENDULUM, lambda x, v: -3 * x.sin(), torch.float64)
    scaled = stepping(world, lambda x, v: -3e9 * (x / 1e9 - 50).sin(), torch.float64)
    law = ip.force_law(model, swings, **FEW)
    other = ip.force_law(scaled, world.sample(60, seed=1), **FEW)
    pd.testing.assert_frame_equal(law.table, ip.force_law(model, swings[torch.arange(59, -1, -1)], **FEW).table)
    assert law.verdict == other.verdict == "another law"
    errors = [found.where(metric="error").value.tolist() for found in (law, other)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)
    assert float(other.formula["angle"].subs("angle", 51e9)) == pytest.approx(-3e9 * np.sin(1), rel=1e-3)


def test_recordings_need_no_simulator(swings):
    data = ip.from_arrays({"x": swings.positions[..., 0]}, dt=PENDULUM.dt)
    law = ip.force_law(stepping(data.world, lambda x, v: -4 * x.sin()), data, **FEW)
    assert law.verdict == "a law" and law.accelerations.true.isna().all()
    assert_formula(law, {"x": "-4 * sin(x)"})
    for weights in ([3, -3, 1], [1, 1, -1], [1]):
        assert (
            ip.force_law(ip.wrap(lawless.Filter(data.world, weights), data.world, ["moves"]), data).verdict == "no law"
        )


def test_a_first_order_recording():
    data = ip.from_arrays({"x": np.linspace(1, 3, 20)[:, None] * 0.95 ** np.arange(20)}, dt=0.5)
    law = ip.force_law(ip.wrap(Function(lambda x: 0.95 * x), data.world, ["site"]), data, **FEW)
    assert (law.verdict, law.order) == ("a law", 1)
    assert_formula(law, {"x": f"{np.log(0.95) / 0.5} * x"}, 0.001)


def assert_inconclusive(model, data, reason):
    law = ip.force_law(model, data, queries=150)
    assert law.verdict == "inconclusive" and reason in law.reason and not law.formula


def test_straight_paths_show_no_law_either_way():
    world = ip.world("balls", steps=12)
    assert_inconclusive(known_model("constant velocity", world), world.sample(20), "straight")


def test_predictions_that_are_not_finite(swings):
    module = Function(lambda x: x)
    model = ip.wrap(module, PENDULUM, ["site"])
    module.function = torch.log
    assert_inconclusive(model, swings, "not finite")


def test_a_force_that_float32_cannot_hold():
    world = DampedPendulum(steps=24, dt=0.01)
    starts = torch.tensor([[3000 + 0.2 * row, 1, 4] for row in range(30)], dtype=torch.float64)
    model = stepping(world, lambda x, v: -4 * x.sin() - 0.3 * v)
    assert_inconclusive(model, world.trajectories(world.states_from(starts, 23)), "rounding")


def test_a_users_terms_and_regressor(swings):
    model = stepping(PENDULUM, lambda x, v: -3 * (2.5 * x).tanh())
    law = ip.force_law(model, swings, terms=["tanh(steepness * angle)"], guesses={"steepness": 1}, **FEW)
    assert [law.row(metric=name).value for name in ("coefficient", "steepness")] == pytest.approx([-3, 2.5], rel=1e-3)

    def regressor(table, acceleration):
        assert np.allclose(acceleration, -3 * np.tanh(2.5 * table.angle), atol=1e-3)
        return "7 * tanh(5 * angle / 2) + velocity_angle"

    assert_formula(ip.force_law(model, swings, regressor=regressor, **FEW), {"angle": "-3 * tanh(5 * angle / 2)"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": 10}, "queries must be a whole number from 150"),
        ({"terms": ["sin(theta)"]}, "holds theta. A formula may hold angle, velocity_angle"),
        ({"terms": ["sine(angle)"]}, "holds sine"),
        ({"terms": ["angle +"]}, "Cannot read the term"),
        ({"regressor": "pysr"}, "A regressor is a function"),
    ],
)
def test_bad_options(options, message, swings):
    with pytest.raises(ip.InputError, match=message):
        ip.force_law(stepping(PENDULUM, lambda x, v: -x), swings, **options)


def test_the_accelerations_and_their_plots(orbits, swings):
    three = ip.world("three-bodies", steps=8)
    cases = [(KEPLER, orbits), (PENDULUM, swings), (three, three.sample(20))]
    for world, data in cases:
        law = ip.force_law(known_model("constant velocity", world), data, queries=150)
        assert law.accelerations.implied.abs().max() < 1e-3 < law.accelerations.true.abs().median()
        for show in ("field", "error"):
            _, (ax,) = plotting.figure()
            assert law.plot(ax, show).has_data()
    field = ip.force_law(known_model("solver", PENDULUM), swings, queries=150).accelerations
    assert np.allclose(field.implied, field.true, atol=1e-3)
    assert np.allclose(field.true, -4 * np.sin(field.position) - 0.3 * field.velocity, atol=0.03)


def test_the_exact_stencil_is_of_sixth_order():
    def miss(dt):
        points = torch.tensor([-dt, 0, dt], dtype=torch.float64).exp()[:, None, None]
        read = stencil("exact", points, dt, lambda x, v, t: (x + v) / 2)
        return float((read.implied - read.mean(lambda x, v, t: x)).abs())

    assert miss(0.4) / miss(0.2) > 30


@pytest.mark.parametrize("world", [KEPLER, PENDULUM, ip.world("balls", steps=8, gravity=5, elasticity=0.8)], ids=str)
def test_a_world_runs_both_ways(world):
    data = world.sample(20)
    forwards = world.states_from(data.state[:, 2].double(), 2)
    backwards = world.states_from(data.state[:, 4].double(), -2).flip(1)
    for states in (forwards, backwards):
        errors = (world.positions(world.observe(states)) - data.positions[:, 2:5]).abs().amax(1)
        assert errors.median() < 1e-4 and errors.quantile(0.9) < 0.2 * data.positions.diff(dim=1).abs().mean()


def test_a_motion_that_blows_up_is_nan_from_there_on():
    class Runaway(ip.System):
        coordinates = ("x",)

        def start(self, draw):
            return {"x": 0, "velocity_x": 0}

        def acceleration(self, q):
            return [q["velocity_x"] ** 2]

    states = Runaway().states_from(torch.tensor([[0, 4.0], [0, 0.1]], dtype=torch.float64), 4)
    assert states.isnan().any(-1).tolist() == [[False, False, False, True, True], [False] * 5]


@pytest.mark.parametrize(
    ("kind", "used"), [("parameter reader", "yes"), ("mean parameter", "no"), ("cubic", "inconclusive")]
)
def test_the_use_of_a_hidden_parameter(kind, used):
    found = ip.uses(known_model(kind, HIDDEN), HIDDEN.sample(60), concepts="stiffness", **FEW)
    assert found.row(concept="stiffness").used == used


def test_the_use_of_geometry_and_velocity(orbits):
    expected = {
        "true force": {"force": "yes", "geometry": "no", "velocity": "yes", "sun_mass": "not tested"},
        "long conic": {"force": "no", "geometry": "yes"},
        "last point": {"geometry": "no", "velocity": "no"},
    }
    for kind, answers in expected.items():
        table = ip.uses(known_model(kind, KEPLER), orbits, concepts=list(answers), **FEW).table
        assert dict(zip(table.concept, table.used, strict=True)) == answers


def test_gravity_between_bounces():
    world = ip.world("balls", steps=16, gravity=(2, 10), elasticity=(0.7, 1))
    data = world.sample(60)
    law = ip.force_law(known_model("parameter reader", world), data, queries=400)
    assert law.verdict == "true law" and law.formula["x_1"] == 0
    assert float(law.formula["y_1"].coeff("gravity")) == pytest.approx(-1, rel=0.02)
    assert ip.uses(known_model("constant velocity", world), data, concepts="elasticity").table.used.tolist() == ["no"]
