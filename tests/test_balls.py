import itertools

import pytest
import torch
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.worlds.balls import box, store
from interp_physics.worlds.balls.world import LIMITS

FASTEST = {"speed": LIMITS["speed"][1], "gravity": LIMITS["gravity"][1], "radius": (2, 4), "mass": LIMITS["mass"]}


def centres_and_radii(data):
    balls = data.observations[..., : 3 * data.world.balls].unflatten(-1, (-1, 3))
    return balls[..., :2], balls[..., 2]


def test_the_two_sets_are_the_published_ones():
    plain, varied = (ip.world(name).sample(50) for name in ("balls", "balls-varied"))
    assert plain.observations.shape == (50, 50, 9) and varied.observations.shape == (50, 50, 27)
    assert_close(plain.observations[..., 3:6], plain.stack(("x_1", "y_1", "radius_1")).float())
    assert_close(plain.quantities["speed_2"][:, 0], torch.full((50,), 25.0))
    for name, (low, high) in {"speed_0": (5, 25), "gravity": (0, 10), "elasticity": (0.5, 1), "mass_1": (1, 5)}.items():
        values, edge = varied.quantities[name][:, 0], (high - low) / 5
        assert low <= values.min() < low + edge and high - edge < values.max() <= high


@pytest.mark.parametrize("elasticity", LIMITS["elasticity"])
def test_at_the_highest_speed_no_ball_leaves_the_box_or_sinks_into_another(elasticity):
    data = ip.world("balls-varied", **FASTEST, elasticity=elasticity, balls=5).sample(30)
    centres, radii = centres_and_radii(data)
    assert (torch.minimum(centres, box.SIZE - centres).amin(-1) - radii).min() > -1.01 * box.STRIDE
    for i, j in itertools.combinations(range(5), 2):
        assert ((centres[:, :, i] - centres[:, :, j]).norm(dim=-1) - radii[..., i] - radii[..., j]).min() > -2


def test_the_smallest_and_fastest_balls_never_pass_through_each_other():
    """Frames cannot show a pass, but on one line the order of two balls can."""
    world = ip.world("balls", balls=2, radius=2, speed=100, steps=200)
    state = world.sample(40).state
    state[..., [1, 6]], state[..., [3, 8]] = 50.0, 0.0
    state[:, :, 0], state[:, :, 5] = torch.linspace(5, 45, 40)[:, None], 70.0
    state[:, :, 2], state[:, :, 7] = 100.0, -100.0
    q = ip.twins(world.trajectories(state), step=0).original.quantities
    assert (q["x_0"] < q["x_1"]).all() and q["contact_0_1"].sum(1).min() > 20


@pytest.mark.parametrize("options", [{}, FASTEST])
def test_elastic_collisions_keep_the_energy_within_one_percent(options):
    energy = ip.world("balls-varied", **options, elasticity=1).sample(60).quantities["energy"]
    assert (energy / energy[:, :1] - 1).abs().max() < 0.01
    energy = ip.world("balls-varied", **options, elasticity=0.7).sample(10).quantities["energy"]
    assert (energy[:, -1] < 0.95 * energy[:, 0]).all()


def test_a_free_fall_is_a_parabola_and_a_bounce_gives_back_its_share():
    q = ip.world("balls", balls=1, gravity=4, elasticity=0.6).sample(40).quantities
    free, dt = q["contact_0"][:, :-1] == 0, 0.5
    assert_close(q["y_0"].diff()[free], (q["velocity_y_0"][:, :-1] * dt - 2 * dt**2)[free], atol=1e-3, rtol=0)
    ratio = q["velocity_x_0"][:, 1:] / q["velocity_x_0"][:, :-1]
    assert set(ratio.round(decimals=3).unique().mul(10).round().tolist()) == {-6, 10} and not (ratio[free] < 0).any()


def test_a_seed_gives_the_same_data_with_any_number_of_workers(tmp_path, monkeypatch):
    world, found = ip.world("balls-varied", steps=10), []
    for workers in (1, 2):
        monkeypatch.setenv("INTERP_PHYSICS_CACHE", str(tmp_path / str(workers)))
        found.append(world.simulate(430, 3, torch.device("cpu"), workers))
    assert torch.equal(*found) and torch.equal(world.sample(30, 3).state, found[0][:30])
    assert not torch.equal(world.sample(30, 4).state, found[0][:30])
    next(tmp_path.glob("2/balls/*/100.npz")).write_bytes(b"damaged")
    with pytest.raises(ip.InputError, match="Delete it"):
        world.sample(400, 3)
    monkeypatch.setattr(store, "_simulate", None)
    assert torch.equal(world.sample(100, 3).state, found[0][:100])


