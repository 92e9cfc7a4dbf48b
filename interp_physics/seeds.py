"""Independent random streams from one seed."""

import hashlib
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GLOBAL_STREAM = threading.RLock()


def derive(seed: int, *labels: object) -> int:
    """A seed for the stream that `labels` name, unrelated to that of any other seed or label."""
    return int.from_bytes(hashlib.blake2b(repr((int(seed), *labels)).encode(), digest_size=7).digest())


def generator(seed: int, *labels: object, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, *labels))


@contextmanager
def isolated(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global stream, from which layers draw their first weights, and give it back as it was.

    A GPU has a stream of its own, which is seeded too if it is the `device`.
    """
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _GLOBAL_STREAM, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def uniform(low: float, high: float, shape: tuple[int, ...], rng: torch.Generator) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float64).uniform_(low, high, generator=rng)


def signs(count: int, rng: torch.Generator) -> torch.Tensor:
    return torch.randint(2, (count,), generator=rng).double() * 2 - 1


def vectors(lengths: torch.Tensor, rng: torch.Generator) -> torch.Tensor:
    """Vectors of these lengths in the plane, in random directions."""
    return torch.view_as_real(torch.polar(lengths, uniform(0, 2 * math.pi, lengths.shape, rng)))


def derangement(count: int, rng: torch.Generator) -> torch.Tensor:
    """A random permutation that moves every index, so that no row is paired with itself."""
    cycle = torch.randperm(count, generator=rng)
    return torch.empty_like(cycle).index_copy(0, cycle, cycle.roll(1))
