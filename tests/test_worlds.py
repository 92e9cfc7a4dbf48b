import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.worlds.orbits import two_body


def integrate(state, times):
    def motion(_, s):
        return [*s[2:], *(-float(state[4]) * s[:2] / np.hypot(*s[:2]) ** 3)]

    solved = solve_ivp(motion, (0, times[-1]), state[:4].numpy(), "DOP853", times, rtol=1e-12, atol=1e-13)
    return torch.from_numpy(solved.y.T)


@pytest.mark.parametrize("options", [{}, {"random_phase": True, "random_direction": True, "sun_mass": (0.5, 2)}])
def test_orbits_agree_with_an_integrator(options):
    orbits = ip.world("kepler", **options).sample(12, dtype=torch.float64)
    for states, seen in zip(orbits.state, orbits.observations, strict=True):
        expected = integrate(states[0], np.linspace(0, 20, 100))
        assert_close(seen, expected[:, :2], atol=1e-6, rtol=0)
        assert_close(states[:, 2:4], expected[:, 2:], atol=1e-6, rtol=0)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0.3, 4), st.floats(0.3, 0.97) | st.floats(1.03, 2), st.floats(0.5, 2.6))
def test_any_bound_or_unbound_start_agrees_with_an_integrator(radius, share_of_escape, heading):
    speed = share_of_escape * math.sqrt(2 / radius)
    start = torch.tensor([radius, 0, speed * math.cos(heading), speed * math.sin(heading), 1], dtype=torch.float64)
    times = np.linspace(0, 1, 4)
    got = two_body.propagate(start[None], torch.from_numpy(times)[None])[0, :, :2]
    assert_close(got, integrate(start, times)[:, :2], atol=1e-6, rtol=0)


def test_the_published_world(orbits):
    q = orbits.quantities
    assert orbits.observations.shape == (400, 100, 2) and orbits.observations.dtype == torch.float32
    assert 0.5 <= q["semi_major_axis"].min() < 0.55 and 1.95 < q["semi_major_axis"].max() <= 2
    assert 0.75 < q["eccentricity"].max() <= 0.8 and (q["angular_momentum"] > 0).all()
    assert_close(q["radius"][:, 0], (q["semi_major_axis"] * (1 - q["eccentricity"]))[:, 0])
    assert_close(q["semi_minor_axis"], q["semi_major_axis"] * (1 - q["eccentricity"] ** 2).sqrt())
    towards_perihelion = orbits.observations[:, :1] / q["radius"][:, :1, None]
    assert_close(orbits.stack(("lrl_x", "lrl_y")).float(), q["eccentricity"][..., None] * towards_perihelion)


def test_force_is_the_acceleration():
    fine = ip.world("kepler", dt=1e-4, steps=3, random_phase=True).sample(50, dtype=torch.float64)
    acceleration = fine.observations.diff(n=2, dim=1)[:, 0] / 1e-8
    assert_close(fine.stack(("force_x", "force_y"))[:, 1], acceleration, rtol=1e-3, atol=1e-4)


def test_random_start_and_direction():
    q = ip.world("kepler-random-start").sample(1000).quantities
    assert 0.45 < (q["angular_momentum"][:, 0] > 0).float().mean() < 0.55
    assert q["mean_anomaly"][:, 0].std() == pytest.approx(math.pi / math.sqrt(3), rel=0.05)


@pytest.mark.parametrize(("name", "changed", "most"), [("kepler-kicks", "energy", 8), ("kepler-mass", "sun_mass", 4)])
def test_events_change_the_physics_and_keep_the_path_whole(name, changed, most):
    orbits = ip.world(name).sample(200, dtype=torch.float64)
    events = (orbits.quantities[changed].diff().abs() > 1e-9).sum(1)
    assert events.max() == most and events.float().mean() > most - 1
    stepped = two_body.advance(orbits.state[:, :-1].flatten(0, 1), orbits.world.dt)[:, :2]
    assert_close(stepped, orbits.observations[:, 1:].flatten(0, 1), atol=1e-7, rtol=0)


