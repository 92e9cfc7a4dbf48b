"""Worlds and recordings in any units, at any offset, and with angles."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.models.native.build import build_model

BRIEF = ip.recipe("fast", steps=25, batch=8, trajectories=64, bf16=False)
TINY = ip.variant("baseline", d_model=8, n_layers=1)
PHASES = np.linspace(0.2, 0.6, 20)[:, None] * np.arange(30)


class Springs(ip.System):
    coordinates = ("x", "y")
    steps: int = 10
    sizes: tuple[float, float] = (1.0, 1.0)
    centre: float = 0.0
    second: float = 1.0

    def start(self, draw):
        x, y = self.sizes
        speeds = {"velocity_x": x * draw(-1, 1) / self.second, "velocity_y": y * draw(-1, 1) / self.second}
        return {"x": self.centre + x * draw(-1, 1), "y": y * draw(-1, 1), **speeds}

    def acceleration(self, q):
        return [-30 * (q["x"] - self.centre) / self.second**2, -70 * q["y"] / self.second**2]


def predictions(world, loss):
    model = ip.train(TINY, world=world, recipe=BRIEF.replace(loss=loss)).model
    return model(world.sample(5).observations[:, :-1]).detach() / torch.tensor(world.sizes)


@pytest.mark.parametrize("loss", ["mse", "distance"])
def test_each_coordinate_is_learned_alike_in_any_units(loss):
    plain = predictions(Springs(), loss)
    for sizes in [(1000, 1), (1e-24, 1e-24), (1e20, 1e-20)]:
        assert_close(predictions(Springs(sizes=sizes), loss), plain, rtol=0, atol=2e-3)


def test_the_log_and_distances_are_in_the_worlds_units():
    logs = [ip.train(TINY, world=Springs(sizes=(size, size)), recipe=BRIEF).log for size in (1, 1e20)]
    assert logs[1].loss[0] == pytest.approx(1e40 * logs[0].loss[0], rel=1e-3)
    misses = torch.tensor([[3e20, 4e20], [3e-25, 4e-25]])
    assert_close(Springs().distance(misses), torch.tensor([5e20, 5e-25]), rtol=1e-6, atol=0)


def gradient_and_attributions(size):
    world = Springs(sizes=(size, size))
    model = build_model(TINY.replace(context=10), world)
    data = world.sample(8)
    (one,) = ip.passes(model, data, ip.window_at(model, data, "last"))
    gradient = one.gradients(["hook_embed"], one.loss_of)["hook_embed"] / size**2
    results = [
        ip.attribution_patch(model, data, exact=False),
        ip.attribute_edges(model, data, points=2, exact=0),
        ip.attribute_units(model, data, points=2, exact=0),
    ]
    return [gradient, *(torch.tensor(result.table.effect.tolist()) for result in results)]


def test_gradients_are_alike_in_any_units():
    plain = gradient_and_attributions(1)
    assert all(values.any() for values in plain)
    for size in (1e-24, 1e24):
        for found, expected in zip(gradient_and_attributions(size), plain, strict=True):
            assert_close(found, expected, rtol=0, atol=1e-2 * float(expected.abs().max()))


def test_motion_kicks_and_nudges_follow_each_coordinates_unit():
    found = []
    for world in (Springs(), Springs(sizes=(1e20, 1e-20)), Springs(second=1e-9, dt=1e-10), Springs(centre=1e3)):
        data = world.sample(20, dtype=torch.float64)
        kicked = ip.twins(data, "kick").twin.positions - torch.tensor([world.centre, 0])
        nudged = world.nudge("force", data.state, 5, 0).outcome
        found.append([part / torch.tensor(world.sizes, dtype=torch.float64) for part in (kicked, nudged)])
    for other in found[1:]:
        assert_close(other, found[0], rtol=0, atol=1e-4)


def test_a_bottlenecks_scale_is_free_of_the_unit_of_time():
    config = ip.variant("bottleneck")
    assert config.bottleneck_unit(Springs(dt=1e-9)) == config.bottleneck_unit(Springs(dt=3600))
    assert [config.bottleneck_unit(ip.world(name, dt=0.1)) for name in ("kepler", "balls")] == [0.1**2] * 2


def test_what_float32_would_round_away_is_refused():
    world = Springs(centre=6.371e6)
    for work in (lambda: world.sample(5), lambda: ip.train(TINY, world=world, recipe=BRIEF)):
        with pytest.raises(ip.InputError, match=r"'x' moves by .* about 6.371e\+06, too little for float32"):
            work()
    exact = world.sample(5, dtype=torch.float64).positions[..., 0] - 6.371e6
    assert_close(exact, Springs().sample(5, dtype=torch.float64).positions[..., 0], rtol=0, atol=1e-5)
    with pytest.raises(ip.InputError, match=r"'clock' moves by .* too little for float32"):
        ip.from_arrays({"x": PHASES, "clock": 1.7e9 + PHASES}, inputs=["clock"])
    with pytest.raises(ip.InputError, match="other units"):
        ip.from_arrays({"x": 1e40 * PHASES})


def test_a_constant_coordinate_is_sized_like_the_others():
    data = ip.from_arrays({"x": 1e-20 * PHASES, "y": np.full_like(PHASES, 0.1e-20)})
    assert data.world.spread[1] == data.world.spread[0] and data.world.step[1] == data.world.step[0]


def test_a_recordings_step_follows_a_stride():
    data = ip.from_arrays({"x": PHASES}, dt=0.5)
    fitted = ip.train(TINY, world=data[:, ::2], recipe=BRIEF.replace(steps=1)).model.world
    for world in (data.world.strided(2), fitted):
        assert (world.dt, world.steps) == (1, 15) and world.step == pytest.approx([2 * data.world.step[0]])


@pytest.mark.parametrize(("turn", "label"), [(2 * math.pi, "2π"), (360, "360")])
@pytest.mark.parametrize("low", [0, -0.5])
@pytest.mark.parametrize("rate", [0.5, 4])
def test_a_wrapping_angle_is_unwrapped_or_named(turn, label, low, rate, tmp_path):
    turns = rate * PHASES / (2 * math.pi) + np.random.default_rng(0).normal(0.05, 0.003, PHASES.shape)
    wrapped = turn * ((turns - low) % 1 + low)
    with pytest.raises(ip.InputError, match=f"'x' jumps by about {label}"):
        ip.from_arrays({"x": wrapped})
    np.savez(tmp_path / "wheel.npz", x=wrapped)
    np.testing.assert_allclose(ip.read_trajectories(tmp_path / "wheel.npz", angles="X").state[..., 0], turn * turns)
    np.testing.assert_array_equal(ip.from_arrays({"x": wrapped}, jumps=["x"]).state[..., 0], wrapped)


def test_other_large_moves_are_not_taken_for_wraps():
    rng = np.random.default_rng(0)
    noise = [rng.uniform(0, top, PHASES.shape) for top in (2 * math.pi, 360)]
    for values in (*noise, 3 * np.sin(5 * PHASES), 4.0 * (PHASES > 3), 20 * PHASES):
        np.testing.assert_array_equal(ip.from_arrays({"x": values}).state[..., 0], values)
    np.testing.assert_array_equal(ip.from_arrays({"x": PHASES}, angles=["x"]).state[..., 0], PHASES)


def test_twins_part_by_the_length_in_hand():
    orbits = ip.world(steps=200).sample(2)
    assert [ip.twins(part).step for part in (orbits, orbits[:, :50], orbits[:, ::10])] == [60, 30, 12]
    with pytest.raises(ip.InputError, match="evenly spaced"):
        ip.twins(orbits[:, [0, 1, 5]])
