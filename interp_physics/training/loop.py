"""The one training loop."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from tqdm.auto import tqdm

from interp_physics import files, interrupts, memory
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.hooked import HookedModel
from interp_physics.models.native.network import Network
from interp_physics.models.native.transformer import Transformer
from interp_physics.training.batches import Batches
from interp_physics.training.cuda_graphs import Recorded, Step, own_stream
from interp_physics.training.recipe import Recipe
from interp_physics.training.run import LOG_EVERY, Run
from interp_physics.training.stack import Stack
from interp_physics.worlds.trajectories import Trajectories

SAVE_AFTER_SECONDS = 3.0
_RECORD_EVERY = {"cpu": LOG_EVERY, "cuda": 20 * LOG_EVERY}


@dataclass(frozen=True)
class Trained:
    model: HookedModel
    log: pd.DataFrame
    """Every 25 steps: the mean training loss, and the opening of each gate."""


def _stacks(runs: list[Run], recipe: Recipe, compile: bool) -> list[Stack]:
    """Transformers of one config that have come equally far are stacked. `vmap` has no fused recurrent layers."""
    groups = defaultdict(list)
    for run in (run for run in runs if run.step < recipe.steps):
        model = run.model
        groups[(model.config, run.step) if isinstance(model, Transformer) and not model.hooked else run].append(run)
    stacks = [Stack(group, recipe, compile) for group in groups.values()]
    # Cross-attention goes first: it needs the whole graph, which then serves the others too.
    return sorted(stacks, key=lambda stack: not stack.runs[0].gates)


def _stepper(stacks: list[Stack], names: list[str]) -> Step:
    """A function from the learning rate and each stack's batch, laid flat, to each stack's outcome."""

    def step(inputs: list[Tensor]) -> list[Tensor]:
        rate, parts = inputs[0], iter(inputs[1:])
        embeddings: dict[Any, Any] = {}
        return [stack.advance({name: next(parts) for name in names}, rate, embeddings) for stack in stacks]

    # A replay runs no Python, which a hook or a user's own module may count on.
    plain = all(isinstance(stack.model, Network) and not stack.model.hooked for stack in stacks)
    return Recorded(step) if plain else step


def _check_memory(models: Sequence[HookedModel], batches: Batches) -> None:
    """What the backward pass keeps is about 20 widths and 2 attention rows for each token and layer."""
    sizes = []
    for config in (model.config for model in models if isinstance(model, Network)):
        token = config.n_layers * (20 * config.d_model + 2 * config.n_heads * batches.window)
        sizes.append(16 * config.weights + (2 if batches.recipe.bf16 else 4) * token * batches.size * batches.window)
    memory.require(sum(sizes), f"Training on batches of {batches.size:,}", batches.device)


def _run(stacks: list[Stack], batches: Batches, snapshots: Collection[int], bar: tqdm) -> None:
    recipe, device, steppers = batches.recipe, batches.device, {}
    rates, save_at = recipe.rates().to(device), time.monotonic() + SAVE_AFTER_SECONDS
    for step in range(min(stack.step for stack in stacks), recipe.steps + 1):
        due = tuple(stack for stack in stacks if stack.step == step)
        for stack in due if step in snapshots else ():
            stack.update_models()
            for run in stack.runs:
                run.snapshot(step)
        if step == recipe.steps:
            break
        drawn = [batches.at(step, stack.seeds) for stack in due]
        if due not in steppers:
            steppers = {due: _stepper(list(due), list(drawn[0]))}
        inputs = [rates[step], *itertools.chain(*(batch.values() for batch in drawn))]
        for stack, outcome in zip(due, steppers[due](inputs), strict=True):
            stack.note(outcome)
        bar.update()
        interrupts.check()
        finished = step + 1 == recipe.steps
        if finished or (step + 1) % _RECORD_EVERY[device.type] == 0:
            for stack in due:
                stack.record()
            bar.set_postfix_str(f"loss {' '.join(f'{stack.runs[0].rows[-1][1]:.3g}' for stack in due)}", refresh=False)
            # The last snapshot comes before the last save, which marks the run as finished.
            if not finished and (began := time.monotonic()) > save_at:
                for stack in due:
                    stack.save()
                # Saving never takes more than a twentieth of the time.
                save_at = time.monotonic() + SAVE_AFTER_SECONDS * max(1, 7 * (time.monotonic() - began))
    for stack in stacks:
        stack.save()


def train_together(
    models: Sequence[HookedModel],
    recipe: Recipe,
    folders: Sequence[Path] | None = None,
    *,
    data: Trajectories | None = None,
    snapshots: Collection[int] = (),
    compile: bool = False,
    progress: bool = False,
) -> list[Trained]:
    """Train models in step. Those of one seed get the same noisy batches, with one GNN pass for all that share a
    GNN; those of one config train side by side, as one model.

    Each ends with the weights that it would have had alone, up to rounding. A folder that holds the same run is
    resumed. `data` takes the place of the trajectories that the recipe would sample.
    """
    first = models[0]
    if len({(model.world, model.window, model.device) for model in models}) > 1:
        raise InputError("Models that train together need the same world, context and device.")
    if snapshots and (folders is None or not all(0 <= step <= recipe.steps for step in snapshots)):
        raise InputError(f"Snapshots need an output folder, and steps from 0 to {recipe.steps}.")
    if data is not None and (data.world != first.world or data.steps != first.world.steps):
        raise InputError(f"The data must be whole trajectories, {first.world.steps} steps, of the model's own world.")
    with ExitStack() as context:
        context.enter_context(torch.enable_grad())
        context.enter_context(own_stream(first.device))
        batches = Batches(first.world, first.window, recipe, first.device, data)
        _check_memory(models, batches)
        for seed in {model.seed for model in models}:
            batches.states(seed)
        for model, folder in zip(models, folders or (), strict=folders is not None):
            checkpoint.describe(model)
            if not (folder / checkpoint.PLAN).exists():
                files.require_empty(folder)
            context.enter_context(files.locked(folder))
        places: Sequence[Path | None] = folders or [None] * len(models)
        digest = None if data is None else data.fingerprint()
        runs = [Run(model, recipe, place, digest) for model, place in zip(models, places, strict=True)]
        if stacks := _stacks(runs, recipe, compile):
            start = min(stack.step for stack in stacks)
            with tqdm(desc="train", total=recipe.steps, initial=start, disable=not progress) as bar:
                _run(stacks, batches, snapshots, bar)
    return [Trained(run.model, run.log) for run in runs]