def test_twins_differ_in_what_they_say(orbits):
    def parted(kind):
        pair = ip.twins(orbits, kind, step=60)
        return pair.original.state[:, 60], pair.twin.state[:, 60], pair

    own, twin, pair = parted("kick")
    assert_close((twin - own)[:, 2:4].norm(dim=1), 0.2 * own[:, 2:4].norm(dim=1))
    assert_close(pair.twin.state[0, 60:, :4], integrate(twin[0], np.arange(40) * 20 / 99), atol=1e-6, rtol=0)
    own, twin, _ = parted("mass")
    assert set(twin[:, 4].tolist()) == {0.8, 1.25}
    assert_close(own[:, :4], twin[:, :4])
    own, twin, pair = parted("ellipse")
    assert_close(own[:, :2], twin[:, :2])
    assert (pair.twin.observations - orbits.observations)[:, 0].norm(dim=1).median() > 0.3
    own, twin, pair = parted("phase")
    assert_close(pair.twin.stack(orbits.world.group("kepler")), orbits.stack(orbits.world.group("kepler")))
    assert (own - twin)[:, :2].norm(dim=1).min() > 0.1


def test_the_graph_sees_the_noisy_positions_unless_it_is_told_to_leak(orbits):
    noisy = orbits.noisy()
    assert (noisy.observations - orbits.observations).std() == pytest.approx(0.1, rel=0.02)
    assert_close(noisy.world.nodes(noisy.observations, noisy.graph)[..., 0, :2], noisy.observations)
    leaky = ip.world("kepler", graph_noise=0).sample(4).noisy()
    assert_close(leaky.world.nodes(leaky.observations, leaky.graph)[..., 0, :2], leaky.positions)


def test_an_orbit_has_no_counterfactual_for_what_it_does_not_know(orbits):
    world, state = orbits.world, orbits.state[:2]
    with pytest.raises(ip.Unsupported, match="what a change of energy would do"):
        world.nudge("energy", state, 5, 0)
    with pytest.raises(ip.Unsupported, match="what a swap of energy would do"):
        world.interchange("energy", state, state.flip(0), 5)


def test_the_bayes_floor(orbits):
    noisy = orbits[:120].noisy()
    predictions, truth = ip.bayes_predictions(noisy), noisy.positions[:, 1:]
    assert (predictions - truth).square().mean() == pytest.approx(0.0014, abs=0.00015)
    # A posterior mean's error is uncorrelated with any other prediction's departure from it.
    departure = ip.load("baseline")(noisy.observations[:, :-1]).detach() - predictions
    assert (departure * (predictions - truth)).mean().abs() < 0.15 * departure.square().mean()


def test_there_is_no_bayes_floor_for_orbits_that_the_prior_does_not_hold(orbits):
    few = orbits[:3]
    assert ip.bayes_predictions(few[:, :20].noisy(), (20, 4)).shape == (3, 19, 2)
    for other in (few[:, 20:], few[:, [0, 1, 5, 6]], ip.twins(few).twin):
        with pytest.raises(ip.Unsupported, match="only for orbits as they were sampled"):
            ip.bayes_predictions(other.noisy())


@pytest.mark.parametrize("three", [np.int64(3), torch.tensor(3)])
def test_any_kind_of_whole_number_picks_one_trajectory_or_one_step(orbits, three):
    assert torch.equal(orbits[three].state, orbits.state[3:4])
    assert torch.equal(orbits[:, three].observations, orbits.observations[:, 3:4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ip.world("keplar"), "Unknown world 'keplar'. The nearest are: kepler"),
        (lambda: ip.world(random_phaze=True), "The nearest are: random_phase"),
        (lambda: ip.world(eccentricity=(0, 1.2)), "eccentricity must be"),
        (lambda: ip.world(noise=float("nan")), "'noise'"),
        (lambda: ip.world().sample(0), "Cannot sample 0"),
        (lambda: ip.world().sample(10**9), "choose 1 to 1,000,000"),
        (lambda: ip.twins(ip.world().sample(2), step=99), "cannot part at step 99"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ip.InputError, match=message):
        call()
