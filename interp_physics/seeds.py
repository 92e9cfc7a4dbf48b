"""Independent random streams from one seed."""

import hashlib

import torch


def derive(seed: int, *labels: object) -> int:
    """A seed for the stream that `labels` name, unrelated to that of any other seed or label."""
    return int.from_bytes(hashlib.blake2b(repr((int(seed), *labels)).encode(), digest_size=7).digest())


def generator(seed: int, *labels: object, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, *labels))


def uniform(low: float, high: float, shape: tuple[int, ...], rng: torch.Generator) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float64).uniform_(low, high, generator=rng)


def derangement(count: int, rng: torch.Generator) -> torch.Tensor:
    """A random permutation that moves every index, so that no row is paired with itself."""
    cycle = torch.randperm(count, generator=rng)
    return torch.empty_like(cycle).index_copy(0, cycle, cycle.roll(1))
