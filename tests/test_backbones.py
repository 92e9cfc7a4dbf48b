"""Hugging Face backbones, tiny and random, against the library's own outputs and plain PyTorch hooks."""

import pytest
import torch
from foreign import BACKBONES, backbone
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
