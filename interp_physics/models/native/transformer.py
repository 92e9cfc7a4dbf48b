"""The transformer, from its parts to its forward pass. Enrichment, cross-attention and the bottleneck are its config.

It has HookedTransformer's hook names. `Network.read` and `Network.write` are its maps in and out.
"""

import math
from collections.abc import Callable, Sequence

import einops
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from interp_physics.models import kernels
from interp_physics.models.branching import Past, Tokens
from interp_physics.models.forecasts import Forecast
from interp_physics.models.hooks import Site
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Edits
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.cross_attention import CrossAttention
from interp_physics.models.native.lens import Heads, LensConfig, LensNetwork
from interp_physics.models.native.linear import Linear
from interp_physics.models.native.shortcuts import CachedStepper, TransformerReplay
from interp_physics.models.sites import BY_HEAD, NEURONS, PATTERN

_LAG_RATE = 10
"""The lag biases are stored divided by this, so that they learn this much faster than other weights."""


class LayerNorm(nn.Module):
    def __init__(self, cfg: LensConfig, label: str, rescale: bool = True) -> None:
        super().__init__()
        self.eps = cfg.eps
        self.rescale = rescale
        self.w = nn.Parameter(torch.ones(cfg.d_model))
        self.b = nn.Parameter(torch.zeros(cfg.d_model))
        self.hook_scale = Site(label=f"scale of the {label}")
        self.hook_normalized = Site(label=label)

    def fused(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.w.shape, self.w, self.b, self.eps)

    def scale(self, centred: Tensor) -> Tensor:
        if not self.rescale:
            return torch.ones_like(centred[..., :1])
        return (centred.square().mean(-1, keepdim=True) + self.eps).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        if self.hook_scale.hooked or not self.rescale:
            centred = x - x.mean(-1, keepdim=True)
            scale = self.scale(centred)
            edited = self.hook_scale(scale)
            # A hook that only reads leaves the result as the fused operation rounds it.
            if edited is not scale or not self.rescale:
                return self.hook_normalized(centred / edited * self.w + self.b)
        return self.hook_normalized(self.fused(x))


