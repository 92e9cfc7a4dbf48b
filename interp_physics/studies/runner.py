"""Train planned runs over worker processes. Studies and sweeps differ only in their measures."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from filelock import FileLock
from tqdm.auto import tqdm

from interp_physics import files
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.native.build import build_model
from interp_physics.models.native.gnn import GraphNetwork, build_gnn
from interp_physics.studies.measuring import FORMAT_VERSION, Measures, measure, measure_files
from interp_physics.studies.run_names import gnn_name
from interp_physics.studies.sweep_file import RunPlan
from interp_physics.studies.workers import Workers, run_jobs
from interp_physics.training.identity import check_world
from interp_physics.training.loop import train_together
from interp_physics.training.pretrain import pretrain_gnn
from interp_physics.training.run import LOG
from interp_physics.worlds import behaviour

_MOST_IN_A_JOB = 32


def run_folder(out: Path, plan: RunPlan) -> Path:
    return out / "runs" / plan.name


def check_unchanged(out: Path, plan: RunPlan) -> None:
    """The names of a run and of its GNN hold their settings, but not the code of a user's world."""
    if plan.world.is_built_in():
        return
    folder = run_folder(out, plan)
    if (folder / checkpoint.PLAN).exists():
        check_world(folder, plan.world)
    gnn = _gnn_file(out, plan)
    if gnn is None or not gnn.with_suffix(".json").exists():
        return
    recorded = json.loads(gnn.with_suffix(".json").read_text(encoding="utf-8"))
    if not (behaviour.same_law(plan.world, recorded) and behaviour.same_samples(plan.world, recorded)):
        raise InputError(
            f"The {plan.world.name} world has changed since {gnn} was pre-trained on it. Nothing is overwritten. "
            "Choose a new folder, or undo the change."
        )


def is_trained(out: Path, plan: RunPlan) -> bool:
    check_unchanged(out, plan)
    return (run_folder(out, plan) / checkpoint.CONFIG).exists()


def is_finished(out: Path, plan: RunPlan, version: int = FORMAT_VERSION) -> bool:
    """Trained, and measured by this version of the measures."""
    saved = measure_files(plan, run_folder(out, plan), version).values()
    return is_trained(out, plan) and all(path.exists() for path in saved)


def _gnn_file(out: Path, plan: RunPlan) -> Path | None:
    """Each seed has its own GNN, so that intervals over seeds cover pre-training too."""
    if not plan.config.uses_gnn:
        return None
    return out / "gnns" / f"{gnn_name(plan.config.gnn, plan.world, plan.seed)}.safetensors"


def _pretrained(path: Path, plan: RunPlan, device: torch.device) -> GraphNetwork:
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            trained = pretrain_gnn(plan.config.gnn, world=plan.world, seed=plan.seed, device=device)
            if not plan.world.is_built_in():
                files.write(path.with_suffix(".json"), json.dumps(behaviour.record(plan.world)))
            checkpoint.write_tensors(path, trained.gnn.state_dict())
    gnn = build_gnn(plan.config.gnn)
    gnn.load_state_dict(checkpoint.read_tensors(path))
    return gnn


def _train(out: Path, device: torch.device, plans: list[RunPlan]) -> None:
    """The plans share a recipe. Those with one GNN get one copy of it, and so share its passes."""
    needed = {_gnn_file(out, plan): plan for plan in plans}
    gnns = {path: _pretrained(path, plan, device) if path else None for path, plan in needed.items()}
    models = [build_model(plan.config, plan.world, plan.seed, gnns[_gnn_file(out, plan)]).to(device) for plan in plans]
    folders = [run_folder(out, plan) for plan in plans]
    first = plans[0]
    train_together(models, first.recipe, folders, snapshots=first.snapshots, compile=first.options.compile)


def _work(out: Path, device: torch.device, measures: Measures, plans: list[RunPlan]) -> None:
    # A worker gets a user's class as a copy, which checkpoints must find by its name.
    plans[0].world.register_kind()
    # Two plans may differ only in a label or a measure, and are then one run.
    untrained = {plan.name: plan for plan in plans if not is_trained(out, plan)}
    if untrained:
        _train(out, device, list(untrained.values()))
    for plan in plans:
        measure(measures, plan, run_folder(out, plan), device)


def _jobs(plans: list[RunPlan], device: torch.device, apart: bool = False) -> list[list[RunPlan]]:
    """On a GPU, the seeds of a config go to one worker, and train side by side. On a CPU, runs that share their
    batches and their GNN do, and share its passes.

    With `apart`, cross-attention, which costs as much as two of the others, gets a worker of its own.
    """
    jobs = defaultdict(list)
    for plan in plans:
        config = plan.config
        if device.type == "cuda" and config.architecture == "transformer":
            key = repr(config)
        elif config.uses_gnn:
            key = repr((config.context, plan.seed, config.gnn, apart and config.cross_attention))
        else:
            key = plan.name
        jobs[key, plan.world, plan.recipe, plan.snapshots].append(plan)
    return [
        job[start : start + _MOST_IN_A_JOB] for job in jobs.values() for start in range(0, len(job), _MOST_IN_A_JOB)
    ]


def _share_trained(out: Path, plan: RunPlan) -> float:
    log = run_folder(out, plan) / LOG
    return pd.read_csv(log).step.max() / plan.recipe.steps if log.exists() else 0.0


def run_plans(
    plans: list[RunPlan], out: Path, measures: Measures, device: torch.device, workers: Workers, progress: bool
) -> dict[str, str]:
    """Train what is untrained, measure every run, and give the error of each that failed, by name."""
    if not plans:
        return {}
    if workers.threads:
        # torch loads its CUDA solvers on first use, and fails if two threads get there together.
        torch.linalg.eigh(torch.eye(2, device=device))
    jobs = _jobs(plans, device)
    if workers.count >= max(2, len(jobs)):
        jobs = _jobs(plans, device, apart=True)
    errors = {}
    waiting = list(jobs)
    layout = "{l_bar}{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}]"
    with tqdm(desc="train and measure", total=len(plans), disable=not progress, bar_format=layout, smoothing=0) as bar:

        def show_progress() -> None:
            # Training counts for most of a run, and measuring for the rest.
            under_way = sum(0.85 * _share_trained(out, plan) for job in waiting[: workers.count] for plan in job)
            bar.update(max(0, len(plans) - sum(map(len, waiting)) + under_way - bar.n))

        while jobs:
            again = []
            for job, error in run_jobs(partial(_work, out, device, measures), jobs, workers, show_progress):
                waiting.remove(job)
                if error is not None and len(job) > 1:
                    # Alone, each resumes where the group stopped, and only the faulty one fails again.
                    alone = [[plan] for plan in job]
                    again += alone
                    waiting += alone
                elif error is not None:
                    errors[job[0].name] = f"{type(error).__name__}: {error}"
            jobs = again
        show_progress()
    return errors
