"""These skip without a CUDA device. `make gpu` runs them, and then the GPU benchmarks."""

import pandas as pd
import pytest
import torch
from tables import assert_same_scores
from test_analyses import ANALYSES, WORLD, run
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.training import loop
from interp_physics.training.batches import Batches

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
SHORT = ip.recipe("fast", steps=50, batch=8, trajectories=64, bf16=False, learning_rate=1e-3)
TINY_GNN = ip.GraphConfig(steps=20, d_hidden=16)
CASES = [
    *((name, "kepler") for name in ("baseline", "enrichment", "cross-attention", "bottleneck", "newtonian")),
    *((name, "balls-varied") for name in ("rnn", "lstm", "image", "enrichment")),
]
EXACT = {"patch", "patch_paths", "attribution_patch", "attribute", "attention_stats", "evaluate", "behaviour"}


@pytest.mark.parametrize("name", ANALYSES)
@pytest.mark.parametrize(("model_on", "data_on"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_devices_may_be_mixed(name, model_on, data_on, build):
    options = {"enrichment": True, "cross_attention": True, "gate_start": 0.7, "bottleneck": True}
    model, orbits = build(WORLD, context=24, d_model=8, **options), WORLD.sample(64)
    on_cpu, mixed = run(name, model, orbits).table, run(name, model.to(model_on), orbits.to(data_on)).table
    assert_same_scores(mixed, on_cpu)
    if name in EXACT:
        pd.testing.assert_frame_equal(mixed, on_cpu, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("name", ["kepler-jolts", "two-suns", "balls"])
def test_a_seed_gives_the_cpus_trajectories(name):
    on_cpu, on_gpu = (ip.world(name, steps=20).sample(50, device=at).observations for at in ("cpu", "cuda"))
    assert on_gpu.is_cuda and torch.allclose(on_gpu.cpu(), on_cpu, atol=1e-5)


@pytest.mark.parametrize(("name", "world"), CASES)
def test_recorded_seeds_follow_the_cpu_on_its_batches(name, world, monkeypatch):
    def cpu_batches(self, step, seeds, at=Batches.at):
        self.twin = getattr(self, "twin", None) or Batches(self.world, self.window, self.recipe, torch.device("cpu"))
        return {key: part.to(self.device) for key, part in at(self.twin, step, seeds).items()}

    monkeypatch.setattr(Batches, "at", cpu_batches)
    config = ip.variant(name, gnn=TINY_GNN).suited_to(ip.world(world))
    gnn = ip.pretrain_gnn(config.gnn, world=ip.world(world)).gnn if config.uses_gnn else None
    options = {"world": world, "recipe": SHORT, "gnn": gnn}
    on_cpu = [ip.train(config, seed=seed, **options).log for seed in (0, 1)]
    stacked = [trained.log for trained in ip.train_seeds(config, seeds=(0, 1), device="cuda", **options)]
    for found, expected in zip([*stacked, ip.train(config, device="cuda", **options).log], on_cpu * 2, strict=False):
        assert_close(found.loss.tolist(), expected.loss.tolist(), rtol=0.01, atol=0)


def test_training_with_the_gpus_own_noise_learns_as_much():
    recipe, orbits = ip.recipe("fast", steps=500), ip.world().sample(500)
    trained = (ip.train("cross-attention", recipe=recipe, device=at).model for at in ("cpu", "cuda"))
    on_cpu, on_gpu = (ip.evaluate(model, orbits).noisy_mse for model in trained)
    assert on_gpu == pytest.approx(on_cpu, rel=0.2)


def test_a_step_never_waits_for_the_device(monkeypatch):
    def strict(inputs, step):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop, "Recorded", lambda step: lambda inputs: strict(inputs, step))
    assert len(ip.train_seeds("enrichment", seeds=range(2), recipe=SHORT, device="cuda")[0].log) == 2


def test_pretraining_on_a_gpu():
    assert ip.pretrain_gnn(device="cuda").scores["net_r2"] > 0.999


def test_a_sweep_on_a_gpu_overlaps_configs_and_resumes(tmp_path):
    grid = 'seed = [0, 1]\nvariant = ["baseline", "enrichment", "lstm"]\nsteps = 600\ngnn_steps = 50\n'
    (tmp_path / "grid.toml").write_text(grid + 'test_trajectories = 200\nmeasures = ["accuracy"]\n')
    first, again = (ip.sweep(tmp_path / "grid.toml", tmp_path / "out", device="cuda") for _ in range(2))
    assert not first.runs.error.any(), first.runs.error.tolist()
    assert first.table.query("metric == 'noisy_mse'").value.max() < 0.02 and again.skipped == 6
