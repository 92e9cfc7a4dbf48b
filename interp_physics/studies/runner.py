"""Train planned runs over worker processes. Studies and sweeps differ only in what they measure afterwards."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import torch
from filelock import FileLock
from tqdm.auto import tqdm

from interp_physics.models import checkpoint
from interp_physics.models.config import GraphConfig
from interp_physics.models.transformer import Transformer
from interp_physics.studies.sweep_file import RunPlan
from interp_physics.studies.workers import run_jobs
from interp_physics.training.loop import train_together
from interp_physics.training.run import LOG

if TYPE_CHECKING:
    from interp_physics.models.gnn import GraphNetwork

Measure = Callable[[RunPlan, Path, torch.device], None]
"""Saves what it measures in the trained run's folder."""


def run_folder(out: Path, plan: RunPlan) -> Path:
    return out / "runs" / plan.name


def is_trained(out: Path, plan: RunPlan) -> bool:
    return (run_folder(out, plan) / checkpoint.CONFIG).exists()


def _pretrained(out: Path, config: GraphConfig, seed: int, device: torch.device) -> "GraphNetwork":
    """Each seed has its own GNN, so that intervals over seeds cover pre-training too."""
    from interp_physics.models.gnn import build_gnn  # torch-geometric takes seconds to import
    from interp_physics.training.pretrain import pretrain_gnn

    digest = hashlib.blake2b(config.model_dump_json().encode(), digest_size=5).hexdigest()
    path = out / "gnns" / f"{config.knows}-{digest}-seed{seed}.safetensors"
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            checkpoint.write_tensors(path, pretrain_gnn(config, seed=seed, device=device).gnn.state_dict())
    gnn = build_gnn(config)
    gnn.load_state_dict(checkpoint.read_tensors(path))
    return gnn


def _work(out: Path, device: torch.device, measure: Measure, plans: list[RunPlan]) -> None:
    if untrained := {run_folder(out, plan): plan for plan in plans if not is_trained(out, plan)}:
        first = plans[0]
        gnn = _pretrained(out, first.config.gnn, first.seed, device) if first.config.uses_gnn else None
        models = [Transformer(p.config, p.world, p.seed, gnn).to(device) for p in untrained.values()]
        options = first.options
        train_together(models, first.recipe, list(untrained), snapshots=first.snapshots, compile=options.compile)
    for plan in plans:
        measure(plan, run_folder(out, plan), device)


def _jobs(plans: list[RunPlan], apart: bool = False) -> list[list[RunPlan]]:
    """Runs that share their batches and their GNN go to one worker, and share its passes.

    With `apart`, cross-attention, which costs as much as two of the others, gets a worker of its own.
    """
    jobs = defaultdict(list)
    for plan in plans:
        shared = (plan.world, plan.config.context, plan.recipe, plan.seed, plan.snapshots, plan.config.gnn)
        jobs[(shared, apart and plan.config.cross_attention) if plan.config.uses_gnn else plan.name].append(plan)
    return list(jobs.values())


def _share_trained(out: Path, plan: RunPlan) -> float:
    log = run_folder(out, plan) / LOG
    return pd.read_csv(log).step.max() / plan.recipe.steps if log.exists() else 0.0


def run_plans(
    plans: list[RunPlan], out: Path, measure: Measure, device: torch.device, workers: int, progress: bool
) -> dict[str, str]:
    """Train what is untrained, measure every run, and give the error of each that failed, by name."""
    if not plans:
        return {}
    jobs, errors = _jobs(plans, apart=1 < workers >= len(_jobs(plans))), {}
    waiting = list(jobs)
    layout = "{l_bar}{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}]"
    with tqdm(desc="train and measure", total=len(plans), disable=not progress, bar_format=layout, smoothing=0) as bar:

        def show_progress() -> None:
            # Training counts for most of a run, and measuring for the rest.
            under_way = sum(0.85 * _share_trained(out, plan) for job in waiting[:workers] for plan in job)
            bar.update(max(0, len(plans) - sum(map(len, waiting)) + under_way - bar.n))

        while jobs:
            ended, jobs = run_jobs(partial(_work, out, device, measure), jobs, workers, show_progress), []
            for job, error in ended:
                waiting.remove(job)
                if error is not None and len(job) > 1:
                    # Alone, each resumes where the group stopped, and only the faulty one fails again.
                    jobs += [[plan] for plan in job]
                    waiting += jobs[-len(job) :]
                elif error is not None:
                    errors[job[0].name] = f"{type(error).__name__}: {error}"
        show_progress()
    return errors
