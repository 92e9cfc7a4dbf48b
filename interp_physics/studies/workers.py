"""Run jobs on workers, so that a job which fails costs only itself: in processes, on a GPU's streams, or on Slurm."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import loky

from interp_physics import housekeeping, interrupts
from interp_physics.errors import InputError

if TYPE_CHECKING:
    from interp_physics.studies.slurm import Cluster

Job = TypeVar("Job")
_STREAMS = 8
_SLURM_JOBS = 256

# One thread each.
_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"], "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**33),
}


def _die_with_parent(parent: int) -> None:
    """An orphan would keep its run's folder locked against the sweep that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start(parent: int) -> None:
    housekeeping.collect_garbage_seldom()
    _die_with_parent(parent)


@dataclass(frozen=True)
class Workers:
    count: int
    threads: bool = False
    """Processes would take turns on a GPU, where threads with a stream each overlap."""
    cluster: "Cluster | None" = None

    @classmethod
    def of(cls, count: int | None, device: str, cluster: "Cluster | None" = None) -> "Workers":
        """By default: a process for each core that this one may use, 8 threads for a GPU, or 256 jobs on Slurm."""
        if count is not None and count < 1:
            raise InputError(f"At least 1 worker is needed, got {count}.")
        if cluster is None and device == "cuda":
            return cls(count or _STREAMS, threads=True)
        if cluster is None:
            return cls(count or loky.cpu_count())
        if count and cluster.at_once and count != cluster.at_once:
            raise InputError(
                f"{count} workers and array_parallelism={cluster.at_once} both cap the jobs that run at once. Give one."
            )
        return cls(count or cluster.at_once or _SLURM_JOBS, cluster=cluster)


def new_worker() -> loky.ProcessPoolExecutor:
    environment = _ENVIRONMENT | housekeeping.allocator_variables()
    return loky.ProcessPoolExecutor(1, initializer=_start, initargs=(os.getpid(),), env=environment)


@contextmanager
def leaving_a_core() -> Iterator[None]:
    """Beside a busy worker, torch's threads would spend their time waiting for each other."""
    import torch  # a worker that needs no torch imports this module too

    before = torch.get_num_threads()
    torch.set_num_threads(max(1, before - 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run_jobs(
    function: Callable[[Job], None], jobs: Sequence[Job], workers: Workers, tick: Callable[[], None]
) -> Iterator[tuple[Job, BaseException | None]]:
    """Each job as it ends, with its error if it had one. `tick` is called about once a second."""
    if workers.cluster:
        yield from workers.cluster.run(function, jobs, workers.count, tick)
        return
    idle: queue.Queue[loky.ProcessPoolExecutor] = queue.Queue()
    started = [] if workers.threads else [new_worker() for _ in range(min(workers.count, len(jobs)))]
    for worker in started:
        idle.put(worker)

    def in_a_process(job: Job) -> None:
        worker = idle.get()
        error = worker.submit(function, job).exception()
        if isinstance(error, loky.BrokenProcessPool):
            worker = new_worker()
            started.append(worker)
        idle.put(worker)
        if error is not None:
            raise error

    stop = threading.Event()
    threads = ThreadPoolExecutor(workers.count, initializer=interrupts.follow, initargs=(stop,))
    submitted = {threads.submit(function if workers.threads else in_a_process, job): job for job in jobs}
    running = set(submitted)
    try:
        while running:
            ended, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
            yield from ((submitted[future], future.exception()) for future in ended)
            tick()
    finally:
        stop.set()
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in started:
            worker.shutdown(kill_workers=bool(running))
