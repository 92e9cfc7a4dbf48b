import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import interp_physics as ip


def test_the_forward_pass_matches_torchs_own_attention(build, x):
    model = build(n_heads=4)
    residual = x @ model.W_E + model.embed.bias + model.W_pos[:12]

    def norm(layer, values):
        return F.layer_norm(values, (32,), layer.w, layer.b)

    for n, block in enumerate(model.blocks):
        maps = [(model.W_Q, model.b_Q), (model.W_K, model.b_K), (model.W_V, model.b_V)]
        q, k, v = (norm(block.ln1, residual)[:, None] @ w[n] + b[n][:, None] for w, b in maps)
        z = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        residual = residual + (z @ model.W_O[n]).sum(1) + model.b_O[n]
        hidden = F.silu(norm(block.ln2, residual) @ model.W_in[n] + model.b_in[n])
        residual = residual + hidden @ model.W_out[n] + model.b_out[n]
    assert_close(model(x), norm(model.ln_final, residual) @ model.W_U + model.b_U)


def test_no_output_depends_on_a_later_input(model, orbits):
    x, graph = orbits.observations[:3, :12].clone(), orbits.graph[:3, :12]
    before = model(x, graph)
    x[:, 7:] += 1
    graph[:, 7:, 1] += 0.5
    after = model(x, graph)
    assert torch.equal(before[:, :7], after[:, :7])
    assert (before - after)[:, 7:].abs().amax(-1).min() > 0


def test_the_named_terms_sum_to_the_residual(model, x):
    prediction, cache = model.run_with_cache(x)
    terms = cache.cache_dict
    residual = terms["hook_embed"] + terms["hook_pos_embed"] + terms.get("hook_enrich", 0)
    for block in ("blocks.0.hook_", "blocks.1.hook_"):
        assert_close(terms[block + "resid_pre"], residual)
        residual = residual + terms[block + "attn_out"]
        assert_close(terms[block + "resid_mid"], residual)
        residual = residual + terms[block + "mlp_out"] + terms.get(block + "xattn_out", 0)
        assert_close(terms[block + "resid_post"], residual)
    assert_close(prediction, model(x))
    if model.config.bottleneck:
        previous = torch.cat([x[:, :1], x[:, :-1]], 1)
        assert_close(prediction, 2 * x - previous + terms["hook_bottleneck"] * (20 / 99) ** 2)


def test_every_injection_reads_the_gnns_sites(model, orbits):
    x, graph = orbits.observations[:3, :12], orbits.graph[:3, :12]
    heavier = graph * 1.5
    assert torch.equal(model(x), model(x, graph))
    assert torch.equal(model(x), model(x, heavier)) != model.config.uses_gnn
    donor = model.run_with_cache(x, heavier)[1]
    hooks = [(name, lambda _, hook: donor[hook.name]) for name in model.gnn_sites]
    assert_close(model.run_with_hooks(x, fwd_hooks=hooks), model(x, heavier))


def test_a_gate_that_starts_shut_leaves_the_baseline(x):
    baseline, gated = (ip.load(name).untrained() for name in ("baseline", "cross-attention"))
    assert torch.equal(baseline(x), gated(x))


@pytest.mark.parametrize("context", [1, 2, 5])
def test_long_inputs_slide_the_window(build, x, context):
    model = build(context=context, enrichment=True, cross_attention=True, gate_start=1.0, bottleneck=True)
    expected = [model(x[:, max(0, stop - context) : stop])[:, -1] for stop in range(1, 13)]
    assert_close(model(x), torch.stack(expected, 1))
    with pytest.raises(ip.InputError, match=f"one window of at most {context} steps, got 12"):
        model.run_with_cache(x)


@pytest.mark.parametrize("given", [1, 50, 96])
def test_a_cached_rollout_matches_recomputing(model, orbits, given):
    model, history = model.double(), orbits.observations[:3, :given].double()
    generated = model.rollout(history, steps=6)
    for _ in range(6):
        history = torch.cat([history, model(history[:, -99:])[:, -1:]], 1)
    assert_close(generated, history[:, given:])


def test_the_shipped_baseline_meets_its_targets():
    model = ip.load("baseline")
    assert sum(w.numel() for name, w in model.named_parameters() if name != "W_pos") == 25_634
    accuracy = ip.evaluate(model, model.world.sample(2000, seed=5))
    assert 0.0013 < accuracy.noisy_mse <= 0.0020 and accuracy.rollout_error <= 0.055
    assert ip.predict(model).rollout_error <= 0.08


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([torch.zeros(4, 2)], r"must be \[trajectory, step, 2\], got \(4, 2\)"),
        ([torch.full((2, 3, 2), torch.nan)], "NaN or infinite at trajectory 0, step 0"),
        ([torch.ones(2, 3, 2), torch.ones(2, 9, 2, 3)], "Slice it as you slice the observations"),
    ],
)
def test_bad_input_names_the_cause(everything, arguments, message):
    with pytest.raises(ip.InputError, match=message):
        everything(*arguments)
