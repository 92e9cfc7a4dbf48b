"""The one hooked transformer. Enrichment, cross-attention and the bottleneck are its config."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp_physics.models.hooked import Embedding
from interp_physics.models.hooks import Site
from interp_physics.models.native.cache import TransformerCache
from interp_physics.models.native.config import LensConfig
from interp_physics.models.native.layers import Block, LayerNorm, Past
from interp_physics.models.native.network import Network

_LAG_RATE = 10
"""The lag biases are stored divided by this, so that they learn this much faster than other weights."""
_SWITCHES = {
    **dict.fromkeys(["hook_q_input", "hook_k_input", "hook_v_input"], "use_split_qkv_input"),
    "hook_mlp_in": "use_hook_mlp_in",
    "hook_result": "use_attn_result",
}


@dataclass(frozen=True)
class Tokens:
    """Which tokens of a window one pass computes."""

    positions: slice | Tensor
    mask: Float[Tensor, "token key"]
    """0 where a token may attend, and −∞ elsewhere."""
    outputs: int
    """How many of the tokens, counted from the end, need a prediction."""
    past: Sequence[Past] = ()
    """For each layer, the keys and values of the other positions."""


def _stacked(part: str, weight: str) -> Any:
    return property(lambda self: torch.stack([getattr(getattr(b, part), weight) for b in self.blocks]))


class Transformer(Network):
    """A pre-LayerNorm decoder with linear maps in and out, and an optional frozen GNN beside it."""

    cache_type = TransformerCache
    mask: Tensor
    W_pos: Tensor

    def _build(self) -> None:
        config, world, d_model = self.config, self.world, self.config.d_model
        self.cfg, d_output = LensConfig(config, self.window), len(world.position_columns)
        if config.uses_gnn:
            self.hook_gnn_nodes, self.hook_gnn_edges = Site(), Site()
        self._build_embedding()
        self.hook_pos_embed = Site()
        if config.position_encoding == "learned":
            self.W_pos = nn.Parameter(torch.empty(self.window, d_model))
        else:
            self.register_buffer("W_pos", torch.zeros(self.window, d_model), persistent=False)
            # Each head starts by looking one step back, some sharply and some broadly.
            slopes = torch.logspace(0, -1.5, config.n_heads).repeat(config.n_layers, 1)[..., None]
            self.lag_bias = nn.Parameter(-slopes * (torch.arange(self.window) - 1).abs() / _LAG_RATE)
        if config.enrichment:
            d_gnn, width = world.bodies * (2 if config.gnn.readout else config.gnn.d_hidden), config.enrichment_width
            self.squeeze = nn.Linear(d_gnn, width, bias=False) if width else nn.Identity()
            self.enrich, self.hook_enrich = nn.Linear(width or d_gnn, d_model, bias=False), Site()
        self.blocks: Any = nn.ModuleList(Block(self.cfg, config) for _ in range(config.n_layers))
        self.ln_final, self.unembed = LayerNorm(self.cfg, config.final_norm), nn.Linear(d_model, d_output)
        if config.bottleneck:
            self.unembed_graph = nn.Linear(world.bodies * config.gnn.d_hidden, d_output, bias=False)
            self.hook_bottleneck = Site()
        self.register_buffer("mask", torch.full((self.window,) * 2, -math.inf).triu(1), persistent=False)

    def _starting_std(self, name: str, weight: Tensor) -> float | None:
        if name == "squeeze.weight":
            # It keeps the embedding's scale, so narrow and wide start with terms of one size.
            return len(weight) ** -0.5
        if name == "embed.bias" and self.config.position_encoding == "relative":
            # With no position embedding, this is the constant that lets a norm keep an input's size.
            return 1.5 * self.config.embed_std
        return super()._starting_std(name, weight)

    def predict(
        self, x: Tensor, graph: Tensor | None = None, embedding: Embedding | None = None, last: bool = False
    ) -> Tensor:
        steps = x.shape[1]
        outputs = 1 if last and not self.hooked_by_user else steps
        return self.run(x, graph, embedding, Tokens(slice(steps), self.mask[:steps, :steps], outputs))

    def run(self, x: Tensor, graph: Tensor | None, embedding: Embedding | None, tokens: Tokens) -> Tensor:
        """The forward pass. `x` and `graph` cover the window; `embedding` covers only the tokens."""
        at, outputs = tokens.positions, slice(-tokens.outputs, None)
        given, x = x, self.hook_input(x)
        if self.gnn is not None:
            if embedding is None or x is not given or (self._needs_whole_graph and embedding[1] is None):
                had_edges = embedding is not None and embedding[1] is not None
                embedding = self.embed_graph(x[:, at], None if graph is None else graph[:, at], had_edges)
            assert embedding is not None
            nodes, edges = self.hook_gnn_nodes(embedding[0]), embedding[1]
            edges = None if edges is None else self.hook_gnn_edges(edges)

        residual = self._read(x, at) + self.hook_pos_embed(self.W_pos[at].clone().expand(len(x), -1, -1))
        if self.gnn is not None:
            bodies = nodes[:, :, : self.world.bodies]
            if self.config.enrichment:
                residual = residual + self.hook_enrich(self.enrich(self.squeeze(self.gnn.summary(bodies).flatten(2))))

        sources = torch.cat([nodes, edges], 2) if self.config.cross_attention and edges is not None else None
        for layer, (block, mask) in enumerate(zip(self.blocks, self._masks(tokens), strict=True)):
            # In the last block, tokens whose output is not wanted serve only as keys and values.
            mask = mask[..., outputs, :] if layer == self.cfg.n_layers - 1 else mask
            residual = block(residual, sources, mask, tokens.past[layer] if tokens.past else None)

        with torch.autocast(x.device.type, enabled=False):
            output = self.unembed(self.ln_final(residual))
            if self.config.bottleneck:
                output = self.hook_bottleneck(output + self.unembed_graph(bodies[:, outputs].flatten(2).to(x.dtype)))
        return self._write(output, x, at)

    def _masks(self, tokens: Tokens) -> Sequence[Tensor]:
        """What each layer adds to its attention scores. Keys are the positions from 0 on, and then the tokens."""
        if self.config.position_encoding == "learned":
            return [tokens.mask] * self.cfg.n_layers
        steps = torch.arange(self.window, device=self.mask.device)
        queries = steps[tokens.positions]
        lags = (queries[:, None] - torch.cat([steps[: tokens.mask.shape[1] - len(queries)], queries])).clamp_min(0)
        biases = (_LAG_RATE * self.lag_bias).index_select(-1, lags.flatten()).unflatten(-1, lags.shape)
        return (biases + tokens.mask).unbind(0)

    @property
    def _needs_whole_graph(self) -> bool:
        return self.config.cross_attention or self.hook_gnn_nodes.hooked or self.hook_gnn_edges.hooked

    def embed_graph(self, x: Tensor, graph: Tensor | None, everything: bool = False) -> Embedding | None:
        if self.gnn is None:
            return None
        return self.gnn(self.world.nodes(x, graph), everything or self._needs_whole_graph, self.world.bodies)

    def generator(self, rows: int) -> Callable[[Tensor, Tensor | None], Tensor]:
        """Keys and values are cached until the window slides, which moves every position embedding."""
        if self.hooked_by_user:
            return self.predict_next
        shape = (self.cfg.n_layers, 2, rows, self.cfg.n_heads, self.cfg.d_head, self.window)
        # Positions lie side by side in memory, which one query reads faster.
        store, known = self.W_pos.new_empty(shape).mT, 0

        def remember(keys: Tensor, values: Tensor, at: slice, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
            keys[:, :, at], values[:, :, at] = k, v
            return keys[:, :, : at.stop], values[:, :, : at.stop]

        def next_position(x: Tensor, graph: Tensor | None) -> Tensor:
            nonlocal known
            if x.shape[1] > self.window:
                return self.predict_next(x, graph)
            at, known = slice(known, x.shape[1]), x.shape[1]
            size, outputs = self.rows_in_a_pass(at.stop - at.start), []
            for part in (slice(row, row + size) for row in range(0, rows, size)):
                past = [partial(remember, keys[part], values[part], at) for keys, values in store]
                tokens = Tokens(at, self.mask[at, :known], 1, past)
                outputs.append(self.run(x[part], None if graph is None else graph[part], None, tokens)[:, 0])
            return torch.cat(outputs)

        return next_position

    def untrained(self, seed: int = 0) -> Self:
        model = super().untrained(seed)
        vars(model.cfg).update(vars(self.cfg))
        return model

    @property
    def probe_sites(self) -> list[str]:
        """The 13 published sites of a 2-layer model."""
        parts = ["hook_attn_out", "ln2.hook_normalized", "mlp.hook_post", "hook_mlp_out", "hook_resid_post"]
        in_blocks = [f"blocks.{layer}.{part}" for layer in range(self.cfg.n_layers) for part in parts]
        return ["hook_embed", "blocks.0.hook_resid_pre", *in_blocks, "ln_final.hook_normalized"]

    @property
    def residual_sites(self) -> list[str]:
        last = self.cfg.n_layers - 1
        return [*(f"blocks.{layer}.hook_resid_pre" for layer in range(last + 1)), f"blocks.{last}.hook_resid_mid"]

    @property
    def gnn_sites(self) -> list[str]:
        return super().gnn_sites[: 2 if self.config.cross_attention else 1]

    def first_layer_to_spread(self, site: str) -> int:
        """The first layer whose attention can carry a change at this site to other positions."""
        if not site.startswith("blocks."):
            return self.cfg.n_layers if site.startswith(("ln_final", "hook_bottleneck")) else 0
        _, layer, part = site.split(".", 2)
        feeds_keys = part.startswith(("hook_resid_pre", "ln1", "hook_k_", "hook_v_", "attn.hook_k", "attn.hook_v"))
        return int(layer) + (not feeds_keys)

    def switched_off(self, name: str) -> str | None:
        switch = _SWITCHES.get(name.rpartition(".")[2])
        return switch if switch and not getattr(self.cfg, switch) else None

    def set_use_split_qkv_input(self, on: bool) -> None:
        self.cfg.use_split_qkv_input = on

    def set_use_hook_mlp_in(self, on: bool) -> None:
        self.cfg.use_hook_mlp_in = on

    def set_use_attn_result(self, on: bool) -> None:
        self.cfg.use_attn_result = on

    def position_index(self, x: Tensor) -> pd.DataFrame:
        """The `index_df` for TransformerLens's position patching, which would take 2 for the length."""
        pairs = [(layer, pos) for layer in range(self.cfg.n_layers) for pos in range(x.shape[1])]
        return pd.DataFrame(pairs, columns=["layer", "pos"])

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)
        self.cfg.device = str(self.device)
        return self

    W_Q, W_K, W_V, W_O = (_stacked("attn", name) for name in ("W_Q", "W_K", "W_V", "W_O"))
    b_Q, b_K, b_V, b_O = (_stacked("attn", name) for name in ("b_Q", "b_K", "b_V", "b_O"))
    W_in, W_out, b_in, b_out = (_stacked("mlp", name) for name in ("W_in", "W_out", "b_in", "b_out"))
    W_E = property(lambda self: self.embed.weight.T)
    W_U = property(lambda self: self.unembed.weight.T)
    b_U = property(lambda self: self.unembed.bias)
