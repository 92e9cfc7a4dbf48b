"""Build a model from names and settings, and train it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from interp_physics.errors import InputError, Unsupported
from interp_physics.models import checkpoint
from interp_physics.models.model import Model
from interp_physics.models.native.build import build_model
from interp_physics.models.native.config import VARIANTS, GraphConfig, ModelConfig, variant
from interp_physics.models.native.gnn import GraphNetwork
from interp_physics.training import recipe as recipes
from interp_physics.training.loop import Trained, train_together
from interp_physics.training.pretrain import pretrain_gnn
from interp_physics.training.recipe import Recipe
from interp_physics.worlds import user_files
from interp_physics.worlds.base import World
from interp_physics.worlds.orbits.kepler import KeplerWorld
from interp_physics.worlds.trajectories import Trajectories


def default_gnn(config: GraphConfig, world: World, seed: int, device: torch.device, progress: bool) -> GraphNetwork:
    """A shipped GNN where the config and the law are its own; otherwise one pre-trained now."""
    if isinstance(world, KeplerWorld):
        for name in ("enrichment", "newtonian"):
            shipped = checkpoint.load(name).gnn if config == VARIANTS[name].gnn else None
            if shipped is not None:
                return shipped
    return pretrain_gnn(config, world=world, seed=seed, device=device, progress=progress).gnn


def _recipe(given: str | Recipe | None, variant_name: str, world: World) -> Recipe:
    if isinstance(given, Recipe):
        return given
    return recipes.recipe(given or recipes.usual(variant_name, world))


def _world(given: str | World | Trajectories) -> World:
    if isinstance(given, Trajectories):
        if not len(given) or given.steps < 3:
            raise InputError(f"Training needs trajectories of at least 3 steps, got {len(given)} of {given.steps}.")
        return given.world.fitted_to(given)
    if isinstance(given, World):
        return given
    return user_files.world(str(given))


def _train_built(
    model: Model,
    seed: int | None,
    folders: list[Path] | None,
    *,
    world: str | World | Trajectories | None = None,
    recipe: str | Recipe | None = None,
    gnn: GraphNetwork | None = None,
    device: str | torch.device | None = None,
    **options: Any,
) -> list[Trained]:
    if world is not None and not isinstance(world, Trajectories):
        raise InputError("A model that is built already has its world. Leave `world` out, or give trajectories.")
    if gnn is not None and gnn is not getattr(model, "gnn", None):
        raise InputError("A model that is built already cannot take another GNN. Give a variant or a config instead.")
    if device is not None:
        model = model.to(checkpoint.resolve_device(device))
    return train_together([model], _recipe(recipe, "", model.world), folders, data=world, seed=seed, **options)


def _train_new(
    model: str | ModelConfig,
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
    name = model if isinstance(model, str) else ""
    world = _world(recipes.usual_world(name) if world is None else world)
    place = checkpoint.resolve_device(device or "cpu")
    recipe = _recipe(recipe, name, world)
    config = variant(model) if isinstance(model, str) else model
    config = config.suited_to(world)
    # Both refuse what cannot be trained, before a GNN is.
    config.window_in(world)
    recipe.sources(world)
    if config.uses_gnn and not world.can("graph"):
        raise Unsupported(f"The {world.name} world has no graph, so its models take no GNN.")
    by_default = config.uses_gnn and gnn is None
    if by_default:
        gnn = default_gnn(config.gnn, world, seeds[0], place, options.get("progress", False))
    if gnn is not None:
        config = config.replace(gnn=gnn.config)
    models = [build_model(config, world, seed, gnn).to(place) for seed in seeds]
    return train_together(models, recipe, folders, data=data, default_gnn=by_default, **options)


def train(
    model: str | ModelConfig | Model = "baseline",
    *,
    seed: int | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> Trained:
    """Train one model. With `out`, it is saved there, and the same call resumes after a kill.

    `seed` draws the batches, and a new model's weights. It is by default a built model's own, and otherwise 0.
    `world` may be trajectories, to train on just those. It is by default the one that the variant is made for, or else
    "kepler". `recipe` is by default the variant's or the world's own, or else "fast". The other `options` are `gnn`,
    `device`, `snapshots`, `compile` and `progress`.

    >>> import interp_physics as ip
    >>> trained = ip.train(ip.variant("baseline", context=5), recipe=ip.recipe("fast", steps=50))
    >>> list(trained.log.step)
    [25, 50]
    """
    folders = None if out is None else [Path(out).expanduser()]
    if isinstance(model, Model):
        return _train_built(model, seed, folders, **options)[0]
    return _train_new(model, [seed or 0], folders, **options)[0]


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
    if not chosen or isinstance(model, Model):
        raise InputError("`train_seeds` takes a variant or a config, and seeds such as range(32).")
    folders = None if out is None else [Path(out).expanduser() / f"seed-{seed}" for seed in chosen]
    return _train_new(model, chosen, folders, **options)
