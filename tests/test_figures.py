"""Several models in one figure, a sweep's plot, and the words that figures show."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from matplotlib.colors import to_hex
from matplotlib.text import Text

import interp_physics as ip
from interp_physics import plotting
from interp_physics.analysis.behaviour.accuracy import Accuracy
from interp_physics.analysis.behaviour.next_step import ErrorByStep
from interp_physics.analysis.intervene.patching import Patching
from interp_physics.models.site_words import site_words
from interp_physics.studies.sweep import Sweep

ROOT = Path(__file__).parents[1]


def axes():
    return plotting.figure()[1][0]


def accuracy(error):
    rows = {"predictor": ["model", "copy"], "metric": "noisy_mse", "value": [error, 50.0]}
    return Accuracy(pd.DataFrame(rows).assign(low=lambda t: t.value / 2, high=lambda t: t.value * 2))


def by_step(error):
    rows = [(name, step, value) for name, value in {"model": error, "copy": 50.0}.items() for step in range(3)]
    return ErrorByStep(pd.DataFrame(rows, columns=["predictor", "step", "value"]).assign(metric="distance"))


@pytest.mark.parametrize("count", [1, 3, 30])
def test_each_model_has_its_own_colour_and_its_own_values(count):
    ax = ip.compare({f"m{index}": accuracy(index + 1.0) for index in range(count)}).plot(axes())
    drawn = dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
    assert len({to_hex(line.get_color()) for line in drawn.values()}) == count
    assert {name: list(line.get_xdata()) for name, line in drawn.items()} == {
        f"m{index}": [index + 1, 50] for index in range(count)
    }
    assert [label.get_text() for label in ax.get_yticklabels()] == ["model", "copy"]
    assert ax.get_xscale() == "log"


def test_a_curve_that_all_models_share_is_drawn_once():
    ax = ip.compare({"a": by_step(1.0), "b": by_step(2.0)}).plot(axes())
    curves = {line.get_ydata()[0]: to_hex(line.get_color()) for line in ax.lines if len(line.get_ydata())}
    assert sum(len(line.get_ydata()) > 0 for line in ax.lines) == len(set(curves.values())) == 3
    assert set(curves) == {1, 2, 50} and ax.get_yscale() == "log"


def test_maps_get_a_panel_each_on_one_colour_scale(tmp_path):
    def patched(effect):
        rows = {"site": "s", "position": [0, 1], "direction": "into original", "effect": effect, "moved": 1.0}
        return Patching(pd.DataFrame(rows))

    comparison = ip.compare({"weak": patched(0.1), "strong": patched(0.8)})
    panels = [ax for ax in comparison.plot(axes()).figure.axes if ax.images]
    assert [ax.get_title("left").split("\n")[0] for ax in panels] == ["weak", "strong"]
    assert [ax.images[0].get_clim() for ax in panels] == [(-0.8, 0.8)] * 2
    assert comparison.table.name.tolist() == ["weak", "weak", "strong", "strong"]


def test_charts_of_different_things_get_a_panel_each():
    other = accuracy(2.0)
    other.table["metric"] = "distance"
    assert len(ip.compare({"a": accuracy(1.0), "b": other}).plot(axes()).figure.axes) == 2


def test_a_second_plot_on_the_same_axes_takes_new_colours_until_they_are_cleared():
    ax = by_step(2.0).plot(by_step(1.0).plot(axes()))
    colours = [line.get_color() for line in ax.lines]
    assert len(set(colours)) == 4
    ax.clear()
    assert [line.get_color() for line in by_step(1.0).plot(ax).lines] == colours[:2]


@pytest.mark.parametrize(
    ("results", "values", "message"),
    [
        ([accuracy(1.0)], {}, "results by name"),
        ({}, {}, "results by name"),
        ({"a": accuracy(1.0), "b": by_step(1.0)}, {}, "Accuracy and ErrorByStep"),
        ({"a": accuracy(1.0)}, {"metrc": "x"}, "Unknown column 'metrc'"),
        ({"a": accuracy(1.0)}, {"metric": "x"}, "No row of the result 'a'"),
    ],
)
def test_what_cannot_be_compared_is_refused(results, values, message):
    with pytest.raises(ip.InputError, match=message):
        ip.compare(results, **values)


@pytest.fixture
def sweep():
    rows = [
        (f"{variant}{context}{seed}", variant, context, seed, metric, at, offset + context + seed + (at or 0))
        for variant, offset in {"baseline": 0, "enrichment": 1000}.items()
        for context in (1, 100)
        for seed in (0, 1, 2)
        for metric, at in [("noisy_mse", None), ("loss", 10), ("loss", 20)]
    ]
    table = pd.DataFrame(rows, columns=["run", "variant", "context", "seed", "metric", "at", "value"])
    return Sweep(table, pd.DataFrame(), 0, Path())


def test_a_sweep_is_drawn_as_means_over_seeds_along_what_varies(sweep):
    def curves(*metric, **options):
        return {
            line.get_label(): line.get_xydata().tolist() for line in sweep.plot(*metric, ax=axes(), **options).lines
        }

    assert curves() == {"baseline": [[1, 2], [100, 101]], "enrichment": [[1, 1002], [100, 1101]]}
    assert curves("loss", variant="baseline") == {
        "context 1": [[10, 12], [20, 22]],
        "context 100": [[10, 111], [20, 121]],
    }
    ax = sweep.plot(ax=axes(), context=1)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["baseline", "enrichment"]
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], [2 - 2.484, 2 + 2.484], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"metric": "mse"}, "Unknown metric"), ({"x": "variant"}, "varies.*: context"), ({"context": 7}, "No run")],
)
def test_a_sweeps_plot_names_what_it_lacks(sweep, options, message):
    with pytest.raises(ip.InputError, match=message):
        sweep.plot(ax=axes(), **options)


def test_every_site_of_ours_has_words_of_its_own(model):
    words = [site_words(model.sites)[name] for name in model.sites]
    assert len(set(words)) == len(words) and not re.search("hook|_", " ".join(words))


def test_a_figure_shows_words_and_a_table_keeps_the_names(orbits):
    result = ip.probe(ip.cache(ip.load("baseline"), orbits[:40]), orbits[:40], targets="lrl_x", controls=False)
    shown = {text.get_text() for text in result.plot(axes()).findobj(Text)}
    assert {"stream after layer 1", "layer 0 MLP neurons", "LRL vector x"} <= shown
    assert "blocks.1.hook_resid_post" in set(result.table.site)


def test_the_citation_is_of_this_release():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert [citation[key] for key in ("title", "version", "license")] == [
        project[key] for key in ("name", "version", "license")
    ]
