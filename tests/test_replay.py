"""Passes that skip blocks or tokens, against whole passes with plain hooks."""

from functools import partial

import pytest
import torch
from foreign import AroundBackbone, Of, backbone, seeded
from torch import nn
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.analysis.decode import mlps, shelf
from interp_physics.analysis.intervene import swaps
from interp_physics.models import branching

WORLD = ip.world(steps=10)
ORBITS = WORLD.sample(8)
POSITIONS = [0, 3, 7, 8]


def around(name, layers, **options):
    return seeded(AroundBackbone, backbone(name, layers=layers, **options))


def assert_branches_match_plain_hooks(model, sites):
    x, donor = ORBITS.observations[:, :-1].split(4)
    replay = ip.Replay.of(model, model.encode(ORBITS[:4, :-1]), sites)
    theirs = model.run_with_cache(donor, names_filter=sites)[1]
    for site in sites:
        axis = model.sites[site].token_axis
        values = theirs[site].movedim(axis, 1)[:, POSITIONS]
        found = replay.branches(site, [range(position, position + 1) for position in POSITIONS], values)
        for index, position in enumerate(POSITIONS):

            def patch(seen, hook, axis=axis, position=position):
                return seen.select_scatter(theirs[hook.name].select(axis, position), axis, position)

            expected = model.run_with_hooks(x, fwd_hooks=[(site, patch)])[:, -1]
            assert_close(found[:, index].float(), expected, atol=2e-5, rtol=1e-5, msg=f"{site} at {position}")
    return replay


@pytest.mark.parametrize(
    ("name", "kernel"), [("gpt2", "sdpa"), ("gpt2", "eager"), ("llama", "sdpa"), ("qwen3", "sdpa")]
)
@torch.no_grad()
def test_a_backbone_recomputes_only_some_tokens_at_every_site(name, kernel):
    model = ip.wrap(around(name, 3, attn_implementation=kernel), WORLD, ["read_in", "body.*.1", "body.*.0.mlp"])
    assert assert_branches_match_plain_hooks(model, list(model.sites)).repeats


@pytest.mark.parametrize("width", [1, 12])
@torch.no_grad()
def test_branches_may_be_shared_out_among_passes_in_any_way(build, width, monkeypatch):
    monkeypatch.setattr(branching.BranchingReplay, "widest", width)
    model = build(WORLD, context=10, n_layers=4, n_heads=2, position_encoding="relative")
    assert_branches_match_plain_hooks(model, model.sites_of("MLP output", "key")[2:])


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_many_branches_in_one_pass_give_the_values_and_gradients_of_whole_passes(name):
    world = ip.world(steps=21)
    model = ip.wrap(around(name, 3), world)
    inputs = model.encode(world.sample(2)[:, :-1])
    site = "blocks.0.hook_mlp_out"
    spans = [range(position, position + 1) for position in range(20)]
    found = []
    for replay in (ip.Replay.of(model, inputs, [site]), ip.Replay(model, inputs, [site])):
        values = (5 * replay.activations[site].roll(1, 0)).requires_grad_()
        predictions = replay.branches(site, spans, values)
        found.append((predictions, *torch.autograd.grad(predictions.sum(), values)))
    assert_close(*found, atol=1e-5, rtol=1e-4)


def _from_an_inner_layer(module, x):
    hidden = module.inner.body(inputs_embeds=module.inner.read_in(x), output_hidden_states=True)
    return module.inner.head(hidden.last_hidden_state + hidden.hidden_states[1])


def _from_a_pattern(module, x):
    hidden = module.inner.body(inputs_embeds=module.inner.read_in(x), output_attentions=True)
    return module.inner.head(hidden.last_hidden_state) + hidden.attentions[1][:, 0, :, :1]


def _with_positions(module, x):
    positions = 2 * torch.arange(x.shape[1])[None]
    hidden = module.inner.body(inputs_embeds=module.inner.read_in(x), position_ids=positions)
    return module.inner.head(hidden.last_hidden_state)


ODD = {
    "a sliding window": lambda: around("mistral", 3),
    "no attention": lambda: around("mamba", 3),
    "half precision": lambda: around("gpt2", 3).bfloat16(),
    "its own positions": lambda: Of(_with_positions, inner=around("gpt2", 3)),
    "a head on an inner layer": lambda: Of(_from_an_inner_layer, inner=around("gpt2", 3)),
    "a head on a pattern": lambda: Of(_from_a_pattern, inner=around("gpt2", 3, attn_implementation="eager")),
}


