"""The frozen GNN beside a transformer: its output at each step, and the weights that take that in."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from interp_physics.errors import InputError
from interp_physics.models.hooks import Site
from interp_physics.models.inputs import Inputs
from interp_physics.models.native.gnn import with_moves
from interp_physics.models.native.network import Network


class Injected(Network):
    def _build_graph_sites(self) -> None:
        if not self.config.uses_gnn:
            return
        if self.config.gnn.centred or self.world.has_default_graph:
            self._check_graph()
        self.hook_gnn_nodes = Site("GNN nodes", axes="batch token node feature")
        self.hook_gnn_edges = Site("GNN edges", axes="batch token edge feature")

    def _check_graph(self) -> None:
        config = self.config.gnn
        given = self._graphs(Inputs(torch.zeros(1, 1, self.world.d_observation))).shape[-1]
        if given != config.d_space + config.d_attribute or config.centred != self.world.has_default_graph:
            raise InputError(
                f"This GNN was made for another graph than the {self.world.name} world's. Pre-train one for that "
                "world, with `ip.pretrain_gnn(world=...)`."
            )

    def _build_enrichment(self) -> None:
        config = self.config
        if not config.enrichment:
            return
        d_gnn = self.world.bodies * (config.gnn.d_space if config.gnn.readout else config.gnn.d_hidden)
        width = config.enrichment_width
        self.squeeze = nn.Linear(d_gnn, width, bias=False) if width else nn.Identity()
        self.enrich = nn.Linear(width or d_gnn, config.d_model, bias=False)
        self.hook_enrich = Site("enrichment")

    def _build_bottleneck(self) -> None:
        config = self.config
        world = self.world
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

    def _graphs(self, inputs: Inputs) -> Tensor:
        return with_moves(self.world.nodes(inputs.observations, inputs.graph), self.config.gnn)

    def _embedded(self, graphs: Tensor, whole: bool) -> dict[str, Tensor]:
        assert self.gnn is not None
        nodes, edges = self.gnn(graphs, whole, self.world.bodies)
        return {"nodes": nodes, "edges": edges} if whole else {"nodes": nodes}

    def precompute(self, inputs: Inputs, sites: Sequence[str] = ()) -> Inputs:
        # Windows cannot share a GNN that reads moves: the first step of each would tell of the step before it.
        if self.gnn is None or (self.config.gnn.moves and inputs.steps > self.window):
            return inputs
        whole = "edges" in inputs.by_step or self._needs_whole_graph(sites)
        return replace(inputs, by_step=self._embedded(self._graphs(inputs), whole))

    def graph_at(self, inputs: Inputs, at: slice | Tensor) -> tuple[Tensor, Tensor | None]:
        """At some positions: the predicted bodies' nodes, and for cross-attention all nodes and then all edges."""
        wanted = inputs.cut(steps=at)
        embedded = wanted.by_step
        whole = self._needs_whole_graph()
        if ("edges" if whole else "nodes") not in embedded:
            graphs = self._graphs(inputs)[:, at] if self.config.gnn.moves else self._graphs(wanted)
            embedded = self._embedded(graphs, whole)
        nodes = self.hook_gnn_nodes(embedded["nodes"])
        sources = None
        if "edges" in embedded:
            edges = self.hook_gnn_edges(embedded["edges"])
            if self.config.cross_attention:
                sources = torch.cat([nodes, edges], 2)
        return nodes[:, :, : self.world.bodies], sources

    def summary(self, bodies: Tensor) -> Tensor:
        """What enrichment reads of the bodies' nodes."""
        assert self.gnn is not None
        return self.gnn.summary(bodies).flatten(2)
