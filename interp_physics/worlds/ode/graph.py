"""The graph that an equation of motion has unless it writes its own `nodes`: a node for each body.

A GNN is told what the law needs, and nothing of the motion that the transformer does not see: the observed
positions, their last move if the law depends on the velocity, the time if it is driven, and the parameters.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import einops
import torch
from torch import Tensor
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.worlds.capabilities import Capability
from interp_physics.worlds.ode.equation import Equation

_STARTS = 64


def _changes_with_velocity(world: Equation) -> bool:
    states = world.sample(_STARTS).state
    faster = world.with_velocity_added(states, 0.5 * world.motion_of(states)[1].roll(1, 0))
    return not torch.equal(world.law_at(states), world.law_at(faster))


_depends_on_velocity: Callable[[Any], bool] = lru_cache(maxsize=64)(_changes_with_velocity)


class EquationWithGraph(Equation):
    @property
    def has_default_graph(self) -> bool:
        return type(self).nodes is EquationWithGraph.nodes

    def can(self, capability: Capability) -> bool:
        if capability == "graph_targets" and not self.has_default_graph:
            return type(self).graph_targets is not EquationWithGraph.graph_targets
        return super().can(capability)

    @property
    def graph_parameters(self) -> tuple[str, ...]:
        if not self.has_default_graph:
            return ()
        return tuple(name for name in self.parameters if name not in type(self).hidden_from_graph)

    @property
    def gnn_options(self) -> Mapping[str, Any]:
        if not self.has_default_graph:
            return {}
        space = len(self.coordinates) // self.bodies
        moves = self.law_order == 2 and _depends_on_velocity(self)
        features = self.nodes(torch.zeros(self.d_observation), None).shape[-1]
        attributes = features if moves else features - space
        return {"d_space": space, "d_attribute": attributes, "moves": moves, "centred": True, "aggregation": "sum"}

    def _by_body(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.bodies, -1))

    def _for_each_body(self, values: Tensor) -> Tensor:
        return einops.repeat(values, "... value -> ... body value", body=self.bodies)

    def graph(self, state: Tensor, offset: Tensor | None) -> Tensor | None:
        """For each body, how far off its reading is, and then the parameters."""
        if not self.has_default_graph or (offset is None and not self.graph_parameters):
            return None
        if offset is None:
            offset = torch.zeros_like(state[..., self._part("position")])
        columns = [self.state_names.index(name) for name in self.graph_parameters]
        told = [self._for_each_body(state[..., column, None]) for column in columns]
        return torch.cat([self._by_body(offset), *told], -1)

    def nodes(self, observations: Tensor, graph: Tensor | None) -> Tensor:
        """Each body's position, which body it is, its angles' sines and cosines, the parameters and the time.

        Without a `graph`, the parameters have their mean values.
        """
        positions = self._by_body(self.positions(observations))
        space = positions.shape[-1]
        every_body = positions.shape[:-1]
        if graph is None and self.graph_parameters:
            graph = self.graph(self._starts(_STARTS, seeds.generator(0, "start")).mean(0), None)
        told = []
        if graph is not None:
            graph = graph.to(positions).expand(*every_body, -1)
            positions = positions + graph[..., :space]
            told.append(graph[..., space:])
        if self.time_column is not None:
            told.append(self._for_each_body(observations[..., self.time_column, None]))
        identity = torch.eye(self.bodies, dtype=positions.dtype, device=positions.device).expand(*every_body, -1)
        angles = [positions[..., axis, None] for axis in sorted({column % space for column in self.angle_columns})]
        return torch.cat([positions, identity, *map(torch.sin, angles), *map(torch.cos, angles), *told], -1)

    def graph_targets(self, nodes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """What the law gives each body, and nothing for the fixed node that the GNN adds after them.

        An equation does not say which body exerts what, so each edge into a body is taught that body's whole share.
        """
        if not self.has_default_graph:
            return super().graph_targets(nodes, state)
        net = F.pad(self._by_body(self.law_at(state.double())), (0, 0, 0, 1)).to(nodes)
        is_pair = 1 - torch.eye(self.bodies + 1).to(net)
        return net, einops.rearrange(
            is_pair[..., None] * net[:, None], "graph sender receiver d -> graph (sender receiver) d"
        )
