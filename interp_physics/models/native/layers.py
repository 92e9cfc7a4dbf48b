"""The transformer's parts, with HookedTransformer's hook names and weight shapes."""

from collections.abc import Callable

import einops
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from interp_physics.models.hooks import Site
from interp_physics.models.native.config import LensConfig, ModelConfig
from interp_physics.models.sites import BY_HEAD, PATTERN

Past = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Joins a pass's keys and values, [batch, head, pos, d_head], to those of positions that it skips."""


class LayerNorm(nn.Module):
    def __init__(self, cfg: LensConfig, rescale: bool = True) -> None:
        super().__init__()
        self.eps, self.rescale = cfg.eps, rescale
        self.w, self.b = nn.Parameter(torch.ones(cfg.d_model)), nn.Parameter(torch.zeros(cfg.d_model))
        self.hook_scale, self.hook_normalized = Site(), Site()

    def plain(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.w.shape, self.w, self.b, self.eps)

    def scale(self, centred: Tensor) -> Tensor:
        if not self.rescale:
            return torch.ones_like(centred[..., :1])
        return (centred.square().mean(-1, keepdim=True) + self.eps).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        if self.hook_scale.hooked or not self.rescale:
            centred = x - x.mean(-1, keepdim=True)
            scale = self.scale(centred)
            if (edited := self.hook_scale(scale)) is not scale or not self.rescale:
                return self.hook_normalized(centred / edited * self.w + self.b)
        return self.hook_normalized(self.plain(x))


class Heads(nn.Module):
    """The four maps of attention. They are stored as matrices for Muon; `W_Q` and its kin are views."""

    def __init__(self, cfg: LensConfig, d_source: int) -> None:
        super().__init__()
        self.n_heads, self.scale = cfg.n_heads, cfg.d_head**-0.5
        self.query = nn.Linear(cfg.d_model, cfg.d_model)
        self.key, self.value = nn.Linear(d_source, cfg.d_model), nn.Linear(d_source, cfg.d_model)
        self.out = nn.Linear(cfg.d_model, cfg.d_model)

    def _by_head(self, linear: nn.Linear) -> Float[Tensor, "head d_model d_head"]:
        return einops.rearrange(linear.weight, "(head d_head) d -> head d d_head", head=self.n_heads)

    W_Q = property(lambda self: self._by_head(self.query))
    W_K = property(lambda self: self._by_head(self.key))
    W_V = property(lambda self: self._by_head(self.value))
    W_O = property(lambda self: einops.rearrange(self.out.weight, "d (h e) -> h e d", h=self.n_heads))
    b_Q = property(lambda self: self.query.bias.view(self.n_heads, -1))
    b_K = property(lambda self: self.key.bias.view(self.n_heads, -1))
    b_V = property(lambda self: self.value.bias.view(self.n_heads, -1))
    b_O = property(lambda self: self.out.bias)

    def project(self, linear: nn.Linear, x: Tensor) -> Tensor:
        return linear(x).unflatten(-1, (self.n_heads, -1))


class Attention(Heads):
    def __init__(self, cfg: LensConfig) -> None:
        super().__init__(cfg, cfg.d_model)
        self.cfg = cfg
        self.hook_q = Site("query", axes=BY_HEAD)
        self.hook_k = Site("key", axes=BY_HEAD)
        self.hook_v = Site("value", axes=BY_HEAD)
        self.hook_attn_scores = Site("scores", axes=PATTERN)
        self.hook_pattern = Site("pattern", axes=PATTERN)
        self.hook_z = Site("heads", axes=BY_HEAD)
        self.hook_result = Site(axes=BY_HEAD)

    def project(self, linear: nn.Linear, x: Tensor) -> Tensor:
        if x.ndim == 3:
            return super().project(linear, x)
        by_head = einops.einsum(x, self._by_head(linear), "b pos head d, head d e -> b pos head e")
        return by_head + linear.bias.view(self.n_heads, -1)

    def forward(self, inputs: list[Tensor], mask: Tensor, past: Past | None) -> Tensor:
        """`inputs` feed Q, K and V. `mask` is [..., query, key], and its queries are the last of those given."""
        q = self.hook_q(self.project(self.query, inputs[0][:, -mask.shape[-2] :]))
        k = self.hook_k(self.project(self.key, inputs[1]))
        v = self.hook_v(self.project(self.value, inputs[2]))
        q, k, v = (einops.rearrange(t, "batch pos head d -> batch head pos d") for t in (q, k, v))
        if past is not None:
            k, v = past(k, v)
        scores = self.hook_attn_scores(((q * self.scale) @ k.mT).add_(mask.to(q.dtype)))
        pattern = self.hook_pattern(scores.softmax(-1))
        z = self.hook_z(einops.rearrange(pattern @ v, "batch head pos d -> batch pos head d"))
        if not self.cfg.use_attn_result:
            return self.out(z.flatten(2))
        result = einops.einsum(z, self.W_O, "batch pos head e, head e d -> batch pos head d")
        return self.hook_result(result).sum(2) + self.b_O


