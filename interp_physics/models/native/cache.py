"""An ActivationCache that knows about the injections, so that its decompositions add up."""

from collections.abc import Callable
from typing import Any

import einops
import torch
from torch import Tensor
from transformer_lens import ActivationCache
from transformer_lens.utilities import Slice, get_act_name

from interp_physics.errors import unknown


class TransformerCache(ActivationCache):
    model: Any

    def __getitem__(self, key: Any) -> Tensor:
        if not isinstance(key, str):
            name, layer, kind = (*key, None, None)[:3]
            layer = layer + self.model.cfg.n_layers if layer is not None and layer < 0 else layer
            crosses = kind in ("cross_attn", "xattn") or name == "gate"
            key = f"blocks.{layer}.xattn.hook_{name}" if crosses else get_act_name(str(name), layer, kind)
        name = key if key in self.cache_dict or "hook_" in key else get_act_name(key)
        if name not in self.cache_dict:
            raise KeyError(str(unknown("cached site", name, self.cache_dict)))
        return self.cache_dict[name]

    def apply_slice_to_batch_dim(self, batch_slice: Any) -> "TransformerCache":
        sliced = super().apply_slice_to_batch_dim(batch_slice)
        return TransformerCache(sliced.cache_dict, self.model, sliced.has_batch_dim)

    def _input_feature_terms(self) -> list[tuple[str, Tensor]]:
        enrichment = [("enrich", self["hook_enrich"])] if self.model.config.enrichment else []
        return [("embed", self["hook_embed"]), *enrichment]

    def _resid_component_plan(
        self, layer: int, mode: Any = "all", mlp_input: bool = False, incl_embeds: bool = True
    ) -> list[tuple[list[str], Callable[[], list[Tensor]]]]:
        terms: dict[str, str] = {}
        if incl_embeds:
            terms = {"embed": "hook_embed", "pos_embed": "hook_pos_embed", "enrich": "hook_enrich"}
        parts = {"all": ["attn", "mlp", "xattn"], "attn": ["attn", "xattn"], "mlp": ["mlp"]}[mode]
        terms |= {f"{n}_{part}_out": f"blocks.{n}.hook_{part}_out" for n in range(layer) for part in parts}
        if mlp_input and mode != "mlp" and layer < self.model.cfg.n_layers:
            terms[f"{layer}_attn_out"] = f"blocks.{layer}.hook_attn_out"
        present = {label: name for label, name in terms.items() if name in self.model.hook_dict}
        return [(list(present), lambda: [self[name] for name in present.values()])]

    def _head_terms(self, layers: range) -> dict[str, Tensor]:
        """Each head's write, without the output bias of self-attention. Cross-attention counts whole."""
        terms: dict[str, Tensor] = {}
        for layer in layers:
            attention = self.model.blocks[layer].attn
            results = einops.einsum(self["z", layer], attention.W_O.detach(), "... h e, h e d -> h ... d")
            results = self.cache_dict.get(f"blocks.{layer}.attn.hook_result", results.movedim(0, -2))
            terms |= {f"L{layer}H{head}": result for head, result in enumerate(results.unbind(-2))}
            if self.model.config.cross_attention:
                terms[f"{layer}_xattn_out"] = self[f"blocks.{layer}.hook_xattn_out"]
        return terms

    def _stack(
        self, terms: dict[str, Tensor], layer: int, mlp_input: bool, positions: Any, norm: bool, labels: bool
    ) -> Any:
        positions = Slice.unwrap(positions) if not isinstance(positions, int) else Slice(positions)
        stack = positions.apply(torch.stack(list(terms.values())), dim=-2)
        if norm:
            stack = self.apply_ln_to_stack(stack, layer, mlp_input, positions, has_batch_dim=self.has_batch_dim)
        return (stack, list(terms)) if labels else stack

    def stack_head_results(
        self,
        layer: int = -1,
        return_labels: bool = False,
        incl_remainder: bool = False,
        pos_slice: Any = None,
        apply_ln: bool = False,
    ) -> Any:
        """The heads' writes, with the enrichment and cross-attention terms as rows of their own."""
        layer = self._decomposition_layer(layer)
        terms = dict(self._input_feature_terms()[1:]) | self._head_terms(range(layer))
        if incl_remainder or not terms:
            whole = self["resid_post", layer - 1] if layer else self["resid_pre", 0]
            terms["remainder"] = whole - sum(terms.values())
        return self._stack(terms, layer, False, pos_slice, apply_ln, return_labels)

    def get_full_resid_decomposition(
        self,
        layer: int | None = None,
        mlp_input: bool = False,
        expand_neurons: bool = True,
        apply_ln: bool = False,
        pos_slice: Any = None,
        return_labels: bool = False,
        project_output_onto: Tensor | None = None,
    ) -> Any:
        layer = self._decomposition_layer(layer)
        attended = min(layer + mlp_input, self.model.cfg.n_layers)
        terms = self._head_terms(range(attended))
        terms.pop(f"{layer}_xattn_out", None)
        bias = self.model.b_O[:attended].sum(0)
        for n in range(layer):
            if expand_neurons:
                neurons = self["post", n][..., None] * self.model.W_out[n].detach()
                terms |= {f"L{n}N{index}": write for index, write in enumerate(neurons.unbind(-2))}
                bias = bias + self.model.b_out[n]
            else:
                terms[f"{n}_mlp_out"] = self["mlp_out", n]
        terms |= dict(self._input_feature_terms()) | {"pos_embed": self["hook_pos_embed"]}
        terms["bias"] = bias.detach().expand_as(terms["embed"])
        stack, labels = self._stack(terms, layer, mlp_input, pos_slice, apply_ln, labels=True)
        stack = stack if project_output_onto is None else stack @ project_output_onto
        return (stack, labels) if return_labels else stack

    def apply_ln_to_stack(
        self,
        residual_stack: Tensor,
        layer: int | None = None,
        mlp_input: bool = False,
        pos_slice: Any = None,
        batch_slice: Any = None,
        has_batch_dim: bool = True,
        recompute_ln: bool = False,
    ) -> Tensor:
        """Normalise with the gain and an equal share of the bias, so a full stack sums to the norm's output."""
        layer = self._decomposition_layer(layer)
        arguments = (layer, mlp_input, pos_slice, batch_slice, has_batch_dim, recompute_ln)
        stack = super().apply_ln_to_stack(residual_stack, *arguments)
        if layer < self.model.cfg.n_layers:
            norm = getattr(self.model.blocks[layer], "ln2" if mlp_input else "ln1")
        elif recompute_ln:
            return stack
        else:
            norm = self.model.ln_final
        return stack * norm.w.detach() + norm.b.detach() / len(stack)
