"""From what a module returns to a forecast: points, logits over bins, or a torch distribution."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.forecasts import Binned, Bins, Forecast, Penalty, Points, squared
from interp_physics.models.taps import parts_of

Path = tuple[Any, ...]
"""The keys that lead to a part of nested tuples, mappings and dataclasses."""
_PREDICTION = re.compile(r"pred|forecast|next|^pos|logits|mean|^(mu|loc|y|y_hat|out|outputs?)$")


class WrongOutput(InputError):
    """The module ran, and gave nothing that has the shape of a forecast."""


class Distributed(Forecast):
    """A torch distribution. Its loss is the negative log-likelihood of a coordinate."""

    def __init__(self, distribution: Distribution, shape: tuple[int, int, int], like: Tensor) -> None:
        try:
            super().__init__(distribution.mean.reshape(shape).to(like))
        except NotImplementedError:
            kind = type(distribution).__name__
            raise InputError(f"A {kind} has no mean to score. Give `output=`, to make a point of it.") from None
        self.distribution = distribution

    def loss(self, truth: Points, penalty: Penalty = squared) -> Tensor:
        return -self.log_prob(truth) / truth.shape[-1]

    def log_prob(self, truth: Points) -> Tensor:
        own_shape = self.distribution.batch_shape + self.distribution.event_shape
        densities = self.distribution.log_prob(truth.to(self.mean).reshape(own_shape))
        return densities.reshape(*truth.shape[:2], -1).sum(-1)

    def sample(self, rng: torch.Generator) -> Points:
        seed = int(torch.randint(2**62, (), generator=rng))
        with seeds.isolated(seed, self.mean.device):
            return self.distribution.sample().reshape(self.mean.shape)


class Picked(Forecast):
    """Some positions of a forecast of any kind."""

    def __init__(self, whole: Forecast, positions: list[int]) -> None:
        super().__init__(whole.mean[:, positions])
        self.whole = whole
        self.positions = positions

    def _padded(self, truth: Points) -> Points:
        padded = self.whole.mean.detach().to(truth.dtype, copy=True)
        padded[:, self.positions] = truth
        return padded

    def loss(self, truth: Points, penalty: Penalty = squared) -> Tensor:
        return self.whole.loss(self._padded(truth), penalty)[:, self.positions]

    def log_prob(self, truth: Points) -> Tensor:
        return self.whole.log_prob(self._padded(truth))[:, self.positions]

    def sample(self, rng: torch.Generator) -> Points:
        return self.whole.sample(rng)[:, self.positions]


def _steps(shape: tuple[int, ...], rows: int, each: tuple[int, ...]) -> int | None:
    """How many steps a shape holds, of which each has the shape `each`. None if it has another form.

    A module that ends in `squeeze` drops the axis of a lone trajectory, step or coordinate.
    """
    if rows == 1 and shape[:1] != (1,):
        shape = (1, *shape)
    if shape[:1] != (rows,):
        return None
    if shape[1:] == each or (each == (1,) and len(shape) == 1):
        return 1
    if shape[2:] == each or (each == (1,) and len(shape) == 2):
        return shape[1]
    return None


def _binned(logits: Tensor, bins: Bins, rows: int, width: int) -> Binned | None:
    steps = _steps(logits.shape, rows, (width, bins.count)) or _steps(logits.shape, rows, (width * bins.count,))
    if steps is None:
        return None
    low, high = (torch.as_tensor(edge).to(logits).expand(width) for edge in (bins.low, bins.high))
    return Binned(logits.reshape(rows, steps, width, bins.count), replace(bins, low=low, high=high))


def as_forecast(value: Any, like: Tensor, width: int, bins: Bins | None) -> Forecast | None:
    """With the axes [trajectory, step, coordinate], and the rows and precision of `like`. None if it is no forecast."""
    rows = len(like)
    if isinstance(value, Forecast):
        return value if value.mean.ndim == 3 and _steps(value.mean.shape, rows, (width,)) else None
    if isinstance(value, Categorical):
        return None if bins is None else _binned(value.logits.to(like), bins, rows, width)
    if isinstance(value, Distribution):
        steps = _steps(value.batch_shape + value.event_shape, rows, (width,))
        return Distributed(value, (rows, steps, width), like) if steps else None
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return None
    if bins is not None:
        return _binned(value.to(like), bins, rows, width)
    steps = _steps(value.shape, rows, (width,))
    return Forecast(value.to(like).reshape(rows, steps, width)) if steps else None


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    parts = parts_of(value)
    if not parts:
        yield path, value
    for key, part in parts.items():
        yield from _leaves(part, (*path, key))


def _described(value: Any) -> str:
    return str(tuple(value.shape)) if isinstance(value, Tensor) else f"a {type(value).__name__}"


def find_forecast(returned: Any, x: Tensor, width: int, bins: Bins | None) -> Path:
    """Where the forecast lies in what a module returned for `x`. Of several in a plain tuple, it is the first."""
    leaves = dict(_leaves(returned))
    fitting = [path for path, value in leaves.items() if as_forecast(value, x, width, bins) is not None]
    if not fitting:
        raise WrongOutput(
            f"For inputs of shape {tuple(x.shape)}, the module must give the next positions after every step, "
            f"{(*x.shape[:2], width)}, or after the last, {(len(x), width)}; it gave "
            f"{', '.join(map(_described, leaves.values()))}. Logits need `bins=` of their size, and any other form "
            "needs `output=`."
        )
    if len(fitting) == 1 or all(isinstance(key, int) for key in fitting[0]):
        return fitting[0]
    named = [path for path in fitting if _PREDICTION.search(str(path[-1]).lower())]
    if len(named) != 1:
        names = ", ".join(".".join(map(str, path)) for path in fitting)
        raise InputError(f"Several of the module's outputs could be its prediction: {names}. Pick one with `output=`.")
    return named[0]


def part_at(returned: Any, path: Path) -> Any:
    for key in path:
        returned = parts_of(returned)[key]
    return returned
