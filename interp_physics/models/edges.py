"""The edges of the residual graph, from each head or term to each later reader, and the edits that patch them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import einops
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Edits, Model
from interp_physics.models.residual import ResidualGraph
from interp_physics.models.sites import EMBEDDING_ROLES

Parts = Float[Tensor, "trajectory part token *feature"]
"""Something of the stream's shape for each head of a layer. What has no heads is one part."""
PartsByToken = Float[Tensor, "trajectory token part *feature"]


@dataclass(frozen=True, eq=False)
class Writer:
    """One term of the stream, head by head if it can be split."""

    site: str
    nodes: list[str]
    maps_out: Float[Tensor, "head d_head feature"] | None = None

    def written(self, seen: Tensor) -> Parts:
        """What an activation of the site adds to the stream, leaving out any bias."""
        if self.maps_out is None:
            return seen[:, None]
        return einops.einsum(seen, self.maps_out, "b token head e, head e d -> b head token d").contiguous()


@dataclass(frozen=True, eq=False)
class Reader:
    """One way into a layer, head by head if it can be split."""

    site: str
    nodes: list[str]
    enters: str
    """ "Q", "K" or "V", or nothing where the layer has one way in."""
    writers: list[Writer]
    head_axis: int | None = None
    project: Callable[[Tensor], Tensor] | None = None
    """Where the site holds queries, keys or values: the map to them from each head's copy of the `stream`."""
    stream: str = ""

    def shown(self, change: Callable[["Reader"], Parts], kept: Mapping[str, Tensor], seen: Tensor) -> Tensor:
        """The site's activation when this reader alone sees the stream changed."""
        if self.head_axis is None:
            return seen + change(self)[:, 0]
        by_head = change(self).movedim(1, self.head_axis)
        if self.project is None:
            return seen + by_head
        stream = kept[self.stream].unsqueeze(self.head_axis)
        return seen + (self.project(stream + by_head) - self.project(stream))


