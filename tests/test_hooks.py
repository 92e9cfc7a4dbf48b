"""Hooks, and the cases in which TransformerLens alone would answer wrongly without a warning."""

import gc

import pytest
import torch
from torch.testing import assert_close
from transformer_lens import ActivationCache, patching

import interp_physics as ip


def switch_on(model):
    model.set_use_split_qkv_input(True)
    model.set_use_hook_mlp_in(True)
    model.set_use_attn_result(True)


def test_every_site_fires_and_matters(everything, x):
    before = everything(x)
    switch_on(everything)
    prediction, cache = everything.run_with_cache(x)
    assert isinstance(cache, ActivationCache) and set(cache) == set(everything.sites)
    assert_close(prediction, before)
    for name in everything.sites:
        edited = everything.run_with_hooks(x, fwd_hooks=[(name, lambda seen, hook: 1.5 * seen.roll(1, 0))])
        assert not torch.allclose(edited, before), name


def test_the_shapes_are_hooked_transformers(everything, x):
    cache = everything.run_with_cache(x)[1]
    assert cache["q", 0].shape == cache["z", 1].shape == (5, 12, 2, 16)
    assert cache["pattern", 0].shape == (5, 2, 12, 12)
    assert cache["hook_gnn_nodes"].shape == (5, 12, 2, 16) and cache["hook_gnn_edges"].shape == (5, 12, 4, 16)
    assert everything.W_Q.shape == (2, 2, 32, 16) and everything.W_O.shape == (2, 2, 16, 32)


def test_position_patching_covers_every_position(everything, x):
    donor = everything.run_with_cache(x.flip(0))[1]
    setter, index = patching.layer_pos_patch_setter, everything.position_index(x)
    results = patching.generic_activation_patch(
        everything, x, donor, lambda y: y[0, -1, 0], setter, "resid_pre", index_df=index
    )
    assert results.shape == (2 * 12,) and len(results.unique()) == 24


def test_decompositions_include_the_injections(model, x):
    cache = model.run_with_cache(x)[1]
    final = cache["resid_post", -1]
    assert_close(cache.decompose_resid().sum(0), final)
    assert_close(cache.decompose_resid(1, mlp_input=True).sum(0), cache["resid_mid", 1])
    assert_close(cache.get_full_resid_decomposition().sum(0), final)
    heads, labels = cache.stack_head_results(return_labels=True)
    assert ("enrich" in labels, "1_xattn_out" in labels) == (model.config.enrichment, model.config.cross_attention)
    others = cache["embed"] + cache["pos_embed"] + cache["mlp_out", 0] + cache["mlp_out", 1] + model.b_O.sum(0)
    assert_close(heads.sum(0) + others, final)


def test_the_norm_of_a_stack_has_its_gain_and_bias(model, x):
    cache = model.run_with_cache(x)[1]
    assert_close(cache.apply_ln_to_stack(cache.decompose_resid(), -1).sum(0), cache["ln_final.hook_normalized"])
    assert_close(cache.decompose_resid(1, apply_ln=True).sum(0), cache["blocks.1.ln1.hook_normalized"])


def test_the_cross_attention_shorthand(everything, build, x):
    cache = everything.run_with_cache(x)[1]
    assert cache["pattern", 0, "cross_attn"] is cache["blocks.0.xattn.hook_pattern"]
    with pytest.raises(KeyError, match=r"blocks\.0\.xattn\.hook_pattern"):
        build().run_with_cache(x)[1]["pattern", 0, "cross_attn"]


def test_editing_in_place_corrupts_nothing(everything, x):
    given, weights = x.clone(), {name: w.clone() for name, w in everything.state_dict().items()}
    cache = everything.run_with_cache(x)[1]
    copies = {name: seen.clone() for name, seen in cache.items()}
    with everything.hooks([("blocks.1.hook_resid_pre", lambda seen, hook: seen.zero_())]):
        edited = everything.run_with_cache(x)[1]
    assert_close(edited["resid_post", 0], cache["resid_post", 0])
    assert not edited["resid_pre", 1].any()
    everything.run_with_hooks(x, fwd_hooks=[(lambda name: True, lambda seen, hook: seen.mul_(2))])
    assert_close(cache.cache_dict, copies, rtol=0, atol=0)
    assert_close(everything.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(x, given)


def test_the_input_site_restores_what_the_residual_cannot(everything, x):
    expected, donor = everything.run_with_cache(x.flip(0))

    def restored(name):
        return everything.run_with_hooks(x, fwd_hooks=[(name, lambda _, hook: donor[name])])

    assert_close(restored("hook_input"), expected)
    assert not torch.allclose(restored("blocks.0.hook_resid_pre"), expected, atol=0.01)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("blocks.0.hook_resid_pree", r"The nearest are: blocks\.0\.hook_resid_pre"),
        ("hook_enrich", "Unknown site 'hook_enrich'"),
        ("blocks.0.hook_q_input", r"set_use_split_qkv_input\(True\)"),
        (lambda name: False, "No site was picked"),
    ],
)
def test_a_hook_that_would_never_fire_is_refused(build, x, name, message):
    model = build()
    for call in (
        lambda: model.run_with_cache(x, names_filter=name if callable(name) else ["hook_embed", name]),
        lambda: model.run_with_hooks(x, fwd_hooks=[(name, lambda seen, hook: seen)]),
        lambda: model.add_hook(name, lambda seen, hook: seen),
    ):
        with pytest.raises(ip.InputError, match=message):
            call()
    assert not model.hooked


@pytest.mark.parametrize("analysis", ["patch", "patch_paths", "ablate", "erase", "probe", "gate_usage"])
def test_hooks_do_not_outlive_an_error(build, orbits, x, analysis):
    model, calls = build(enrichment=True), []
    before = model(x)

    def fail_later(seen, hook):
        calls.append(1)
        if len(calls) > 2:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError), model.hooks([("blocks.1.hook_mlp_out", fail_later)]):
        getattr(ip, analysis)(model, orbits[:80])
    assert torch.equal(model(x), before) and not model.hooked


def test_memory_stays_flat_with_gradients_on(build, x):
    def tensors_after(calls):
        for _ in range(calls):
            cache = model.run_with_cache(x)[1]
        assert not any(seen.requires_grad for seen in cache.values())
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    model = build()
    assert tensors_after(2) >= tensors_after(200)


def test_a_batch_of_many_passes_gives_what_one_pass_does(everything, orbits, monkeypatch):
    x, graph = orbits.observations[:7, :12], orbits.graph[:7, :12] * torch.linspace(0.5, 2, 7)[:, None, None, None]
    whole, cache = everything.run_with_cache(x, graph)
    monkeypatch.setattr("interp_physics.models.windows.TOKENS_IN_CACHE", 24)
    with torch.no_grad():
        parts, in_parts = everything.run_with_cache(x, graph=graph)
        torch.testing.assert_close([parts, everything(x, graph)], [whole, whole])
    torch.testing.assert_close(in_parts.cache_dict, cache.cache_dict)
