"""What every analysis owes its caller."""

import dataclasses
import inspect

import pandas as pd
import pytest
import torch
from matplotlib.text import Text
from tables import assert_sound_intervals

import interp_physics as ip
from interp_physics import plotting
from interp_physics.analysis.law.uses import Uses

ANALYSES = [
    *("evaluate", "probe", "delta_n", "probe_nonlinear", "similarity", "patch", "patch_paths", "attribution_patch"),
    *("attribute", "ablate", "erase", "steer", "align", "behaviour", "gate_usage", "attention_stats", "force_law"),
    *("bottleneck_content", "error_by_step", "error_map", "locate", "attribute_units", "find_circuit"),
]
WITH_SITES = [name for name in ANALYSES if {"sites", "options"} & set(inspect.signature(getattr(ip, name)).parameters)]
FORCE_IS_USED = Uses(pd.DataFrame({"concept": ["force"], "used": ["yes"]}))
NEEDED = {
    "force_law": {"queries": 150},
    "locate": {"concepts": ["force", "energy"], "pairs": 30, "uses": FORCE_IS_USED},
    "attribute_units": {"points": 1, "exact": 1},
    "find_circuit": {"points": 1, "read_at": 3, "donors": "phase"},
    "behaviour": {"positions": 10},
    "error_map": {"grid": {"noise": [0, 0.1]}},
}
WORLD = ip.world(steps=24)


@pytest.fixture
def small(build):
    options = {"enrichment": True, "cross_attention": True, "gate_start": 0.7, "bottleneck": True}
    return lambda context=24: build(WORLD, context=context, d_model=8, **options)


@pytest.fixture(scope="module")
def orbits():
    return WORLD.sample(64)


def run(name, model, orbits, **options):
    return getattr(ip, name)(model, orbits, **NEEDED.get(name, {}), **options)


@pytest.mark.parametrize("context", [1, 4, 24])
@pytest.mark.parametrize("name", ANALYSES)
def test_a_frozen_table_with_intervals_and_a_labelled_plot(name, context, small, orbits):
    result = run(name, small(context), orbits)
    assert_sound_intervals(result.table)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.table = None
    ax = plotting.figure()[1][0]
    assert result.plot(ax) is ax and ax.has_data() and ax.get_xlabel()
    assert [text for text in ax.findobj(Text) if "_" in text.get_text() and "$" not in text.get_text()] == []
    if context == 24:
        assert ip.compare({"one": result, "other": result}).plot(plotting.figure()[1][0]).has_data()


@pytest.mark.parametrize("name", ANALYSES)
def test_a_seed_repeats_and_a_users_hook_survives(name, small, orbits):
    model, calls = small(), []
    weights = {key: weight.clone() for key, weight in model.state_dict().items()}
    model.add_hook("hook_embed", lambda seen, hook: calls.append(1))
    # Under a user's hook, every search for every variable takes a whole pass at each step.
    options = {"hypotheses": "force"} if name == "align" else {}
    first, second = (run(name, model, orbits, seed=3, **options).table for _ in range(2))
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert calls
    calls.clear()
    model(orbits.observations[:, :5])
    assert calls == [1] and [key for key, site in model.hook_dict.items() if site.hooked] == ["hook_embed"]
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("name", ANALYSES)
def test_too_few_trajectories(name, small, orbits):
    with pytest.raises(ip.InputError, match=r"Too few trajectories: .* needs at least \d+, got 1"):
        run(name, small(), orbits[:1])


@pytest.mark.parametrize("name", ANALYSES)
def test_a_tensor_in_place_of_trajectories(name, small, orbits):
    with pytest.raises(ip.InputError, match="got Transformer and Tensor"):
        run(name, small(), orbits.observations)


@pytest.mark.parametrize("name", [*WITH_SITES, "cache"])
def test_a_site_that_the_model_lacks(name, build, orbits):
    with pytest.raises(ip.InputError, match=r"Unknown site 'hook_enrich'\. The nearest are: hook_"):
        run(name, build(WORLD, context=24), orbits, sites="hook_enrich")


@pytest.mark.parametrize("name", ["patch", "patch_paths", "attribution_patch"])
def test_a_donor_of_another_shape(name, small, orbits):
    with pytest.raises(ip.InputError, match=r"donors have shape \(64, 9, 2\).*\(64, 24, 2\)"):
        run(name, small(), orbits, donors=orbits[:, :9])


@pytest.mark.parametrize("positions", [[], 23, "first", [1.5], 1.5, None])
def test_bad_positions(positions, small, orbits):
    with pytest.raises(ip.InputError, match="Positions must be"):
        ip.steer(small(), orbits, positions=positions)


def test_a_grid_may_vary_an_option_that_the_models_world_leaves_unset(small, orbits):
    errors = ip.error_map(small(), orbits[:4], grid={"graph_noise": [0.0, 0.2]})
    assert errors.where(predictor="model", metric="ratio").trained.tolist() == [False, False]
    with pytest.raises(ip.InputError, match="Unknown column 'noise'"):
        errors.where(noise=0.1)


@pytest.mark.parametrize(("name", "option"), [("patch", "directions"), ("ablate", "methods"), ("align", "hypotheses")])
def test_an_empty_choice_is_named(name, option, small, orbits):
    with pytest.raises(ip.InputError, match=r"was picked\. Choose from"):
        getattr(ip, name)(small(), orbits, **{option: []})


def test_zero_ablation_never_stands_alone(small, orbits):
    assert list(ip.ablate(small(), orbits, methods=["zero"]).table.method) == ["zero", "mean"]


def test_gate_usage_over_snapshots(tmp_path):
    recipe, orbits = ip.recipe("fast", steps=30, batch=4, trajectories=64), ip.world().sample(20)
    for name in ("baseline", "cross-attention"):
        ip.train(name, recipe=recipe, out=tmp_path / name, snapshots=[0])
    usage = ip.gate_usage(
        ip.snapshots(tmp_path / "cross-attention"), orbits, baseline=ip.snapshots(tmp_path / "baseline")
    )
    at_start = usage.where(step=0).groupby("metric").value.sum()
    assert not at_start[["gate", "branch_gradient", "benefit", "reliance"]].any() and at_start["gate_gradient"] != 0
    assert usage.where(step=30, metric="branch_gradient").value.min() > 0
    with pytest.raises(ip.InputError, match="Benefit needs a baseline with this model's"):
        ip.gate_usage(ip.load(tmp_path / "cross-attention"), orbits, baseline=ip.load("baseline"))
