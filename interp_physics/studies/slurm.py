"""Send jobs to Slurm through submitit. A job that is pre-empted or out of time is queued again, and resumes."""

import itertools
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import submitit
import torch

from interp_physics.errors import InputError, RunFailed
from interp_physics.studies.slurm_options import for_submitit

Job = TypeVar("Job")
_MOST_TIMEOUTS, _SECONDS_BETWEEN_QUERIES = 100, 20


@dataclass(frozen=True)
class _Resumable:
    function: Callable[[Any], None]

    def __call__(self, job: Any) -> None:
        # Not every cluster confines a job to its cores, and torch would take all of the node's.
        torch.set_num_threads(int(os.environ.get("SLURM_CPUS_PER_TASK", 1)))
        self.function(job)

    def checkpoint(self, job: Any) -> submitit.helpers.DelayedSubmission:
        """A run saves its own state as it goes, so to resume is to ask for the same job again."""
        return submitit.helpers.DelayedSubmission(self, job)


def _left_the_queue(tasks: list[submitit.Job]) -> list[submitit.Job]:
    """submitit would ask sacct, which knows nothing on a cluster without accounting."""
    queue = subprocess.run(["squeue", "--me", "--all", "--array", "-h", "-o", "%i"], capture_output=True, text=True)
    listed = set(queue.stdout.split())
    return [] if queue.returncode else [task for task in tasks if task.job_id not in listed]


@dataclass(frozen=True)
class Cluster:
    executor: submitit.SlurmExecutor

    def run(
        self, function: Callable[[Job], None], jobs: Sequence[Job], at_once: int, tick: Callable[[], None]
    ) -> Iterator[tuple[Job, BaseException | None]]:
        """As `run_jobs`. If it is interrupted, the jobs that are left are cancelled."""
        self.executor.update_parameters(array_parallelism=at_once)
        try:
            running = dict(zip(self.executor.map_array(_Resumable(function), jobs), jobs, strict=True))
        except submitit.core.utils.FailedJobError as error:
            raise RunFailed(f"Slurm refused the jobs: {error}") from None
        try:
            seconds = itertools.count(1)
            while running:
                time.sleep(1)
                lost = _left_the_queue(list(running)) if next(seconds) % _SECONDS_BETWEEN_QUERIES == 0 else []
                for task in list(running):
                    if task.paths.result_pickle.exists():
                        yield running.pop(task), task.exception()
                    elif task in lost:
                        yield running.pop(task), RunFailed(f"Slurm ended job {task.job_id}. See {task.paths.stderr}.")
                tick()
        finally:
            for task in running:
                task.cancel(check=False)


def cluster(logs: Path, device: str, options: Mapping[str, Any]) -> Cluster:
    """By default a job gets one core and an hour at a time, and a GPU if the device is one."""
    if not (shutil.which("sbatch") and shutil.which("squeue")):
        raise InputError("Slurm's sbatch and squeue are not on the PATH. Run this on a cluster's login node.")
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    usual = {"job_name": "interp-physics", "time": 60, "cpus_per_task": 1} | (
        {"gpus_per_node": 1} if device == "cuda" else {}
    )
    try:
        executor.update_parameters(**usual | for_submitit(options))
    except (ValueError, NameError) as error:
        raise InputError(f"Slurm options: {error}") from None
    return Cluster(executor)
