import json
import os
from pathlib import Path

import pandas as pd
import pytest
import torch

import interp_physics as ip
from interp_physics import files
from interp_physics.models.checkpoint import shipped_names


def test_a_saved_model_reloads_to_the_same_outputs(model, x, tmp_path):
    ip.save(model, tmp_path / "m")
    again = ip.load(tmp_path / "m")
    assert torch.equal(again(x), model(x)) and (again.config, again.world) == (model.config, model.world)
    with pytest.raises(ip.InputError, match="nothing is overwritten"):
        ip.save(model, tmp_path / "m")


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_models_are_trained(name):
    model = ip.load(name)
    errors = (
        ip.error_by_step(model, model.world.sample(20, seed=1)).where(metric="mse").groupby("predictor").value.mean()
    )
    assert model.recipe["steps"] >= 1000 and errors["model"] < 0.55 * errors["copy"]


def test_format_1_still_opens():
    folder = Path(__file__).parent / "format-1"
    stored = json.loads((folder / "outputs.json").read_text())
    torch.testing.assert_close(ip.load(folder)(stored["input"]), torch.tensor(stored["output"]))


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: torch.save(Bomb(f / "ran"), f / "model.safetensors"), "not a safetensors file"),
        (lambda f: os.truncate(f / "model.safetensors", 5000), "cut off"),
        (lambda f: os.truncate(f / "config.json", 50), "not valid JSON"),
        (lambda f: edit_config(f, format_version=3), "format version 3, newer than this release's 2"),
        (lambda f: edit_config(f, model={"d_model": 64}), "do not fit its config.json"),
        (lambda f: edit_config(f, model={"d_modle": 64}), "The nearest are: d_model"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
    ],
)
def test_a_damaged_checkpoint_is_refused(build, tmp_path, damage, message):
    ip.save(build(), tmp_path / "m")
    damage(tmp_path / "m")
    with pytest.raises(ip.InputError, match=message):
        ip.load(tmp_path / "m")
    assert not (tmp_path / "m" / "ran").exists()


def test_a_pickle_is_never_loaded(tmp_path):
    torch.save(Bomb(tmp_path / "ran"), tmp_path / "model.pt")
    with pytest.raises(ip.InputError, match="never loaded"):
        ip.load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_a_full_disk_leaves_the_previous_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    files.write(tmp_path / "result", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.write(tmp_path / "result", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_formula_stays_text(tmp_path):
    files.write_table(tmp_path / "t.csv", pd.DataFrame({"label": ["=1+1", "plain"], "value": [-1.5, 2]}))
    assert (tmp_path / "t.csv").read_text().splitlines() == ["label,value", "'=1+1,-1.5", "plain,2"]
