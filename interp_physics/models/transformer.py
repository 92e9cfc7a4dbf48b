"""The one hooked transformer. Enrichment, cross-attention and the bottleneck are its config."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.cache import TransformerCache
from interp_physics.models.config import LensConfig, ModelConfig
from interp_physics.models.hooked import Embedding, HookedModel
from interp_physics.models.hooks import Site
from interp_physics.models.layers import Block, LayerNorm, Past
from interp_physics.worlds.base import World

if TYPE_CHECKING:
    from interp_physics.models.gnn import GraphNetwork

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


class Transformer(HookedModel):
    """A pre-LayerNorm decoder with linear maps in and out, and an optional frozen GNN beside it."""

    cache_type = TransformerCache

    def __init__(self, config: ModelConfig, world: World, seed: int = 0, gnn: "GraphNetwork | None" = None) -> None:
        if config.context > world.steps:
            raise InputError(f"Context {config.context} is longer than the world's {world.steps} steps.")
        if config.uses_gnn and (gnn is None or gnn.config != config.gnn):
            raise InputError("This variant needs a GNN that was built from its own `gnn` config.")
        super().__init__(world, min(config.context, world.steps - 1))
        self.config, self.seed, self.cfg = config, seed, LensConfig(config, self.window)
        self.recipe: dict[str, Any] | None = None
        """How the model was trained, if it was."""
        self.gnn = gnn.requires_grad_(False) if gnn is not None and config.uses_gnn else None
        with torch.random.fork_rng(devices=[]):
            self._build()
        self._initialise()
        self.setup()
        self.eval()

    def _build(self) -> None:
        config, d_model, d_gnn = self.config, self.config.d_model, self.config.gnn.d_hidden
        d_output = len(self.world.position_columns)
        if config.uses_gnn:
            self.hook_gnn_nodes, self.hook_gnn_edges = Site(), Site()
        self.embed, self.hook_embed = nn.Linear(self.world.d_observation, d_model), Site()
        self.W_pos, self.hook_pos_embed = nn.Parameter(torch.empty(self.window, d_model)), Site()
        if config.enrichment:
            width = config.enrichment_width
            self.squeeze = nn.Linear(d_gnn, width, bias=False) if width else nn.Identity()
            self.enrich, self.hook_enrich = nn.Linear(width or d_gnn, d_model, bias=False), Site()
        self.blocks: Any = nn.ModuleList(Block(self.cfg, config) for _ in range(config.n_layers))
        self.ln_final, self.unembed = LayerNorm(self.cfg), nn.Linear(d_model, d_output)
        if config.bottleneck:
            self.unembed_graph, self.hook_bottleneck = nn.Linear(d_gnn, d_output, bias=False), Site()
        self.mask: Tensor
        self.register_buffer("mask", torch.full((self.window,) * 2, -math.inf).triu(1), persistent=False)

    @torch.no_grad()
    def _initialise(self) -> None:
        """Each weight has its own stream, so variants of one seed start alike in all that they share."""
        for name, weight in self.own_parameters():
            if weight.ndim == 2:
                std = 0.02 / math.sqrt(2 * self.cfg.n_layers) if name.endswith(".out.weight") else 0.02
                # The squeeze keeps the embedding's scale, so narrow and wide start with terms of one size.
                std = len(weight) ** -0.5 if name == "squeeze.weight" else std
                weight.normal_(0, std, generator=seeds.generator(self.seed, name))
            elif name.endswith(".bias"):
                weight.zero_()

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

        # bf16 cannot hold a coordinate, so the maps in and out stay in full precision.
        with torch.autocast(x.device.type, enabled=False):
            residual = self.hook_embed(self.embed(x[:, at]))
        residual = residual + self.hook_pos_embed(self.W_pos[at].clone().expand(len(x), -1, -1))
        if self.config.enrichment:
            residual = residual + self.hook_enrich(self.enrich(self.squeeze(nodes[:, :, 0])))

        sources = torch.cat([nodes, edges], 2) if self.config.cross_attention and edges is not None else None
        for layer, block in enumerate(self.blocks):
            # In the last block, tokens whose output is not wanted serve only as keys and values.
            mask = tokens.mask[outputs] if layer == self.cfg.n_layers - 1 else tokens.mask
            residual = block(residual, sources, mask, tokens.past[layer] if tokens.past else None)

        with torch.autocast(x.device.type, enabled=False):
            output = self.unembed(self.ln_final(residual))
            if not self.config.bottleneck:
                return output
            acceleration = self.hook_bottleneck(output + self.unembed_graph(nodes[:, outputs, 0].to(x.dtype)))
        return self.extrapolate(x)[:, at][:, outputs] + acceleration * self.world.dt**2

    def extrapolate(self, x: Tensor) -> Tensor:
        """2·x_t − x_{t−1}, with x_{t−1} = x_t at a window's first step."""
        positions = self.world.positions(x)
        return positions + positions.diff(dim=1, prepend=positions[:, :1])

    @property
    def _needs_whole_graph(self) -> bool:
        return self.config.cross_attention or self.hook_gnn_nodes.hooked or self.hook_gnn_edges.hooked

    def embed_graph(self, x: Tensor, graph: Tensor | None, everything: bool = False) -> Embedding | None:
        if self.gnn is None:
            return None
        return self.gnn(self.world.nodes(x, graph), everything or self._needs_whole_graph)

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
        model = type(self)(self.config, self.world, self.seed + seed, self.gnn).to(self.W_pos)
        vars(model.cfg).update(vars(self.cfg))
        return model

    def own_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """Every weight but the GNN's."""
        return ((name, weight) for name, weight in self.named_parameters() if not name.startswith("gnn."))

    @property
    def first_trained_position(self) -> int:
        last_only = (self.recipe or {}).get("short_context_loss") == "last"
        return self.window - 1 if last_only and self.window < self.world.steps - 1 else 0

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
