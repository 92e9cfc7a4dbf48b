"""What lies where in a Hugging Face backbone, under TransformerLens's names. The network itself is never altered."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import einops
import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp_physics.models.adapters.backbone_taps import BlockOutput, Embedding, Middle, Projected, Reader, Shared
from interp_physics.models.kernels import quicker_layers
from interp_physics.models.sites import BY_HEAD, NEURONS, PATTERN, Role, SiteSpec
from interp_physics.models.skipping import standing_in
from interp_physics.models.taps import Tap

FINAL = "ln_final.hook_normalized"
"""The site of the backbone's output: the final norm, with its weight and bias."""
_JOINED_HEADS = "batch token (head feature)"


@dataclass(frozen=True)
class _Family:
    """The names of a backbone's parts. Those of a block are relative to it."""

    blocks: str
    final_norm: str
    first_norm: str
    mixer: str
    """Attention, or what stands in its place."""
    projections: tuple[str, ...] = ()
    """To queries, keys and values, or one to all three."""
    map_out: str = ""
    second_norm: str = ""
    mlp_out: str = ""
    positions: str = ""


_GPT2 = _Family("h", "ln_f", "ln_1", "attn", ("attn.c_attn",), "attn.c_proj", "ln_2", "mlp.c_proj", "wpe")
_LLAMA = _Family(
    "layers",
    "norm",
    "input_layernorm",
    "self_attn",
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.o_proj",
    "post_attention_layernorm",
    "mlp.down_proj",
)
_MAMBA = _Family("layers", "norm_f", "norm", "mixer")
FAMILIES = {
    "GPT2Model": _GPT2,
    "LlamaModel": _LLAMA,
    "MistralModel": _LLAMA,
    "Qwen2Model": _LLAMA,
    "Qwen3Model": _LLAMA,
    "MambaModel": _MAMBA,
    "Mamba2Model": _MAMBA,
}
"""By the name of the base model's class in transformers."""


