"""The one hooked transformer. Enrichment, cross-attention and the bottleneck are its config."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import einops
import pandas as pd
import torch
from torch import Tensor, nn

from interp_physics.models.forecasts import Forecast
from interp_physics.models.hooks import Site
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Edits
from interp_physics.models.native.cache import TransformerCache
from interp_physics.models.native.config import LensConfig
from interp_physics.models.native.layers import Block, LayerNorm
from interp_physics.models.native.network import Network
from interp_physics.models.native.shortcuts import CachedStepper, Tokens, TransformerReplay
from interp_physics.models.replay import Replay

_LAG_RATE = 10
"""The lag biases are stored divided by this, so that they learn this much faster than other weights."""
_SWITCHES = {
    **dict.fromkeys(["hook_q_input", "hook_k_input", "hook_v_input"], "use_split_qkv_input"),
    "hook_mlp_in": "use_hook_mlp_in",
    "hook_result": "use_attn_result",
}


def _stacked(part: str, weight: str) -> Any:
    return property(lambda self: torch.stack([getattr(getattr(b, part), weight) for b in self.blocks]))


class Transformer(Network):
    """A pre-LayerNorm decoder with linear maps in and out, and an optional frozen GNN beside it."""

    CAPABILITIES = (*Network.CAPABILITIES, "replayable", "residual graph", "linear read-out")
    cache_type = TransformerCache
    mask: Tensor
    W_pos: Tensor

    def _build(self) -> None:
        config, world, d_model = self.config, self.world, self.config.d_model
        self.cfg, d_output = LensConfig(config, self.window), len(world.position_columns)
        if config.uses_gnn:
            self.hook_gnn_nodes = Site("GNN nodes", axes="batch token node feature")
            self.hook_gnn_edges = Site("GNN edges", axes="batch token edge feature")
        self._build_embedding()
        self.hook_pos_embed = Site("position embedding")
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
            self.enrich, self.hook_enrich = nn.Linear(width or d_gnn, d_model, bias=False), Site("enrichment")
        self.blocks: Any = nn.ModuleList(Block(self.cfg, config) for _ in range(config.n_layers))
        self.ln_final, self.unembed = LayerNorm(self.cfg, config.final_norm), nn.Linear(d_model, d_output)
        if config.bottleneck:
            self.unembed_graph = nn.Linear(world.bodies * config.gnn.d_hidden, d_output, bias=False)
            unit = self.output_frame(torch.zeros(1, 1, world.d_observation))[1]
            self.hook_bottleneck = Site(
                "acceleration", unit=tuple((torch.ones(d_output).double() * unit / world.dt**2).tolist())
            )
        self.register_buffer("mask", torch.full((self.window,) * 2, -math.inf).triu(1), persistent=False)

    def _starting_std(self, name: str, weight: Tensor) -> float | None:
        if name == "squeeze.weight":
            # It keeps the embedding's scale, so narrow and wide start with terms of one size.
            return len(weight) ** -0.5
        if name == "embed.bias" and self.config.position_encoding == "relative":
            # With no position embedding, this is the constant that lets a norm keep an input's size.
            return 1.5 * self.config.embed_std
        return super()._starting_std(name, weight)

    def forecast(self, inputs: Inputs) -> Forecast:
        steps = inputs.steps
        outputs = 1 if inputs.last_only and not self.hooked_by_user else steps
        return Forecast(inputs.wanted(self.compute(inputs, Tokens(slice(steps), self.mask[:steps, :steps], outputs))))

    def compute(self, inputs: Inputs, tokens: Tokens) -> Tensor:
        """The forward pass, for some tokens of the window."""
        x, at, outputs = inputs.observations, tokens.positions, slice(-tokens.outputs, None)
        if self.gnn is not None:
            nodes, edges = self._graph_at(inputs, at)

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

    def _reads_whole_graph(self, sites: Sequence[str] = ()) -> bool:
        """Otherwise only the predicted bodies' nodes are embedded, which costs less."""
        hooked = self.hook_gnn_nodes.hooked or self.hook_gnn_edges.hooked
        return self.config.cross_attention or hooked or "hook_gnn_nodes" in sites or "hook_gnn_edges" in sites

    def precompute(self, inputs: Inputs, sites: Sequence[str] = ()) -> Inputs:
        if self.gnn is None:
            return inputs
        graph = self.world.nodes(inputs.observations, inputs.graph)
        whole = "edges" in inputs.by_step or self._reads_whole_graph(sites)
        nodes, edges = self.gnn(graph, whole, self.world.bodies)
        return replace(inputs, by_step={"nodes": nodes} if edges is None else {"nodes": nodes, "edges": edges})

    def _graph_at(self, inputs: Inputs, at: slice | Tensor) -> tuple[Tensor, Tensor | None]:
        """The GNN's nodes and edges at some positions, through their sites."""
        inputs = inputs.cut(steps=at)
        if ("edges" if self._reads_whole_graph() else "nodes") not in inputs.by_step:
            inputs = self.precompute(inputs)
        nodes = self.hook_gnn_nodes(inputs.by_step["nodes"])
        return nodes, self.hook_gnn_edges(inputs.by_step["edges"]) if "edges" in inputs.by_step else None

    def stepper(self, rows: int, edits: Edits) -> Callable[[Inputs], Tensor]:
        return super().stepper(rows, edits) if self.hooked_by_user else CachedStepper(self, rows, edits)

    def replay(self, inputs: Inputs, sites: Sequence[str]) -> Replay:
        return TransformerReplay(self, inputs, sites)

    def head_writes(self, site: str, heads: Tensor) -> Tensor:
        weights = self.blocks[self.sites[site].layer].attn.W_O.detach()
        return einops.einsum(heads, weights, "... head d_head, head d_head d -> ... head d")

    def read_out(self, inputs: Inputs, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """The final norm's scale is taken as it was."""
        stack = torch.stack(list(terms.values()))
        centred = stack - stack.mean(-1, keepdim=True)
        normalized = centred / self.ln_final.scale(centred.sum(0)) * self.ln_final.w
        parts = dict(zip(terms, normalized @ self.W_U, strict=True))
        parts["bias"] = parts["bias"] + self.unembed(self.ln_final.b)
        if self.config.bottleneck:
            nodes, _ = self._graph_at(inputs, slice(-1, None))
            parts["gnn"] = self.unembed_graph(nodes[:, 0, : self.world.bodies].flatten(1))
        origin, scale = self.output_frame(inputs.observations)
        parts = {label: part * scale for label, part in parts.items()}
        base = "bias"
        if self.config.bottleneck:
            base = "extrapolation"
        elif self.config.residual_output:
            base = "last position"
        return parts | {base: parts.get(base, 0) + origin[:, -1]}

    def reinitialised(self, seed: int) -> Self:
        model = super().reinitialised(seed)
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

    def switched_off(self, name: str) -> str | None:
        switch = _SWITCHES.get(name.rpartition(".")[2])
        return f"model.set_{switch}(True)" if switch and not getattr(self.cfg, switch) else None

    @contextmanager
    def switched_on(self, names: Sequence[str]) -> Iterator[None]:
        switches = {_SWITCHES[name.rpartition(".")[2]] for name in names if self.switched_off(name)}
        vars(self.cfg).update(dict.fromkeys(switches, True))
        try:
            yield
        finally:
            vars(self.cfg).update(dict.fromkeys(switches, False))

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
