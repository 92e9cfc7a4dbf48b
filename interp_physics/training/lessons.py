"""What a graph network is pre-trained on: graphs, with the forces, contacts or geometry to read off them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.native.config import GraphConfig
from interp_physics.models.native.gnn import GraphNetwork, edge_features, with_moves
from interp_physics.worlds import gravity
from interp_physics.worlds.base import World
from interp_physics.worlds.orbits.changes import RADII
from interp_physics.worlds.orbits.kepler import KeplerWorld
from interp_physics.worlds.twins import twins

Lessons = Callable[[int, torch.Generator], list[Tensor]]
"""Draws some graphs, with what their nodes and their edges should give."""
_GRAPHS_FOR_SCALES = 20_000


def random_bodies(count: int, bodies: int, radii: tuple[float, float], rng: torch.Generator) -> Tensor:
    """A massless planet at the origin, and suns of log-uniform mass at log-uniform distances from it."""
    suns = count * (bodies - 1)
    distance = seeds.uniform(math.log(radii[0]), math.log(radii[1]), (suns,), rng).exp()
    mass = seeds.uniform(math.log(0.4), math.log(2.5), (suns, 1), rng).exp()
    nodes = torch.cat([seeds.vectors(distance, rng), mass], -1).view(count, bodies - 1, 3)
    return F.pad(nodes, (0, 0, 1, 0)).float()


def _random_lessons(bodies: int, radii: tuple[float, float]) -> Lessons:
    def draw(count: int, rng: torch.Generator) -> list[Tensor]:
        nodes = random_bodies(count, bodies, radii, rng)
        return [nodes, *gravity.pulls(nodes)]

    return draw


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


def _fit_scales(gnn: GraphNetwork, lessons: Lessons, seed: int) -> Tensor:
    """Fit the GNN's scales. It gives the unit that brings the targets near 1 too: their mean size along each axis."""
    nodes, net, _ = lessons(_GRAPHS_FOR_SCALES, seeds.generator(seed, "scales"))
    gnn.fit_scales(nodes)
    size = net[:, :-1].abs().mean((0, 1))
    return torch.where(size > 0, size, 1)


def _geometry(gnn: GraphNetwork, lessons: Lessons) -> Lessons:
    """The same graphs, with each pair's offset and distance as the targets."""

    def draw(count: int, rng: torch.Generator) -> list[Tensor]:
        nodes = lessons(count, rng)[0].to(next(gnn.parameters()).device)
        pairs = edge_features(gnn.prepared(nodes), d_space=gnn.config.d_space)
        return [nodes, pairs.sum(1), pairs.flatten(1, 2)]

    return draw


def lessons_for(gnn: GraphNetwork, world: World | None, bodies: int, seed: int) -> tuple[Lessons, Lessons]:
    """To train on, and to score on."""
    config = gnn.config
    if world is None or isinstance(world, KeplerWorld):
        # Wider than the scored range, because noise carries a planet beyond it; logarithms reach further still.
        fitting = _random_lessons(bodies, (0.05, 25.0 if config.smooth else 6.0))
        scoring = _random_lessons(bodies, RADII)
    else:
        fitting = _world_lessons(config, world, min(2000, 8 + config.steps), seeds.derive(seed, "graphs"))
        scoring = _world_lessons(config, world, 100, seeds.derive(seed, "held-out graphs"))
    gives_contacts = not config.centred and target_width(scoring) == 1
    if (config.knows == "contacts") != gives_contacts:
        raise InputError(f"A GNN cannot be pre-trained on {config.knows} in this world.")
    if config.centred:
        unit = _fit_scales(gnn, fitting, seed)
        fitting = _in_own_units(fitting, unit)
        scoring = _in_own_units(scoring, unit)
    if config.knows == "geometry":
        return _geometry(gnn, fitting), _geometry(gnn, scoring)
    return fitting, scoring


def target_width(lessons: Lessons) -> int:
    return lessons(1, seeds.generator(0))[1].shape[-1]
