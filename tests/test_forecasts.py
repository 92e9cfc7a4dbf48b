"""Distributions, models of bins, and the predictors that know no physics."""

import math

import pytest
import torch
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.analysis.behaviour.baselines import MOTIF, naive_predictions, naive_rollouts

BINS = ip.Bins(torch.tensor([-1.0, 0.0]), torch.tensor([1.0, 8.0]), 4)
WORLD = ip.world(steps=20)


def test_bins_give_a_density_with_the_right_mean_and_samples():
    logits = torch.randn(2, 4, generator=torch.Generator().manual_seed(0))
    grid = torch.cartesian_prod(*BINS.centres)[:, None]
    forecast = ip.Binned(logits.expand(len(grid), 1, 2, 4), BINS)
    mass = forecast.log_prob(grid).exp() * BINS.width.prod()
    assert float(mass.sum()) == pytest.approx(1)
    assert_close((mass[..., None] * grid).sum(0), forecast.mean[0])
    assert_close(forecast.loss(grid)[6, 0], torch.nn.functional.cross_entropy(logits, torch.tensor([1, 2])))
    drawn = ip.Binned(logits.expand(20_000, 1, 2, 4), BINS).sample(torch.Generator().manual_seed(0))
    shares = torch.nn.functional.one_hot(BINS.index(drawn)[:, 0]).float().mean(0)
    assert_close(shares, logits.softmax(-1), atol=0.015, rtol=0)


def test_the_pinball_loss_is_least_at_the_true_quantiles():
    truth, levels = torch.linspace(0, 1, 1001).view(-1, 1, 1), torch.tensor([0.1, 0.5, 0.9])

    def forecast(values):
        return ip.Quantiles(truth, values.expand(1001, 1, 1, 3), levels)

    others = [levels + 0.05, levels - 0.05, levels.flip(0)]
    assert forecast(levels).loss(truth).mean() < min(forecast(other).loss(truth).mean() for other in others)
    drawn = forecast(levels).sample(torch.Generator().manual_seed(0))
    assert drawn.unique().tolist() == levels.tolist() and float(drawn.mean()) == pytest.approx(0.5, abs=0.05)
    with pytest.raises(ip.Unsupported, match="no likelihood"):
        forecast(levels).log_prob(truth)


def test_a_tokenised_model_sees_only_bins(build, x):
    model = build(bins=16)
    centred = (2 * x).floor() / 2 + 0.25
    assert torch.equal(model(x), model(centred)) and not torch.equal(model(x), model(centred + 0.5))
    with pytest.raises(ip.InputError, match="reads bins may not see coordinates"):
        ip.variant("tokenised", residual_output=True)


def test_a_model_that_knows_nothing_has_the_likelihood_of_a_uniform_guess(build):
    model, orbits = build(WORLD, context=20, bins=16), WORLD.sample(50)
    torch.nn.init.zeros_(model.unembed.weight), torch.nn.init.zeros_(model.unembed.bias)
    scores = ip.evaluate(model, orbits)
    assert scores.row(predictor="model", metric="log_likelihood").value == pytest.approx(-math.log(8 * 8))
    entropy = math.log(2 * math.pi * math.e * scores.row(predictor="copy", metric="noisy_mse").value)
    assert scores.row(predictor="copy", metric="log_likelihood").value == pytest.approx(-entropy, abs=0.1)
    assert ip.evaluate(build(WORLD, context=20), orbits).where(metric="log_likelihood").empty


def test_fewer_rollouts_leave_the_other_scores_alone(build):
    model, orbits, rows = build(WORLD, context=20), WORLD.sample(30), []
    whole, none = (ip.evaluate(model, orbits, rollouts=count) for count in (None, 0))
    with model.hooks([("hook_input", lambda seen, hook: rows.append(len(seen)))]):
        few = ip.evaluate(model, orbits, rollouts=4)
    assert rows == [30] + [4] * 10 and few.noisy_mse == whole.noisy_mse == none.noisy_mse
    assert none.where(metric="rollout_error").empty and "no rollout error" in none.notes[0]


def test_the_spatial_map_finds_a_planted_map_and_no_other(build, orbits):
    model = build(bins=64, d_model=64)
    bins, tables = model.bin_embeddings()
    with torch.no_grad():
        tables[0] += bins.centres[0][:, None] * torch.linspace(-1, 1, 64)
    scores = ip.spatial_map(model, orbits)
    first, second = scores.where(condition="trained", protocol="held-out").itertuples()
    assert first.low > 0.95 and second.r2 < 0.2
    assert scores.where(protocol="held-out").query("condition != 'trained'").r2.max() < 0.2
    assert scores.where(protocol="in-sample").r2.min() > 0.99


def test_the_shipped_tokenised_model_meets_its_target():
    scores = ip.evaluate(ip.load("tokenised"), ip.world("kepler").sample(500, seed=5))
    likelihoods = scores.where(metric="log_likelihood").set_index("predictor")
    assert scores.rollout_error <= 0.059 and likelihoods.low["model"] > likelihoods.high.drop("model").max()


def test_parroting_matches_a_plain_search(orbits):
    noisy = orbits[:3, :30].noisy()
    found = naive_predictions(noisy, range(30))["parroting"]
    for row, x in enumerate(noisy.observations.double()):
        for step in range(30):
            latest, ends = x[step + 1 - MOTIF : step + 1], range(MOTIF - 1, step - MOTIF + 1)
            best = min(ends, key=lambda end: (x[end + 1 - MOTIF : end + 1] - latest).norm(), default=step - 1)
            assert torch.equal(found[row, step], x[best + 1])


def test_parroting_continues_what_repeats():
    cycles = torch.rand(4, 7, generator=torch.Generator().manual_seed(0)).repeat(1, 8)
    data = ip.from_arrays({"x": 1e-20 * cycles.numpy()}, dt=1.0)
    assert torch.equal(naive_rollouts(data, 15)["parroting"], data.positions[:, 15:].double())
