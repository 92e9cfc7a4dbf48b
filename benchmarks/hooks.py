"""Hooks, caching and patching beside TransformerLens and nnsight, on the baseline's weights in a plain module."""

import nnsight
import numpy as np
import pandas as pd
import torch
from timing import in_turns, row, timed
from torch import nn
from transformer_lens import ActivationCache, HookedRootModule, patching
from transformer_lens.hook_points import HookPoint

import interp_physics as ip

WORLD = ip.world("kepler")
SEED = 11
KINDS = ["resid_pre", "attn_out", "mlp_out"]
SITES = [f"blocks.{layer}.hook_{kind}" for kind in KINDS for layer in range(2)]


class Block(nn.Module):
    def __init__(self, ours, point):
        super().__init__()
        self.query = ours.attn.query
        self.key = ours.attn.key
        self.value = ours.attn.value
        self.out = ours.attn.out
        self.up = ours.mlp.up
        self.down = ours.mlp.out
        self.ln1 = ours.ln1.fused
        self.ln2 = ours.ln2.fused
        self.hook_resid_pre = point()
        self.hook_attn_out = point()
        self.hook_mlp_out = point()

    def forward(self, x, mask):
        h = self.ln1(x := self.hook_resid_pre(x))
        pattern = ((self.query(h) * h.shape[-1] ** -0.5) @ self.key(h).mT).add_(mask).softmax(-1)
        x = x + self.hook_attn_out(self.out(pattern @ self.value(h)))
        return x + self.hook_mlp_out(self.down(nn.functional.silu(self.up(self.ln2(x)))))


class Plain(HookedRootModule):
    """`point` makes each hook point: TransformerLens's, a module for nnsight to trace, or a bare function."""

    def __init__(self, point):
        super().__init__()
        ours = ip.load("baseline")
        self.embed = ours.embed
        self.unembed = ours.unembed
        self.norm = ours.ln_final.fused
        self.W_pos = ours.W_pos
        self.mask = ours.mask
        self.blocks = nn.ModuleList(Block(block, point) for block in ours.blocks)
        self.cfg = ours.cfg
        self.setup()
        self.eval()

    def forward(self, x):
        x = self.embed(x) + self.W_pos
        for block in self.blocks:
            x = block(x, self.mask)
        return self.unembed(self.norm(x))


def _no_point(x):
    return x


_no_point.hooked = False


def _traced():
    model = nnsight.NNsight(Plain(nn.Identity))
    return model, {
        f"blocks.{n}.hook_{kind}": getattr(model.blocks[n], f"hook_{kind}") for n in range(2) for kind in KINDS
    }


def _nnsight_cache(model, points, x):
    saved = {}
    with model.trace(x):
        for name, point in points.items():
            saved[name] = point.output.save()
    return saved


def forward():
    ours = ip.load("baseline")
    stripped = ip.load("baseline")
    bare = Plain(lambda: _no_point)
    for name in stripped.sites:
        owner, _, attribute = name.rpartition(".")
        delattr(stripped.get_submodule(owner), attribute)
        setattr(stripped.get_submodule(owner), attribute, _no_point)
    peers = {"the same model without hook points": stripped, "a bare one-head module, with no input checks": bare}
    for count in (1, 64):
        x = WORLD.sample(count, SEED).observations[:, :-1]
        found, *others = in_turns([lambda m=model, x=x: m(x) for model in (ours, *peers.values())], 300)
        for peer, theirs in zip(peers, others, strict=True):
            gap = f"within {(found.result - theirs.result).abs().max():.0e}"
            yield row(f"Forward pass, batch {count}", peer, theirs, found, gap)


def caching():
    ours = ip.load("baseline")
    lens = Plain(HookPoint)
    (traced, points) = _traced()
    for count in (64, 640):
        x = WORLD.sample(count, SEED).observations[:, :-1]
        jobs = [lambda m=model, x=x: m.run_with_cache(x, names_filter=SITES)[1] for model in (ours, lens)]
        found, *peers = in_turns([*jobs, lambda x=x: _nnsight_cache(traced, points, x)], 20_000 // count)
        for peer, theirs in zip(["TransformerLens", "nnsight"], peers, strict=True):
            gap = max((found.result[site] - theirs.result[site]).abs().max() for site in SITES)
            yield row(f"Cache 6 sites, batch {count}", peer, theirs, found, f"within {gap:.0e}")


def patches():
    """The donors are other orbits, so every position differs and no patch can be skipped."""
    ours = ip.load("baseline")
    lens = Plain(HookPoint)
    (traced, points) = _traced()
    both = WORLD.sample(128, SEED)
    x, donor = both.observations[:, :-1].split(64)
    own = lens(x)[:, -1]
    gap = lens(donor)[:, -1] - own
    index = pd.DataFrame([(n, p) for n in range(2) for p in range(99)], columns=["layer", "pos"])

    def metric(y):
        return ((y[:, -1] - own) * gap).sum() / gap.square().sum()

    def by_lens():
        cache = ActivationCache(lens.run_with_cache(donor)[1], lens)
        setter = patching.layer_pos_patch_setter
        return torch.cat(
            [patching.generic_activation_patch(lens, x, cache, metric, setter, k, index_df=index) for k in KINDS]
        )

    def by_nnsight():
        cache = _nnsight_cache(traced, points, donor)
        effects = []
        for site in SITES:
            for position in range(99):
                with traced.trace(x):
                    points[site].output[:, position] = cache[site][:, position]
                    effects.append(metric(traced.output).save())
        return torch.stack(effects)

    options = {"donors": both[64:], "sites": SITES}
    exact = timed(lambda: ip.patch(ours, both[:64], directions="into original", **options).table.effect, 7)
    for peer, job in {"nnsight": by_nnsight, "TransformerLens": by_lens}.items():
        theirs = timed(job)
        agreement = f"within {np.abs(exact.result - theirs.result.numpy()).max():.0e}"
        yield row("Patch 6 sites × 99 positions, 64 orbits", peer, theirs, exact, agreement)
    estimated = timed(lambda: ip.attribution_patch(ours, both[:64], exact=False, **options).table.effect, 7)
    agreement = f"correlation {np.corrcoef(estimated.result, theirs.result)[0, 1]:.2f}"
    yield row("The same by attribution", peer, theirs, estimated, agreement)


JOBS = [forward, caching, patches]
