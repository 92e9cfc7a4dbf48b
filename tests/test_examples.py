import runpy
import sys
from contextlib import chdir
from pathlib import Path

import nbclient
import nbformat
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
PLAIN = {"gate usage", "bottleneck content", "spatial map"}
SKIPPED = {
    "pendulum": PLAIN,
    "own_model": {*PLAIN, "path patching", "direct attribution", "attention"},
}


@pytest.fixture(scope="module", params=SKIPPED)
def example(request, tmp_path_factory):
    """Its name, the folder that it ran in, and its variables."""
    folder = tmp_path_factory.mktemp(request.param)
    with chdir(folder):
        return request.param, folder, runpy.run_path(str(EXAMPLES / f"{request.param}.py"), run_name="__main__")


def test_an_example_gets_its_page(example, open_page):
    _, folder, ran = example
    assert open_page(folder / ran["found"].page).locator("img").count() >= 8


def test_an_example_trains_and_is_explained(example):
    name, _, ran = example
    assert len((EXAMPLES / f"{name}.py").read_text(encoding="utf-8").splitlines()) <= 40
    assert set(ran["found"].skipped) == SKIPPED[name]
    scores = ran["ip"].evaluate(ran["model"], ran["model"].world.sample(100))
    assert scores.noisy_mse < 0.4 * scores.row(predictor="copy", metric="noisy_mse").value


def test_the_notebook_shows_figures_and_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(EXAMPLES / "tutorial.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = [
        output.get("data", {}).get("text/html", "") for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert sum("<img" in html and "<table" in html for html in shown) == 5


def test_the_real_pendulum_gives_the_rigs_constant(monkeypatch):
    recording = EXAMPLES.parents[1] / "shared" / "recordings" / "pendulum.mat"
    script = EXAMPLES / "real_pendulum.py"
    assert len(script.read_text(encoding="utf-8").splitlines()) <= 25
    if not recording.exists():
        pytest.skip("the recording is not beside the project")
    monkeypatch.setattr(sys, "argv", [str(script), str(recording)])
    law = runpy.run_path(str(script))["law"]
    assert law.verdict == "a law" and law.row(term="sin(theta)").value == pytest.approx(64.22, rel=0.02)