@pytest.mark.parametrize(("kind", "size"), [("gravity", 2.5), ("elasticity", 0.2)])
def test_twins_share_a_state_and_differ_in_one_parameter(kind, size):
    pair = ip.twins(ip.world("balls-varied").sample(20), kind, step=5)
    assert_close(pair.twin.observations[:, :6], pair.original.observations[:, :6])
    change = (pair.twin.quantities[kind] - pair.original.quantities[kind]).abs()
    assert_close(change, (size * (torch.arange(50) >= 5)).expand(20, -1))
    assert (pair.twin.positions[:, -1] != pair.original.positions[:, -1]).any(1).all()


def test_other_gravity_moves_a_falling_ball_by_its_change_times_dt_squared():
    data = ip.world("balls", balls=1, gravity=(3, 6), speed=5).sample(40)
    change = data.world.nudge("gravity", data.state, 1, 0)
    assert float((change.outcome[:, 1] / change.variable[:, 0]).median()) == pytest.approx(-0.25, abs=1e-3)


def test_frames_show_each_ball_where_it_is_and_the_triangles_whole():
    data = ip.world("balls-varied").sample(10)[:, :1]
    (centres, radii), frames = centres_and_radii(data), data.world.render(data.observations, 50)
    across = (torch.arange(50) + 0.5) * 2
    ink = frames[:, :, :3].sum((-1, -2))
    seen = torch.stack([frames[:, :, :3].sum(-2) @ across, frames[:, :, :3].sum(-1) @ across.flip(0)], -1)
    assert_close(seen / ink[..., None], centres, atol=0.3, rtol=0)
    assert_close(4 * ink, torch.pi * radii**2, rtol=0.1, atol=0)
    corners = data.observations[:, 0, 9:].view(10, 3, 3, 2)
    area = torch.linalg.det(corners[:, :, 1:] - corners[:, :, :1]).sum(1) / 2
    assert_close(4 * frames[:, 0, 3].sum((1, 2)), area, rtol=0.1, atol=0)


def test_the_image_model_sees_nothing_but_its_frames(build):
    model, data = build(ip.world("balls"), context=50, pixels=8), ip.world("balls").sample(2)
    blank = model.run_with_hooks(data.observations[:, :9], fwd_hooks=[("hook_frames", lambda seen, hook: 0 * seen)])
    assert_close(blank[0], blank[1])


def test_the_gnn_learns_contacts():
    world = ip.world("balls")
    assert ip.pretrain_gnn(ip.GraphConfig(steps=300).suited_to(world), world=world).scores["net_r2"] > 0.1


def test_the_shipped_model_meets_its_targets():
    model = ip.load("balls-best")
    for grid, most in [({"noise": [0]}, 0.5), ({"speed": [45]}, 1), ({"gravity": [20]}, 1)]:
        errors = ip.error_map(model, model.world.sample(60), grid=grid, positions=range(10, 49), seed=5)
        row = errors.row(predictor="model", metric="ratio")
        assert row.high < most and row.trained == (most == 0.5)


def test_errors_are_mean_distances_over_the_balls():
    model = ip.load("balls-best")
    data = model.world.sample(8)
    x, truth = data.positions[:, :-1], data.positions[:, 1:]
    for name, guess in {
        "model": model(data.observations[:, :-1])[:, 7],
        "constant velocity": 2 * x[:, 7] - x[:, 6],
    }.items():
        expected = (guess - truth[:, 7]).view(8, 3, 2).norm(dim=-1).mean().item()
        found = ip.error_by_step(model, data).row(predictor=name, metric="distance", step=7)
        assert found.value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ip.world("balls", speed=101), "speed must be a number or .* from 0 to 100"),
        (lambda: ip.world("balls", balls=12, radius=12), "do not fit"),
        (lambda: ip.probe(ip.load("baseline"), ip.world("balls").sample(40)), "reads 2 numbers of the kepler world"),
        (lambda: ip.train("image"), "cannot be drawn as frames"),
        (lambda: ip.train("newtonian", world="balls"), "does not suit a model of balls"),
        (lambda: ip.variant("image", residual_output=True), "may not see coordinates"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ip.InputError, match=message):
        call()
