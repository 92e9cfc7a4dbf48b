"""Send jobs to Slurm through submitit. A job that is pre-empted or out of time is queued again, and resumes."""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import submitit

from interp_physics.errors import InputError, RunFailed

Job = TypeVar("Job")
_MOST_TIMEOUTS = 100


@dataclass(frozen=True)
class _Resumable:
    function: Callable[[Any], None]

    def __call__(self, job: Any) -> None:
        self.function(job)

    def checkpoint(self, job: Any) -> submitit.helpers.DelayedSubmission:
        """A run saves its own state as it goes, so to resume is to ask for the same job again."""
        return submitit.helpers.DelayedSubmission(self, job)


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
            while running:
                time.sleep(1)
                for ended in [task for task in running if task.done()]:
                    yield running.pop(ended), ended.exception()
                tick()
        finally:
            for task in running:
                task.cancel(check=False)


def cluster(logs: Path, device: str, options: Mapping[str, Any]) -> Cluster:
    """By default a job gets one core and an hour at a time, and a GPU if the device is one."""
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("Slurm's sbatch and srun are not on the PATH. Run this on a cluster's login node.")
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    usual = {"job_name": "interp-physics", "time": 60, "cpus_per_task": 1} | (
        {"gpus_per_node": 1} if device == "cuda" else {}
    )
    try:
        executor.update_parameters(**usual | dict(options))
    except (ValueError, NameError) as error:
        raise InputError(f"Slurm options: {error}") from None
    return Cluster(executor)
