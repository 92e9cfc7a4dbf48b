"""Patching and caching on a wrapped Hugging Face GPT-2 with random weights, beside TransformerLens and nnsight."""

from dataclasses import dataclass
from types import SimpleNamespace

import nnsight
import numpy as np
import pandas as pd
import torch
import transformers
from timing import in_turns, row, timed
from torch import nn
from transformer_lens import ActivationCache, HookedRootModule, patching
from transformer_lens.hook_points import HookPoint

import interp_physics as ip

LAYERS = 4
KINDS = ["resid_pre", "attn_out", "mlp_out"]
SITES = [f"blocks.{layer}.hook_{kind}" for kind in KINDS for layer in range(LAYERS)]


@dataclass(frozen=True)
class Case:
    width: int
    steps: int
    pairs: int
    """Of trajectories, for patching."""
    rounds: int
    """Of caching at batch 64."""


CASES = [Case(width=64, steps=64, pairs=8, rounds=40), Case(width=768, steps=24, pairs=4, rounds=8)]


class Forecaster(nn.Module):
    def __init__(self, width):
        super().__init__()
        sizes = {"n_embd": width, "n_layer": LAYERS, "n_head": max(4, width // 64), "n_positions": 128, "vocab_size": 1}
        self.read_in = nn.Linear(2, width)
        self.body = transformers.GPT2Model(transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes))
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        return self.head(self.body(inputs_embeds=self.read_in(x), use_cache=False).last_hidden_state)


def forecaster(width):
    torch.manual_seed(0)
    return Forecaster(width).eval()


class Points(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.hook_resid_pre = HookPoint()
        self.hook_attn_out = HookPoint()
        self.hook_mlp_out = HookPoint()
        block.register_forward_pre_hook(lambda _, given: (self.hook_resid_pre(given[0]), *given[1:]))
        block.attn.register_forward_hook(lambda _, __, out: (self.hook_attn_out(out[0]), *out[1:]))
        block.mlp.register_forward_hook(lambda _, __, out: self.hook_mlp_out(out))


class Lens(HookedRootModule):
    """TransformerLens at its lightest: the library's own network, with only the hook points that are used."""

    def __init__(self, module):
        super().__init__()
        self.module = module
        self.cfg = SimpleNamespace(device="cpu", n_layers=LAYERS, n_heads=1, n_key_value_heads=None)
        self.blocks = nn.ModuleList(map(Points, module.body.h))
        self.setup()
        self.eval()

    def forward(self, x):
        return self.module(x)


def traced_value(model, layer, kind):
    block = model.body.h[layer]
    if kind == "resid_pre":
        return block.input
    return block.attn.output[0] if kind == "attn_out" else block.mlp.output


def traced_cache(model, x):
    saved = {}
    with model.trace(x):
        for layer in range(LAYERS):
            for kind in KINDS:
                saved[f"blocks.{layer}.hook_{kind}"] = traced_value(model, layer, kind).save()
    return saved


def subjects(case):
    """Each library gets its own copy of one network."""
    world = ip.world(steps=case.steps + 1)
    return ip.wrap(forecaster(case.width), world), Lens(forecaster(case.width)), nnsight.NNsight(forecaster(case.width))


def cached(case):
    ours, lens, traced = subjects(case)
    for count, rounds in ((8, 3 * case.rounds), (64, case.rounds)):
        x = ours.world.sample(count, 11).observations[:, :-1]
        jobs = [lambda m=model, x=x: m.run_with_cache(x, names_filter=SITES)[1] for model in (ours, lens)]
        found, *peers = in_turns([*jobs, lambda x=x: traced_cache(traced, x)], rounds)
        for peer, theirs in zip(["TransformerLens", "nnsight"], peers, strict=True):
            gap = max((found.result[site] - theirs.result[site]).abs().max() for site in SITES)
            job = f"GPT-2 of width {case.width}: cache {len(SITES)} sites, batch {count}"
            yield row(job, peer, theirs, found, f"within {gap:.0e}")


def patched(case):
    """The donors are other orbits, so every position differs and no patch can be skipped."""
    ours, lens, traced = subjects(case)
    both = ours.world.sample(2 * case.pairs, 11)
    x, donor = both.observations[:, :-1].split(case.pairs)
    own = lens(x)[:, -1]
    gap = lens(donor)[:, -1] - own
    places = [(layer, position) for layer in range(LAYERS) for position in range(case.steps)]

    def metric(y):
        return ((y[:, -1] - own) * gap).sum() / gap.square().sum()

    def by_lens():
        cache = ActivationCache(lens.run_with_cache(donor)[1], lens)
        options = {"patch_setter": patching.layer_pos_patch_setter, "index_df": pd.DataFrame(places)}
        sweeps = [
            patching.generic_activation_patch(lens, x, cache, metric, activation_name=k, **options) for k in KINDS
        ]
        return torch.cat(sweeps)

    def by_nnsight():
        cache = traced_cache(traced, donor)
        effects = []
        for kind in KINDS:
            for layer, position in places:
                with traced.trace(x):
                    traced_value(traced, layer, kind)[:, position] = cache[f"blocks.{layer}.hook_{kind}"][:, position]
                    effects.append(metric(traced.output).save())
        return torch.stack(effects)

    options = {"donors": both[case.pairs :], "sites": SITES, "directions": "into original"}
    found = timed(lambda: ip.patch(ours, both[: case.pairs], **options).table.effect)
    for peer, job in {"nnsight": by_nnsight, "TransformerLens": by_lens}.items():
        theirs = timed(job, 1)
        name = f"GPT-2 of width {case.width}: patch {len(SITES)} sites × {case.steps} positions, {case.pairs} orbits"
        yield row(name, peer, theirs, found, f"within {np.abs(found.result - theirs.result.numpy()).max():.0e}")


def gpt2_caching():
    for case in CASES:
        yield from cached(case)


def gpt2_patching():
    for case in CASES:
        yield from patched(case)


JOBS = [gpt2_caching, gpt2_patching]
