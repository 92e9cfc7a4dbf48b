"""The integrated worlds, against SciPy and formulas written apart from them."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.worlds.ode.system import System


def towards(points, masses, r, exponent=-2.0, softening=0.0):
    offsets = np.array(points, dtype=float) - r
    return (np.array(masses) * ((offsets**2).sum(1) + softening**2) ** ((exponent - 1) / 2)) @ offsets


LAWS = {
    "power-law": lambda r: towards([[0, 0]], [1], r, -1.5),
    "spring": lambda r: -r,
    "uniform-field": lambda r: towards([[0, 0]], [1], r) + np.array([0.05, 0]),
    "two-suns": lambda r: towards([[-0.25, 0], [0.25, 0]], [0.5, 0.5], r),
    "three-bodies": lambda r: np.ravel(
        [towards(r.reshape(3, 2), [0.5, 0.3, 0.2], p, -2, 0.2) for p in r.reshape(3, 2)]
    ),
}


@pytest.fixture(scope="module", params=LAWS)
def sampled(request):
    return LAWS[request.param], ip.world(request.param, steps=33).sample(40, dtype=torch.float64)


def test_it_agrees_with_an_independent_integrator(sampled):
    (law, orbits), size = sampled, sampled[1].world.d_observation
    times = np.arange(orbits.steps) * orbits.world.dt
    for states in orbits.state[:4, :, : 2 * size].numpy():
        options = {"t_eval": times, "method": "DOP853", "rtol": 1e-11, "atol": 1e-11}
        path = solve_ivp(lambda _, y: [*y[size:], *law(y[:size])], times[[0, -1]], states[0], **options).y.T
        np.testing.assert_allclose(states, path, atol=1e-5)


def test_quantities_and_graph_hold_the_force_and_energy_is_kept(sampled):
    (law, orbits), world = sampled, sampled[1].world
    force, energy = orbits.stack(world.group("force_vector"))[:, 7], orbits.quantities["energy"]
    np.testing.assert_allclose(force, [law(r) for r in orbits.positions[:, 7].numpy()], atol=1e-12)
    on_nodes = world.graph_targets(world.nodes(orbits.observations[:, 7], orbits.graph[:, 7]), None)[0]
    assert_close(on_nodes[:, : world.bodies].flatten(1), force)
    assert_close(world.nodes(orbits.observations, None), world.nodes(orbits.observations, orbits.graph))
    assert (energy - energy[:, :1]).abs().max() < 1e-6 < energy.std()


def test_twins_part_in_one_respect(sampled):
    orbits, velocity = sampled[1], sampled[1].world.group("velocity")
    kicked, heavier = (ip.twins(orbits, kind, step=30).twin for kind in ("kick", "mass"))
    for twin in (kicked, heavier):
        assert torch.equal(twin.positions[:, :31], orbits.positions[:, :31])
        assert (twin.positions[:, 31] != orbits.positions[:, 31]).any(1).all()
    before, after = orbits.stack(velocity)[:, 30], kicked.stack(velocity)[:, 30]
    assert_close((after - before).norm(dim=1), 0.2 * before.norm(dim=1))
    assert set(heavier.quantities["mass"][:, 30].tolist()) == {0.8, 1.25}


def test_gravity_by_the_integrator_is_the_closed_form():
    orbits = ip.world("power-law", exponent=-2, closest=0.1).sample(100, dtype=torch.float64)
    from interp_physics.worlds.orbits.two_body import propagate

    assert_close(orbits.state, propagate(orbits.state[:, 0], torch.arange(100.0).double() * 20 / 99), atol=1e-4, rtol=0)


def test_close_encounters_are_dropped():
    nearest = [
        (ip.world("two-suns", closest=closest).sample(100).positions.abs() - torch.tensor([0.25, 0])).norm(dim=-1).min()
        for closest in (0.1, 0.3)
    ]
    assert nearest[0] < 0.3 <= nearest[1]


class Spring(System):
    coordinates = ("x",)
    parameters = ("stiffness",)
    size: float = 1.0

    def start(self, draw):
        return {"x": self.size * draw(1, 2), "velocity_x": 0, "stiffness": draw(1, 4)}

    def acceleration(self, q):
        return [-q["stiffness"] * q["x"]]


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_a_users_system_works_in_any_units_and_reloads(size, tmp_path):
    world = Spring(steps=20, size=size)
    data = world.sample(60, dtype=torch.float64)
    exact = data.positions[:, :1, 0] * (data.quantities["stiffness"].sqrt() * 0.1 * torch.arange(20).double()).cos()
    assert_close(data.positions[..., 0] / size, exact / size, atol=1e-6, rtol=0)
    ip.train(world=world, recipe=ip.recipe("fast", steps=200, trajectories=300), out=tmp_path)
    scores = ip.evaluate(model := ip.load(tmp_path), world.sample(60))
    assert model.world == world and scores.noisy_mse < 0.3 * scores.row(predictor="copy", metric="noisy_mse").value


@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        ("start", lambda self, draw: {"x": 1}, "`start` must give x, velocity_x, stiffness; it gave x"),
        ("acceleration", lambda self, q: -q["x"], "must return a list with one tensor for each"),
        ("acceleration", lambda self, q: [(-q["x"]).log()], "cannot be integrated past step 0"),
        ("allowed", lambda self, q: q["x"] < 0, "dropped"),
    ],
)
def test_a_mistake_in_a_users_system_is_named(method, body, message, monkeypatch):
    monkeypatch.setattr(Spring, method, body)
    with pytest.raises(ip.InputError, match=message):
        Spring(steps=3).sample(100)
