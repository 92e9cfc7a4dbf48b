"""Build a model from names and settings, and train it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from interp_physics.errors import InputError, Unsupported
from interp_physics.models import checkpoint
from interp_physics.models.hooked import HookedModel
from interp_physics.models.native.build import build_model
from interp_physics.models.native.config import VARIANTS, GraphConfig, ModelConfig, variant
from interp_physics.models.native.gnn import GraphNetwork
from interp_physics.training import recipe as recipes
from interp_physics.training.loop import Trained, train_together
from interp_physics.training.pretrain import pretrain_gnn
from interp_physics.training.recipe import Recipe
from interp_physics.worlds import registry
from interp_physics.worlds.base import World
from interp_physics.worlds.orbits.kepler import KeplerWorld
from interp_physics.worlds.trajectories import Trajectories


def default_gnn(config: GraphConfig, world: World, seed: int, device: torch.device, progress: bool) -> GraphNetwork:
    """A shipped GNN where the config and the law are its own; otherwise one pre-trained now."""
    for name in ("enrichment", "newtonian") if isinstance(world, KeplerWorld) else ():
        if config == VARIANTS[name].gnn and (shipped := checkpoint.load(name).gnn) is not None:
            return shipped
    return pretrain_gnn(config, world=world, seed=seed, device=device, progress=progress).gnn


def _train(
    model: str | ModelConfig | HookedModel,
    seeds: list[int],
    folders: list[Path] | None,
    *,
    world: str | World | Trajectories | None = None,
    recipe: str | Recipe | None = None,
    gnn: GraphNetwork | None = None,
    device: str | torch.device | None = None,
    **options: Any,
) -> list[Trained]:
    data = world if isinstance(world, Trajectories) else None
    place = None if device is None else checkpoint.resolve_device(device)
    if isinstance(model, HookedModel):
        if data is None and world is not None:
            raise InputError("A model that is built already has its world. Leave `world` out, or give trajectories.")
        world = model.world
    else:
        world = data.world if data else world if isinstance(world, World) else registry.world(str(world or "kepler"))
    if not isinstance(recipe, Recipe):
        recipe = recipes.recipe(recipe or recipes.usual(model if isinstance(model, str) else "", world))
    if isinstance(model, HookedModel):
        models = [model if place is None else model.to(place)]
    else:
        config, place = (variant(model) if isinstance(model, str) else model), place or torch.device("cpu")
        config = config.suited_to(world)
        config.window_in(world)
        recipe.sources(world)
        if config.uses_gnn and not world.can("graph"):
            raise Unsupported(f"The {world.name} world has no graph, so its models take no GNN.")
        if config.uses_gnn and gnn is None:
            gnn = default_gnn(config.gnn, world, seeds[0], place, options.get("progress", False))
        config = config if gnn is None else config.replace(gnn=gnn.config)
        models = [build_model(config, world, seed, gnn).to(place) for seed in seeds]
    return train_together(models, recipe, folders, data=data, **options)


def train(
    model: str | ModelConfig | HookedModel = "baseline", *, seed: int = 0, out: str | Path | None = None, **options: Any
) -> Trained:
    """Train one model. With `out`, it is saved there, and the same call resumes after a kill.

    `world` (by default "kepler") may be trajectories, to train on just those. `recipe` is by default the variant's
    or the world's own, or else "fast". The other `options` are `gnn`, `device`, `snapshots`, `compile`, `progress`.

    >>> import interp_physics as ip
    >>> trained = ip.train(ip.variant("baseline", context=5), recipe=ip.recipe("fast", steps=50))
    >>> list(trained.log.step)
    [25, 50]
    """
    return _train(model, [seed], None if out is None else [Path(out)], **options)[0]


def train_seeds(
    model: str | ModelConfig = "baseline", *, seeds: Iterable[int], out: str | Path | None = None, **options: Any
) -> list[Trained]:
    """Train many seeds of one config side by side, which fills a GPU. `out` gets a folder `seed-N` for each.

    They share one GNN. `options` are those of `train`.

    >>> import interp_physics as ip
    >>> [run.model.seed for run in ip.train_seeds(seeds=range(3), recipe=ip.recipe("fast", steps=2, trajectories=9))]
    [0, 1, 2]
    """
    chosen = list(dict.fromkeys(seeds)) if isinstance(seeds, Iterable) else []
    if not chosen or isinstance(model, HookedModel):
        raise InputError("`train_seeds` takes a variant or a config, and seeds such as range(32).")
    return _train(model, chosen, None if out is None else [Path(out) / f"seed-{seed}" for seed in chosen], **options)
