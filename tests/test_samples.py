"""Samples and scores: splits, copies, held-out data, the weighted sample, and what an interval covers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import interp_physics as ip
from interp_physics import memory
from interp_physics.analysis.core.statistics import Bootstrap
from interp_physics.cli import main
from interp_physics.worlds import sampling

BRIEF = ip.recipe("fast", steps=2)


def sines(rate, steps=20, **more):
    return ip.from_arrays({"x": np.sin(rate[:, None] * np.arange(steps)), "rate": rate, **more})


def best(probes, condition="trained"):
    return probes.where(condition=condition, best=True).set_index("target")


@pytest.mark.parametrize("probe", [ip.probe, ip.probe_nonlinear])
def test_sorted_data_scores_as_shuffled_data_does(probe, build):
    data = sines(np.linspace(0.2, 0.6, 400))
    model, options = build(data.world, context=20), {"targets": "rate", "sites": "blocks.1.hook_resid_post"}
    in_order, mixed = (best(probe(model, rows, **options)).r2.item() for rows in (data, data[torch.randperm(400)]))
    assert in_order == mixed > 0.95


@pytest.mark.parametrize("decimals", [16, 6])
@pytest.mark.parametrize("probe", [ip.probe, ip.probe_nonlinear])
def test_copies_stay_on_one_side_of_a_split(probe, decimals, build):
    rng = np.random.default_rng(0)
    walks, luck, picks = rng.normal(size=(60, 20)).cumsum(1), rng.normal(size=60), rng.integers(60, size=600)
    x = np.where(np.arange(600)[:, None] % 2, walks[picks], walks[picks].round(decimals))
    data = ip.from_arrays({"x": x, "luck": luck[picks]})
    assert best(probe(build(data.world, context=20), data, targets="luck", controls=False)).r2.item() < 0.15


def test_copies_do_not_narrow_an_interval_or_fill_a_minimum(build, orbits):
    once, tenfold = (ip.evaluate(build(), orbits[list(range(30)) * times]).table for times in (1, 10))
    rollouts = once.metric == "rollout_error"
    assert ((tenfold.high - tenfold.low) / (once.high - once.low))[rollouts].between(0.8, 1.25).all()
    with pytest.raises(ip.InputError, match="at least 40, got 30 and copies"):
        ip.probe(build(), orbits[list(range(30)) * 10])


def test_a_split_follows_no_pattern():
    data = sines(np.tile([0.2, 0.3, 0.4, 0.5, 0.6], 40) + np.linspace(0, 0.01, 200))
    seen, kept_out = ip.split(data)
    assert len(kept_out.quantities["rate"][:, 0].round(decimals=1).unique()) == 5
    assert (len(seen), len(kept_out), sampling.distinct(data)) == (160, 40, 200)
    assert torch.equal(ip.split(data[torch.randperm(200)])[1].state, kept_out.state)


@pytest.mark.parametrize("size", [1.0, 1e-4])
def test_only_held_out_trajectories_are_probed_however_the_file_is_edited(size, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rate = np.random.default_rng(0).uniform(0.2, 0.6, 300)
    x = size * np.sin(rate[:, None] * np.arange(16))
    np.savez("mine.npz", x=x, rate=rate)
    assert main(["train", "baseline", "--data", "mine.npz", "--out", "m", "--steps", "2"]) == 0
    kept_out = set(ip.split(ip.read_trajectories("mine.npz"))[1].stack(["rate"])[:, 0, 0].tolist())
    np.savez("edited.npz", x=x[:0:-1, :12].round(6), rate=rate[:0:-1])
    left = set(ip.held_out(ip.load("m"), ip.read_trajectories("edited.npz")).stack(["rate"])[:, 0, 0].tolist())
    assert left <= kept_out and len(left) >= (59 if size == 1 else 10)
    capsys.readouterr()
    status, printed = main(["probe", "m", "--data", "edited.npz", "--json"]), capsys.readouterr()
    if size == 1:
        assert json.loads(printed.out)["provenance"]["trajectories"]["shape"][0] == len(left)
    else:  # six decimals leave two digits, by which too few are told from those that it trained on
        assert status == 2 and "Too few trajectories" in printed.err


def test_held_out_says_when_nothing_is_left_or_it_cannot_tell():
    data = sines(np.linspace(0.2, 0.6, 50))
    model = ip.train(world=data[[row for row in range(50) if row % 5 < 4]], recipe=BRIEF).model
    with pytest.raises(ip.InputError, match="trained on all 4"):
        ip.held_out(model, data[:4])
    assert "trained on some" in ip.evaluate(model, data).notes[0] and not ip.evaluate(model, data[4::5]).notes
    model.trained_on = None  # as in format version 1
    assert torch.equal(ip.held_out(model, data).state, data[4::5].state)
    with pytest.raises(ip.InputError, match="no telling"):
        ip.held_out(model, data[1:])


def test_a_weighted_sample_is_unbiased_and_steadier():
    world, expected = (
        ip.world(steps=20),
        ip.world(steps=20).sample(100_000, 99)[:, -2].stack(["force"]).square().mean().item(),
    )
    plain, weighted = [], []
    for seed in range(12):
        for found, sample in [(plain, world.sample(300, seed)), (weighted, ip.weighted_sample(world, 300, seed=seed))]:
            found.append(Bootstrap(sample, 0).means(sample[:, -2].stack(["force"]) ** 2)[0].item())
    assert np.mean(weighted) == pytest.approx(expected, rel=0.1) and np.std(weighted) < 0.6 * np.std(plain)
    assert ip.weighted_sample(world, 2000, groups=("semi_major_axis", "eccentricity")).weights is None


def test_the_default_delta_n_is_near_that_of_160_000_orbits():
    """`make benchmarks ARGS=steadiness` measures the reference, and the spread over 20 seeds."""
    result = ip.delta_n(ip.load("baseline"), seed=21, controls=False)
    assert result.delta_n == pytest.approx(-0.19, abs=0.025) and result.interval[0] < -0.19 < result.interval[1]


def test_a_probes_interval_covers_a_known_r2_though_the_fit_is_poor():
    """Half of the target's variance is linear in 30 numbers, which 150 trajectories fit badly."""
    covered, values = 0, []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(150, 3, 30))
        data = ip.from_arrays({"observations": x / 10, "target": x[:, 1].sum(1) / 30**0.5 + rng.normal(size=150)})
        model = ip.wrap(nn.Sequential(nn.Identity(), nn.Linear(30, 30)), data.world, ["0"])
        row = best(ip.probe(model, data, targets="target", controls=False)).iloc[0]
        covered += row.low < 0.5 < row.high
        values.append(row.r2)
    assert covered >= 27 and np.mean(values) < 0.4