class CrossAttention(Heads):
    """Token t queries the nodes, then the edges, of graph t (after TransNAR, arXiv:2406.09308)."""

    def __init__(self, cfg: LensConfig, config: ModelConfig) -> None:
        super().__init__(cfg, config.gnn.d_hidden)
        self.ln = nn.LayerNorm(cfg.d_model)
        self.key.bias.requires_grad_(False)
        start = torch.tensor(config.gate_start)
        self.gate = None if config.gate == "none" else nn.Parameter(start, config.gate == "learned")
        self.hook_q = Site(axes=BY_HEAD)
        self.hook_k = Site(axes="batch token source head feature")
        self.hook_v = Site(axes="batch token source head feature")
        self.hook_pattern = Site("GNN pattern", axes=PATTERN)
        self.hook_z = Site("GNN heads", axes=BY_HEAD)
        self.hook_gate = Site("gate")

    @property
    def opening(self) -> Tensor:
        return self.out.bias.new_ones(()) if self.gate is None else self.gate.tanh()

    def forward(self, residual: Tensor, graph: Float[Tensor, "batch pos source d"]) -> Tensor:
        q = self.hook_q(self.project(self.query, self.ln(residual)))
        # Each key and value serves one query, so unless they are hooked it is cheaper never to form them:
        # q·(W_K s + b) = (W_Kᵀ q)·s + a constant that softmax drops, and Σ p (W_V s + b) = W_V Σ p s + b Σ p.
        if self.hook_k.hooked:
            k = self.hook_k(self.project(self.key, graph))
            scores = einops.einsum(q, k, "b pos head e, b pos source head e -> b pos head source")
        else:
            scores = einops.einsum(q, self.W_K, "b pos head e, head d e -> b pos head d") @ graph.mT
        scores = einops.rearrange(scores * self.scale, "b pos head source -> b head pos source")
        pattern = einops.rearrange(self.hook_pattern(scores.softmax(-1)), "b head pos s -> b pos head s")
        if self.hook_v.hooked:
            v = self.hook_v(self.project(self.value, graph))
            z = einops.einsum(pattern, v, "b pos head source, b pos source head e -> b pos head e")
        else:
            z = einops.einsum(pattern @ graph, self.W_V, "b pos head d, head d e -> b pos head e")
            z = z + pattern.sum(-1, keepdim=True) * self.b_V
        gate = self.hook_gate(self.opening.expand(*residual.shape[:2], 1))
        return gate * self.out(self.hook_z(z).flatten(2))


class MLP(nn.Module):
    def __init__(self, cfg: LensConfig) -> None:
        super().__init__()
        self.up, self.out = nn.Linear(cfg.d_model, cfg.d_mlp), nn.Linear(cfg.d_mlp, cfg.d_model)
        self.hook_pre, self.hook_post, self.activation = Site(), Site(), getattr(F, cfg.act_fn)

    W_in = property(lambda self: self.up.weight.T)
    W_out = property(lambda self: self.out.weight.T)
    b_in = property(lambda self: self.up.bias)
    b_out = property(lambda self: self.out.bias)

    def forward(self, x: Tensor) -> Tensor:
        pre = self.hook_pre(self.up(x))
        # The widest tensor of a pass is not made twice, unless a hook or a gradient needs the first.
        spare = self.activation is F.silu and not (torch.is_grad_enabled() or self.hook_pre.hooked)
        return self.out(self.hook_post(F.silu(pre, inplace=True) if spare else self.activation(pre)))


class Block(nn.Module):
    def __init__(self, cfg: LensConfig, config: ModelConfig) -> None:
        super().__init__()
        self.cfg = cfg
        self.hook_resid_pre = Site("block input")
        self.hook_q_input = Site("reader", axes=BY_HEAD, label="Q")
        self.hook_k_input = Site("reader", axes=BY_HEAD, label="K")
        self.hook_v_input = Site("reader", axes=BY_HEAD, label="V")
        self.ln1 = LayerNorm(cfg)
        self.attn = Attention(cfg)
        self.hook_attn_out = Site("attention output")
        self.hook_resid_mid = Site("residual")
        self.hook_mlp_in = Site("reader", label="MLP")
        self.ln2 = LayerNorm(cfg)
        self.mlp = MLP(cfg)
        self.hook_mlp_out = Site("MLP output")
        self.xattn = None
        if config.cross_attention:
            self.xattn = CrossAttention(cfg, config)
            self.hook_xattn_out = Site("cross-attention output")
        self.hook_resid_post = Site("block output")

    def _attention_inputs(self, residual: Tensor) -> list[Tensor]:
        normalized = self.ln1(residual)
        if not self.cfg.use_split_qkv_input:
            return [normalized] * 3
        copies = einops.repeat(residual, "batch pos d -> batch pos head d", head=self.cfg.n_heads)
        # Adding the change that a split input makes lets ln1's hooks fire once, in their usual shape.
        untouched = self.ln1.plain(copies)
        sites = (self.hook_q_input, self.hook_k_input, self.hook_v_input)
        return [normalized[:, :, None] + (self.ln1.plain(site(copies)) - untouched) for site in sites]

    def forward(self, residual: Tensor, graph: Tensor | None, mask: Tensor, past: Past | None) -> Tensor:
        residual = self.hook_resid_pre(residual)
        attended = self.hook_attn_out(self.attn(self._attention_inputs(residual), mask, past))
        residual = self.hook_resid_mid(residual[:, -mask.shape[-2] :] + attended)
        mlp_in = self.hook_mlp_in(residual) if self.cfg.use_hook_mlp_in else residual
        residual = residual + self.hook_mlp_out(self.mlp(self.ln2(mlp_in)))
        if self.xattn is not None and graph is not None:
            residual = residual + self.hook_xattn_out(self.xattn(residual, graph[:, -mask.shape[-2] :]))
        return self.hook_resid_post(residual)
