"""The one training loop."""

import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from tqdm.auto import tqdm

from interp_physics import files
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.config import GraphConfig, ModelConfig, variant
from interp_physics.models.transformer import Transformer
from interp_physics.training import recipe as recipes
from interp_physics.training.batches import Batch, Batches
from interp_physics.training.recipe import Recipe
from interp_physics.training.run import Run
from interp_physics.worlds import registry
from interp_physics.worlds.base import World

if TYPE_CHECKING:
    from interp_physics.models.gnn import GraphNetwork

LOG_EVERY, SAVE_AFTER_SECONDS = 25, 3.0


@dataclass(frozen=True)
class Trained:
    model: Transformer
    log: pd.DataFrame
    """Every 25 steps: the mean training loss, and the opening of each gate."""


def train_together(
    models: Sequence[Transformer],
    recipe: Recipe,
    folders: Sequence[Path] | None = None,
    *,
    snapshots: Collection[int] = (),
    compile: bool = False,
    progress: bool = False,
) -> list[Trained]:
    """Train models in step on the same noisy batches, with one GNN pass for all that share a GNN.

    Each ends with the weights that it would have had alone. A folder that holds the same run is resumed.
    """
    first = models[0]
    if len({(model.world, model.window, model.seed, model.device) for model in models}) > 1:
        raise InputError("Models that train together need the same world, context, seed and device.")
    if snapshots and (folders is None or not all(0 <= step <= recipe.steps for step in snapshots)):
        raise InputError(f"Snapshots need an output folder, and steps from 0 to {recipe.steps}.")
    batches = Batches(first.world, first.window, recipe, first.seed, first.device)
    with ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        for folder in folders or ():
            if not (folder / checkpoint.PLAN).exists():
                files.require_empty(folder)
            stack.enter_context(files.locked(folder))
        places: Sequence[Path | None] = folders or [None] * len(models)
        runs = [Run(model, recipe, place, compile) for model, place in zip(models, places, strict=True)]
        start, saved_at = min(run.step for run in runs), time.monotonic()
        bar = stack.enter_context(tqdm(desc="train", total=recipe.steps, initial=start, disable=not progress))
        for step in range(start, recipe.steps + 1):
            due = [run for run in runs if run.step == step]
            for run in due if step in snapshots else ():
                run.snapshot()
            if step == recipe.steps:
                break
            _advance(due, batches[step])
            bar.update()
            finished = step + 1 == recipe.steps
            if finished or (step + 1) % LOG_EVERY == 0:
                for run in due:
                    run.record()
                bar.set_postfix_str(f"loss {' '.join(f'{run.rows[-1][1]:.5f}' for run in due)}", refresh=False)
                if finished or time.monotonic() - saved_at > SAVE_AFTER_SECONDS:
                    saved_at = time.monotonic()
                    for run in due:
                        run.save()
    return [Trained(run.model, run.log) for run in runs]


def _advance(runs: list[Run], batch: Batch) -> None:
    embeddings = {}
    # Cross-attention goes first: it needs the whole graph, which then serves the others too.
    for run in sorted(runs, key=lambda run: not run.model.config.cross_attention):
        if run.model.gnn not in embeddings:
            embeddings[run.model.gnn] = run.embed(batch)
        run.advance(batch, embeddings[run.model.gnn])


def default_gnn(config: GraphConfig, seed: int, progress: bool = False) -> "GraphNetwork":
    """The shipped GNN where the config is its own; otherwise one pre-trained now."""
    from interp_physics.training.pretrain import pretrain_gnn  # torch-geometric takes seconds to import

    shipped = checkpoint.load("enrichment").gnn if config == GraphConfig() else None
    return shipped or pretrain_gnn(config, seed=seed, progress=progress).gnn


def train(
    model: str | ModelConfig = "baseline",
    *,
    world: str | World = "kepler",
    recipe: str | Recipe = "fast",
    seed: int = 0,
    out: str | Path | None = None,
    gnn: "GraphNetwork | None" = None,
    device: str | torch.device = "cpu",
    **options: Any,
) -> Trained:
    """Train one model. With `out`, it is saved there, and the same call resumes after a kill.

    `options` are those of `train_together`: `snapshots`, `compile` and `progress`.

    >>> import interp_physics as ip
    >>> trained = ip.train(ip.variant("baseline", context=5), recipe=ip.recipe("fast", steps=50))
    >>> list(trained.log.step)
    [25, 50]
    """
    config = variant(model) if isinstance(model, str) else model
    world = registry.world(world) if isinstance(world, str) else world
    recipe = recipes.recipe(recipe) if isinstance(recipe, str) else recipe
    target = checkpoint.resolve_device(device)
    if config.uses_gnn and gnn is None:
        gnn = default_gnn(config.gnn, seed, options.get("progress", False))
    config = config if gnn is None else config.replace(gnn=gnn.config)
    built = Transformer(config, world, seed, gnn).to(target)
    return train_together([built], recipe, None if out is None else [Path(out)], **options)[0]
