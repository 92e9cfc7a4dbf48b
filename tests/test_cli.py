import io
import json
import os
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import use_threads_as_workers

import interp_physics as ip
from interp_physics.cli import main
from interp_physics.training.recipe import RECIPES

HORIZONS = Path(__file__).parents[2] / "shared" / "horizons"


def run(folder, *arguments):
    """What a command that succeeds in `folder` prints as JSON."""
    with chdir(folder), redirect_stdout(io.StringIO()) as printed:
        assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(printed.getvalue(), parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run(tmp_path, *arguments)


def test_help_and_import_wait_for_no_heavy_library():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "interp_physics", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in trace.stderr.splitlines()}
    assert "interp_physics.cli" in imported and not imported & {"torch", "umap", "torch_geometric", "pandas"}
    assert all(command in trace.stdout for command in ("study", "train", "probe", "predict", "explain", "sweep"))


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "utf-8"])
def test_help_is_printed_in_any_encoding(encoding):
    command = [sys.executable, "-m", "interp_physics", "--help"]
    printed = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": encoding}, capture_output=True, check=True)
    assert "ΔN with its interval".encode(encoding, "backslashreplace") in printed.stdout


def test_results_are_printed_where_the_encoding_has_no_delta():
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="cp1252")) as printed:
        assert main(["probe", "baseline", "--trajectories", "100"]) == 0
    printed.seek(0)
    assert "untrained" in printed.read()


def test_train_then_probe(cli, capfd):
    trained = cli("train", "enrichment", "--out", "m", "--context", 5, "--steps", 30, "--seed", 2)
    model = ip.load("m")
    assert (model.window, model.seed, model.recipe["steps"]) == (5, 2, 30) and trained["loss"] > 0
    for protocol in ("held-out", "paper"):
        found = cli("probe", "m", "--protocol", protocol, "--trajectories", 400)
        expected = ip.delta_n(model, 400, protocol=protocol)
        assert (found["delta_n"], found["interval"]) == (expected.delta_n, list(expected.interval))
        assert found["untrained"]["newton"] == expected.untrained.newton != found["newton"]
    assert main(["probe", "m", "--trajectories", "400"]) == 0 and "untrained" in capfd.readouterr().out


