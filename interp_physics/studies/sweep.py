"""A grid of runs over worker processes, gathered into one tidy table."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.axes import Axes

from interp_physics import files
from interp_physics.models import checkpoint
from interp_physics.report.sweep_plot import plot_sweep
from interp_physics.studies.applicable import check_measures
from interp_physics.studies.measures import MEASURES
from interp_physics.studies.measuring import FORMAT_VERSION, measure_files
from interp_physics.studies.runner import is_finished, run_folder, run_plans
from interp_physics.studies.slurm import await_files, cluster
from interp_physics.studies.sweep_file import RunPlan, read_sweep
from interp_physics.studies.workers import Workers


@dataclass(frozen=True)
class Sweep:
    """What a sweep measured."""

    table: pd.DataFrame
    """A row for each run and metric, with a column for each setting. `at` is a step or a lag, if it has one."""
    runs: pd.DataFrame
    """A row for each run: its settings, its checkpoint's `folder`, and its `error` if it failed."""
    skipped: int
    """Runs that were finished already."""
    file: Path
    """Where the table is saved."""

    def plot(self, metric: str | None = None, *, x: str | None = None, ax: Axes | None = None, **fixed: Any) -> Axes:
        """Draw one metric, by default the table's first, as its mean over seeds with a 95% interval.

        It is drawn along `x`: by default its own steps or lags, or else the numeric setting with the most values.
        The other settings that vary each get a colour. With nothing to draw along, each gets a row.
        `fixed` keeps only the runs with these settings, as in `variant="baseline"`.
        """
        return plot_sweep(self.table, metric, x, ax, fixed)


def _version(out: Path, plans: list[RunPlan]) -> int:
    """A sweep that an earlier release finished stands as it is. Any other is measured by today's methods."""
    for version in range(FORMAT_VERSION, 0, -1):
        if all(is_finished(out, plan, version) for plan in plans):
            return version
    return FORMAT_VERSION


def _gather(out: Path, plans: list[RunPlan], errors: dict[str, str], version: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    def described(plan: RunPlan) -> dict[str, Any]:
        flat = {key: str(value) if isinstance(value, list) else value for key, value in plan.settings.items()}
        return {"run": plan.name, **flat}

    rows = [
        {**described(plan), "metric": metric, "at": at, "value": value}
        for plan in plans
        for path in measure_files(plan, run_folder(out, plan), version).values()
        if path.exists()
        for metric, at, value in pd.read_csv(path).itertuples(index=False)
    ]
    runs = pd.DataFrame([described(plan) for plan in plans])
    table = pd.DataFrame(rows, columns=[*runs.columns, "metric", "at", "value"])
    folders = [str(run_folder(out, plan)) for plan in plans]
    return table, runs.assign(folder=folders, error=[errors.get(plan.name, "") for plan in plans])


def sweep(
    file: str | Path,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    device: str | torch.device = "cpu",
    slurm: Mapping[str, Any] | None = None,
    progress: bool = False,
    **overrides: Any,
) -> Sweep:
    """Train and measure every run of a sweep file. Finished runs are skipped, and killed ones resume.

    `overrides` replace keys of the file in every run. The table is also saved in `out`, under the file's name;
    it is gathered afresh each time from the runs' own results, which are never overwritten.
    With `slurm`, a mapping of submitit's options that may be empty, the runs go to the cluster as a job array.
    """
    file = Path(file).expanduser()
    out = Path(out or Path("runs") / file.stem).expanduser()
    target = checkpoint.resolve_device(device, here=slurm is None)
    plans = read_sweep(file, overrides)
    pool = Workers.of(workers, target.type, None if slurm is None else cluster(out / "slurm", target.type, slurm))
    for plan in plans:
        check_measures(plan)
    files.claim(out, "sweep.json", '{"format_version": 1}\n')
    version = _version(out, plans)
    waiting = [plan for plan in plans if not is_finished(out, plan, version)]
    errors = run_plans(waiting, out.resolve(), MEASURES, target, pool, progress)
    if pool.cluster:
        await_files(lambda: all(is_finished(out, plan) for plan in waiting if plan.name not in errors))
    table, runs = _gather(out, plans, errors, version)
    saved = out / f"{file.stem}.csv"
    files.write_table(saved, table)
    return Sweep(table, runs, len(plans) - len(waiting), saved)
