"""An ActivationCache that knows about the injections, so that its decompositions add up."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformer_lens import ActivationCache
from transformer_lens.utilities import Slice, get_act_name

from interp_physics.errors import unknown
from interp_physics.models.residual import ResidualGraph
from interp_physics.models.sites import EMBEDDING_ROLES, OUTPUT_ROLES

_MODES = {"all": OUTPUT_ROLES, "attn": ("attention output", "cross-attention output"), "mlp": ("MLP output",)}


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
        return [(self._graph.label(name), self[name]) for name in self.model.sites_of("embedding", "enrichment")]

    @property
    def _graph(self) -> ResidualGraph:
        return ResidualGraph(self.model.sites)

    def _stream(self, layer: int, mlp_input: bool = False) -> str:
        """The site of the residual stream that a layer reads."""
        if layer == self.model.cfg.n_layers:
            return self._graph.final
        return f"blocks.{layer}.hook_resid_{'mid' if mlp_input else 'pre'}"

    def _resid_component_plan(
        self, layer: int, mode: Any = "all", mlp_input: bool = False, incl_embeds: bool = True
    ) -> list[tuple[list[str], Callable[[], list[Tensor]]]]:
        roles = [*_MODES[mode], *(EMBEDDING_ROLES if incl_embeds else ())]
        terms = [
            name for name in self._graph.terms(self._stream(layer, mlp_input)) if self.model.sites[name].role in roles
        ]
        return [([self._graph.label(name) for name in terms], lambda: [self[name] for name in terms])]

    def _head_writes(self, site: str, heads: Tensor) -> Tensor:
        results = self.cache_dict.get(site.replace("hook_z", "hook_result"))
        return self.model.head_writes(site, heads) if results is None else results

    def _head_terms(self, site: str) -> dict[str, Tensor]:
        """Each head's write, without the output bias of self-attention. Cross-attention counts whole."""
        terms: dict[str, Tensor] = {}
        for term in self._graph.terms(site):
            spec = self.model.sites[term]
            if (heads := self._graph.heads(term)) is not None:
                writes = self._head_writes(heads, self[heads]).unbind(-2)
                terms |= {f"L{spec.layer}H{head}": write for head, write in enumerate(writes)}
            elif spec.role == "cross-attention output":
                terms[self._graph.label(term)] = self[term]
        return terms

    def _stack(
        self, terms: dict[str, Tensor], layer: int, mlp_input: bool, positions: Any, norm: bool, labels: bool
    ) -> Any:
        positions = Slice(positions) if isinstance(positions, int) else Slice.unwrap(positions)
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
        terms = dict(self._input_feature_terms()[1:]) | self._head_terms(self._stream(layer))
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
        """The last row, "bias", holds every bias: with `apply_ln`, the norm's too."""
        layer = self._decomposition_layer(layer)
        attended = min(layer + mlp_input, self.model.cfg.n_layers)
        terms = self._head_terms(self._stream(layer, mlp_input))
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
        if apply_ln:
            stack[-1] += self._norm(layer, mlp_input).b.detach()
        stack = stack if project_output_onto is None else stack @ project_output_onto
        return (stack, labels) if return_labels else stack

    def stack_neuron_results(
        self,
        layer: int,
        pos_slice: Any = None,
        neuron_slice: Any = None,
        return_labels: bool = False,
        incl_remainder: bool = False,
        apply_ln: bool = False,
        project_output_onto: Tensor | None = None,
        mlp_input: bool = False,
    ) -> Any:
        """TransformerLens's way of normalising and projecting at once would leave out the norm's gain."""
        options = (layer, pos_slice, neuron_slice, True, incl_remainder, apply_ln)
        stack, labels = super().stack_neuron_results(*options, None if apply_ln else project_output_onto, mlp_input)
        if apply_ln and project_output_onto is not None:
            stack = stack @ project_output_onto
        return (stack, labels) if return_labels else stack

    def _norm(self, layer: int, mlp_input: bool) -> Any:
        if layer == self.model.cfg.n_layers:
            return self.model.ln_final
        return self.model.blocks[layer].ln2 if mlp_input else self.model.blocks[layer].ln1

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
        """Normalise each term, with the norm's gain. Its bias belongs to no term, and is left out."""
        layer = self._decomposition_layer(layer)
        arguments = (layer, mlp_input, pos_slice, batch_slice, has_batch_dim, recompute_ln)
        stack = super().apply_ln_to_stack(residual_stack, *arguments)
        if recompute_ln and layer == self.model.cfg.n_layers:
            return stack
        return stack * self._norm(layer, mlp_input).w.detach()
