"""Triplet-GMPNN (Ibarz et al., arXiv:2209.11142) on the complete graph of the bodies, with self-loops."""

import math
from abc import ABC, abstractmethod

import einops
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.models.native.config import GraphConfig

_GRAPHS_IN_CACHE = 1024


def _activation(config: GraphConfig) -> nn.Module:
    return nn.SiLU() if config.smooth else nn.ReLU(inplace=True)


def edge_features(
    nodes: Float[Tensor, "*graph node feature"], polar: bool = False, d_space: int = 2
) -> Float[Tensor, "*graph sender receiver d_space+1"]:
    """Where the sender is as the receiver sees it, and how far away; or its direction and log distance."""
    offset = nodes[..., :, None, :d_space] - nodes[..., None, :, :d_space]
    distance = offset.norm(dim=-1, keepdim=True)
    if not polar:
        return torch.cat([offset, distance], -1)
    distance = torch.where(distance > 0, distance, 1)
    return torch.cat([offset / distance, distance.log()], -1)


def with_moves(nodes: Float[Tensor, "trajectory step node feature"], config: GraphConfig) -> Tensor:
    """For a GNN that reads them, each body's last move follows its attributes. At the first step it is zero."""
    if not config.moves:
        return nodes
    positions = nodes[..., : config.d_space]
    return torch.cat([nodes, positions.diff(dim=1, prepend=positions[:, :1])], -1)


class Messages(nn.Module):
    """m_j = max_i MLP(ReLU(M1 z_j + M2 z_i + Me e_ij + Mg g)), with the four maps side by side in one.

    The graph is complete, so a dense reduction does a scatter's work: faster, and repeatable on a GPU.
    """

    def __init__(self, d_node: int, config: GraphConfig) -> None:
        super().__init__()
        self.aggregation = config.aggregation
        d = config.d_hidden
        first = nn.Linear(2 * d_node + config.d_space + 1 + config.d_attribute, d)
        self.mlp = nn.Sequential(first, _activation(config), nn.Linear(d, d), _activation(config), nn.Linear(d, d))

    def forward(self, z: Tensor, e: Tensor, g: Tensor, receivers: int) -> Tensor:
        parts = [z[:, None, :receivers], z[:, :, None], e[:, :, :receivers], g[:, None, None]]
        pairs = torch.cat([part.expand(-1, z.shape[1], receivers, -1) for part in parts], -1)
        by_sender = self.mlp(pairs.flatten(1, 2)).unflatten(1, (-1, receivers))
        return by_sender.amax(1) if self.aggregation == "max" else by_sender.sum(1)


class TripletRound(nn.Module):
    """One round of the processor. The hidden state starts at zero, so the first round has no weights for it."""

    def __init__(self, d_node: int, config: GraphConfig) -> None:
        super().__init__()
        d = config.d_hidden
        self.messages = Messages(d_node, config)
        self.O1 = nn.Linear(d_node, d, bias=False)
        self.O2 = nn.Linear(d, d)
        self.norm = nn.LayerNorm(d)
        self.activation = _activation(config)
        self.G1 = nn.Linear(d_node, d, bias=False)
        self.G2 = nn.Linear(d, d)
        self.G3 = nn.Linear(d, d)
        nn.init.constant_(self.G3.bias, -3.0)

    def forward(self, z: Tensor, hidden: Tensor | None, e: Tensor, g: Tensor, receivers: int) -> Tensor:
        m = self.messages(z, e, g, receivers)
        z = z[:, :receivers]
        proposal = self.norm(self.activation(self.O1(z) + self.O2(m)))
        gate = self.G3(self.activation(self.G1(z) + self.G2(m))).sigmoid()
        return gate * proposal if hidden is None else torch.lerp(hidden[:, :receivers], proposal, gate)


class TripletEdges(nn.Module):
    """e'_jk = ReLU(O3 max_i (T1 z_i + T2 z_j + T3 z_k + E1 e_ij + E2 e_ik + E3 e_jk + G g))."""

    def __init__(self, d_node: int, config: GraphConfig) -> None:
        super().__init__()
        self.T = nn.Linear(d_node, 3 * config.d_triplet, bias=False)
        self.E = nn.Linear(config.d_space + 1, 3 * config.d_triplet, bias=False)
        self.G = nn.Linear(config.d_attribute, config.d_triplet)
        self.O3 = nn.Linear(config.d_triplet, config.d_hidden)

    def forward(self, z: Tensor, e: Tensor, g: Tensor) -> Tensor:
        t1, t2, t3 = self.T(z).chunk(3, -1)
        e1, e2, e3 = self.E(e).chunk(3, -1)
        with_i = (t1[:, :, None] + e1)[:, :, :, None] + e2[:, :, None]
        triplets = with_i.amax(1) + t2[:, :, None] + t3[:, None] + e3 + self.G(g)[:, None, None]
        return self.O3(einops.rearrange(triplets, "graph j k d -> graph (j k) d")).relu_()


