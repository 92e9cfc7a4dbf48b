import pytest
import torch
from tables import assert_sound_intervals
from test_analyses import ANALYSES, NEEDED
from torch.testing import assert_close

import interp_physics as ip

WORLD = ip.world("balls-varied", steps=24)


@pytest.fixture(params=["rnn", "lstm"])
def recurrent(request, build):
    return build(WORLD, context=24, architecture=request.param, d_model=8, embed_std=0.3)


@pytest.fixture(scope="module")
def data():
    return WORLD.sample(64)


def test_a_variable_that_never_varies_has_no_alignment_score(build):
    world = ip.world("balls-varied", steps=24, elasticity=0.8)
    model = build(world, context=24, architecture="rnn", d_model=8, embed_std=0.3)
    found = ip.align(model, world.sample(60), hypotheses="hidden parameters")
    assert found.where(variable="elasticity").score.isna().all()
    assert found.where(variable="gravity").score.abs().lt(torch.inf).all()
    found.plot()


def test_stepping_by_hand_matches_torchs_fused_layers(recurrent, data):
    x = data.observations[:5, :-1]
    assert_close(
        recurrent.run_with_hooks(x, fwd_hooks=[(lambda name: "blocks" in name, lambda seen, hook: None)]), recurrent(x)
    )


def test_a_patched_state_carries_on_through_time(recurrent, data):
    """With every state of one step taken from a donor, and the donor's inputs after it, the run is the donor's."""
    donor, states = data.observations[:5, :12], [name for name in recurrent.sites if "blocks" in name]
    spliced = torch.cat([data.observations[5:10, :6], donor[:, 6:]], 1)
    expected, cache = recurrent.run_with_cache(donor)
    hooks = [(name, lambda seen, hook: seen.select_scatter(cache[hook.name][:, 5], 1, 5)) for name in states]
    assert_close(recurrent.run_with_hooks(spliced, fwd_hooks=hooks)[:, 5:], expected[:, 5:], atol=1e-3, rtol=0)
    assert (recurrent(spliced) - expected)[:, 6].abs().max() > 0.01


def test_gradients_reach_earlier_states(recurrent, data):
    near = WORLD.trajectories(data.state[:8] + 0.01 * data.state[8:16])
    options = {"donors": near, "sites": "blocks.1.hook_hidden", "positions": [20, 21]}
    table = ip.attribution_patch(recurrent, data[:8], **options).table
    assert table.exact.abs().min() > 1e-3
    assert_close(table.effect.tolist(), table.exact.tolist(), rtol=0.1, atol=1e-3)


NOT_FOR_RECURRENT = {"patch_paths", "attribute", "gate_usage", "attention_stats", "bottleneck_content"}
NOT_FOR_RECURRENT |= {"attribute_units", "find_circuit"}


@pytest.mark.parametrize("name", ANALYSES)
def test_every_analysis_runs_or_says_why_not(name, recurrent, data):
    if name in NOT_FOR_RECURRENT:
        with pytest.raises(ip.Unsupported, match=r"transformer|no GNN|self-attention|no output bottleneck|no heads"):
            getattr(ip, name)(recurrent, data)
    else:
        assert_sound_intervals(getattr(ip, name)(recurrent, data, **NEEDED.get(name, {})).table)


@pytest.mark.parametrize("injection", ["enrichment", "cross_attention", "bottleneck"])
def test_each_injection_reads_every_ball(injection, build, data):
    options = {"gnn": ip.GraphConfig(d_hidden=8).suited_to(WORLD), injection: True, "context": 24}
    model = build(WORLD, **options, **({"gate_start": 0.7} if injection == "cross_attention" else {}))
    for ball in range(3):
        assert ip.ablate(model, data[:16], methods=["resample"], nodes=[ball]).table.loss_added[0] != 0
    total = sum(ip.attribute(model, data).contributions.values())
    assert_close(total, model(data.observations[:, :-1])[:, -1], atol=1e-3, rtol=1e-4)
