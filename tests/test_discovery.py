"""Kicks in training, the any-law world, and the optimiser with which a transformer finds a law."""

import pytest
import torch
from scipy.integrate import solve_ivp
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.training import loop
from interp_physics.training.batches import training_set
from interp_physics.training.recipe import usual, usual_world
from interp_physics.training.soap import Soap

TINY = ip.variant("self-taught", n_layers=1, d_model=8)
BRIEF = ip.recipe("kicked", steps=50, batch=2, trajectories=16, training_kicks=30)
SHORT_ORBITS = ip.world("kepler-clean", steps=12)


class Drifter(ip.System):
    coordinates = ("along", "across")

    def start(self, draw):
        return {"along": 0, "across": 0, "velocity_along": draw(1, 2), "velocity_across": draw(1, 2)}

    def acceleration(self, q):
        return [0, 0]


def test_any_system_can_be_kicked_by_a_fifth_of_its_speed():
    world = Drifter(steps=20, kicks=4)
    sample = world.sample(30, dtype=torch.float64)
    unit = torch.tensor(Drifter(steps=20).units().step)
    velocity = sample.state[..., 2:]
    change = (velocity.diff(dim=1) / unit).norm(dim=-1) / (velocity[:, :-1] / unit).norm(dim=-1)
    assert (change > 1e-9).sum(1).tolist() == [4] * 30
    assert change[change > 1e-9].tolist() == pytest.approx([0.2] * 120)
    assert_close(sample.positions.diff(dim=1), world.dt * velocity[:, :-1])


def test_twins_of_a_kicked_system_differ_by_one_kick():
    twins = ip.twins(Drifter(steps=20, kicks=8).sample(10), step=5)
    gap = (twins.twin.state - twins.original.state)[..., 2:]
    assert not gap[:, :5].any() and gap[:, 5].any(-1).all()
    assert_close(gap[:, 5:], gap[:, 5:6].expand(-1, 15, -1))


def test_a_recipe_kicks_the_training_set_and_not_the_models_world():
    assert (training_set(Drifter(steps=9), BRIEF, 0)[..., 2].diff(dim=1).abs() > 1e-6).sum(1).tolist() == [3] * 16
    with pytest.raises(ip.InputError, match="balls world cannot"):
        ip.train(TINY, world="balls", recipe=BRIEF)


def test_any_law_never_draws_gravity_and_keeps_steep_laws_under_kicks():
    start = ip.world("any-law", kicks=15).sample(600)[:, 0].quantities
    exponent, mass = start["exponent"], start["mass"]
    assert not ((exponent > -2.2) & (exponent < -1.8)).any()
    assert -3 <= exponent.min() < -2.9 and 0.9 < exponent.max() <= 1 and 0.5 <= mass.min() < mass.max() <= 2
    assert (exponent < -2.6).float().mean() > 0.05


@pytest.mark.parametrize("exponent", [-2.9, -2, -1, 0.5])
def test_any_law_follows_its_pull_between_its_turning_points(exponent):
    shape = {"semi_major_axis": (1, 1), "eccentricity": (0.4, 0.4)}
    world = ip.world("any-law", exponent=(exponent, exponent), **shape)
    orbits = world.sample(5, dtype=torch.float64)
    *start, mass, _ = orbits.state[0, 0].tolist()

    def slope(_, state):
        return [*state[2:], *(-mass * state[:2] * (state[0] ** 2 + state[1] ** 2) ** ((exponent - 1) / 2))]

    path = solve_ivp(slope, (0, 20), start, "DOP853", rtol=1e-10, atol=1e-12)
    assert orbits.state[0, -1, :4].tolist() == pytest.approx(path.y[:, -1], abs=1e-4)
    radius = orbits.quantities["radius"]
    assert [radius.min(), radius.max()] == pytest.approx([0.6, 1.4], abs=0.01)
    assert orbits.quantities["energy"].std(1).max() < 1e-6


def test_soap_solves_a_stiff_regression_that_adam_does_not():
    rng = torch.Generator().manual_seed(0)
    mixing = torch.logspace(0, -2, 12)[:, None] * torch.linalg.qr(torch.randn(12, 12, generator=rng)).Q
    truth = torch.randn(4, 12, generator=rng)
    misses = []
    for make in (lambda w: Soap([w], 0.3, (0.9, 0.95)), lambda w: torch.optim.Adam([w], 0.3, (0.9, 0.95))):
        weight = torch.zeros(4, 12, requires_grad=True)
        optimizer = make(weight)
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.3 * (1 - step / 300)
            (torch.randn(64, 12, generator=rng) @ mixing @ (weight - truth).T).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        misses.append((weight - truth).norm() / truth.norm())
    assert misses[0] < 0.01 and misses[1] > 10 * misses[0]


def test_soap_resumes_to_the_same_weights(tmp_path, monkeypatch):
    whole = ip.train(TINY, world=SHORT_ORBITS, recipe=BRIEF).model
    save = loop.Stack.save

    def save_and_stop(stack):
        save(stack)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SAVE_AFTER_SECONDS", 0)
        patch.setattr(loop.Stack, "save", save_and_stop)
        ip.train(TINY, world=SHORT_ORBITS, recipe=BRIEF, out=tmp_path)
    assert not (tmp_path / "config.json").exists()
    resumed = ip.train(TINY, world=SHORT_ORBITS, recipe=BRIEF, out=tmp_path).model
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_soap_trains_seeds_side_by_side_as_it_would_alone():
    recipe = BRIEF.replace(steps=5)
    together = ip.train_seeds(TINY, seeds=[0, 1], world=SHORT_ORBITS, recipe=recipe)[1]
    alone = ip.train(TINY, seed=1, world=SHORT_ORBITS, recipe=recipe)
    assert together.log.loss.item() == pytest.approx(alone.log.loss.item(), rel=1e-3)


def test_a_tiny_transformer_finds_a_springs_law():
    world = ip.world("spring", steps=20, noise=0)
    recipe = ip.recipe("kicked", steps=250, trajectories=300, training_kicks=20)
    model = ip.train(ip.variant("self-taught", n_layers=1, d_model=16), world=world, recipe=recipe).model
    verdicts = [ip.force_law(one, world.sample(60), queries=150).verdict for one in (model, model.untrained())]
    assert verdicts[0] == "true law" != verdicts[1]


def test_a_variant_that_finds_laws_has_its_own_world_and_is_kicked_in_any_other():
    assert usual_world("any-law") == "any-law" and not ip.world(usual_world("self-taught")).noise
    worlds = [ip.world("kepler"), Drifter(), ip.world("balls")]
    assert [usual("self-taught", world) for world in worlds] == ["self-taught", "kicked", "precise"]