class GraphNetwork(nn.Module, ABC):
    """Embeds bodies, each given as its position and attributes. Edge `sender · bodies + receiver` joins two."""

    centre: Tensor
    scale: Tensor

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.config = config
        self.summary = nn.Linear(config.d_hidden, config.d_space) if config.readout else nn.Identity()
        """What enrichment reads of a node: its embedding, or the compressed force that is read out of it."""
        if config.centred:
            self.register_buffer("centre", torch.zeros(config.d_space + config.d_attribute))
            self.register_buffer("scale", torch.ones(config.d_space + config.d_attribute))

    def fit_scales(self, nodes: Float[Tensor, "graph node feature"]) -> None:
        """Zero stays the centre wherever the values lie around it, since a force is often directed there."""
        values = nodes.flatten(0, 1).double()
        mean = values.mean(0)
        is_far = (mean.abs() > values.std(0)) & (values.amax(0) > values.amin(0))
        centre = torch.where(is_far, mean, 0)
        scale = (values - centre).square().mean(0).sqrt()
        self.centre.copy_(centre)
        self.scale.copy_(torch.where(scale > 0, scale, 1))

    def prepared(self, nodes: Float[Tensor, "*graph node feature"]) -> Tensor:
        """Edges hold only differences of positions, so it takes a fixed node to show where a body is."""
        if not self.config.centred:
            return nodes
        return F.pad((nodes - self.centre) / self.scale, (0, 0, 0, 1))

    @abstractmethod
    def embed(self, nodes: Tensor, first: int | None) -> tuple[Tensor, Tensor | None]:
        """The `first` nodes' embeddings alone; or, given None, all nodes' and edges'."""

    def forward(
        self, nodes: Float[Tensor, "*graph node feature"], everything: bool = True, first: int = 1
    ) -> tuple[Float[Tensor, "*graph node d"], Float[Tensor, "*graph edge d"] | None]:
        """Node and edge embeddings; or, without `everything`, only those of the `first` nodes, which costs less."""
        nodes = self.prepared(nodes)
        graphs = nodes.reshape(-1, *nodes.shape[-2:])
        is_compiled = torch.compiler.is_compiling() or get_proxy_mode() is not None
        chunk = _GRAPHS_IN_CACHE if nodes.is_cpu and not is_compiled else len(graphs)
        parts = [self.embed(part, None if everything else first) for part in graphs.split(chunk)]
        hidden = torch.cat([own for own, _ in parts])
        hidden = hidden.view(*nodes.shape[:-2], *hidden.shape[1:])
        if not everything:
            return hidden, None
        edges = torch.cat([own for _, own in parts if own is not None])
        return hidden, edges.view(*nodes.shape[:-2], *edges.shape[1:])


class TripletGMPNN(GraphNetwork):
    """Positions enter only as differences, so moving every body together changes nothing."""

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)
        d_later = config.d_attribute + config.d_hidden
        self.first = TripletRound(config.d_attribute, config)
        self.later = TripletRound(d_later, config) if config.rounds > 1 else None
        self.edges = TripletEdges(d_later if config.rounds > 1 else config.d_attribute, config)

    def embed(self, nodes: Tensor, first: int | None) -> tuple[Tensor, Tensor | None]:
        bodies = nodes.shape[1]
        attributes = nodes[..., self.config.d_space :]
        z = attributes
        e = edge_features(nodes, self.config.smooth, self.config.d_space)
        g = attributes.sum(1)
        receivers = [bodies] * (self.config.rounds - 1) + [first or bodies]
        hidden = self.first(z, None, e, g, receivers[0])
        for count in receivers[1:]:
            assert self.later is not None
            z = torch.cat([attributes, hidden], -1)
            hidden = self.later(z, hidden, e, g, count)
        return hidden, None if first else self.edges(z, e, g)


class RandomFeatures(GraphNetwork):
    """A control with the GNN's width and none of its structure: random cosines of each pair's offset."""

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)
        self.frequencies = nn.Parameter(torch.randn(config.d_space, config.d_hidden))
        self.phases = nn.Parameter(2 * math.pi * torch.rand(config.d_hidden))

    def embed(self, nodes: Tensor, first: int | None) -> tuple[Tensor, Tensor | None]:
        offsets = edge_features(nodes, d_space=self.config.d_space)[:, :, :first, :-1]
        # A tenth brings them to the size of the GNN's embeddings.
        waves = 0.1 * (offsets @ self.frequencies + self.phases).cos()
        return waves.mean(1), None if first else waves.flatten(1, 2)


def build_gnn(config: GraphConfig, seed: int = 0) -> GraphNetwork:
    with seeds.isolated(seeds.derive(seed, "gnn")):
        return RandomFeatures(config) if config.knows == "random-features" else TripletGMPNN(config)
