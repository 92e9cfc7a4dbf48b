"""First-order, driven and turning worlds, on models whose answer is known."""

import math
from pathlib import Path

import numpy as np
import pytest
import scipy.integrate
import sympy
import torch
from torch import nn
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.known.parts import delayed

LORENZ = ip.world(f"{Path(__file__).parents[1]}/examples/lorenz.py:Lorenz", steps=24)


class Driven(ip.System):
    coordinates = ("x",)
    driven = True
    steps: int = 30
    spring: float = 2.0

    def start(self, draw):
        return {"x": draw(-1, 1), "velocity_x": draw(-1, 1), "time": draw(0, 2)}

    def acceleration(self, q):
        return [1.5 * (2.3 * q["time"]).cos() - self.spring * q["x"]]


class Rotor(ip.System):
    coordinates = ("theta",)
    angles = ("theta",)
    steps: int = 30
    speed: float = 6.0

    def start(self, draw):
        return {"theta": 0, "velocity_theta": draw(-self.speed, self.speed)}

    def acceleration(self, q):
        return [-4 * q["theta"].sin()]


class Decay(ip.Flow):
    coordinates = ("x",)
    parameters = ("rate",)
    steps: int = 16

    def start(self, draw):
        return {"x": draw(1, 3), "rate": draw(0.3, 0.9)}

    def velocity(self, q):
        return [-q["rate"] * q["x"]]


class Rule(nn.Module):
    def __init__(self, rule):
        super().__init__()
        self.rule = rule
        self.weight = nn.Parameter(torch.ones((), dtype=torch.float64))
        self.site = nn.Identity()

    def forward(self, x):
        return self.rule(self.site(x))


def model_of(world, rule):
    return ip.wrap(Rule(rule), world, ["site"])


def law_of(world, rule):
    return ip.force_law(model_of(world, rule), world.sample(60, seed=1), queries=250)


def assert_formula(law, **expected):
    for name, text in expected.items():
        found = law.formula[name]
        rounded = found.xreplace(
            {number: sympy.Rational(f"{float(number):.3g}") for number in found.atoms(sympy.Float)}
        )
        assert rounded == sympy.sympify(text, rational=True), law.formula


def runge_kutta(slope, x, dt):
    first = slope(x)
    second = slope(x + dt / 2 * first)
    third = slope(x + dt / 2 * second)
    return x + dt / 6 * (first + 2 * second + 2 * third + slope(x + dt * third))


def test_samples_match_an_independent_solver():
    def lorenz(time, state):
        x, y, z = state
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    def driven(time, state):
        return [state[1], 1.5 * math.cos(2.3 * state[2]) - 2 * state[0], 1]

    for world, slope in [(LORENZ, lorenz), (Driven(), driven)]:
        states = world.sample(1).state[0].numpy()
        times = world.dt * np.arange(world.steps)
        solved = scipy.integrate.solve_ivp(slope, times[[0, -1]], states[0], "DOP853", times, rtol=1e-11, atol=1e-11)
        np.testing.assert_allclose(states, solved.y.T, atol=1e-5)


@pytest.mark.parametrize(
    ("rule", "verdict", "instead"),
    [
        (lambda x: runge_kutta(LORENZ.law_at, x, LORENZ.dt), "true law", None),
        (lambda x: 0.1 * x + 5, "no law", "does not set out"),
        (lambda x: x, "no law", "copies the last point"),
        (lambda x: 2 * x - delayed(x), "no law", "repeats the last move"),
        (lambda x: 4 * x - 6 * delayed(x) + 4 * delayed(x, 2) - delayed(x, 3), "no law", "extrapolates a few"),
        (lambda x: x + 3 * delayed(x) - 5 * delayed(x, 2) + 2 * delayed(x, 3), "no law", "extrapolates a few"),
    ],
    ids=["solver", "nearly constant", "copy", "constant velocity", "cubic", "carried velocity"],
)
def test_the_verdict_in_a_first_order_world(rule, verdict, instead):
    law = law_of(LORENZ, rule)
    assert (law.verdict, law.order) == (verdict, 1), law.reason
    assert (law.instead or "").startswith(instead or "") and bool(law.formula) == (instead is None)
    if law.formula:
        assert_formula(law, x="10*y - 10*x", y="28*x - x*z - y", z="x*y - 2.67*z")


def test_a_first_order_law_is_the_use_of_velocity_and_of_its_parameter():
    world = Decay()
    data = world.sample(80)

    def reader(x):
        return x * (delayed(x) / delayed(x, 2))

    table = ip.judge(model_of(world, reader), data).set_index("concept")
    assert table.used.to_dict() == {"velocity": "yes", "rate": "yes"} and table.law["velocity"] == "true law"
    mean_rate = model_of(world, lambda x: x * math.exp(-0.6 * world.dt))
    assert ip.uses(mean_rate, data, concepts="rate").table.used.tolist() == ["no"]
    assert ip.force_law(mean_rate, data, queries=250).verdict != "true law"
    too_fast = law_of(world, lambda x: x * (1 - 2 * world.dt))
    assert too_fast.verdict == "another law"


