import pytest
import torch
from torch.testing import assert_close
from transformer_lens import patching

import interp_physics as ip


@pytest.fixture
def pair(orbits):
    return orbits[:5, :10], orbits[5:10, :10]


def lens_metric(model, original, donor):
    """The input, the donor's cache, and the share of the gap that a prediction closes."""
    x = original.observations[:, :-1]
    theirs, cache = model.run_with_cache(donor.observations[:, :-1])
    own = model(x)[:, -1]
    gap = theirs[:, -1] - own
    return x, cache, lambda y: ((y[:, -1] - own) * gap).sum() / gap.square().sum()


@pytest.mark.parametrize("name", ["resid_pre", "attn_out", "resid_mid", "mlp_out", "resid_post", "k", "v", "post"])
def test_it_matches_generic_activation_patch(model, pair, name):
    x, cache, metric = lens_metric(model, *pair)
    expected = patching.generic_activation_patch(
        model, x, cache, metric, patching.layer_pos_patch_setter, name, index_df=model.position_index(x)
    )
    sites = [site for site in model.sites if site.endswith(f".hook_{name}") and ".xattn." not in site]
    ours = ip.patch(model, pair[0], donors=pair[1], sites=sites, directions="into original").table.effect
    assert_close(torch.tensor(ours.tolist()), expected.detach(), atol=1e-5, rtol=0)


def test_heads_match_transformer_lens(build, pair):
    model = build(n_heads=4)
    expected = patching.get_act_patch_attn_head_out_all_pos(model, *lens_metric(model, *pair))
    ours = ip.patch(model, pair[0], donors=pair[1], by_head=True, together=True, directions="into original")
    assert_close(torch.tensor(ours.table.effect.tolist()), expected.detach().flatten(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("n_layers", [1, 3])
def test_the_shortcuts_match_whole_passes_at_every_site(build, pair, n_layers):
    model = build(n_layers=n_layers, n_heads=2, enrichment=True, cross_attention=True, gate_start=1.0, bottleneck=True)
    model.set_use_split_qkv_input(True)
    model.set_use_hook_mlp_in(True)
    model.set_use_attn_result(True)
    options = {"donors": pair[1], "sites": list(model.sites), "positions": [0, 4, 8], "directions": "into original"}
    fast = ip.patch(model, pair[0], **options)
    with model.hooks([("hook_embed", lambda seen, hook: None)]):  # a user's hook turns every shortcut off
        whole = ip.patch(model, pair[0], **options)
    assert fast.table.effect.tolist() == pytest.approx(whole.table.effect.tolist(), abs=1e-5)


def test_patching_a_run_with_itself_changes_nothing(model, pair):
    for together in (False, True):
        assert ip.patch(model, pair[0], donors=pair[0], together=together).table.moved.max() == 0


def test_the_two_directions_mirror_each_other(everything, pair):
    back = ip.patch(everything, pair[0], donors=pair[1], directions="into donor")
    swapped = ip.patch(everything, pair[1], donors=pair[0], directions="into original")
    assert back.table.effect.tolist() == pytest.approx(swapped.table.effect.tolist(), abs=1e-6)


@pytest.mark.parametrize(("rows", "steps", "width"), [(8, 8, 8), (5, 7, 12), (4, 1, 4)])
def test_a_patch_lands_on_the_right_axis(build, orbits, rows, steps, width):
    model, site, at = build(d_model=width, n_heads=2), "blocks.0.hook_resid_pre", steps // 2
    original, donor = orbits[:rows, : steps + 1], orbits[-rows:, : steps + 1]
    x, cache, metric = lens_metric(model, original, donor)

    def by_hand(seen, hook):
        seen[:, at] = cache[site][:, at]

    expected = metric(model.run_with_hooks(x, fwd_hooks=[(site, by_hand)])).item()
    ours = ip.patch(model, original, donors=donor, sites=site, positions=at).row(direction="into original")
    assert ours.effect == pytest.approx(expected, abs=1e-5)


@pytest.fixture
def near(pair):
    """Donors so near that every effect is linear."""
    original = pair[0].world.trajectories(pair[0].state, torch.float64)
    return original, original.world.trajectories(original.state + 1e-5 * pair[1].state, torch.float64)


def test_attribution_is_exact_for_a_small_change(everything, near):
    result = ip.attribution_patch(everything.double(), near[0], donors=near[1])
    assert result.table.effect.tolist() == pytest.approx(result.table.exact.tolist(), abs=1e-3)
    assert result.agreement > 0.9999 and all(weight.grad is None for weight in everything.parameters())


def test_paths_add_up_for_a_small_change(build, near):
    model = build(enrichment=True, n_heads=2).double()
    with torch.no_grad():
        model.blocks[1].attn.query.weight.zero_()
    paths = ip.patch_paths(model, near[0], donors=near[1]).table.set_index("path").effect
    total = ip.patch(model, near[0], donors=near[1], sites="hook_enrich", together=True).table.effect[0]
    assert paths["total"] == pytest.approx(total) and abs(paths["rest"]) < 1e-3 * abs(total)
    assert paths["layer 1 Q"] == 0 and paths["layer 0 Q"] != 0 and not model.cfg.use_split_qkv_input


def test_direct_attribution_sums_to_the_prediction(model, orbits):
    result = ip.attribute(model, orbits[:6])
    assert_close(sum(result.contributions.values()), model(orbits.observations[:6, :-1])[:, -1])
