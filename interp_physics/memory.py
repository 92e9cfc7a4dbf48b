"""Refuse work that cannot fit in memory before it starts."""

from functools import cache
from pathlib import Path

import psutil
import torch

from interp_physics.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def capacity(device: torch.device | str = "cpu") -> int:
    """The device's memory in bytes; for the CPU, no more than a container allows."""
    if torch.device(device).type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    total = psutil.virtual_memory().total
    return total if limit == "max" else min(total, int(limit))


def require(size: float, work: str, device: torch.device | str = "cpu") -> None:
    most = capacity(device)
    if size > most:
        raise InputError(f"{work} needs about {size / 1e9:,.1f} GB, and the {device} has {most / 1e9:,.1f} GB.")
