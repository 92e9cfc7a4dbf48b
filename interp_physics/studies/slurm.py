"""Send jobs to Slurm through submitit. A job that is pre-empted or out of time is queued again, and resumes."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import submitit
import torch

from interp_physics.errors import InputError, RunFailed
from interp_physics.studies.slurm_options import for_submitit

Job = TypeVar("Job")
_MOST_TIMEOUTS = 100
_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_BETWEEN_QUERIES = 20
_SECONDS_FOR_FILES = 65
"""NFS may go on saying that a file is absent for 60 seconds after another machine has written it."""
# Without srun, Slurm's warning of the time limit can reach only the job's shell, which has to pass it on.
_FORWARD = """forward() { "$@" & trap 'kill -USR2 $!' USR2; while kill -0 $! 2> /dev/null; do wait $!; done; }"""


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


def _ask(*command: str) -> str | None:
    answer = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    return None if answer.returncode else answer.stdout


def _left_the_queue(tasks: list[submitit.Job]) -> list[submitit.Job]:
    """submitit would ask sacct, which knows nothing on a cluster without accounting."""
    queue = _ask("squeue", "--me", "--all", "--array", "-h", "-o", "%i")
    if queue is None:
        return []
    listed = set(queue.split())
    return [task for task in tasks if task.job_id not in listed]


def _largest_array() -> int:
    """A cluster that allows no arrays gets single jobs."""
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", _ask("scontrol", "show", "config") or "")
    return max(1, min(map(int, limits), default=1001))


def await_files(present: Callable[[], bool]) -> None:
    """Give what the nodes wrote the time to show on this machine."""
    deadline = time.monotonic() + _SECONDS_FOR_FILES
    while not present() and time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_LOOKS)


class _Watch:
    """The jobs that Slurm has been given, and has not been seen to end."""

    def __init__(self) -> None:
        self.jobs: dict[submitit.Job, Any] = {}
        self._given_up_at: dict[submitit.Job, float] = {}
        self._queried_at = time.monotonic()

    def _query(self) -> None:
        self._queried_at = time.monotonic()
        deadline = self._queried_at + _SECONDS_FOR_FILES
        gone = _left_the_queue(list(self.jobs))
        self._given_up_at = {task: self._given_up_at.get(task, deadline) for task in gone}
        for folder in {task.paths.folder for task in gone}:
            # As submitit does: a change to a folder makes NFS list it afresh.
            with suppress(PermissionError):
                folder.chmod(folder.stat().st_mode)

    def ended(self) -> Iterator[tuple[Any, BaseException | None]]:
        if time.monotonic() > self._queried_at + _SECONDS_BETWEEN_QUERIES:
            self._query()
        for task in list(self.jobs):
            if task.paths.result_pickle.exists():
                yield self.jobs.pop(task), task.exception()
            elif task in self._given_up_at and time.monotonic() > self._given_up_at[task]:
                yield self.jobs.pop(task), RunFailed(f"Slurm ended job {task.job_id}. See {task.paths.stderr}.")


@dataclass(frozen=True)
class Cluster:
    executor: submitit.SlurmExecutor
    at_once: int | None
    """The most jobs to run at once, if the options say."""

    def run(
        self, function: Callable[[Job], None], jobs: Sequence[Job], at_once: int, tick: Callable[[], None]
    ) -> Iterator[tuple[Job, BaseException | None]]:
        """As `run_jobs`. If it is interrupted, the jobs that are left are cancelled."""
        self.executor.update_parameters(array_parallelism=at_once)
        largest = _largest_array()
        waiting = list(jobs)
        watch = _Watch()
        try:
            while waiting or watch.jobs:
                # Slurm caps each array on its own, so one that joins others takes only the places that are free.
                room = min(largest, at_once - len(watch.jobs)) if watch.jobs else largest
                if waiting and room > 0:
                    watch.jobs |= self._submit(function, waiting[:room])
                    del waiting[:room]
                    continue
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                yield from watch.ended()
                tick()
        finally:
            if watch.jobs:
                _ask("scancel", *(task.job_id for task in watch.jobs))

    def _submit(self, function: Callable[[Job], None], jobs: list[Job]) -> dict[submitit.Job, Job]:
        try:
            return dict(zip(self.executor.map_array(_Resumable(function), jobs), jobs, strict=True))
        except submitit.core.utils.FailedJobError as error:
            raise RunFailed(f"Slurm refused the jobs: {error}") from None


def cluster(logs: Path, device: str, options: Mapping[str, Any]) -> Cluster:
    """By default a job gets one core and an hour at a time, and a GPU if the device is one."""
    asked = for_submitit(options)
    if not all(map(shutil.which, ["sbatch", "squeue", "scontrol", "scancel", "srun"])):
        raise InputError("Slurm's commands, such as sbatch, are not on the PATH. Run this on a cluster's login node.")
    settings: dict[str, Any] = {"job_name": "interp-physics", "time": 60, "signal_delay_s": 90}
    # Slurm refuses two ways of asking for one thing.
    if "cpus_per_gpu" not in asked:
        settings["cpus_per_task"] = 1
    if device == "cuda" and not {"gpus_per_task", "num_gpus"} & asked.keys() and "gpu" not in str(asked.get("gres")):
        settings["gpus_per_node"] = 1
    settings |= asked
    python = shlex.quote(sys.executable)
    if settings.get("use_srun") is False:
        python = f"forward {python}"
        settings["setup"] = [*(settings.get("setup") or []), _FORWARD]
        warning = {"signal": f"B:USR2@{settings['signal_delay_s']}"}
        settings["additional_parameters"] = warning | (settings.get("additional_parameters") or {})
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS, python=python)
    try:
        executor.update_parameters(**settings)
    except (ValueError, NameError) as error:
        raise InputError(f"Slurm options: {error}") from None
    return Cluster(executor, asked.get("array_parallelism"))