def _head_names(layer: int | None, count: int, heads: int) -> list[str]:
    """Where there are fewer keys than heads, each is named for the heads that share it."""
    size = max(1, heads // count)
    if size == 1:
        return [f"L{layer}H{head}" for head in range(count)]
    return [f"L{layer}H{first}-{first + size - 1}" for first in range(0, heads, size)]


class Edges:
    """Position embeddings are the same in every run, so they have no edges. Build and use it with the readers on."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        self._model = model
        self._graph = ResidualGraph(model.sites)
        sizes = model.sites_of("heads", "query", "key", "value")
        sizes += [name for name in model.sites_of("reader") if model.sites[name].axis("head")]
        self._sample = model.run(inputs.cut(slice(1)).asking(()), read=sizes)[1]
        self.depths: dict[str, int] = {}
        """For each node, how far along the pass it lies."""

        terms = [name for name, spec in model.sites.items() if spec.writes and spec.role != "position embedding"]
        self._writers = {term: self._writer(term) for term in terms}
        self.writers = list(self._writers.values())
        sites = {site for term in terms for site in self._graph.readers(term).values()}
        self.readers = [self._reader(site) for site in model.sites if site in sites]
        rows = [
            (source, node, reader.enters)
            for reader in self.readers
            for writer in reader.writers
            for node in reader.nodes
            for source in writer.nodes
        ]
        self.table = pd.DataFrame(rows, columns=["writer", "reader", "enters"])
        """A row for each edge. Every list of edges is in this order."""

    def _placed(self, nodes: list[str], site: str) -> list[str]:
        spec = self._model.sites[site]
        if spec.role in EMBEDDING_ROLES:
            site = next(name for name, other in self._model.sites.items() if other.stream == spec.stream)
        self.depths |= dict.fromkeys(nodes, list(self._model.sites).index(site))
        return nodes

    def _in_stream(self, name: str, site: str) -> str:
        streams = {spec.stream for spec in self._model.sites.values() if spec.writes}
        return name if len(streams) == 1 else f"{self._model.sites[site].stream} {name}"

    def _readers_for(self, term: str) -> list[str]:
        return [site for site in self._model.sites_of("reader") if self._graph.written_by(site) == term]

    def _name(self, term: str) -> str:
        spec = self._model.sites[term]
        if spec.role in EMBEDDING_ROLES:
            return self._in_stream(spec.role, term)
        labels = [self._model.sites[site].label for site in self._readers_for(term)]
        kind = labels[0] if len(labels) == 1 else ""
        return f"L{spec.layer} {kind or spec.role.removesuffix(' output')}"

    def _writer(self, term: str) -> Writer:
        site = self._graph.heads(term)
        if site is not None:
            heads, size = self._sample[site].shape[-2:]
            # What the heads write is linear in what they gather, so one call gives the matrices.
            probes = einops.repeat(torch.eye(size).to(self._sample[site]), "row e -> row head e", head=heads)
            if (written := self._model.head_writes(site, probes)) is not None:
                nodes = _head_names(self._model.sites[term].layer, heads, heads)
                return Writer(site, self._placed(nodes, term), written.transpose(0, 1))
        return Writer(term, self._placed([self._name(term)], term))

    def _reader(self, site: str) -> Reader:
        graph = self._graph
        spec = self._model.sites[site]
        writers = [self._writers[term] for term in graph.terms(site) if term in self._writers]
        if not spec.reads:
            return Reader(site, self._placed([self._in_stream("output", site)], site), "", writers)
        term = graph.written_by(site)
        enters = spec.label if len(self._readers_for(term)) > 1 else ""
        entry = site
        project = None
        if spec.axis("head") is None and (projection := graph.projection(site)):
            project = self._model.head_reads(projection)
            entry = site if project is None else projection
        axis = self._model.sites[entry].axis("head")
        if axis is None:
            return Reader(site, self._placed([self._name(term)], term), enters, writers)
        nodes = _head_names(spec.layer, self._sample[entry].shape[axis], len(self._writers[term].nodes))
        stream = "" if project is None else graph.stream_before(site)
        return Reader(entry, self._placed(nodes, term), enters, writers, axis, project, stream)

    def __len__(self) -> int:
        return len(self.table)

    def _showing(self, change: Callable[[Reader], Parts], held: Callable[[Tensor], Tensor]) -> Edits:
        """Edits by which each reader sees the stream with its own `change` added. Projections get it as `held`."""
        kept: dict[str, Tensor] = {}

        def keep(site: str, seen: Tensor) -> Tensor:
            kept[site] = held(seen)
            return seen

        edits = {reader.stream: partial(keep, reader.stream) for reader in self.readers if reader.stream}
        return edits | {reader.site: partial(reader.shown, change, kept) for reader in self.readers}

    def nudging(self, nudges: Mapping[Reader, PartsByToken]) -> Edits:
        """Edits that add these zeros. A reader's two projections then cancel, so the stream needs no gradient."""
        return self._showing(lambda reader: nudges[reader].transpose(1, 2), Tensor.detach)

    def patching(self, patched: Float[Tensor, "#trajectory edge"], donor: Mapping[str, Tensor]) -> Edits:
        """Edits by which the edges marked 1 carry what the donor's run wrote. The others carry what this run writes,
        which earlier patches may have changed."""
        blocks = [(reader, writer) for reader in self.readers for writer in reader.writers]
        parts = patched.split([len(reader.nodes) * len(writer.nodes) for reader, writer in blocks], 1)
        marks = dict(zip(blocks, parts, strict=True))
        differences: dict[Writer, Parts] = {}

        def compare(writer: Writer, seen: Tensor) -> Tensor:
            differences[writer] = writer.written(donor[writer.site] - seen)
            return seen

        def change(reader: Reader) -> Parts:
            shape = differences[reader.writers[0]].shape[2:]
            terms = (
                marks[reader, writer].unflatten(1, (len(reader.nodes), -1)) @ differences[writer].flatten(2)
                for writer in reader.writers
            )
            return sum(terms, next(terms)).unflatten(2, shape)

        comparing = {writer.site: partial(compare, writer) for writer in self.writers}
        return {**self._showing(change, lambda stream: stream), **comparing}

    def products(
        self, gradients: Mapping[Reader, PartsByToken], changes: Mapping[Writer, PartsByToken]
    ) -> list[Float[Tensor, "trajectory token edge"]]:
        """For each edge, the change of what its writer writes, dotted with the gradient at its reader. In blocks."""
        blocks = []
        for reader in self.readers:
            gradient = gradients[reader].flatten(3).contiguous()
            blocks += [(gradient @ changes[writer].flatten(3).mT).flatten(2) for writer in reader.writers]
        return blocks
