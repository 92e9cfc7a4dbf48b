"""The frozen GNN beside a transformer: its output at each step, and the weights that take that in."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from interp_physics.models.hooks import Site
from interp_physics.models.inputs import Inputs
from interp_physics.models.native.network import Network


class Injected(Network):
    def _build_graph_sites(self) -> None:
        if self.config.uses_gnn:
            self.hook_gnn_nodes = Site("GNN nodes", axes="batch token node feature")
            self.hook_gnn_edges = Site("GNN edges", axes="batch token edge feature")

    def _build_enrichment(self) -> None:
        config = self.config
        if not config.enrichment:
            return
        d_gnn = self.world.bodies * (2 if config.gnn.readout else config.gnn.d_hidden)
        width = config.enrichment_width
        self.squeeze = nn.Linear(d_gnn, width, bias=False) if width else nn.Identity()
        self.enrich = nn.Linear(width or d_gnn, config.d_model, bias=False)
        self.hook_enrich = Site("enrichment")

    def _build_bottleneck(self) -> None:
        config, world = self.config, self.world
        if not config.bottleneck:
            return
        coordinates = len(world.position_columns)
        self.unembed_graph = nn.Linear(world.bodies * config.gnn.d_hidden, coordinates, bias=False)
        _, scale = self.output_frame(torch.zeros(1, 1, world.d_observation))
        unit = torch.ones(coordinates, dtype=torch.float64) * scale / world.dt**2
        self.hook_bottleneck = Site("acceleration", unit=tuple(unit.tolist()))

    def _starting_std(self, name: str, weight: Tensor) -> float | None:
        if name == "squeeze.weight":
            # It keeps the embedding's scale, so narrow and wide start with terms of one size.
            return len(weight) ** -0.5
        return super()._starting_std(name, weight)

    @property
    def gnn_sites(self) -> list[str]:
        """Only cross-attention reads the edges."""
        return super().gnn_sites if self.config.cross_attention else self.sites_of("GNN nodes")

    def _needs_whole_graph(self, sites: Sequence[str] = ()) -> bool:
        """Otherwise only the predicted bodies' nodes are embedded, which costs less."""
        points = (self.hook_gnn_nodes, self.hook_gnn_edges)
        return self.config.cross_attention or any(point.hooked or point.name in sites for point in points)

    def precompute(self, inputs: Inputs, sites: Sequence[str] = ()) -> Inputs:
        if self.gnn is None:
            return inputs
        whole = "edges" in inputs.by_step or self._needs_whole_graph(sites)
        nodes, edges = self.gnn(self.world.nodes(inputs.observations, inputs.graph), whole, self.world.bodies)
        return replace(inputs, by_step={"nodes": nodes, "edges": edges} if whole else {"nodes": nodes})

    def graph_at(self, inputs: Inputs, at: slice | Tensor) -> tuple[Tensor, Tensor | None]:
        """At some positions: the predicted bodies' nodes, and for cross-attention all nodes and then all edges."""
        inputs = inputs.cut(steps=at)
        if ("edges" if self._needs_whole_graph() else "nodes") not in inputs.by_step:
            inputs = self.precompute(inputs)
        nodes = self.hook_gnn_nodes(inputs.by_step["nodes"])
        sources = None
        if "edges" in inputs.by_step:
            edges = self.hook_gnn_edges(inputs.by_step["edges"])
            if self.config.cross_attention:
                sources = torch.cat([nodes, edges], 2)
        return nodes[:, :, : self.world.bodies], sources

    def summary(self, bodies: Tensor) -> Tensor:
        """What enrichment reads of the bodies' nodes."""
        assert self.gnn is not None
        return self.gnn.summary(bodies).flatten(2)
