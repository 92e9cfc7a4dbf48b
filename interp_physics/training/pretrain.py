"""Pre-train the graph network on force or on contacts, to be frozen afterwards."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm.auto import trange

from interp_physics import interrupts, seeds
from interp_physics.errors import InputError
from interp_physics.models.native.config import GraphConfig
from interp_physics.models.native.gnn import GraphNetwork, build_gnn, edge_features, with_moves
from interp_physics.training.cuda_graphs import Recorded, own_stream
from interp_physics.training.optimizer import Optimizer
from interp_physics.training.recipe import Recipe
from interp_physics.worlds import gravity
from interp_physics.worlds.base import World
from interp_physics.worlds.orbits.changes import RADII
from interp_physics.worlds.orbits.kepler import KeplerWorld
from interp_physics.worlds.twins import twins

Lessons = Callable[[int, torch.Generator], list[Tensor]]
"""Draws some graphs, with what their nodes and their edges should give."""
_GRAPHS_IN_A_STEP, _HELD_OUT = 128, 20_000


@dataclass(frozen=True)
class Pretrained:
    gnn: GraphNetwork
    """Frozen."""
    scores: dict[str, float]
    """Held-out R² of the read-outs on the first body, uncompressed; empty if nothing was trained."""


def random_bodies(count: int, bodies: int, radii: tuple[float, float], rng: torch.Generator) -> Tensor:
    """A massless planet at the origin, and suns of log-uniform mass at log-uniform distances from it."""
    suns = count * (bodies - 1)
    distance = seeds.uniform(math.log(radii[0]), math.log(radii[1]), (suns,), rng).exp()
    mass = seeds.uniform(math.log(0.4), math.log(2.5), (suns, 1), rng).exp()
    nodes = torch.cat([seeds.vectors(distance, rng), mass], -1).view(count, bodies - 1, 3)
    return F.pad(nodes, (0, 0, 1, 0)).float()


def _random_lessons(bodies: int, radii: tuple[float, float]) -> Lessons:
    return lambda count, rng: [nodes := random_bodies(count, bodies, radii, rng), *gravity.pulls(nodes)]


def _world_lessons(config: GraphConfig, world: World, count: int, seed: int) -> Lessons:
    """Single steps of the world's noisy trajectories, and of twins whose parameters differ."""
    sample = world.sample(count, seed)
    changed = [twins(sample[: count // 4], kind, step=0, seed=seed).twin for kind in world.disturbances[1:]]
    parts = [part.noisy(seed) for part in (sample, *changed)]
    # The first step has no move to tell of its velocity.
    steps = slice(1 if config.moves else 0, None)
    nodes = torch.cat([with_moves(world.nodes(part.observations, part.graph), config) for part in parts])
    nodes = nodes[:, steps].flatten(0, 1)
    states = torch.cat([part.state for part in parts])[:, steps].flatten(0, 1)
    pool = [nodes, *world.graph_targets(nodes, states.float())]

    def draw(count: int, rng: torch.Generator) -> list[Tensor]:
        rows = torch.randint(len(nodes), (count,), generator=rng)
        return [part[rows] for part in pool]

    return draw


def _in_own_units(lessons: Lessons, unit: Tensor) -> Lessons:
    def draw(count: int, rng: torch.Generator) -> list[Tensor]:
        nodes, net, pairs = lessons(count, rng)
        return [nodes, net / unit, pairs / unit]

    return draw


def _centred(gnn: GraphNetwork, both: tuple[Lessons, Lessons], seed: int) -> tuple[Lessons, Lessons]:
    """Fit the GNN's scales, and bring the targets near 1 too: along each axis, by their mean size."""
    nodes, net, _ = both[0](_HELD_OUT, seeds.generator(seed, "scales"))
    gnn.fit_scales(nodes)
    size = net[:, :-1].abs().mean((0, 1))
    unit = torch.where(size > 0, size, 1)
    return _in_own_units(both[0], unit), _in_own_units(both[1], unit)


def _geometry(gnn: GraphNetwork, lessons: Lessons) -> Lessons:
    """The same graphs, with each pair's offset and distance as the targets."""

    def draw(count: int, rng: torch.Generator) -> list[Tensor]:
        nodes = lessons(count, rng)[0].to(next(gnn.parameters()).device)
        pairs = edge_features(gnn.prepared(nodes), d_space=gnn.config.d_space)
        return [nodes, pairs.sum(1), pairs.flatten(1, 2)]

    return draw


def rescale(vectors: Tensor, compress: bool) -> Tensor:
    """Forces span three decades, so their lengths are learned as asinh(length)."""
    length = vectors.norm(dim=-1, keepdim=True).clamp_min(1e-12)
    return vectors / length * (length.asinh() if compress else length.sinh())


def _lone_sun(force: Tensor) -> Tensor:
    """The graphs in which a unit sun would pull the planet with these forces."""
    size = force.norm(dim=-1, keepdim=True).clamp_min(1e-3)
    return F.pad(F.pad(force / size**1.5, (0, 1), value=1)[:, None], (0, 0, 1, 0))


def _lessons(gnn: GraphNetwork, world: World | None, bodies: int, seed: int) -> tuple[Lessons, Lessons]:
    """To train on, and to score on."""
    config = gnn.config
    if world is None or isinstance(world, KeplerWorld):
        # Wider than the scored range, because noise carries a planet beyond it; logarithms reach further still.
        both = _random_lessons(bodies, (0.05, 25.0 if config.smooth else 6.0)), _random_lessons(bodies, RADII)
    else:
        fitting, scoring = (seeds.derive(seed, label) for label in ("graphs", "held-out graphs"))
        count = min(2000, 8 + config.steps)
        both = _world_lessons(config, world, count, fitting), _world_lessons(config, world, 100, scoring)
    gives_contacts = not config.centred and both[1](1, seeds.generator(0))[1].shape[-1] == 1
    if (config.knows == "contacts") != gives_contacts:
        raise InputError(f"A GNN cannot be pre-trained on {config.knows} in this world.")
    if config.centred:
        both = _centred(gnn, both, seed)
    return (_geometry(gnn, both[0]), _geometry(gnn, both[1])) if config.knows == "geometry" else both


@torch.enable_grad()
def pretrain_gnn(
    config: GraphConfig | None = None,
    *,
    bodies: int = 2,
    world: World | None = None,
    compatible_with: GraphNetwork | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: bool = False,
) -> Pretrained:
    """Read net forces off the nodes and pair forces off the edges, so that every weight gets a gradient.

    The graphs are random ones of `bodies` under gravity, or else the `world`'s own, with its law or its contacts.
    `compatible_with` a one-sun GNN, training starts from that one, and a force must be embedded as there: under
    the same frozen read-out if it keeps one, and otherwise near its embedding of a lone sun that pulls as hard.
    """
    teacher, device = compatible_with, torch.device(device)
    if config is None:
        config = GraphConfig(aggregation="max" if bodies == 2 else "sum")
        config = teacher.config if teacher else config.suited_to(world) if world else config
    if world is not None and world.has_default_graph:
        config = config.suited_to(world)
    if bodies < 2:
        raise InputError(f"A graph needs at least 2 bodies, got {bodies}.")
    gnn = build_gnn(config, seed).to(device)
    if config.knows in ("nothing", "random-features"):
        if config.centred:
            # It learns nothing, but still needs the scales that the lessons give it.
            _lessons(gnn, world, bodies, seed)
        return Pretrained(gnn.requires_grad_(False).eval(), {})
    if teacher is not None:
        gnn.load_state_dict(teacher.state_dict())
        gnn.summary.requires_grad_(False)
        teacher = None if config.readout else copy.deepcopy(teacher).to(device)
    lessons, held_out = _lessons(gnn, world, bodies, seed)
    contacts = config.knows == "contacts"
    width = held_out(1, seeds.generator(0))[1].shape[-1]
    readouts = [nn.Parameter(torch.zeros(config.d_hidden + 1, width, device=device)) for _ in range(2)]

    def read(nodes: Tensor) -> tuple[list[Tensor], Tensor]:
        embeddings = gnn(nodes)
        values = [hidden @ w[1:] + w[0] for hidden, w in zip(embeddings, readouts, strict=True)]
        return [gnn.summary(embeddings[0]), values[1]] if config.readout else values, embeddings[0]

    def miss(got: Tensor, true: Tensor) -> Tensor:
        if contacts:
            return F.binary_cross_entropy_with_logits(got, true)
        return F.smooth_l1_loss(got, rescale(true, True), beta=1e-4 if config.smooth else 0.05)

    def step(inputs: list[Tensor]) -> list[Tensor]:
        rate, nodes, *targets = inputs
        values, hidden = read(nodes)
        # The edges are there to give every weight a gradient, and must not cost a kept read-out its precision.
        loss = miss(values[0], targets[0]) + (0.01 if config.readout else 1) * miss(values[1], targets[1])
        if teacher is not None:
            loss = loss + 10 * F.l1_loss(hidden[:, 0], teacher(_lone_sun(targets[0][:, 0]), False)[0][:, 0])
        loss.backward()
        optimizer.step(rate)
        return []

    weights = {name: weight for name, weight in gnn.named_parameters() if weight.requires_grad}
    weights |= {"nodes": readouts[0], "edges": readouts[1]}
    square = {name for name, weight in weights.items() if weight.shape == (config.d_hidden,) * 2}
    recipe = Recipe(steps=config.steps, learning_rate=3e-3 if config.smooth else 1e-2)
    optimizer, rng, recorded = Optimizer(weights, square, recipe), seeds.generator(seed, "pretraining"), Recorded(step)
    with own_stream(device):
        rates, block = recipe.rates().to(device), 1 if device.type == "cpu" else 500
        for number in trange(config.steps, desc="pre-train GNN", disable=not progress):
            interrupts.check()
            if number % block == 0:
                drawn = [part.to(device).split(_GRAPHS_IN_A_STEP) for part in lessons(block * _GRAPHS_IN_A_STEP, rng)]
            recorded([rates[number], *(part[number % block] for part in drawn)])

    gnn.requires_grad_(False).eval()
    nodes, *targets = (part.to(device) for part in held_out(_HELD_OUT, seeds.generator(seed, "held-out graphs")))
    scores = {}
    count = targets[0].shape[1]
    with torch.no_grad():
        for name, got, true in zip(("net", "pair"), read(nodes)[0], targets, strict=True):
            # Only what acts on the first body is scored: the rest is mostly zeros, which would flatter.
            on_first = slice(0, 1) if name == "net" else slice(count, None, count)
            got, true = (got.sigmoid() if contacts else rescale(got, False))[:, on_first], true[:, on_first]
            scores[f"{name}_r2"] = float(1 - (got - true).square().sum() / (true - true.mean(0)).square().sum())
    return Pretrained(gnn, scores)
