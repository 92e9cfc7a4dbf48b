"""The branch by which a token attends to the graph of its own step."""

import einops
import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp_physics.models.hooks import Site
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.lens import Heads, LensConfig
from interp_physics.models.sites import BY_HEAD, PATTERN


class CrossAttention(Heads):
    """Token t queries the nodes, then the edges, of graph t (after TransNAR, arXiv:2406.09308)."""

    def __init__(self, cfg: LensConfig, config: ModelConfig) -> None:
        super().__init__(cfg, config.gnn.d_hidden)
        self.ln = nn.LayerNorm(cfg.d_model)
        self.key.bias.requires_grad_(False)
        start = torch.tensor(config.gate_start)
        self.gate = None if config.gate == "none" else nn.Parameter(start, config.gate == "learned")
        self.hook_q = Site(axes=BY_HEAD, label="cross-attention queries")
        self.hook_k = Site(axes="batch token source head feature", label="cross-attention keys")
        self.hook_v = Site(axes="batch token source head feature", label="cross-attention values")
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
            k = self.hook_k(self.split(self.key(graph)))
            scores = einops.einsum(q, k, "b pos head e, b pos source head e -> b pos head source")
        else:
            scores = einops.einsum(q, self.W_K, "b pos head e, head d e -> b pos head d") @ graph.mT
        scores = einops.rearrange(scores * self.scale, "b pos head source -> b head pos source")
        pattern = einops.rearrange(self.hook_pattern(scores.softmax(-1)), "b head pos s -> b pos head s")
        if self.hook_v.hooked:
            v = self.hook_v(self.split(self.value(graph)))
            z = einops.einsum(pattern, v, "b pos head source, b pos source head e -> b pos head e")
        else:
            z = einops.einsum(pattern @ graph, self.W_V, "b pos head d, head d e -> b pos head e")
            z = z + pattern.sum(-1, keepdim=True) * self.b_V
        gate = self.hook_gate(self.opening.expand(*residual.shape[:2], 1))
        return gate * self.out(self.hook_z(z).flatten(2))
