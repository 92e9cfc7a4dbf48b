"""The one training loop."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from tqdm.auto import tqdm

from interp_physics import files, interrupts, memory, seeds
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.model import Model
from interp_physics.models.modes import require_autograd
from interp_physics.models.native.network import Network
from interp_physics.models.native.transformer import Transformer
from interp_physics.training import identity
from interp_physics.training.batches import Batches
from interp_physics.training.compiled import CompiledStepper, can_compile_whole
from interp_physics.training.cuda_graphs import own_stream
from interp_physics.training.recipe import Recipe
from interp_physics.training.run import LOG_EVERY, Run, check_snapshots
from interp_physics.training.stack import Stack
from interp_physics.training.stepper import Stepper
from interp_physics.worlds.landmarks import landmarks
from interp_physics.worlds.trajectories import Trajectories

SAVE_AFTER_SECONDS = 3.0
_RECORD_EVERY = {"cpu": LOG_EVERY, "cuda": 20 * LOG_EVERY}


@dataclass(frozen=True)
class Trained:
    model: Model
    log: pd.DataFrame
    """Every 25 steps: the mean training loss, and the opening of each gate."""


def _stacks(runs: list[Run], recipe: Recipe) -> list[Stack]:
    """Transformers of one config that have come equally far are stacked. `vmap` has no fused recurrent layers."""
    groups: dict[Hashable, list[Run]] = defaultdict(list)
    for run in runs:
        if run.step == recipe.steps:
            continue
        if isinstance(run.model, Transformer) and not run.model.hooked:
            groups[run.model.config, run.step].append(run)
        else:
            groups[run].append(run)
    stacks = [Stack(group, recipe) for group in groups.values()]
    # Cross-attention goes first: it needs the whole graph, which then serves the others too.
    return sorted(stacks, key=lambda stack: not stack.runs[0].gates)


def _is_plain(model: Model) -> bool:
    """Whether its steps may be repeated without its Python, which a hook or a user's own module may count on."""
    return isinstance(model, Network) and not model.hooked


def _stepper(stacks: Sequence[Stack], batches: Batches, compile: bool, context: ExitStack) -> Stepper:
    is_plain = all(_is_plain(stack.model) for stack in stacks)
    if compile and is_plain and all(can_compile_whole(stack.model) for stack in stacks):
        return CompiledStepper(stacks, batches, context)
    if compile:
        for stack in stacks:
            stack.compile_loss()
    return Stepper(stacks, batches, recorded=is_plain and stacks[0].optimizer.is_repeatable)


def _check_memory(models: Sequence[Model], batches: Batches) -> None:
    """What the backward pass keeps is about 20 widths and 2 attention rows for each token and layer."""
    sizes = []
    for config in (model.config for model in models if isinstance(model, Network)):
        token = config.n_layers * (20 * config.d_model + 2 * config.n_heads * batches.window)
        sizes.append(16 * config.weights + (2 if batches.recipe.bf16 else 4) * token * batches.size * batches.window)
    memory.require(sum(sizes), f"Training on batches of {batches.size:,}", batches.device)


def _snapshot(stacks: Sequence[Stack]) -> None:
    for stack in stacks:
        stack.update_models()
        for run in stack.runs:
            run.snapshot(stack.step)


def _advance(stepper: Stepper, until: int, snapshots: Collection[int], bar: tqdm) -> None:
    stacks = stepper.stacks
    last = stepper.batches.recipe.steps
    record_every = _RECORD_EVERY[stepper.batches.device.type]
    save_at = time.monotonic() + SAVE_AFTER_SECONDS
    for step in range(stacks[0].step, until):
        if step in snapshots:
            _snapshot(stacks)
        for stack, outcome in zip(stacks, stepper(step), strict=True):
            stack.note(outcome)
        bar.update()
        interrupts.check()
        if step + 1 < last and (step + 1) % record_every:
            continue
        for stack in stacks:
            stack.record()
        losses = " ".join(f"{stack.runs[0].rows[-1][1]:.3g}" for stack in stacks)
        bar.set_postfix_str(f"loss {losses}", refresh=False)
        now = time.monotonic()
        if step + 1 < last and now > save_at:
            for stack in stacks:
                stack.save()
            # Saving never takes more than a twentieth of the time.
            save_at = time.monotonic() + SAVE_AFTER_SECONDS * max(1, 7 * (time.monotonic() - now))


def _run(stacks: list[Stack], batches: Batches, snapshots: Collection[int], compile: bool, bar: tqdm) -> None:
    """Resumed runs may have come unequally far. Each joins in when the others reach its step."""
    last = batches.recipe.steps
    starts = sorted({stack.step for stack in stacks})
    for start, until in itertools.pairwise([*starts, last]):
        due = [stack for stack in stacks if stack.step == start]
        with ExitStack() as context:
            _advance(_stepper(due, batches, compile, context), until, snapshots, bar)
    # The last snapshot comes before the last save, which marks the run as finished.
    if last in snapshots:
        _snapshot(stacks)
    for stack in stacks:
        stack.save()


