"""What the transformer shows of itself: HookedTransformer's names and weight shapes, and its residual terms."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import einops
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import FactoredMatrix

from interp_physics.models.capabilities import Capability
from interp_physics.models.inputs import Inputs
from interp_physics.models.native.cache import TransformerCache
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.injected import Injected
from interp_physics.models.native.linear import Linear

_SWITCHES = {
    **dict.fromkeys(["hook_q_input", "hook_k_input", "hook_v_input"], "use_split_qkv_input"),
    "hook_mlp_in": "use_hook_mlp_in",
    "hook_result": "use_attn_result",
}


class LensConfig:
    """`model.cfg`: the config under HookedTransformer's names, with its switches."""

    normalization_type: ClassVar[str] = "LN"
    positional_embedding_type: ClassVar[str] = "standard"
    attn_only: ClassVar[bool] = False
    n_key_value_heads: ClassVar[None] = None
    eps: ClassVar[float] = 1e-5

    def __init__(self, config: ModelConfig, window: int) -> None:
        self.n_layers = config.n_layers
        self.n_heads = config.n_heads
        self.n_ctx = window
        self.d_model = config.d_model
        self.d_head = config.d_model // config.n_heads
        self.d_mlp = 4 * config.d_model
        self.act_fn = config.activation
        self.device = "cpu"
        self.use_split_qkv_input = False
        self.use_hook_mlp_in = False
        self.use_attn_result = False


class Heads(nn.Module):
    """The four maps of attention. They are stored as matrices for Muon; `W_Q` and its kin are views."""

    def __init__(self, cfg: LensConfig, d_source: int) -> None:
        super().__init__()
        self.cfg = cfg
        self.n_heads = cfg.n_heads
        self.scale = cfg.d_head**-0.5
        self.query = Linear(cfg.d_model, cfg.d_model)
        self.key = Linear(d_source, cfg.d_model)
        self.value = Linear(d_source, cfg.d_model)
        self.out = Linear(cfg.d_model, cfg.d_model)

    def split(self, features: Tensor) -> Tensor:
        return features.unflatten(-1, (self.n_heads, -1))

    def project(self, linear: nn.Linear, x: Tensor) -> Float[Tensor, "batch pos head d_head"]:
        """`x` is [batch, pos, d_model], or has a copy for each head."""
        if x.ndim == 3:
            return self.split(linear(x))
        by_head = einops.einsum(x, self._by_head(linear), "b pos head d, head d e -> b pos head e")
        return by_head + self.split(linear.bias)

    def _by_head(self, linear: nn.Linear) -> Float[Tensor, "head d_model d_head"]:
        return einops.rearrange(linear.weight, "(head d_head) d -> head d d_head", head=self.n_heads)

    W_Q = property(lambda self: self._by_head(self.query))
    W_K = property(lambda self: self._by_head(self.key))
    W_V = property(lambda self: self._by_head(self.value))
    W_O = property(lambda self: einops.rearrange(self.out.weight, "d (h e) -> h e d", h=self.n_heads))
    b_Q = property(lambda self: self.split(self.query.bias))
    b_K = property(lambda self: self.split(self.key.bias))
    b_V = property(lambda self: self.split(self.value.bias))
    b_O = property(lambda self: self.out.bias)
    QK = property(lambda self: FactoredMatrix(self.W_Q, self.W_K.mT))
    OV = property(lambda self: FactoredMatrix(self.W_V, self.W_O))


def _stacked(part: str, weight: str) -> Any:
    return property(lambda self: torch.stack([getattr(getattr(b, part), weight) for b in self.blocks]))


class LensNetwork(Injected):
    cache_type = TransformerCache
    cfg: LensConfig
    blocks: Any
    ln_final: Any

    W_Q, W_K, W_V, W_O = (_stacked("attn", name) for name in ("W_Q", "W_K", "W_V", "W_O"))
    b_Q, b_K, b_V, b_O = (_stacked("attn", name) for name in ("b_Q", "b_K", "b_V", "b_O"))
    W_in, W_out, b_in, b_out = (_stacked("mlp", name) for name in ("W_in", "W_out", "b_in", "b_out"))
    W_E = property(lambda self: self.embed.weight.T)
    W_U = property(lambda self: self.unembed.weight.T)
    b_U = property(lambda self: self.unembed.bias)
    QK = property(lambda self: FactoredMatrix(self.W_Q, self.W_K.mT))
    OV = property(lambda self: FactoredMatrix(self.W_V, self.W_O))

    def set_use_split_qkv_input(self, on: bool) -> None:
        self.cfg.use_split_qkv_input = on

    def set_use_hook_mlp_in(self, on: bool) -> None:
        self.cfg.use_hook_mlp_in = on

    def set_use_attn_result(self, on: bool) -> None:
        self.cfg.use_attn_result = on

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

    def position_index(self, x: Tensor) -> pd.DataFrame:
        """The `index_df` for TransformerLens's position patching, which would take 2 for the length."""
        pairs = [(layer, pos) for layer in range(self.cfg.n_layers) for pos in range(x.shape[1])]
        return pd.DataFrame(pairs, columns=["layer", "pos"])

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)
        self.cfg.device = str(self.device)
        return self

    def reinitialised(self, seed: int) -> Self:
        model = super().reinitialised(seed)
        vars(model.cfg).update(vars(self.cfg))
        return model

    @classmethod
    def _capabilities(cls, config: ModelConfig) -> list[Capability]:
        capabilities: list[Capability] = [*super()._capabilities(config), "replayable", "residual graph"]
        return capabilities if config.bins else [*capabilities, "linear read-out"]

    @property
    def probe_sites(self) -> list[str]:
        """The 13 published sites of a 2-layer model."""
        parts = ["hook_attn_out", "ln2.hook_normalized", "mlp.hook_post", "hook_mlp_out", "hook_resid_post"]
        in_blocks = [f"blocks.{layer}.{part}" for layer in range(self.cfg.n_layers) for part in parts]
        return ["hook_embed", "blocks.0.hook_resid_pre", *in_blocks, "ln_final.hook_normalized"]

    @property
    def residual_sites(self) -> list[str]:
        return [*self.sites_of("block input"), self.sites_of("residual")[-1]]

    def skippable_blocks(self, steps: int) -> list[nn.Module]:
        return list(self.blocks)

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
        base = "last position" if self.config.residual_output else "bias"
        if self.config.bottleneck:
            bodies, _ = self.graph_at(inputs, slice(-1, None))
            parts["gnn"] = self.unembed_graph(bodies.flatten(1))
            base = "extrapolation"
        origin, scale = self.output_frame(inputs.observations)
        parts = {label: part * scale for label, part in parts.items()}
        return parts | {base: parts.get(base, 0) + origin[:, -1]}