class Stepper(Rule):
    def __init__(self):
        super().__init__(None)
        self.velocity = nn.Identity()
        self.unread = nn.Identity()
        self.output = nn.Identity()

    def forward(self, x):
        x = self.site(x)
        self.unread(LORENZ.law_at(x))
        return self.output(x + LORENZ.dt * self.velocity(LORENZ.law_at(x)))


def test_the_site_of_a_first_order_law_is_named_and_no_other():
    model = ip.wrap(Stepper(), LORENZ, ["site", "unread", "velocity", "output"])
    assert ip.locate(model, LORENZ.sample(200), pairs=30).sites == {"velocity": ("velocity",)}


def test_twins_and_kicks_of_a_flow_move_the_position_by_half_a_move():
    pair = ip.twins(Decay().sample(5), step=7)
    gap = (pair.twin.positions - pair.original.positions)[..., 0]
    velocity = pair.original.quantities["velocity_x"]
    assert not gap[:, :8].any()
    assert_close(gap[:, 8].abs(), 0.5 * Decay().dt * velocity[:, 8].abs(), rtol=1e-3, atol=0)
    kicked = Decay(kicks=3).sample(5)
    decays = kicked.state[:, 1:, 0] / kicked.state[:, :-1, 0] * (Decay().dt * kicked.state[:, 1:, 1]).exp()
    assert ((decays - 1).abs() > 1e-6).sum(1).tolist() == [3] * 5


def stepping(world, force):
    def rule(seen):
        x, time = seen[..., :1], seen[..., -1:]
        return 2 * x - delayed(x) + world.dt**2 * force(x, time)

    return rule


@pytest.mark.parametrize("spring", [2, 0])
def test_the_verdict_in_a_driven_world(spring):
    world = Driven(spring=spring)
    law = law_of(world, stepping(world, lambda x, time: 1.5 * (2.3 * time).cos() - spring * x))
    assert law.verdict == "true law"
    assert_formula(law, x=f"1.5*cos(2.3*time) - {spring}*x")
    late = law_of(world, stepping(world, lambda x, time: 1.5 * (2.3 * time - 1).cos() - spring * x))
    assert late.verdict == "another law"
    carried = stepping(world, lambda x, _: (delayed(x) - 2 * delayed(x, 2) + delayed(x, 3)) / world.dt**2)
    assert law_of(world, carried).verdict == "no law"


def test_the_clock_goes_on_in_a_rollout():
    world = Driven()
    model = model_of(world, stepping(world, lambda x, time: 1.5 * (2.3 * time).cos() - 2 * x))
    assert ip.evaluate(model, world.sample(10)).rollout_error < 0.005


@pytest.mark.parametrize("speed", [6, 0.2])
def test_an_angle_may_turn_over_or_hardly_swing_and_an_answer_may_wrap(speed):
    world = Rotor(speed=speed)
    unwrapped = stepping(world, lambda theta, _: -4 * theta.sin())
    law = law_of(world, lambda theta: (unwrapped(theta) + math.pi) % math.tau - math.pi)
    assert law.verdict == "true law"
    assert_formula(law, theta="-4*sin(theta)")


def test_a_model_reads_an_angles_sine_and_cosine(build):
    model = build(Rotor(), context=5)
    with torch.no_grad():
        model.embed.weight[:, 0] = 0
    theta = Rotor().sample(3).observations[:, :5]
    assert_close(model(theta + math.tau), model(theta), atol=1e-4, rtol=0)
    assert not torch.allclose(model(theta + 1), model(theta), atol=1e-2)


def test_steps_too_short_to_tell_are_not_taken_for_no_law():
    world = LORENZ.replace(dt=1e-5)
    law = law_of(world, lambda x: x + world.dt * world.law_at(x))
    assert law.verdict == "inconclusive" and "too short" in law.reason


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"angles": ("phi",)}, "none of its coordinates"),
        ({"angles": "theta"}, "tuples of names"),
        ({"bodies": 2}, "cannot share 1 coordinates among 2"),
        ({"bodies": (("a",), ("b", "c"))}, "equally many coordinates"),
        ({"parameters": ("time",), "driven": True}, "'time' twice"),
        ({"hidden_from_graph": ("mass",)}, "none of its parameters"),
        ({"acceleration": lambda self, q: [q["time"]]}, "driven = True"),
    ],
)
def test_a_wrong_declaration_is_named(declared, message):
    with pytest.raises(ip.InputError, match=message):
        type("Wrong", (Rotor,), {"__module__": __name__, **declared})().sample(1)