@pytest.mark.parametrize("kind", ODD)
@torch.no_grad()
def test_a_module_that_the_shortcut_does_not_suit_is_patched_rightly(kind):
    model = ip.wrap(ODD[kind](), WORLD)
    assert_branches_match_plain_hooks(model, model.sites_of("block input"))


@torch.no_grad()
def test_a_pytorch_hook_that_indexes_positions_is_respected():
    module = around("gpt2", 3)
    model = ip.wrap(module, WORLD)
    module.body.h[1].mlp.register_forward_hook(lambda _, __, out: out * (torch.arange(out.shape[1]) % 2)[:, None])
    assert_branches_match_plain_hooks(model, model.sites_of("block input"))


def test_a_backbones_branch_has_the_gradient_of_a_whole_pass():
    model, site = ip.wrap(around("gpt2", 3), WORLD), "blocks.1.hook_resid_pre"
    inputs = model.encode(ORBITS[:, :-1])
    gradients = []
    for replay in (ip.Replay.of(model, inputs, [site]), ip.Replay(model, inputs, [site])):
        values = (replay.activations[site][:, [2, 8]] + 0.1).requires_grad_()
        gradients += torch.autograd.grad(replay.branches(site, [range(2, 3), range(8, 9)], values).sum(), values)
    assert_close(*gradients, atol=1e-5, rtol=1e-4)


def one_pass(model):
    return next(ip.passes(model, ORBITS, ip.window_at(model, ORBITS, "all")))


@pytest.mark.parametrize("kind", ["native", "gpt2", "mamba"])
def test_blocks_before_an_edit_run_once_until_a_weight_changes(kind, build):
    model = build(WORLD, context=10, n_layers=3) if kind == "native" else ip.wrap(around(kind, 3), WORLD)
    one = one_pass(model)
    first = model.skippable_blocks(9)[0]
    layer = next(part for part in first.modules() if type(getattr(part, "weight", None)) is nn.Parameter)
    calls = []
    layer.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        edits = [{site: torch.zeros_like} for site in model.term_sites if model.sites[site].layer]
        expected = [model.run(one.inputs, edit)[0].mean.double() for edit in edits]
        one.run()
        calls.clear()
        assert_close([one.run(edit)[0] for edit in edits], expected)
        assert len(calls) == 1 and "forward" not in vars(first)
        with torch.no_grad():
            layer.weight.mul_(2)


def test_a_pass_keeps_gradients_only_when_asked(everything):
    one = one_pass(everything)
    site = "blocks.1.hook_mlp_out"
    prediction, seen = one.run(read=[site])
    unasked = [prediction, seen[site], one.loss(), one.forecast().mean, one.read([site])[site]]
    assert not any(values.requires_grad for values in [*unasked, one.activations([site])[site]])
    with torch.no_grad():
        prediction, _ = one.run({site: torch.zeros_like}, gradients=True)
    assert torch.autograd.grad(prediction.sum(), everything.blocks[0].mlp.up.weight)[0].any()


@pytest.mark.parametrize("name", ["attribution_patch", "attribute_edges", "attribute_units", "gate_usage", "align"])
def test_a_gradient_method_names_inference_mode(everything, name):
    orbits = WORLD.sample(60)
    with torch.inference_mode(), pytest.raises(ip.Unsupported, match="inference_mode"):
        getattr(ip, name)(everything, orbits)


def test_a_model_that_was_loaded_in_inference_mode_is_named():
    with torch.inference_mode():
        model = ip.load("baseline")
    with pytest.raises(ip.Unsupported, match=r"made in `torch\.inference_mode`"):
        ip.attribution_patch(model, model.world.sample(4))


@pytest.mark.parametrize("name", ["probe", "probe_nonlinear"])
def test_probes_score_alike_wherever_their_activations_wait(everything, monkeypatch, name):
    orbits = WORLD.sample(60)
    probe = partial(getattr(ip, name), sites=["hook_embed", "blocks.0.mlp.hook_post"])
    monkeypatch.setattr(mlps, "_STEPS", 25)
    in_memory = probe(everything, orbits, targets="x").table
    for limit in ("_MOST_BYTES_IN_MEMORY", "_MOST_BYTES_ON_DISK"):
        monkeypatch.setattr(shelf, limit, 0)
        assert probe(everything, orbits, targets="x").table.equals(in_memory)


