"""Graphs of bodies that pull on each other. A body is a row (x, y, GM)."""

import einops
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from interp_physics.errors import InputError

_UNIT_SUN = ((0.0, 0.0, 0.0), (0.0, 0.0, 1.0))


def placed(observations: Tensor, graph: Tensor | None) -> Float[Tensor, "*points body 3"]:
    """The graph with the observed positions added to its first rows. Left out, it is a unit sun at the origin."""
    if graph is None:
        graph = observations.new_tensor(_UNIT_SUN)
    seen = observations.unflatten(-1, (-1, 2))
    if graph.shape[-1] != 3 or graph.shape[-2] < seen.shape[-2]:
        raise InputError(f"A graph needs (x, y, GM) for each body, got shape {tuple(graph.shape)}.")
    return graph + F.pad(seen, (0, 1, 0, graph.shape[-2] - seen.shape[-2]))


def unplaced(
    masses: Float[Tensor, "*points body"], offset: Tensor | None, suns: tuple[tuple[float, float], ...] = ()
) -> Float[Tensor, "*points body 3"]:
    """What `placed` takes: the observed bodies come first, and `suns` say where the last ones stand."""
    graph = F.pad(masses[..., None], (2, 0))
    if offset is not None:
        graph[..., : offset.shape[-1] // 2, :2] = offset.unflatten(-1, (-1, 2))
    if suns:
        graph[..., -len(suns) :, :2] = graph.new_tensor(suns)
    return graph


def pulls(
    nodes: Float[Tensor, "graph body 3"], exponent: float = -2.0, softening: float = 0.0
) -> tuple[Float[Tensor, "graph body 2"], Float[Tensor, "graph edge 2"]]:
    """The net acceleration of each body, and along each edge that which the sender gives the receiver."""
    offset = nodes[:, :, None, :2] - nodes[:, None, :, :2]
    distance = offset.norm(dim=-1, keepdim=True)
    softened = (distance**2 + softening**2).sqrt() if softening else distance
    pairs = torch.where(distance > 0, nodes[:, :, None, 2:] * offset / softened ** (1 - exponent), 0)
    return pairs.sum(1), einops.rearrange(pairs, "graph sender receiver d -> graph (sender receiver) d")
