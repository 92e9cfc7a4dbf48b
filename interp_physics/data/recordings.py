"""What every reader gives: recordings as they were made, before they are cut into windows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_physics.data.names import listed
from interp_physics.errors import InputError
from interp_physics.worlds.core import FEWEST_STEPS, MOST_STEPS

Array = NDArray[np.float64]
Indices = NDArray[np.signedinteger]


def as_names(given: str | Sequence[str] | None) -> list[str]:
    if given is None:
        return []
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"Columns are given by their names, got {given!r}.")
    return names


def as_positive(name: str, given: Any) -> float | None:
    """A number, or an array of just one, as files of arrays hold them."""
    if given is None:
        return None
    array = np.asarray(given)
    if array.size != 1 or array.dtype.kind not in "fiu" or not 0 < array.item() < math.inf:
        raise InputError(f"{name} must be one positive number, got {given!r}.")
    return float(array.item())


@dataclass(frozen=True)
class Options:
    """Those of `read_trajectories`."""

    coordinates: list[str]
    inputs: list[str]
    angles: list[str]
    jumps: list[str]
    id: list[str] = field(default_factory=list)
    time: str | None = None
    dt: float | None = None
    rate: float | None = None
    steps: int | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        steps = self.steps
        if steps is not None and not (isinstance(steps, Integral) and FEWEST_STEPS <= int(steps) <= MOST_STEPS):
            raise InputError(f"A window has {FEWEST_STEPS} to {MOST_STEPS:,} steps, got {steps!r}.")
        if not isinstance(self.time, str | None):
            raise InputError(f"time must be the name of one column, got {self.time!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', got {self.decimal!r}.")
        if self.day_first not in (None, True, False):
            raise InputError(f"day_first must be True or False, got {self.day_first!r}.")


@dataclass(frozen=True)
class Clock:
    name: str
    times: Array
    counts_frames: bool = False


@dataclass(frozen=True)
class Recordings:
    """A row for each recording and time, in any order. NaN stands for a missing value."""

    columns: dict[str, Array]
    coordinates: list[str]
    inputs: list[str]
    recording: Indices
    """Each row's, counted from 0. A row that belongs to none has −1."""
    clock: Clock | None
    """Without one, a recording's rows are consecutive steps."""
    place: Callable[[int], str]
    """Where a row is in the user's data, for a message."""
    remarks: list[str] = field(default_factory=list)
    """How the data were understood."""
    left_out: list[str] = field(default_factory=list)
    if_repeated: str = ""
    """What to do if a recording has one time twice."""
    step: float | None = None
    """The time between consecutive rows, where the data say it outright."""


def no_coordinates(names: Sequence[str]) -> InputError:
    return InputError(
        f"Name the coordinates to predict, each once. There are: {listed(names)}. Give coordinates= (--coordinates)."
    )