class Attention(Heads):
    def __init__(self, cfg: LensConfig) -> None:
        super().__init__(cfg, cfg.d_model)
        self.hook_q = Site("query", axes=BY_HEAD)
        self.hook_k = Site("key", axes=BY_HEAD)
        self.hook_v = Site("value", axes=BY_HEAD)
        self.hook_attn_scores = Site("scores", axes=PATTERN)
        self.hook_pattern = Site("pattern", axes=PATTERN)
        self.hook_z = Site("heads", axes=BY_HEAD)
        self.hook_result = Site(axes=BY_HEAD, label="output by head")

    def _gathered(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        is_watched = self.hook_attn_scores.hooked or self.hook_pattern.hooked
        if not is_watched and kernels.suits_causal_attention(q, mask, self.query.weight):
            return kernels.causal_attention(q, k, v, mask)
        scores = self.hook_attn_scores(((q * self.scale) @ k.mT).add_(mask.to(q.dtype)))
        pattern = self.hook_pattern(scores.softmax(-1))
        return einops.rearrange(pattern @ v, "batch head pos d -> batch pos head d")

    def forward(self, inputs: list[Tensor], mask: Tensor, past: Past | None) -> Tensor:
        """`inputs` feed Q, K and V. `mask` is [..., query, key], and its queries are the last of those given."""
        q = self.hook_q(self.project(self.query, inputs[0][:, -mask.shape[-2] :]))
        k = self.hook_k(self.project(self.key, inputs[1]))
        v = self.hook_v(self.project(self.value, inputs[2]))
        q, k, v = (einops.rearrange(t, "batch pos head d -> batch head pos d") for t in (q, k, v))
        if past is not None:
            k, v = past(k, v)
        z = self.hook_z(self._gathered(q, k, v, mask))
        if not self.cfg.use_attn_result:
            return self.out(z.flatten(2))
        result = einops.einsum(z, self.W_O, "batch pos head e, head e d -> batch pos head d")
        return self.hook_result(result).sum(2) + self.b_O


class MLP(nn.Module):
    def __init__(self, cfg: LensConfig) -> None:
        super().__init__()
        self.up = Linear(cfg.d_model, cfg.d_mlp)
        self.out = Linear(cfg.d_mlp, cfg.d_model)
        self.activation = getattr(F, cfg.act_fn)
        self.hook_pre = Site(label="MLP pre-activations")
        self.hook_post = Site(label=NEURONS)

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
        self.ln1 = LayerNorm(cfg, "norm before attention")
        self.attn = Attention(cfg)
        self.hook_attn_out = Site("attention output")
        self.hook_resid_mid = Site("residual")
        self.hook_mlp_in = Site("reader", label="MLP")
        self.ln2 = LayerNorm(cfg, "norm before MLP")
        self.mlp = MLP(cfg)
        self.hook_mlp_out = Site("MLP output")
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
        untouched = self.ln1.fused(copies)
        sites = (self.hook_q_input, self.hook_k_input, self.hook_v_input)
        return [normalized[:, :, None] + (self.ln1.fused(site(copies)) - untouched) for site in sites]

    def forward(self, residual: Tensor, graph: Tensor | None, mask: Tensor, past: Past | None) -> Tensor:
        queries = slice(-mask.shape[-2], None)
        residual = self.hook_resid_pre(residual)
        attended = self.hook_attn_out(self.attn(self._attention_inputs(residual), mask, past))
        residual = self.hook_resid_mid(residual[:, queries] + attended)
        mlp_in = self.hook_mlp_in(residual) if self.cfg.use_hook_mlp_in else residual
        residual = residual + self.hook_mlp_out(self.mlp(self.ln2(mlp_in)))
        if graph is not None:
            residual = residual + self.hook_xattn_out(self.xattn(residual, graph[:, queries]))
        return self.hook_resid_post(residual)


class Transformer(LensNetwork):
    """A pre-LayerNorm decoder, with an optional frozen GNN beside it."""

    mask: Tensor
    W_pos: Tensor

    def _build(self) -> None:
        config = self.config
        self.cfg = LensConfig(config, self.window)
        self._build_graph_sites()
        self._build_embedding()
        self.hook_pos_embed = Site("position embedding")
        if config.position_encoding == "learned":
            self.W_pos = nn.Parameter(torch.empty(self.window, config.d_model))
        else:
            self.register_buffer("W_pos", torch.zeros(self.window, config.d_model), persistent=False)
            # Each head starts by looking one step back, some sharply and some broadly.
            slopes = torch.logspace(0, -1.5, config.n_heads).repeat(config.n_layers, 1)[..., None]
            self.lag_bias = nn.Parameter(-slopes * (torch.arange(self.window) - 1).abs() / _LAG_RATE)
        self._build_enrichment()
        self.blocks = nn.ModuleList(Block(self.cfg, config) for _ in range(config.n_layers))
        self.ln_final = LayerNorm(self.cfg, "final norm", config.final_norm)
        self._build_unembedding()
        self._build_bottleneck()
        self.register_buffer("mask", torch.full((self.window,) * 2, -math.inf).triu(1), persistent=False)

    def _starting_std(self, name: str, weight: Tensor) -> float | None:
        if name == "embed.bias" and self.config.position_encoding == "relative":
            # With no position embedding, this is the constant that lets a norm keep an input's size.
            return 1.5 * self.config.embed_std
        if name.endswith("mlp.up.weight"):
            return self.config.neuron_std
        return super()._starting_std(name, weight)

    def forecast(self, inputs: Inputs) -> Forecast:
        steps = inputs.steps
        outputs = 1 if inputs.last_only and not self.hooked_by_user else steps
        written = self.compute(inputs, Tokens(slice(steps), self.mask[:steps, :steps], outputs))
        return self.as_forecast(inputs.wanted(written))

    def compute(self, inputs: Inputs, tokens: Tokens) -> Tensor:
        """The forward pass, for all tokens of the window or for some."""
        config = self.config
        x = inputs.observations
        at = tokens.positions
        outputs = slice(-tokens.outputs, None)
        if config.uses_gnn:
            bodies, sources = self.graph_at(inputs, at)

        residual = self.read(x, at) + self.hook_pos_embed(self.W_pos[at].clone().expand(len(x), -1, -1))
        if config.enrichment:
            residual = residual + self.hook_enrich(self.enrich(self.squeeze(self.summary(bodies))))

        for layer, (block, mask) in enumerate(zip(self.blocks, self._masks(tokens), strict=True)):
            if layer == config.n_layers - 1:
                # Here, tokens whose output is not wanted serve only as keys and values.
                mask = mask[..., outputs, :]
            past = tokens.past[layer] if tokens.past else None
            residual = block(residual, sources if config.cross_attention else None, mask, past)

        with torch.autocast(x.device.type, enabled=False):
            output = self.unembed(self.ln_final(residual))
            if config.bottleneck:
                output = self.hook_bottleneck(output + self.unembed_graph(bodies[:, outputs].flatten(2).to(x.dtype)))
        return self.write(output, x, at)

    def _masks(self, tokens: Tokens) -> Sequence[Tensor]:
        """What each layer adds to its attention scores. Keys are the positions from 0 on, and then the tokens."""
        if self.config.position_encoding == "learned":
            return [tokens.mask] * self.cfg.n_layers
        steps = torch.arange(self.window, device=self.mask.device)
        queries = steps[tokens.positions]
        lags = (queries[:, None] - torch.cat([steps[: tokens.mask.shape[1] - len(queries)], queries])).clamp_min(0)
        biases = (_LAG_RATE * self.lag_bias).index_select(-1, lags.flatten()).unflatten(-1, lags.shape)
        return (biases + tokens.mask).unbind(0)

    def stepper(self, rows: int, edits: Edits) -> Callable[[Inputs], Tensor]:
        return super().stepper(rows, edits) if self.hooked_by_user else CachedStepper(self, rows, edits)

    def replay(self, inputs: Inputs, sites: Sequence[str]) -> TransformerReplay:
        return TransformerReplay(self, inputs, sites)
