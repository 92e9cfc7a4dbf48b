"""The shipped models' targets, on orbits that played no part in choosing them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.training.batches import Batches

APOPHIS = Path(__file__).parents[2] / "shared" / "horizons" / "apophis_helio_km.txt"


@pytest.fixture(scope="module")
def newtonian():
    return ip.load("newtonian")


def test_it_predicts_well_and_follows_kicks_and_masses(newtonian, orbits):
    assert newtonian.window == 99 and sum(weight.numel() for _, weight in newtonian.own_parameters()) < 1e6
    assert ip.evaluate(newtonian, orbits).rollout_error <= 0.02
    scores = ip.behaviour(newtonian, orbits[:100]).where(predictor="model").set_index(["metric", "k"]).value
    assert scores["recovery", 3] <= 0.25 and scores["force_gain_error", 0] <= 0.25
    assert 0.9 <= scores["force_gain", 0] <= 1.1


def test_the_integration_is_learned_and_not_built_in(newtonian, orbits):
    scores = ip.behaviour(newtonian.untrained(), orbits[:100]).where(predictor="model").set_index(["metric", "k"]).value
    assert scores["recovery", 3] > 2 and scores["force_gain_error", 0] > 0.8


@pytest.mark.parametrize("field", ["two-suns", "uniform-field"])
def test_the_frozen_transformer_follows_a_swapped_law(field, newtonian):
    swapped = ip.load(f"laws/{field}")
    assert_close(dict(swapped.own_parameters()), dict(newtonian.own_parameters()), rtol=0, atol=0)
    assert_close(swapped.gnn.summary.state_dict(), newtonian.gnn.summary.state_dict(), rtol=0, atol=0)
    result = ip.law_transfer(newtonian, ip.world(field).sample(100, seed=5), swapped=swapped)
    errors = result.where(predictor="swapped GNN").set_index("metric").high
    assert errors["rollout_error"] <= 0.05 and errors["ratio"] <= 0.2


@pytest.mark.parametrize("name", ["newtonian", "enrichment"])
def test_a_swapped_gnn_embeds_a_force_as_the_first_one_does(name):
    """A sun twice as heavy as its graph says pulls as the first GNN's unit sun does from 1/√2 of the distance."""

    class Heavier(type(ip.world("spring"))):
        def graph_targets(self, nodes, state):
            return tuple(2 * part for part in super().graph_targets(nodes, state))

    model = ip.load(name)
    swapped, x = ip.swap_law(model, Heavier(), steps=400), torch.tensor([[[1.0, 0.5], [-1.5, 0.3], [0.2, -0.9]]])
    wanted, before, after = (
        m.run_with_cache(at)[1]["hook_enrich"] for m, at in [(model, x / 2**0.5), (model, x), (swapped, x)]
    )
    assert (after - wanted).norm() < 0.15 * (before - wanted).norm()


@pytest.mark.skipif(not APOPHIS.exists(), reason="the real Horizons tables are absent")
def test_it_follows_apophis_past_the_earth(newtonian):
    result = ip.predict(newtonian, APOPHIS, from_row=ip.predict(newtonian, APOPHIS).orbit.kick_rows[0] - 60)
    true, guess = (result.where(path=path)[["x", "y"]].to_numpy() for path in ("true", "next step"))
    straight = np.linalg.norm(np.diff(true[62:72], 2, axis=0), axis=1)
    assert (np.linalg.norm(guess[63:71] - true[64:72], axis=1) <= straight / 4).all()


def test_a_tables_own_rows_are_used_as_they_are(newtonian, tmp_path):
    rows = ip.world(eccentricity=(0.3, 0.3)).sample(1, dtype=torch.float64).positions[0]
    lines = [f"{7 * t},{3 * x},{3 * y}" for t, (x, y) in enumerate(rows.tolist())]
    (file := tmp_path / "orbit.csv").write_text("\n".join(["t,x,y", *lines]))
    np.testing.assert_allclose(ip.predict(newtonian, file, from_row=9).orbit.positions, rows[9:], atol=1e-6)
    file.write_text("\n".join(["t,x,y", *lines[:30], *lines[31:]]))
    with pytest.raises(ip.InputError, match=r"must be even, and it changes between 203 \(line 31\)"):
        ip.predict(newtonian, file, from_row=0)


def test_kepler_best_is_near_the_bayes_predictor(orbits):
    errors = ip.error_by_step(ip.load("kepler-best"), orbits[:60], bayes=True).where(metric="mse")
    mean = errors.groupby("predictor").value.mean()
    assert 0.98 < mean["model"] / mean["Bayes"] < 1.06
    assert ip.evaluate(ip.load("kepler-best"), orbits).noisy_mse <= 0.0015


def test_mixed_noise_leaves_some_orbits_clean_and_weighs_the_rest_down():
    recipe = ip.recipe("newtonian", batch=400, trajectories=100)
    batch = Batches(ip.world(), 99, recipe, torch.device("cpu")).at(0, [0])
    noise, weights = (batch["x"][0, :, 1:] - batch["targets"][0, :, :-1]).std((1, 2)), batch["weights"][0, :, 0]
    assert float((noise == 0).float().mean()) == pytest.approx(0.75, abs=0.07) and 0.05 < noise.max() < 0.12
    assert_close(weights, 1e-3 / (noise + 1e-3), rtol=0.25, atol=0)
    assert batch["graph"][0, :, :, 1, 2].diff().count_nonzero() > 1000