def test_an_mlp_probe_is_never_much_below_the_linear_one():
    model = ip.load("newtonian")
    orbits = model.world.sample(1600)
    options = {"targets": ["newton", "kepler"], "sites": ["hook_embed", "blocks.1.mlp.hook_post"], "controls": False}
    linear, mlp = (probe(model, orbits, **options).table for probe in (ip.probe, ip.probe_nonlinear))
    assert (mlp.r2 - linear.r2).min() > -0.06
    assert mlp.query("target == 'semi_major_axis'").r2.iloc[1] > 0.85


def test_a_rollout_gains_nothing_from_later_inputs():
    moves = np.random.default_rng(0).normal(size=(200, 21))
    data = ip.from_arrays({"x": moves[:, :-1].cumsum(1), "next_move": moves[:, 1:]}, inputs=["next_move"])
    exact = nn.Linear(2, 1, bias=False)
    nn.init.ones_(exact.weight)
    scores = ip.evaluate(ip.wrap(nn.Sequential(exact), data.world, ["0"]), data)
    assert scores.noisy_mse < 1e-10
    assert scores.rollout_error > scores.row(predictor="copy", metric="rollout_error").value


def test_a_rollout_is_not_told_of_later_changes_of_mass():
    model, orbits = ip.load("newtonian"), ip.world("kepler-mass").sample(8)
    generated = model.rollout(orbits.observations[:, :50], 50, orbits[:, :50].graph)
    expected = (generated - orbits.positions[:, 50:]).norm(dim=-1).mean().item()
    assert ip.evaluate(model, orbits).rollout_error == pytest.approx(expected, rel=1e-2)


