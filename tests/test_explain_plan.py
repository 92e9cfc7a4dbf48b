"""`explain` sizes its work to the model."""

import json
import math

import pytest
import tiny_pretrained as tiny

import interp_physics as ip
from interp_physics import cli
from interp_physics.models.checkpoint import shipped_names
from interp_physics.studies import explain_budget, explain_plan

WORLD = ip.world(steps=30)


@pytest.fixture
def large(monkeypatch):
    """A tiny language model that is taken to cost as much as one of 135 million weights."""
    monkeypatch.setattr(explain_budget, "_cost", lambda model: 1.6e10)
    return tiny.load("gpt2", WORLD)


def test_shipped_models_get_everything():
    for name in shipped_names():
        if not name.startswith("context/"):
            assert explain_budget.budget(ip.load(name), 1) == math.inf, name


def test_a_large_model_keeps_to_its_budget_even_on_given_trajectories_and_its_page_says_so(
    large, tmp_path, monkeypatch
):
    passes, forecast = [], type(large).forecast
    monkeypatch.setattr(
        type(large), "forecast", lambda model, inputs: passes.append(len(inputs)) or forecast(model, inputs)
    )
    found = ip.explain(large, WORLD.sample(2000), out=tmp_path / "page")
    assert 0.5 < sum(passes) / explain_budget.budget(large, 1) < 1.05
    assert {"accuracy", "force law", "uses", "linear probes", "patching"} <= found.results.keys()
    assert "effort" in found.skipped["behaviour"] and "needs gradients" in found.skipped["alignment"]
    assert "No concept was shown to be used" in found.skipped["location"]
    page = found.page.read_text(encoding="utf-8")
    assert "the work was cut down" in page and "linear probes, 250 trajectories" in page and "4 digits a number" in page


def test_a_slow_model_is_searched_for_the_first_concept_that_it_uses(monkeypatch):
    monkeypatch.setattr(explain_budget, "_cost", lambda model: 1.6e10)
    reader = ip.planted("reader")
    orbits, step = reader.world.sample(100), explain_plan.plan(reader, None, ["x"], None, 1).steps["location"]
    found = step.run(reader, orbits, uses=ip.uses(reader, orbits, queries=150), seed=0)
    assert list(found.sites) == ["force"]


def test_a_deep_model_gets_mlp_probes_on_its_stream_and_where_linear_ones_did_best(build):
    deep = build(WORLD, context=30, n_layers=4, d_model=8)
    orbits = WORLD.sample(64)
    steps = explain_plan.plan(deep, 64, ["force"], None, 1).steps
    linear = steps["linear probes"].run(deep, orbits, seed=0)
    found = steps["nonlinear probes"].run(deep, orbits, linear=linear, seed=0)
    expected = {"hook_embed", *deep.sites_of("block output"), linear.row(condition="trained", best=True).site}
    assert set(found.where(condition="trained").site) == expected and "of 23 sites" in found.notes[-1]


def test_attribution_is_held_against_the_patches_already_made_only_on_the_same_trajectories(build):
    model = build(WORLD, context=30, d_model=8)
    orbits = WORLD.sample(8)
    steps = explain_plan.plan(model, 64, ["x"], ["hook_embed"], 1).steps
    patching = steps["patching"].run(model, orbits, seed=0)
    for sample, reused in ((orbits, True), (orbits[:6], False)):
        found = steps["attribution patching"].run(model, sample, patching=patching, seed=0)
        assert found.table.equals(ip.attribution_patch(model, sample, sites="hook_embed").table)
        assert (found.provenance["exact"] == patching.provenance) == reused


def test_effort_buys_more_and_named_sites_are_kept(large):
    plans = [explain_plan.plan(large, None, ["x"], None, effort) for effort in (0.01, 1, 10, math.inf)]
    assert [plan.steps["linear probes"].trajectories for plan in plans] == [64, 250, 2500, 4000]
    assert len(plans[0].skipped) > len(plans[1].skipped) > len(plans[2].skipped) and not plans[3].skipped
    sites = large.sites_of("block input", "block output", "residual", "MLP output", "attention output")
    assert explain_plan.plan(large, 100, ["x"], sites, 1).steps["linear probes"].run.keywords["sites"] == sites
    with pytest.raises(ip.InputError, match="above 0"):
        explain_plan.plan(large, None, ["x"], None, 0)


def test_bolt_is_explained_from_the_command_line(tmp_path, capsys):
    line = f"explain hf:amazon/chronos-bolt-tiny --world kepler --effort 0.02 --json --out {tmp_path / 'page'}"
    assert not cli.main(line.split())
    force = json.loads(capsys.readouterr().out)["verdicts"][0]
    # It forecasts x without seeing y.
    assert force["concept"] == "force" and force["law"] != "true law" and force["used"] != "yes"
    assert "forecast alone" in (tmp_path / "page" / "report.html").read_text(encoding="utf-8")


def test_probe_takes_fewer_trajectories_for_a_large_model(large, capsys):
    assert not cli.main(["probe", f"hf:{tiny.folder('gpt2')}", "--world", "kepler"])
    assert "625 trajectories" in capsys.readouterr().out