class Backbone:
    """`sites` and `taps` are in the order of a pass, and suit `Model` and `tapped` as they are."""

    def __init__(self, network: nn.Module, family: _Family) -> None:
        self.network: Any = network
        self.family = family
        self.blocks: Any = network.get_submodule(family.blocks)
        self.final_norm: Any = network.get_submodule(family.final_norm)
        self._quicker = quicker_layers(self.blocks)
        self.sites: dict[str, SiteSpec] = {}
        self.taps: dict[str, Tap] = {}
        self._add("hook_embed", Embedding(network), SiteSpec("embedding"))
        if family.positions:
            self._add("hook_pos_embed", Shared(network.get_submodule(family.positions)), SiteSpec("position embedding"))
        for layer, block in enumerate(self.blocks.children()):
            self._add_block(layer, block)
        self._add(FINAL, Tap(self.final_norm), SiteSpec(label="final norm"))

    @property
    def has_fused_attention(self) -> bool:
        return self.network.config._attn_implementation == "sdpa"

    def quickened(self) -> AbstractContextManager:
        """Within it, large layers take faster kernels. One whose `forward` somebody has replaced keeps that."""
        return standing_in({layer: quick for layer, quick in self._quicker.items() if "forward" not in vars(layer)})

    def unquickened(self) -> AbstractContextManager:
        """Within it, `quickened` changes nothing."""
        return standing_in({layer: layer.forward for layer in self._quicker})

    def _add(self, name: str, tap: Tap, spec: SiteSpec) -> None:
        name = name if spec.layer is None else f"blocks.{spec.layer}.{name}"
        self.sites[name] = spec
        self.taps[name] = tap

    def _add_block(self, layer: int, block: nn.Module) -> None:
        family = self.family
        part = block.get_submodule
        self._add("hook_resid_pre", Tap(block, "input"), SiteSpec("block input", layer))
        if family.projections:
            self._add_attention(layer, block)
            self._add("hook_resid_mid", Middle(part(family.mixer), block=block), SiteSpec("residual", layer))
            self._add("hook_mlp_in", Tap(part(family.second_norm), "input"), SiteSpec("reader", layer, label="MLP"))
            self._add("mlp.hook_post", Tap(part(family.mlp_out), "input"), SiteSpec("hidden", layer, label=NEURONS))
            self._add("hook_mlp_out", Tap(part("mlp")), SiteSpec("MLP output", layer))
        else:
            self._add("hook_mixer_in", Tap(part(family.first_norm), "input"), SiteSpec("reader", layer, label="mixer"))
            self._add("hook_mixer_out", Tap(part(family.mixer)), SiteSpec("layer output", layer, label="mixer output"))
        self._add("hook_resid_post", BlockOutput(block), SiteSpec("block output", layer))

    def _add_attention(self, layer: int, block: nn.Module) -> None:
        family = self.family
        part = block.get_submodule
        attention: Any = part(family.mixer)
        by_head: dict[str, Any] = {"layout": _JOINED_HEADS, "sizes": {"feature": attention.head_dim}}
        roles: dict[str, Role] = {"q": "query", "k": "key", "v": "value"}
        for index, (letter, role) in enumerate(roles.items()):
            projection, columns = self._projection(block, index)
            reader = Reader(projection, columns=columns, block=block, norm=part(family.first_norm))
            self._add(f"hook_{letter}_input", reader, SiteSpec("reader", layer, label=letter.upper()))
            projected = Projected(projection, columns=columns, **by_head)
            self._add(f"attn.hook_{letter}", projected, SiteSpec(role, layer, BY_HEAD))
        # Other kernels, such as FlashAttention's, keep their pattern out of PyTorch's sight.
        if self.network.config._attn_implementation in ("eager", "sdpa"):
            self._add("attn.hook_pattern", Tap(attention, "pattern"), SiteSpec("pattern", layer, PATTERN))
        self._add("attn.hook_z", Tap(part(family.map_out), "input", **by_head), SiteSpec("heads", layer, BY_HEAD))
        self._add("hook_attn_out", Tap(attention), SiteSpec("attention output", layer))

    def _projection(self, block: nn.Module, index: int) -> tuple[nn.Module, slice]:
        names = self.family.projections
        if len(names) > 1:
            return block.get_submodule(names[index]), slice(None)
        width = self.network.config.hidden_size
        return block.get_submodule(names[0]), slice(index * width, (index + 1) * width)

    def head_writes(self, site: str, heads: Float[Tensor, "*points head feature"]) -> Tensor:
        """`Model.head_writes`. The map out is called and not read, so one with an adapter beside it counts whole."""
        map_out = self.blocks[self.sites[site].layer].get_submodule(self.family.map_out)
        count = heads.shape[-2]
        # After each head alone comes none at all, which gives the bias.
        masks = torch.eye(count + 1, count).to(heads)
        alone = einops.einsum(masks, heads, "kept head, ... head feature -> ... kept head feature").flatten(-2)
        weights = {name: weight.to(heads.dtype) for name, weight in map_out.named_parameters()}
        written = torch.func.functional_call(map_out, weights, (alone,)).detach()
        return written[..., :-1, :] - written[..., -1:, :]

    def head_reads(self, site: str, like: Tensor) -> Callable[[Tensor], Tensor]:
        """`Model.head_reads`, without the bias. Like the map out, the projection is called and not read."""
        tap: Any = self.taps[site]
        norm = self.blocks[self.sites[site].layer].get_submodule(self.family.first_norm)
        width = self.network.config.hidden_size
        weights = {name: weight.to(like.dtype) for name, weight in tap.module.named_parameters()}
        projected = torch.func.functional_call(tap.module, weights, (torch.eye(width + 1, width).to(like),)).detach()
        matrix = (projected[:-1] - projected[-1])[:, tap.columns].unflatten(1, (-1, tap.sizes["feature"]))

        def project(streams: Tensor) -> Tensor:
            # `forward` passes by the hooks, which have fired once already.
            normalised = norm.forward(streams.to(norm.weight.dtype)).to(like.dtype)
            return torch.einsum("bthd,dhe->bthe", normalised, matrix)

        return project

    def normalised(self, terms: Float[Tensor, "term *points feature"]) -> Tensor:
        """Each term's part in the final norm's output, at the scale of their sum. The norm's bias is left out."""
        norm = self.final_norm
        if isinstance(norm, nn.LayerNorm):
            terms = terms - terms.mean(-1, keepdim=True)
            epsilon = norm.eps
        else:
            epsilon = norm.variance_epsilon
        scale = (terms.sum(0).square().mean(-1, keepdim=True) + epsilon).sqrt()
        return terms / scale * norm.weight.detach().to(terms.dtype)


def backbone_of(network: nn.Module) -> Backbone | None:
    """For a base model (`model.base_model`) of one of the `FAMILIES`, or a subclass. It imports nothing."""
    for kind in type(network).__mro__:
        if kind.__module__.startswith("transformers.") and kind.__name__ in FAMILIES:
            return Backbone(network, FAMILIES[kind.__name__])
    return None
