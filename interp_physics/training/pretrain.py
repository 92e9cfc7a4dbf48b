"""Pre-train the graph network on force, to be frozen afterwards."""

import math
from dataclasses import dataclass

import einops
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm.auto import trange

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.config import GraphConfig
from interp_physics.models.gnn import GraphNetwork, build_gnn, edge_features
from interp_physics.training.optimizer import Optimizer
from interp_physics.training.recipe import Recipe
from interp_physics.worlds.orbit_changes import RADII, random_vectors


@dataclass(frozen=True)
class Pretrained:
    gnn: GraphNetwork
    """Frozen."""
    scores: dict[str, float]
    """Held-out R² of the read-outs, uncompressed, for distances from 0.1 to 4; empty if nothing was trained."""


def random_bodies(count: int, bodies: int, radii: tuple[float, float], rng: torch.Generator) -> Tensor:
    """A massless planet at the origin, and suns of log-uniform mass at log-uniform distances from it."""
    suns = count * (bodies - 1)
    distance = seeds.uniform(math.log(radii[0]), math.log(radii[1]), (suns,), rng).exp()
    mass = seeds.uniform(math.log(0.4), math.log(2.5), (suns, 1), rng).exp()
    nodes = torch.cat([random_vectors(distance, rng), mass], -1).view(count, bodies - 1, 3)
    return F.pad(nodes, (0, 0, 1, 0)).float()


def true_values(nodes: Tensor, knows: str) -> tuple[Tensor, Tensor]:
    """For each node and each edge: the pull of the sender on the receiver, or else its offset and distance."""
    pairs = edge_features(nodes)
    if knows == "force":
        offset, distance = pairs[..., :2], pairs[..., 2:]
        pairs = torch.where(distance > 0, nodes[:, :, None, 2:] * offset / distance**3, 0)
    return pairs.sum(1), einops.rearrange(pairs, "graph sender receiver d -> graph (sender receiver) d")


def rescale(vectors: Tensor, compress: bool) -> Tensor:
    """Forces span three decades, so their lengths are learned as asinh(length)."""
    length = vectors.norm(dim=-1, keepdim=True).clamp_min(1e-12)
    return vectors / length * (length.asinh() if compress else length.sinh())


@torch.enable_grad()
def pretrain_gnn(
    config: GraphConfig | None = None,
    *,
    bodies: int = 2,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: bool = False,
) -> Pretrained:
    """Read net forces off the nodes and pair forces off the edges, so that every weight gets a gradient."""
    config = config or GraphConfig(aggregation="max" if bodies == 2 else "sum")
    if bodies < 2:
        raise InputError(f"A graph needs at least 2 bodies, got {bodies}.")
    gnn = build_gnn(config, seed).to(device)
    if config.knows not in ("force", "geometry"):
        return Pretrained(gnn.requires_grad_(False).eval(), {})

    width = 2 if config.knows == "force" else 3
    readouts = [nn.Parameter(torch.zeros(config.d_hidden + 1, width, device=device)) for _ in range(2)]

    def read(nodes: Tensor) -> list[Tensor]:
        return [hidden @ w[1:] + w[0] for hidden, w in zip(gnn(nodes), readouts, strict=True)]

    weights = dict(gnn.named_parameters()) | {"nodes": readouts[0], "edges": readouts[1]}
    square = {name for name, weight in weights.items() if weight.shape == (config.d_hidden,) * 2}
    optimizer = Optimizer(weights, square, Recipe(steps=config.steps))
    rng = seeds.generator(seed, "pretraining")
    for step in trange(config.steps, desc="pre-train GNN", disable=not progress):
        # Wider than the scored range, because noise carries a planet beyond it.
        nodes = random_bodies(128, bodies, (0.05, 6.0), rng).to(device)
        pairs = zip(read(nodes), true_values(nodes, config.knows), strict=True)
        sum(F.smooth_l1_loss(got, rescale(true, True), beta=0.05) for got, true in pairs).backward()  # type: ignore[union-attr]
        optimizer.step(step)

    gnn.requires_grad_(False).eval()
    nodes = random_bodies(20_000, bodies, RADII, seeds.generator(seed, "held-out graphs")).to(device)
    scores = {}
    with torch.no_grad():
        for name, got, true in zip(("net", "pair"), read(nodes), true_values(nodes, config.knows), strict=True):
            # Only what acts on the planet is scored: the rest is mostly zeros, which would flatter.
            on_planet = slice(0, 1) if name == "net" else slice(bodies, None, bodies)
            got, true = rescale(got[:, on_planet], False), true[:, on_planet]
            scores[f"{name}_r2"] = float(1 - (got - true).square().sum() / (true - true.mean(0)).square().sum())
    return Pretrained(gnn, scores)
