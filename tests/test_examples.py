import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
NO_GNN = {"gate usage", "bottleneck content"}


@pytest.mark.parametrize(
    ("name", "skipped"),
    [
        ("pendulum", {*NO_GNN, "force law"}),
        ("own_model", {*NO_GNN, "path patching", "direct attribution", "attention"}),
    ],
)
def test_an_example_trains_and_gets_its_page(name, skipped, tmp_path, monkeypatch, open_page):
    monkeypatch.chdir(tmp_path)
    ran = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) <= 40
    assert set(ran["found"].skipped) == skipped and open_page(tmp_path / ran["found"].page).locator("img").count() >= 8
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
