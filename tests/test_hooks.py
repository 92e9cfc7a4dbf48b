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
    results = patching.get_act_patch_resid_pre(
        everything, x, donor, lambda y: y[0, -1, 0], index_axis_names=None, index_df=everything.position_index(x)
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


def test_a_normalised_stack_lacks_only_the_norms_bias(model, x):
    cache = model.run_with_cache(x)[1]
    final = cache["ln_final.hook_normalized"]
    assert_close(cache.apply_ln_to_stack(cache.decompose_resid(), -1).sum(0) + model.ln_final.b, final)
    assert_close(cache.get_full_resid_decomposition(apply_ln=True).sum(0), final)
    before_layer = cache.decompose_resid(1, apply_ln=True).sum(0) + model.blocks[1].ln1.b
    assert_close(before_layer, cache["blocks.1.ln1.hook_normalized"])


def test_a_terms_value_does_not_depend_on_its_stack(everything, x):
    cache, options = everything.run_with_cache(x)[1], {"apply_ln": True, "return_labels": True}

    def term(label, stack, labels):
        return stack[labels.index(label)]

    write = cache["post", 0][..., 3, None] * everything.W_out[0, 3]
    neuron = (write - write.mean(-1, keepdim=True)) / cache["ln_final.hook_scale"] * everything.ln_final.w
    full = cache.get_full_resid_decomposition(**options)
    assert_close(term("L0N3", *full), neuron)
    assert_close(term("L0N3", *cache.stack_neuron_results(-1, **options)), neuron)
    projected = cache.stack_neuron_results(-1, neuron_slice=[3], project_output_onto=everything.W_U, **options)
    assert_close(term("L0N3", *projected), neuron @ everything.W_U)
    assert_close(term("L1H0", *cache.stack_head_results(**options)), term("L1H0", *full))
    assert_close(term("embed", *cache.decompose_resid(**options)), term("embed", *full))


def test_cached_gradients_are_autograds(everything, x):
    given = x.clone().requires_grad_()
    error = (everything(given)[:, :-1] - x[:, 1:]).square().mean()
    with torch.no_grad():
        cache = everything.run_with_cache(x, incl_bwd=True)[1]
    assert_close(cache["hook_input_grad"], torch.autograd.grad(error, given)[0])
    assert cache["blocks.0.attn.hook_pattern_grad"].any() and cache["hook_gnn_edges_grad"].any()
    cache = everything.run_with_cache(x, names_filter="hook_bottleneck", incl_bwd=True, loss=torch.sum)[1]
    assert_close(cache["hook_bottleneck_grad"], torch.full_like(x, everything.world.dt**2))
    assert all(weight.grad is None for weight in everything.parameters()) and not everything.hooked


def test_the_batch_axis_is_removed_only_from_one_trajectory(everything, x):
    assert everything.run_with_cache(x[:1], remove_batch_dim=True)[1]["pattern", 0].shape == (2, 12, 12)
    with pytest.raises(ip.InputError, match="a batch of 1 trajectory, got 5"):
        everything.run_with_cache(x, remove_batch_dim=True)


def test_the_circuits_of_heads(everything):
    assert_close(everything.OV.AB, everything.W_V @ everything.W_O)
    assert_close(everything.QK.AB[1], everything.W_Q[1] @ everything.W_K[1].mT)
    assert_close(everything.blocks[1].attn.QK.AB, everything.QK.AB[1])


def test_a_submodule_can_be_replaced(build, x):
    model = build()
    model.blocks[0].add_module("mlp", torch.nn.Identity())
    cache = model.run_with_cache(x)[1]
    assert_close(cache["mlp_out", 0], cache["blocks.0.ln2.hook_normalized"])


def test_hooks_fire_after_compiling(build, x):
    model, graphs = build(n_layers=1), []
    expected = model.run_with_hooks(x, fwd_hooks=[("hook_embed", lambda seen, hook: 2 * seen)])
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    before = compiled(x)
    assert any("softmax" in graph.code for graph in graphs)
    with model.hooks([("hook_embed", lambda seen, hook: 2 * seen)]):
        assert_close(compiled(x), expected)
    with model.hook_embed.register_forward_hook(lambda site, given, seen: 2 * seen):
        assert_close(compiled(x), expected)
    assert_close(compiled(x), before)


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
    monkeypatch.setattr("interp_physics.models.pass_size.TOKENS_IN_CACHE", 24)
    with torch.no_grad():
        parts, in_parts = everything.run_with_cache(x, graph=graph)
        torch.testing.assert_close([parts, everything(x, graph)], [whole, whole])
    torch.testing.assert_close(in_parts.cache_dict, cache.cache_dict)
