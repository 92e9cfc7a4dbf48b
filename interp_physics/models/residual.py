"""The residual graph: which terms a stream is the sum of, and who reads each. The order of the sites gives it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.models.sites import STREAM_ROLES, Role, SiteSpec

_LABELS: dict[Role, str] = {
    "embedding": "embed",
    "position embedding": "pos_embed",
    "enrichment": "enrich",
    "attention output": "{}_attn_out",
    "MLP output": "{}_mlp_out",
    "cross-attention output": "{}_xattn_out",
    "layer output": "{}_layer_out",
}
"""TransformerLens's names for the terms."""
_PROJECTED: dict[str, Role] = {"Q": "query", "K": "key", "V": "value"}


@dataclass(frozen=True)
class ResidualGraph:
    """Which terms a model's residual stream is the sum of, and who reads each. It takes `model.sites`."""

    sites: Mapping[str, SiteSpec]

    def _around(self, site: str) -> tuple[list[str], list[str]]:
        """The sites of the same stream before this one, and after it."""
        names = [name for name, spec in self.sites.items() if spec.stream == self.sites[site].stream]
        index = names.index(site)
        return names[:index], names[index + 1 :]

    @property
    def final(self) -> str:
        """The stream as the map out reads it."""
        return [name for name, spec in self.sites.items() if spec.role in STREAM_ROLES][-1]

    def terms(self, site: str) -> list[str]:
        """The terms whose sum the stream is at this site."""
        return [name for name in self._around(site)[0] if self.sites[name].writes]

    def stream_after(self, term: str) -> list[str]:
        """The sites of the stream that hold a term."""
        return [name for name in self._around(term)[1] if self.sites[name].role in STREAM_ROLES]

    def readers(self, term: str) -> dict[str, str]:
        """By label, the sites at which a term enters each later layer. "direct" is the end of its stream."""
        if not self.sites[term].writes:
            terms = [name for name, spec in self.sites.items() if spec.writes]
            raise InputError(f"{term!r} is not a term of the residual stream, such as {' or '.join(terms[:2])}.")
        specs = {name: self.sites[name] for name in self._around(term)[1]}
        readers = {f"layer {spec.layer} {spec.label or name}": name for name, spec in specs.items() if spec.reads}
        return readers | {"direct": self.stream_after(term)[-1]}

    def spreading_layers(self, site: str) -> int:
        """How many layers of attention can carry a change at this site to other tokens."""
        spec = self.sites[site]
        later = [self.sites[name] for name in [site, *self._around(site)[1]]]
        layers = {other.layer for other in later if other.role == "value"}
        if spec.role == "query" or (spec.reads and spec.label == "Q"):
            layers.discard(spec.layer)
        return len(layers)

    def label(self, term: str) -> str:
        spec = self.sites[term]
        return _LABELS[spec.role].format(spec.layer)

    def heads(self, term: str) -> str | None:
        """The site of the heads that write an attention output, if there is one."""
        spec = self.sites[term]
        found = [name for name in self._around(term)[0] if self.sites[name].role == "heads"]
        if spec.role == "attention output" and found and self.sites[found[-1]].layer == spec.layer:
            return found[-1]
        return None

    def stream_before(self, site: str) -> str:
        """The site of the stream that a reader has a copy of."""
        return [name for name in self._around(site)[0] if self.sites[name].role in STREAM_ROLES][-1]

    def written_by(self, reader: str) -> str:
        """The term that a reader's layer goes on to write."""
        return next(name for name in self._around(reader)[1] if self.sites[name].writes)

    def projection(self, reader: str) -> str | None:
        """The site of the queries, keys or values that are made of what a reader reads, if there is one."""
        spec = self.sites[reader]
        wanted = (_PROJECTED.get(spec.label), spec.layer)
        later = self._around(reader)[1]
        return next((name for name in later if (self.sites[name].role, self.sites[name].layer) == wanted), None)

    def decompose(
        self, site: str, seen: Callable[[str], Tensor], head_writes: Callable[[str, Tensor], Tensor | None]
    ) -> dict[str, Tensor]:
        """The stream at a site by label: attention head by head, then the other terms, then attention's "bias"."""
        order: list[Role] = ["MLP output", "layer output", "embedding", "enrichment", "position embedding"]
        ranks = {role: rank for rank, role in enumerate(order, 1)}
        parts = {}
        biases = []
        for term in sorted(self.terms(site), key=lambda name: ranks.get(self.sites[name].role, 0)):
            heads = self.heads(term)
            writes = None if heads is None else head_writes(heads, seen(heads))
            if writes is None:
                parts[self.label(term)] = seen(term)
                continue
            parts |= {f"L{self.sites[term].layer}H{head}": write for head, write in enumerate(writes.unbind(-2))}
            biases.append(seen(term) - writes.sum(-2))
        if biases:
            parts["bias"] = sum(biases[1:], biases[0])
        return parts
