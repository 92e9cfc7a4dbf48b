"""Run jobs in worker processes, so that a job which fails or crashes costs only itself."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import loky

from interp_physics.errors import InputError

Job = TypeVar("Job")

# One thread each; and glibc keeps freed memory, instead of faulting every large tensor in afresh.
_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"], "1"),
    **dict.fromkeys(["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"], str(2**30)),
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**33),
}


def _die_with_parent(parent: int) -> None:
    """An orphan would keep its run's folder locked against the sweep that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def worker_count(workers: int | None) -> int:
    """By default, one for each core that this process may use."""
    if workers is not None and workers < 1:
        raise InputError(f"At least 1 worker is needed, got {workers}.")
    return workers or loky.cpu_count()


def new_worker() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(1, initializer=_die_with_parent, initargs=(os.getpid(),), env=_ENVIRONMENT)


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
    function: Callable[[Job], None], jobs: Sequence[Job], workers: int, tick: Callable[[], None]
) -> Iterator[tuple[Job, BaseException | None]]:
    """Each job as it ends, with its error if it had one. `tick` is called about once a second."""
    idle: queue.Queue[loky.ProcessPoolExecutor] = queue.Queue()
    started = [new_worker() for _ in range(min(workers, len(jobs)))]
    for worker in started:
        idle.put(worker)

    def attempt(job: Job) -> tuple[Job, BaseException | None]:
        worker = idle.get()
        error = worker.submit(function, job).exception()
        if isinstance(error, loky.BrokenProcessPool):
            started.append(worker := new_worker())
        idle.put(worker)
        return job, error

    threads = ThreadPoolExecutor(workers)
    running = {threads.submit(attempt, job) for job in jobs}
    try:
        while running:
            ended, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in ended)
            tick()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in started:
            worker.shutdown(kill_workers=bool(running))
