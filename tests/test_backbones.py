"""Hugging Face backbones, tiny and random, against the library's own outputs and plain PyTorch hooks."""

import itertools

import pytest
import torch
from foreign import BACKBONES, AroundBackbone, Of, backbone, seeded, zeroed
from torch import nn
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.models.adapters.backbones import FINAL, backbone_of
from interp_physics.models.residual import ResidualGraph

WORLD = ip.world(steps=12)


class OnTokens(ip.Model):
    def __init__(self, network):
        found = backbone_of(network)
        super().__init__(WORLD, 11, found.sites, ["causal"])
        self.network, self.found = network, found

    def forecast(self, inputs):
        with ip.tapped(self, self.found.taps, len(inputs)):
            hidden = self.network((inputs.observations[..., 0] * 9).long() % 8).last_hidden_state
        return ip.Forecast(inputs.wanted(hidden[..., :2]))


@pytest.mark.parametrize("name", BACKBONES)
@torch.no_grad()
def test_reading_every_site_changes_no_number_and_the_terms_sum_to_the_output(name):
    model, x = OnTokens(backbone(name).eval()), WORLD.sample(3).observations[:, :7]
    prediction, seen = model.run_with_cache(x)
    assert torch.equal(prediction, model(x)) and set(seen) == set(model.sites)
    graph = ResidualGraph(model.sites)
    terms = torch.stack(list(graph.decompose(graph.final, seen.__getitem__, model.found.head_writes).values()))
    assert_close(terms.sum(0), seen[graph.final])
    assert_close(model.found.normalised(terms).sum(0), seen[FINAL])


@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral"])
@torch.no_grad()
def test_patterns_are_the_librarys_own_and_can_be_edited_under_either_kernel(name):
    x, site = WORLD.sample(3).observations[:, :7], "blocks.1.attn.hook_pattern"
    fused, eager = (OnTokens(backbone(name, attn_implementation=kind).eval()) for kind in ("sdpa", "eager"))
    expected = eager.network((x[..., 0] * 9).long() % 8, output_attentions=True).attentions[1]
    edited = []
    for model in (fused, eager):
        assert_close(model.run_with_cache(x)[1][site], expected)
        edited.append(model.run_with_hooks(x, fwd_hooks=[(site, lambda seen, hook: seen.flip(1) / 2)]))
    assert_close(*edited)
    assert (edited[0] - fused(x)).abs().max() > 0.01


@pytest.mark.parametrize("name", ["gpt2", "llama", "mamba"])
@torch.no_grad()
def test_an_edit_shown_to_every_later_reader_is_an_edit_of_the_stream(name):
    model, x = OnTokens(backbone(name).eval()), WORLD.sample(3).observations[:, :7]
    change = torch.randn(3, 7, 16, generator=torch.Generator().manual_seed(0))

    def adding(sites):
        return model.run_with_hooks(x, fwd_hooks=[(site, lambda seen, hook: seen + change) for site in sites])

    graph = ResidualGraph(model.sites)
    term = model.term_sites[0]
    assert_close(adding(graph.readers("hook_embed").values()), adding(["hook_embed"]), atol=1e-4, rtol=1e-4)
    assert_close(adding(graph.stream_after(term)[:1]), adding([term]), atol=1e-4, rtol=1e-4)
    assert all((adding([site]) - model(x)).abs().max() > 1e-3 for site in model.sites_of("reader"))


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@torch.no_grad()
def test_patching_a_head_matches_plain_pytorch_hooks(name):
    module, orbits = seeded(AroundBackbone, backbone(name)), WORLD.sample(16)
    keys, x, donor = list(module.state_dict()), orbits.observations[:8, :-1], orbits.observations[8:, :-1]
    model = ip.wrap(module, WORLD)
    found = ip.patch(model, orbits[:8], donors=orbits[8:], by_head=True, together=True, directions="into original")
    assert torch.equal(model(x), module(x)) and keys == list(module.state_dict())
    maps_out = [part for key, part in module.named_modules() if key.endswith(("attn.c_proj", "o_proj"))]
    for layer, head in itertools.product(range(2), range(4)):
        kept = []
        with maps_out[layer].register_forward_pre_hook(lambda _, given, kept=kept: kept.append(given[0])):
            gap = (module(donor) - module(x))[:, -1]
        donated, patched = (heads.unflatten(-1, (4, -1)) for heads in kept)
        patched[:, :, head] = donated[:, :, head]
        own = module(x)
        with maps_out[layer].register_forward_pre_hook(lambda *_, patched=patched: patched.flatten(2)):
            moved = (module(x) - own)[:, -1]
        effect = found.row(site=f"blocks.{layer}.attn.hook_z", head=head).effect
        assert effect == pytest.approx(float((moved * gap).sum() / (gap * gap).sum()), abs=1e-6)


@pytest.mark.parametrize("name", ["gpt2", "llama", "mamba"])
def test_direct_attribution_gives_each_term_what_the_head_makes_of_it(name):
    inner, orbits = seeded(AroundBackbone, backbone(name)), WORLD.sample(8)
    model = ip.wrap(Of(lambda m, x: x + 0.1 * m.inner(x), inner=inner), WORLD)
    x, parts = orbits.observations[:, :-1], ip.attribute(model, orbits).contributions
    prediction, seen = model.run_with_cache(x)
    assert_close(sum(parts.values()), prediction[:, -1])
    assert_close(parts["outside the backbone"], x[:, -1] + 0.1 * inner.head.bias)
    term, stream = seen["hook_embed"][:, -1], seen["blocks.1.hook_resid_post"][:, -1]
    if name == "gpt2":
        term, stream = (part - part.mean(-1, keepdim=True) for part in (term, stream))
    expected = 0.1 * term / stream.square().mean(-1, keepdim=True).sqrt() @ inner.head.weight.T
    assert_close(parts["embed"], expected, atol=1e-4, rtol=1e-3)


def test_a_bent_head_has_no_direct_attribution_even_while_it_is_zero():
    head = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), zeroed(nn.Linear(16, 2)))
    model = ip.wrap(AroundBackbone(backbone("gpt2"), head), WORLD, "body.h.?")
    assert {"residual graph", "attention"} <= model.capabilities and "linear read-out" not in model.capabilities
    assert model.probe_sites == ["body.h.0", "body.h.1"]


def test_a_backbone_whose_tokens_are_not_steps_is_wrapped_as_any_module_is():
    inner = AroundBackbone(backbone("gpt2"))
    module = Of(lambda m, x: m.inner(nn.functional.pad(x, (0, 0, 2, 0)))[:, 2:], inner=inner)
    model, x = ip.wrap(module, WORLD), WORLD.sample(2).observations[:, :9]
    assert "residual graph" not in model.capabilities
    assert_close(inner.head(model.run_with_cache(x)[1]["inner.body.ln_f"]), module(x))


def test_a_gpt2_that_was_never_trained_scores_as_its_control_does():
    """With the library's own small start, in which embeddings of the usual size would drown the input."""
    module = seeded(AroundBackbone, backbone("gpt2", initializer_range=0.02))
    table = ip.probe(ip.wrap(module, WORLD), WORLD.sample(400), targets=["x", "y", "radius"]).table
    best = table[table.best].groupby("condition").r2.mean()
    assert best["trained"] == pytest.approx(best["untrained"], abs=0.05)
