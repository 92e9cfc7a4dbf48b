"""What a result shows and keeps, and what is refused before it could be lost."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import interp_physics as ip
from interp_physics import files, memory
from interp_physics.errors import RunFailed

SHORT = ip.recipe("fast", steps=25, batch=4, trajectories=64)


def test_a_result_saves_its_table_figures_and_provenance(orbits, tmp_path):
    name = "=<b>cmd</b>"
    labelled = orbits.with_quantities(**{name: orbits.quantities["x"]})
    result = ip.probe(ip.load("baseline"), labelled, targets=[name], sites="hook_embed", seed=4)
    result.save(tmp_path)
    starts = {kind: (tmp_path / f"figure.{kind}").read_bytes()[:5] for kind in ("png", "svg", "pdf")}
    assert starts == {"png": b"\x89PNG\r", "svg": b"<?xml", "pdf": b"%PDF-"}
    assert set(pd.read_csv(tmp_path / "table.csv").target) == {f"'{name}"} and "<b>" not in result._repr_html_()
    made = json.loads((tmp_path / "provenance.json").read_text())
    assert (made["analysis"], made["seed"], made["trajectories"]["seed"], made["protocol"]) == (
        "probe",
        4,
        1,
        "held-out",
    )
    assert ip.ModelConfig(**made["model"]["model"]) == ip.variant("baseline") and "torch" in made["versions"]
    with pytest.raises(ip.InputError, match="nothing is overwritten"):
        result.save(tmp_path)


@pytest.mark.parametrize(
    "work",
    [
        lambda out: ip.world().sample(900_000),
        lambda out: ip.world("balls-varied").sample(200_000),
        lambda out: ip.train(recipe=SHORT.replace(batch=60_000), out=out),
        lambda out: ip.train(recipe=SHORT.replace(trajectories=900_000), out=out),
        lambda out: ip.train(ip.variant("baseline", d_model=2048, n_layers=32), out=out),
    ],
)
def test_work_beyond_the_memory_is_refused_before_it_starts(work, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda device: 2e9)
    with pytest.raises(ip.InputError, match=r"needs about .* GB, and the cpu has 2.0 GB"):
        work(tmp_path / "out")
    assert not (tmp_path / "out").exists()


class Full:
    """A file on a disk that takes half of what is written."""

    def __init__(self, file):
        self.file = file

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()

    def write(self, content):
        self.file.write(content[: len(content) // 2])
        raise OSError(28, "No space left on device")


@pytest.mark.parametrize("failing", range(6))
def test_a_full_disk_at_any_write_of_a_run_loses_nothing(failing, tmp_path, monkeypatch):
    real, calls, options = Path.open, iter(range(99)), {"recipe": SHORT.replace(steps=50), "out": tmp_path}
    monkeypatch.setattr("interp_physics.training.loop.SAVE_AFTER_SECONDS", 0)
    with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
        patched.setattr(
            Path,
            "open",
            lambda p, mode="r", *a, **k: (
                Full(real(p, mode)) if mode == "wb" and next(calls) == failing else real(p, mode, *a, **k)
            ),
        )
        ip.train(**options)
    assert not list(tmp_path.glob("*.partial"))
    resumed, unbroken = ip.train(**options), ip.train(recipe=options["recipe"])
    assert resumed.log.loss.tolist() == pytest.approx(unbroken.log.loss.tolist(), rel=1e-6)


def test_a_kill_during_a_write_leaves_the_previous_file_whole(tmp_path):
    script = (
        "import os, sys, pathlib; from interp_physics import files; path = pathlib.Path(sys.argv[1]);"
        "files.write(path, 'old'); os.fsync = lambda _: os.kill(os.getpid(), 9); files.write(path, 'new')"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "result"]).returncode == -9
    assert (tmp_path / "result").read_text() == "old"


def test_of_two_results_aimed_at_one_folder_the_second_is_refused_and_kept(build, tmp_path):
    refused = pytest.raises(ip.InputError, match="nothing is overwritten")
    with refused as refusal, files.new_folder(tmp_path / "out") as draft:
        (draft / "late").write_text("work")
        ip.save(build(), tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["config.json", "model.safetensors"]
    assert f"kept in {draft}" in str(refusal.value) and (draft / "late").read_text() == "work"


def test_an_empty_mount_point_is_filled(build, tmp_path, monkeypatch):
    mount = tmp_path / "mount"
    (mount / "lost+found").mkdir(parents=True)
    rename = Path.replace

    def on_a_mount(source, target):
        if target == mount or (mount in source.parents) != (mount in target.parents):
            raise OSError(errno.EBUSY, "Device or resource busy")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", on_a_mount)
    ip.save(build(), mount)
    assert sorted(path.name for path in mount.iterdir()) == ["config.json", "lost+found", "model.safetensors"]


@pytest.mark.parametrize("exists", [True, False])
def test_finished_files_that_cannot_be_published_are_kept_whole(exists, build, tmp_path, monkeypatch):
    out, model, rename = tmp_path / "out", build(), Path.replace
    if exists:
        out.mkdir()

    def failing(source, target):
        if target in (out, out / "config.json"):
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(RunFailed, match=r"Input/output error\. The finished files are kept in") as failure:
        ip.save(model, out)
    kept = str(failure.value).partition("kept in ")[2].removesuffix(".")
    assert ip.load(kept).config == model.config and not files.contents(out)


def test_results_with_unusual_plots_show_in_a_notebook(orbits):
    model, balls = ip.load("baseline"), ip.load("balls-best")
    grid = {"speed": [5, 30], "gravity": [0, 20], "elasticity": [1]}
    errors = ip.error_map(balls, balls.world.sample(3), grid=grid)
    assert errors.where(predictor="model", metric="ratio").trained.tolist() == [True, False, False, False]
    assert all("<img" in result._repr_html_() for result in (ip.predict(model), ip.cache(model, orbits[:4]), errors))
