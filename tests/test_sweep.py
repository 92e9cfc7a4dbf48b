import os
import subprocess
import sys
import threading
import time

import pytest

import interp_physics as ip
from interp_physics.studies.sweep_file import read_sweep
from interp_physics.studies.workers import Workers, run_jobs

SMALL = 'batch = 4\ntrajectories = 64\ntest_trajectories = 200\nmeasures = ["accuracy"]\n'


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "grid.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "grid.toml"

    return write


def test_grids_multiply_out_and_override_the_top(file):
    text = "seed = [0, 1]\nsteps = 5\n[[grid]]\ncontext = [2, 5]\n[[grid]]\nseed = 7\neccentricity = [0, 0.5]\n"
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        plans = read_sweep(file(saved), {})
        assert [(p.seed, p.config.context) for p in plans] == [(0, 2), (0, 5), (1, 2), (1, 5), (7, 100)]
        assert plans[-1].world.eccentricity == (0, 0.5) and len({p.name for p in plans}) == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("contxt = 5", "Unknown key 'contxt'. The nearest are: context"),
        ("context = 500", "longer than the world's 100 steps"),
        ("seed = []", "'seed' has an empty list"),
        ("seed = 0.5", "Key 'seed' needs a value like 0"),
        ("steps = true", "'steps'"),
        ("steps = 5\nnoise = 0,1", "line 2"),
        ("", "no settings"),
        ('measures = ["acuracy"]', "The nearest are: accuracy"),
        ('measures = ["over_training"]', "needs the key 'snapshots'"),
        ("steps = 5\nsnapshots = [9]", "steps from 0 to 5"),
        ("seed = 1".encode("utf-16"), "Save it as UTF-8"),
        (f"seed = {list(range(200))}\nsteps = {list(range(1, 200))}", "past the limit of 10,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_before_any_work(file, tmp_path, text, message):
    with pytest.raises(ip.InputError, match=message):
        ip.sweep(file(text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_sweep_survives_a_kill_and_a_failed_run(file, tmp_path):
    grids = '[[grid]]\nsteps = 5\nlabel = "=1+1"\n[[grid]]\nsteps = 30\nlearning_rate = 1e30\n[[grid]]\nsteps = 500\n'
    path, out = file(SMALL + grids), tmp_path / "out"
    command = [sys.executable, "-m", "interp_physics", "sweep", path, "--out", out, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while len(list(out.glob("runs/*/training.json"))) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    (finished,) = out.glob("runs/*/model.safetensors")
    written = finished.stat().st_mtime_ns

    sweep = ip.sweep(path, out, workers=1)
    assert sweep.skipped == 1 and finished.stat().st_mtime_ns == written
    assert [error.partition(":")[0] for error in sweep.runs.error] == ["", "TrainingDiverged", ""]
    losses = sweep.table.query("metric == 'noisy_mse'").set_index("steps").value
    model = ip.load(sweep.runs.folder[2])
    assert losses[5] > losses[500] == pytest.approx(ip.evaluate(model, model.world.sample(200)).noisy_mse, rel=1e-4)
    assert ",'=1+1," in sweep.file.read_text()


def test_a_crashed_worker_costs_only_its_job():
    ended = dict(run_jobs(lambda job: os._exit(1) if job == 1 else None, [0, 1, 2], Workers(1), lambda: None))
    assert [ended[job] is None for job in range(3)] == [True, False, True]


def test_an_interruption_stops_training_on_threads(tmp_path):
    def interrupt():
        if (tmp_path / "training.json").exists():
            raise KeyboardInterrupt

    def train(steps):
        try:
            ip.train(recipe=ip.recipe("fast", steps=steps, batch=2, trajectories=8), out=tmp_path)
        finally:
            ended.set()

    ended = threading.Event()
    with pytest.raises(KeyboardInterrupt):
        list(run_jobs(train, [20_000], Workers(1, threads=True), interrupt))
    assert ended.wait(10) and not (tmp_path / "config.json").exists()
