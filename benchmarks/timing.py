"""Time and peak memory of a job in this process. Peak memory is read from Linux's /proc."""

import ctypes
import multiprocessing
import random
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple


class Timed(NamedTuple):
    seconds: float
    """The median."""
    gigabytes: float
    """The most that the whole process held, libraries included."""
    result: Any


def timed(job, repeats=3):
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    return Timed(statistics.median(times), peak, result)


def in_turns(jobs, rounds):
    """For short jobs that are to be told apart by a few percent: any drift of the machine then falls on all alike."""
    firsts = [timed(job, 1) for job in jobs]
    times = [[] for _ in jobs]
    order = random.Random(0)
    for _ in range(rounds):
        # A job is slower after one that has emptied the caches, so no job always follows the same one.
        for job, taken in order.sample(list(zip(jobs, times, strict=True)), len(jobs)):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return [first._replace(seconds=statistics.median(taken)) for first, taken in zip(firsts, times, strict=True)]


def in_a_fresh_process(job, *arguments):
    """One that holds neither the peers' libraries nor anything of earlier jobs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *arguments).result()


def row(job, peer, theirs, ours, agreement=""):
    times = {"peer s": theirs.seconds, "ours s": ours.seconds, "ratio": theirs.seconds / ours.seconds}
    return {
        "job": job,
        "peer": peer,
        **times,
        "peer GB": theirs.gigabytes,
        "ours GB": ours.gigabytes,
        "agreement": agreement,
    }