@pytest.mark.parametrize("width", [1, 3])
def test_the_shelf_on_disk_gives_back_any_type_by_block_and_by_site(width):
    values = torch.arange(12.0 * width).view(width, 2, 6).permute(2, 1, 0)
    sites = {("trained", "a"): values.bfloat16(), ("trained", "b"): -values}
    with shelf.shelves(1, 2**27) as (kept,):
        for rows in torch.arange(6).split(4):
            kept.put(rows, {key: seen[rows[0] : rows[-1] + 1] for key, seen in sites.items()})
        assert_close({key: kept.whole(key) for key in sites}, sites)
        for rows, block in kept.blocks():
            assert_close(block, {key: seen[rows] for key, seen in sites.items()})


def test_alignment_scores_alike_when_it_has_no_room_for_its_runs(build, monkeypatch):
    model = build(WORLD, context=10, d_model=8)
    orbits = WORLD.sample(210)
    monkeypatch.setattr(swaps, "_STEPS", 4)
    kept = ip.align(model, orbits, hypotheses="force").table
    monkeypatch.setattr(swaps, "_MOST_BYTES_KEPT", 1)
    assert ip.align(model, orbits, hypotheses="force").table.score.tolist() == pytest.approx(
        kept.score.tolist(), abs=1e-3
    )


@pytest.mark.parametrize("encoding", ["learned", "relative"])
def test_a_large_pass_is_the_same_with_and_without_gradients(build, encoding, orbits):
    model = build(n_heads=2, position_encoding=encoding)
    x = orbits.observations[:70, :-1]
    with torch.no_grad():
        found = model(x)
    assert_close(found, model(x).detach(), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@torch.no_grad()
def test_a_backbones_faster_kernels_change_only_the_rounding_and_are_not_left_on_it(name):
    module = around(name, 1)
    x = WORLD.sample(900).observations[:, :-1]
    model = ip.wrap(module, WORLD)
    found, _ = model.run(model.checked(x.repeat(3, 1, 1)).asking(range(9)))
    assert_close(found.mean[:900], module(x), atol=1e-5, rtol=1e-5)
    assert not any("forward" in vars(layer) for layer in module.modules())


@torch.no_grad()
def test_a_large_pass_skips_no_hook_inside_an_mlp():
    module = around("gpt2", 1)
    model = ip.wrap(module, WORLD, ["body.h.0.mlp.c_fc"])
    x = torch.ones(600, 9, 2)
    assert "body.h.0.mlp.c_fc" in model.run_with_cache(x, names_filter="body.h.0.mlp.c_fc")[1]
    module.body.h[0].mlp.act.register_forward_hook(lambda _, __, out: -out)
    assert_close(model(x), module(x), atol=1e-5, rtol=1e-5)


def test_a_backbones_size_does_not_depend_on_which_kernels_a_trial_takes(monkeypatch):
    plain = ip.wrap(around("gpt2", 1), WORLD).size
    monkeypatch.setattr("interp_physics.models.kernels._FEWEST_NUMBERS", 2 * 9 * 64)
    assert ip.wrap(around("gpt2", 1), WORLD).size == plain


class Hungry(ip.Model):
    """It has no weights, and takes a megabyte for each step."""

    def forecast(self, inputs):
        wide = inputs.observations.repeat(1, 1, 2**17)
        return ip.Forecast(inputs.wanted(wide[..., :2]))


def test_passes_are_sized_by_the_memory_that_a_model_takes(monkeypatch):
    model = Hungry(WORLD, 4, capabilities=["causal"])
    model.add_hook("hook_input", lambda seen, hook: pytest.fail("The trial pass reached a user's hook."))
    assert model.size.bytes_a_step == 2**20 and model.hooked
    monkeypatch.setattr("interp_physics.memory.capacity", lambda device: 2**34)
    assert model.size.rows(4, torch.device("cpu")) == 512 and model.size.rows(4, torch.device("cuda")) == 1024
    monkeypatch.setattr("interp_physics.memory.capacity", lambda device: 2**28)
    assert model.size.rows(4, torch.device("cpu")) == 16
