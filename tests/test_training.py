import subprocess
import sys
import time

import pytest
import torch
from torch.testing import assert_close

import interp_physics as ip
from interp_physics import files
from interp_physics.training.batches import Batches, training_set
from interp_physics.training.matrices import Muon
from interp_physics.training.stack import Stack

SHORT = ip.recipe("fast", steps=30, batch=4, trajectories=64)


def test_batched_muon_matches_torchs():
    rng = torch.Generator().manual_seed(0)
    start = [torch.randn(shape, generator=rng) for shape in [(32, 32), (32, 32), (128, 32), (32, 128)]]
    ours, theirs = ([torch.nn.Parameter(w.clone()) for w in start] for _ in range(2))
    reference = torch.optim.Muon(theirs, lr=0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    optimizers = [Muon(ours, 0.01), reference]
    for _ in range(5):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn(a.shape, generator=rng)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, w in zip(ours, theirs, start, strict=True):
        assert (a - b).norm() < 0.03 * (b - w).norm()  # torch's iterates in bf16


def test_training_beats_copying(orbits):
    accuracy = ip.evaluate(ip.train(recipe=ip.recipe("fast", steps=150)).model, orbits)
    assert accuracy.noisy_mse < 0.5 * accuracy.row(predictor="copy", metric="noisy_mse").value


def test_the_paper_recipe_is_the_published_one():
    paper, cpu = ip.recipe("paper", trajectories=50), torch.device("cpu")
    assert paper.rates()[[0, 9999, 10_000]].tolist() == [1e-3, 1e-3, 1e-4]
    full, short = (Batches(ip.world(), window, paper, cpu).at(0, [0]) for window in (99, 10))
    assert full["targets"].shape == (1, 128, 99, 2) and short["targets"].shape == (1, 128, 1, 2)
    assert short["x"].shape == (1, 128, 10, 2)
    assert (full["x"][:, :, 1:] - full["targets"][:, :, :-1]).std() == pytest.approx(0.1, rel=0.03)


def test_test_orbits_are_not_training_orbits():
    assert not torch.isin(ip.world().sample(50, 0).observations[:, 0, 0], training_set(ip.world(), SHORT, 0)).any()


def test_models_trained_together_end_as_they_would_alone():
    names, recipe = ["baseline", "enrichment", "cross-attention", "bottleneck"], SHORT.replace(bf16=False)
    together = ip.train_together([ip.load(name).untrained() for name in names], recipe)
    for name, trained in zip(names, together, strict=True):
        assert_close(trained.log.loss.tolist(), ip.train(name, recipe=recipe).log.loss.tolist(), rtol=1e-3, atol=0)
    assert together[2].log.gate_0.abs().min() > 0


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    script = (
        "import sys, interp_physics as ip, interp_physics.training.loop as loop; loop.SAVE_AFTER_SECONDS = 0;"
        "ip.train(recipe=ip.recipe('fast', steps=300, batch=4, trajectories=64), out=sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path]) as process:
        while not (tmp_path / "resume.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    with pytest.raises(ip.InputError, match="unfinished"):
        ip.load(tmp_path)
    resumed, unbroken = (ip.train(recipe=SHORT.replace(steps=300), out=out) for out in (tmp_path, None))
    assert_close(ip.load(tmp_path).state_dict(), unbroken.model.state_dict(), rtol=0, atol=0)
    assert resumed.log.equals(unbroken.log)


def test_training_in_inference_mode_names_the_cause():
    with torch.inference_mode():
        for work in (lambda: ip.train(recipe=SHORT), ip.pretrain_gnn):
            with pytest.raises(ip.Unsupported, match="inference_mode"):
                work()


def test_gradients_left_on_a_model_do_not_join_its_training(build, x):
    clean = build()
    used = build()
    used(x).sum().backward()
    assert_close(*(ip.train(model, recipe=SHORT.replace(steps=2)).model.state_dict() for model in (clean, used)))


def test_a_tilde_is_the_home_folder_for_writing_as_for_reading(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    model = ip.train(recipe=SHORT.replace(steps=1), out="~/run").model
    ip.evaluate(model, model.world.sample(8)).save("~/scores")
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["run", "scores"]
    assert not (tmp_path / "~").exists()


def test_a_folder_holds_one_run(tmp_path):
    ip.train(recipe=SHORT, out=tmp_path, snapshots=[0, 10])
    assert list(ip.snapshots(tmp_path)) == [0, 10, 30]
    weights = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(ip.InputError, match="other settings"):
        ip.train(recipe=SHORT, out=tmp_path, seed=1)
    with files.locked(tmp_path), pytest.raises(ip.InputError, match="Another run is writing"):
        ip.train(recipe=SHORT, out=tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == weights


def test_nan_stops_the_run_and_keeps_the_last_good_state(build, x, tmp_path):
    model, calls = build(), []
    model.add_hook("hook_embed", lambda seen, hook: calls.append(1) or seen * (torch.nan if len(calls) > 60 else 1))
    with pytest.raises(ip.TrainingDiverged, match=r"NaN or infinite at step 60\..*from step 50"):
        ip.train_together([model], SHORT.replace(steps=100), [tmp_path])
    assert ip.load(tmp_path / "last-good")(x).isfinite().all() and not (tmp_path / "config.json").exists()


@pytest.mark.parametrize("name", ["baseline", "cross-attention", "bottleneck", "newtonian", "lstm"])
def test_seeds_side_by_side_end_as_they_would_alone(name):
    recipe = SHORT.replace(bf16=False, steps=12, learning_rate=1e-3)
    together, alone = ip.train_seeds(name, seeds=[3, 5], recipe=recipe), ip.train(name, seed=5, recipe=recipe)
    x = ip.world().sample(4).observations[:, :-1]
    assert_close(together[1].model(x), alone.model(x), rtol=0, atol=1e-4)
    assert_close(together[1].log.to_numpy(), alone.log.to_numpy(), rtol=1e-4, atol=1e-6)
    assert (together[0].model(x) - alone.model(x)).abs().max() > 1e-3


def test_stacked_seeds_resume_together_or_alone(tmp_path, monkeypatch):
    options, save = {"recipe": SHORT.replace(bf16=False, steps=50), "seeds": [0, 1, 2]}, Stack.save
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr("interp_physics.training.loop.SAVE_AFTER_SECONDS", 0)
        patched.setattr(Stack, "save", lambda stack: (save(stack), 1 / 0))
        ip.train_seeds(out=tmp_path, **options)
    alone = ip.train(recipe=options["recipe"], seed=1, out=tmp_path / "seed-1")
    resumed, unbroken = (ip.train_seeds(out=out, **options) for out in (tmp_path, None))
    for found, expected in zip([*resumed, alone], [*unbroken, unbroken[1]], strict=True):
        assert_close(found.log.loss.tolist(), expected.log.loss.tolist(), rtol=1e-3, atol=0)
    assert ip.load(tmp_path / "seed-2").seed == 2