def test_over_seeds_names_the_column_that_was_left_out():
    runs = pd.DataFrame([(v, s, "loss", s + len(v)) for v in ("a", "bb", "ccc") for s in range(3)])
    runs.columns = ["variant", "seed", "metric", "value"]
    assert ip.over_seeds(runs, ["variant", "metric"]).seeds.tolist() == [3, 3, 3]
    with pytest.raises(ip.InputError, match="differ in 'variant'"):
        ip.over_seeds(runs, ["metric"])
    with pytest.raises(ip.InputError, match="repeated rows"):
        ip.over_seeds(pd.concat([runs, runs]), ["variant"])


def test_twins_patching_and_behaviour_part_at_one_step(build):
    world = ip.world(steps=200)
    model, orbits = build(world, context=200, d_model=8), world.sample(8)
    moved = ip.patch(model, orbits, sites="hook_input", directions="into original").table.query("moved > 0")
    assert moved.position.min() == ip.twins(orbits).step + 1 == 61


def test_targets_in_si_units_score_as_plain_ones(build, orbits):
    noise, (force, x) = torch.randn(400, dtype=torch.float64), orbits.stack(["force", "x"]).unbind(-1)
    plain = orbits.with_quantities(a=noise, b=force, c=x)
    si = orbits.with_quantities(a=1e-26 * noise, b=6e24 * force, c=x + 2.46e6)
    expected, found = (best(ip.probe(build(), data, targets=list("abc"))).r2 for data in (plain, si))
    assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-4) and found["a"] < 0.05


def test_dt_follows_a_stride():
    reader = ip.planted("reader")
    fine = reader.world.replace(dt=reader.world.dt / 2, steps=199).sample(100)
    assert fine[:, ::2].world == fine[:, list(range(0, 199, 2))].world == reader.world
    steered = ip.steer(reader, fine[:, ::2], concepts="force", sites="gnn")
    assert steered.row(condition="trained").gain == pytest.approx(1, abs=0.01)
    with pytest.raises(ip.InputError, match="picked unevenly"):
        ip.evaluate(reader, fine[:, [0, 1, 2, 4, 8]])


def test_long_wide_trajectories_are_probed_in_little_memory(build, monkeypatch):
    rng = np.random.default_rng(0)
    data = ip.from_arrays({"observations": rng.normal(size=(60, 1000, 30)).cumsum(1), "luck": rng.normal(size=60)})
    model = build(data.world, context=1000, n_layers=1, d_model=8)
    monkeypatch.setattr(memory, "capacity", lambda device: 3e8)
    assert best(ip.probe(model, data, targets="luck"), "input").r2.item() < 0.2
    monkeypatch.setattr(memory, "capacity", lambda device: 1e7)
    with pytest.raises(ip.InputError, match="Probing these sites needs about"):
        ip.probe(model, data, targets="luck")


@pytest.mark.usefixtures("workers_as_threads")
def test_a_sweep_of_format_1_stands_if_finished_and_is_else_measured_afresh(tmp_path):
    settings = 'steps = 2\nbatch = 2\ntrajectories = 8\ntest_trajectories = 200\nmeasures = ["training_loss"]\n'
    (file := tmp_path / "grid.toml").write_text(settings)
    folder = Path(ip.sweep(file, tmp_path / "out").runs.folder[0]) / "measures"
    (folder / "training_loss-200-v2.csv").unlink()
    (folder / "training_loss-200.csv").write_text("metric,at,value\nas it was,,7\n")
    stored = ip.sweep(file, tmp_path / "out")
    assert stored.skipped == 1 and stored.table.metric.tolist() == ["as it was"]
    assert set(ip.sweep(file, tmp_path / "out", seed=[0, 1], workers=1).table.metric) == {"training loss"}
    assert (folder / "training_loss-200.csv").exists()
