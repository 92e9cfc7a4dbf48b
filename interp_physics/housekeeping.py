"""Settings of the allocator and the garbage collector, for the processes that are ours: commands and workers."""

import gc
import os

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def allocator_variables() -> dict[str, str]:
    """With these, a new process keeps the memory that it frees. A value that the user has set stands."""
    return {name: os.environ.get(name, str(2**30)) for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_")}


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, so that each pass has to fault its tensors in afresh.

    `benchmarks/run.py allocator` measures what stopping that gains. Other allocators ignore both lines.
    """
    # This process keeps blocks up to the largest, of at most 32 MiB, that it has freed. New ones read the variables.
    bytes(31 * 2**20)
    os.environ.update(allocator_variables())


def collect_garbage_seldom() -> None:
    """The libraries make a million objects that are never garbage, and Python would look through them over and over."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
