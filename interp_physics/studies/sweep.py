"""A grid of runs over worker processes, gathered into one tidy table."""

import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from filelock import FileLock
from tqdm.auto import tqdm

from interp_physics import files
from interp_physics.errors import InputError, unknown
from interp_physics.models import checkpoint
from interp_physics.models.config import GraphConfig
from interp_physics.models.transformer import Transformer
from interp_physics.studies.measures import MEASURES, measure
from interp_physics.studies.sweep_file import RunPlan, read_sweep
from interp_physics.studies.workers import run_jobs
from interp_physics.training.loop import train_together

if TYPE_CHECKING:
    from interp_physics.models.gnn import GraphNetwork


@dataclass(frozen=True)
class Sweep:
    table: pd.DataFrame
    """A row for each run and metric, with a column for each setting. `at` is a step or a lag, if it has one."""
    runs: pd.DataFrame
    """A row for each run: its settings, its folder's name, and its error if it failed."""
    skipped: int
    """Runs that were finished already."""
    folder: Path
    """Where the runs' folders are."""


def _measure_file(out: Path, plan: RunPlan, name: str) -> Path:
    return out / "runs" / plan.name / "measures" / f"{name}-{plan.options.test_trajectories}.csv"


def _is_trained(out: Path, plan: RunPlan) -> bool:
    return (out / "runs" / plan.name / checkpoint.CONFIG).exists()


def _is_finished(out: Path, plan: RunPlan) -> bool:
    return _is_trained(out, plan) and all(_measure_file(out, plan, m).exists() for m in plan.options.measures)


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


def _work(out: Path, device: torch.device, plans: list[RunPlan]) -> None:
    untrained = {plan.name: plan for plan in plans if not _is_trained(out, plan)}
    if untrained:
        first = plans[0]
        gnn = _pretrained(out, first.config.gnn, first.seed, device) if first.config.uses_gnn else None
        models = [Transformer(p.config, p.world, p.seed, gnn).to(device) for p in untrained.values()]
        folders = [out / "runs" / name for name in untrained]
        train_together(models, first.recipe, folders, snapshots=first.snapshots, compile=first.options.compile)
    for plan in plans:
        for name in plan.options.measures:
            if not (path := _measure_file(out, plan, name)).exists():
                files.write_table(path, measure(name, path.parents[1], device, plan.options.test_trajectories))


def _jobs(plans: list[RunPlan]) -> list[list[RunPlan]]:
    """Runs that share their batches and their GNN go to one worker, and share its passes."""
    jobs = defaultdict(list)
    for plan in plans:
        shared = (plan.world, plan.config.context, plan.recipe, plan.seed, plan.snapshots, plan.config.gnn)
        jobs[shared if plan.config.uses_gnn else plan.name].append(plan)
    return list(jobs.values())


def _gather(out: Path, plans: list[RunPlan], errors: dict[str, str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    def described(plan: RunPlan) -> dict[str, Any]:
        flat = {key: str(value) if isinstance(value, list) else value for key, value in plan.settings.items()}
        return {"run": plan.name, **flat}

    rows = [
        {**described(plan), "metric": metric, "at": at, "value": value}
        for plan in plans
        for name in plan.options.measures
        if (path := _measure_file(out, plan, name)).exists()
        for metric, at, value in pd.read_csv(path).itertuples(index=False)
    ]
    runs = pd.DataFrame([described(plan) for plan in plans])
    table = pd.DataFrame(rows, columns=[*runs.columns, "metric", "at", "value"])
    return table, runs.assign(error=[errors.get(plan.name, "") for plan in plans])


def sweep(
    file: str | Path,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    device: str | torch.device = "cpu",
    progress: bool = False,
    **overrides: Any,
) -> Sweep:
    """Train and measure every run of a sweep file. Finished runs are skipped, and killed ones resume.

    `overrides` replace keys of the file in every run. The table is also saved in `out`, under the file's name.
    """
    file, target = Path(file), checkpoint.resolve_device(device)
    plans, out = read_sweep(file, overrides), Path(out or Path("runs") / file.stem)
    for name in {name for plan in plans for name in plan.options.measures} - MEASURES.keys():
        raise unknown("measure", name, MEASURES)
    if workers is not None and workers < 1:
        raise InputError(f"A sweep needs at least 1 worker, got {workers}.")
    files.claim(out, "sweep.json", '{"format_version": 1}\n')

    waiting = [plan for plan in plans if not _is_finished(out, plan)]
    jobs, errors = _jobs(waiting), {}
    with tqdm(desc=file.stem, total=len(plans), initial=len(plans) - len(waiting), disable=not progress) as bar:
        while jobs:
            ended, jobs = run_jobs(partial(_work, out, target), jobs, workers or os.cpu_count() or 1), []
            for job, error in ended:
                if error is not None and len(job) > 1:
                    # Alone, each resumes where the group stopped, and only the faulty one fails again.
                    jobs += [[plan] for plan in job]
                    continue
                if error is not None:
                    errors[job[0].name] = f"{type(error).__name__}: {error}"
                bar.update(len(job))
    table, runs = _gather(out, plans, errors)
    files.write_table(out / f"{file.stem}.csv", table)
    return Sweep(table, runs, len(plans) - len(waiting), out / "runs")