@pytest.mark.skipif(not HORIZONS.is_dir(), reason="the real Horizons tables are absent")
def test_predict_on_real_tables(cli, capfd):
    mars = cli("predict", "baseline", HORIZONS / "mars_helio_au.txt")
    assert (mars["semi_major_axis_au"], mars["eccentricity"]) == pytest.approx((1.52368, 0.09341), abs=1e-5)
    assert mars["rollout_error"] <= 0.08
    assert cli("predict", "baseline", HORIZONS / "mercury_helio_csv_au.txt")["rollout_error"] is None
    assert not cli("predict", "baseline", HORIZONS / "halley_bary_au.txt")["in_training_range"]
    arcs = cli("predict", "enrichment", HORIZONS / "apophis_helio_km.txt")["arcs"]
    assert [arc["semi_major_axis_au"] for arc in arcs] == pytest.approx([0.92236, 1.10299], abs=1e-4)
    assert main(["predict", "baseline", str(HORIZONS / "mars_observer_refuse.txt")]) == 2
    assert "vector table" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("probe basline", "neither a checkpoint folder nor a shipped model"),
        ("probe baseline --trajectories 5", "Too few trajectories"),
        ("probe baseline --device cuda:99", "not available"),
        ("predict baseline absent.csv", "absent.csv"),
        ("train enrich --out m", "Unknown variant 'enrich'"),
        ("train baseline --out m --context 0", "'context'"),
        ("train baseline --out m --steps -1", "'steps'"),
        ("train baseline --out taken", "nothing is overwritten"),
        ("train baseline --out taken/notes.txt", "is a file"),
        ("study --out taken", "nothing is overwritten"),
        ("study --world bals", "The nearest are: balls"),
        ("study --world balls --orbit taken/notes.txt", "belongs to the study of the kepler world"),
        ("train baseline --out m --data taken/notes.txt", "notes.txt: No header"),
        ("train baseline --out m --seeds 0", "seeds such as"),
        ("probe baseline --groups x x", "needs two groups"),
        ("study --seeds 0", "1 to 100 seeds"),
        ("study --workers 0", "At least 1 worker"),
        ("study --orbit taken/notes.txt", "notes.txt"),
        ("explain baseline --out taken", "nothing is overwritten"),
        ("drift baseline baseline", "Give one of each"),
        ("sweep absent.toml", "Cannot read absent.toml"),
        ("sweep absent.toml --slurm gpu", "KEY=VALUE"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(arguments, message, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("taken").mkdir()
    Path("taken/notes.txt").write_text("mine")
    assert main(arguments.split()) == 2
    printed = capfd.readouterr()
    assert message in printed.err and not printed.out
    assert sorted(str(path) for path in Path().rglob("*")) == ["taken", "taken/notes.txt"]


# A command that writes a page runs once, in a fixture. Its numbers have one test, and its page, which needs a browser,
# has another.


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, run(folder, "study", "--steps", 30, "--trajectories", 200, "--seeds", 2)


def test_study(study, monkeypatch):
    folder, found = study
    monkeypatch.chdir(folder)
    summary = pd.read_csv("runs/study/summary.csv").set_index(["variant", "metric"]).value
    models = map(ip.load, found["checkpoints"]["enrichment"])
    expected = sum(ip.evaluate(model, model.world.sample(200)).noisy_mse for model in models) / 2
    assert summary["enrichment", "noisy_mse"] == pytest.approx(expected, rel=1e-4)
    assert main(["study", "--steps", "31"]) == 2


def test_the_page_of_a_study(study, open_page):
    folder, found = study
    page = open_page(folder / found["report"])
    assert page.locator("img").count() == 14 and page.locator("table").nth(2).locator("tr").count() == 5
    assert page.locator(".meaning").count() == page.locator("section").count()


@pytest.fixture(scope="module")
def balls_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("balls")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RECIPES, "balls", RECIPES["balls"].replace(trajectories=200))
        patch.setattr("interp_physics.analysis.decode.weighted._MOST_TIMES_THE_SAMPLE", 3)
        use_threads_as_workers(patch)
        return folder, run(folder, "study", "--world", "balls", "--steps", 25, "--trajectories", 200)


def test_a_study_of_balls_and_its_three_models(balls_study):
    folder, found = balls_study
    summary = pd.DataFrame(found["summary"]).set_index(["variant", "metric"]).value
    for name, (checkpoint,) in found["checkpoints"].items():
        model = ip.load(folder / checkpoint)
        errors = ip.evaluate(model, model.world.sample(200), positions=range(10, 49))
        assert model.config.architecture == name
        assert summary[name, "distance"] == pytest.approx(
            errors.row(predictor="model", metric="distance").value, rel=1e-4
        )
        assert run(folder, "probe", checkpoint, "--trajectories", 100)["groups"] == ["velocity", "contacts"]
    verdicts = run(folder, "explain", checkpoint, "--trajectories", 100)["verdicts"]
    undefined = {verdict["concept"]: verdict["used"] == "undefined" for verdict in verdicts}
    assert undefined == {"velocity": False, "gravity": True, "elasticity": True}


def test_the_page_of_a_study_of_balls(balls_study, open_page):
    folder, found = balls_study
    page = open_page(folder / found["report"])
    assert page.locator("img").count() == 10 and page.locator("img[src^='data:image/gif']").count() == 1


def test_own_data_is_trained_on_and_analysed_apart(cli, tmp_path):
    rate = np.random.default_rng(0).uniform(0.2, 0.6, 400)
    np.savez("mine.npz", angle=500 + 80 * np.sin(rate[:, None] * np.arange(16)), rate=rate)
    cli("train", "baseline", "--data", "mine.npz", "--coordinates", "angle", "--out", "m", "--steps", 100, "--seeds", 2)
    probed = cli("probe", "m/seed-1", "--data", "mine.npz", "--groups", "rate", "angle")
    assert probed["provenance"]["trajectories"]["shape"] == [80, 16, 1] and probed["newton"] > 0.5
    found = cli("explain", "m/seed-0", "--data", "mine.npz")
    assert found["verdicts"][0]["decodable"] == "yes" and "patching" not in found["skipped"]
    assert "no twins" in found["skipped"]["behaviour"] and "steering" not in found["skipped"]
    assert main(["probe", "m/seed-0"]) == 2


MARKUP = "<img src=x onerror=alert(1)> $x^$"


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    ip.save(ip.load("baseline"), folder / MARKUP)
    return folder, run(folder, "explain", MARKUP, "--trajectories", 400, "--out", "page")


def test_explain(explained):
    _, found = explained
    decodable = {verdict["concept"]: verdict["decodable"] for verdict in found["verdicts"]}
    assert set(decodable) == {"force", "geometry"} and decodable["geometry"] == "yes"
    assert set(found["skipped"]) == {"gate usage", "bottleneck content", "spatial map"}


def test_the_page_of_explain(explained, open_page):
    folder, found = explained
    page = open_page(folder / found["report"])
    assert page.locator("h1").inner_text() == f"Inside {MARKUP}"
    rows = [row.split("\t")[:4] for row in page.locator("table").nth(1).locator("tr").all_inner_texts()]
    assert rows[0] == ["concept", "decodable", "above control", "used"]
    assert rows[1:] == [[verdict[key] for key in rows[0]] for verdict in found["verdicts"]]
    assert "This model has no GNN" in page.locator("section").last.inner_text()


@pytest.fixture(scope="module")
def drifted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    models = [f"context/baseline-{context}" for context in (100, 2, 10)]
    return folder, run(folder, "drift", *models, "--trajectories", 200)


def test_drift(drifted):
    folder, found = drifted
    delta_n = {row["context"]: row["value"] for row in found["delta_n"] if row["series"] == "baseline"}
    assert set(delta_n) == {2, 10, 100} and delta_n[2] > delta_n[100]
    figures = {path.stem for path in (folder / "runs" / "drift").glob("*.png")}
    assert figures >= {"delta_n", "behaviour", "cka", "positions", "training", "projections-10"}


def test_drift_has_a_slider_that_works_offline(drifted, open_page):
    folder, found = drifted
    page = open_page(folder / found["report"])
    slider, shown, pictures = page.get_by_role("slider"), page.locator(".frame:visible"), set()
    for context in (2, 10, 100):
        assert page.locator("output").inner_text() == f"context {context}" and shown.count() == 1
        assert shown.locator("img").get_attribute("alt") == f"Projections at context {context}"
        pictures.add(shown.locator("img").get_attribute("src"))
        slider.press("ArrowRight")
    assert len(pictures) == 3 and "the axes differ" in page.locator("section").first.inner_text()
