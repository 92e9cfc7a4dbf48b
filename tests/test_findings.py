import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

ANALYSES = Path(__file__).parents[1] / "analyses"
SCRIPTS = sorted(path.stem for path in ANALYSES.glob("q*.py"))


def run(folder, script, monkeypatch, *arguments):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "experiment", raising=False)
    monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
    runpy.run_path(str(folder / f"{script}.py"))


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_committed_answers_follow_from_the_committed_results(script, tmp_path, monkeypatch):
    copy = shutil.copytree(ANALYSES, tmp_path / "analyses", ignore=shutil.ignore_patterns("answers"))
    run(copy, script, monkeypatch)
    redone, committed = (pd.read_csv(folder / "answers" / f"{script}.csv") for folder in (copy, ANALYSES))
    pd.testing.assert_frame_equal(redone, committed)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("quick")


@pytest.mark.usefixtures("workers_as_threads")
@pytest.mark.parametrize("script", SCRIPTS)
def test_quick_mode_trains_measures_and_draws(script, runs, monkeypatch):
    run(ANALYSES, script, monkeypatch, "--quick", "--runs", runs, "--workers", 1)
    quick, full = (pd.read_csv(folder / "answers" / f"{script}.csv") for folder in (runs / "analyses", ANALYSES))
    # Only a model that has found a law has a formula, and those of a quick run have not.
    assert set(quick.measure) | (set(full.measure) & {"GM", "exponent"}) == set(full.measure)
    assert quick.value.notna().all()
    assert (runs / "docs" / "figures" / f"{script}.png").stat().st_size > 10_000