def _check_data(model: Model, data: Trajectories) -> None:
    if not data.evenly_spaced:
        raise InputError("A model trains on evenly spaced steps, and these were picked unevenly.")
    data.world.check_readable_by(model.world)
    data.world.check_same_step(model.world)
    if not len(data) or data.steps <= model.window:
        raise InputError(
            f"The model reads {model.window} steps, so it trains on trajectories of at least {model.window + 1}; "
            f"these are {len(data)} of {data.steps}."
        )


def _claim(
    models: Sequence[Model], works: Sequence[identity.Work], folders: Sequence[Path], snapshots: Collection[int]
) -> None:
    """No model changes unless every folder takes its run."""
    networks = [checkpoint.storable(model) for model in models]
    claimed = []
    for model, work, folder in zip(networks, works, folders, strict=True):
        claimed.append(identity.claim(folder, model, work))
        check_snapshots(folder, snapshots)
    for model, (config, world) in zip(networks, claimed, strict=True):
        model.config = config
        model.world = world


def _remember(models: Sequence[Model], data: Trajectories) -> None:
    """Add to what each model has seen, so that it is never scored on that."""
    new = landmarks(data).cpu()
    for model in models:
        before = model.trained_on
        if before is None:
            model.trained_on = new
        else:
            # Longer trajectories have the same landmarks, and then more.
            shared = min(before.shape[1], new.shape[1])
            model.trained_on = torch.cat([before[:, :shared], new[:, :shared]]).unique(dim=0)


def _start_learning(context: ExitStack, model: Model, seed: int) -> None:
    """Other people's layers may have dropout, which draws from torch's global stream. Ours have one mode."""
    if not isinstance(model, Network):
        context.enter_context(model.learning())
        context.enter_context(seeds.isolated(seeds.derive(seed, "dropout"), model.device))


def train_together(
    models: Sequence[Model],
    recipe: Recipe,
    folders: Sequence[Path] | None = None,
    *,
    data: Trajectories | None = None,
    seed: int | None = None,
    default_gnn: bool = False,
    snapshots: Collection[int] = (),
    compile: bool = False,
    progress: bool = False,
) -> list[Trained]:
    """Train models in step. Those of one seed get the same noisy batches, with one GNN pass for all that share a
    GNN; those of one config train side by side, as one model.

    Each ends with the weights that it would have had alone, up to rounding. A folder that holds the same run is
    resumed. `data` takes the place of the trajectories that the recipe would sample. The batches are those of
    `seed`, or else of each model's own. `default_gnn` says that the GNN is the one that `train` would choose, so
    that a folder's own copy of it will do.
    """
    for model in models:
        model.require("trainable", "Training")
        require_autograd("Training", model)
    first = models[0]
    if len({(model.world, model.window, model.device) for model in models}) > 1:
        raise InputError("Models that train together need the same world, context and device.")
    if snapshots and (folders is None or not all(0 <= step <= recipe.steps for step in snapshots)):
        raise InputError(f"Snapshots need an output folder, and steps from 0 to {recipe.steps}.")
    if data is not None:
        _check_data(first, data)
    fingerprint = None if data is None else data.fingerprint()
    works = [identity.Work(recipe, model.seed if seed is None else seed, fingerprint, default_gnn) for model in models]
    with ExitStack() as context:
        context.enter_context(torch.enable_grad())
        context.enter_context(own_stream(first.device))
        batches = Batches(first.world, first.window, recipe, first.device, data)
        _check_memory(models, batches)
        for work in works:
            batches.states(work.seed)
        if folders is not None:
            for model, folder in zip(models, folders, strict=True):
                checkpoint.storable(model)
                if not (folder / checkpoint.PLAN).exists():
                    files.require_empty(folder)
                context.enter_context(files.locked(folder))
            _claim(models, works, folders, snapshots)
        if data is not None:
            _remember(models, data)
        places: Sequence[Path | None] = folders or [None] * len(models)
        runs = [Run(model, work, place) for model, work, place in zip(models, works, places, strict=True)]
        for run in runs:
            _start_learning(context, run.model, run.seed)
        stacks = _stacks(runs, recipe)
        if stacks:
            start = min(stack.step for stack in stacks)
            with tqdm(desc="train", total=recipe.steps, initial=start, disable=not progress) as bar:
                _run(stacks, batches, snapshots, compile, bar)
    return [Trained(run.model, run.log) for run in runs]
