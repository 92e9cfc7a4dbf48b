"""A recording's time step, from a clock that may be rounded, jitter or skip."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from interp_physics.data.recordings import Array, Indices
from interp_physics.errors import InputError

_WANDER = 0.18
"""The most that steps may vary, as a share of the usual one, if their errors add up. A clock whose errors do not add
up, as with rounding, may vary by `_JITTER`."""
_JITTER = 0.27
_SPANS = (8, 32, 128)
_OTHER_RATE, _FEWEST_FOR_A_RATE = 0.03, 20
_EXACT = 1e-4


@dataclass(frozen=True)
class Beat:
    step: float
    advances: Indices
    """From each row to the next: 1 for a usual step, more past dropped frames, and 0 for one that is far too short."""
    jitter: float
    """The root mean square error of the usual steps, as a share of one."""


def runs(breaks: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """The first row and the length of each run, given where one ends between a row and the next."""
    firsts = np.append(0, np.flatnonzero(breaks) + 1)
    return firsts, np.diff(firsts, append=len(breaks) + 1)


def _first_guess(gaps: Array) -> float:
    """The median, unless so many frames were dropped that it spans two."""
    low, middle = np.quantile(gaps[:: max(1, len(gaps) // 100_003)], [0.1, 0.5], method="lower")
    return float(low if low < 0.55 * middle else middle)


def _fitted_step(gaps: Array, usual: NDArray[np.bool_]) -> float:
    """The slope of the times by least squares, within runs of usual steps. Rounding moves it less than a mean."""
    firsts, lengths = runs(~usual)
    after = (np.arange(len(gaps) + 1) - firsts.repeat(lengths))[1:]
    weights = after * (lengths.repeat(lengths)[1:] - after).astype(np.float64)
    return float(weights @ np.where(usual, gaps, 0) / weights.sum())


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(values @ values / max(1, len(values))))


def _is_uneven(errors: Array, others: Array) -> bool:
    """From the usual steps' errors, and the lengths of the other steps, in usual steps."""
    if _root_mean_square(errors) > _JITTER:
        return True
    if len(others) > len(errors) / 4 and _root_mean_square(others - others.round()) > _WANDER:
        return True
    sums = {span: errors[: len(errors) // span * span].reshape(-1, span).sum(1) for span in _SPANS}
    return any(_root_mean_square(values) > _WANDER * span**0.5 for span, values in sums.items())


def _at_another_rate(ratios: Array, usual: NDArray[np.bool_], recording: Indices) -> int | None:
    """A recording whose own step is not the others'."""
    steps = np.bincount(recording)
    counts = np.bincount(recording, usual)
    errors = np.bincount(recording, np.where(usual, ratios - 1, 0))
    differs = (steps >= _FEWEST_FOR_A_RATE) & ((np.abs(errors) > _OTHER_RATE * counts + 1) | (counts == 0))
    return int(differs.argmax()) if differs.any() else None


def beat(times: Array, recording: Indices, name: str, place: Callable[[int], str], if_repeated: str) -> Beat:
    """The rows are in order, by recording and then by time, and some recording has two."""
    within = np.flatnonzero(np.diff(recording) == 0)
    every_gap = np.diff(times)
    gaps = every_gap[within]
    if not gaps.all():
        row = int(within[gaps.argmin()])
        raise InputError(
            f"Repeated time: {place(row)} and {place(row + 1)} have the same {name} in one recording. {if_repeated}"
        )
    step = _first_guess(gaps)
    for _ in range(2):
        usual = np.abs(gaps - step) < 0.499 * step
        step = float(gaps.mean(where=usual))
    advances = np.ones(len(every_gap), np.int64)
    others = gaps[~usual] / step
    advances[within[~usual]] = np.where(others < 1, 0, others.round().clip(2, 1e9))
    errors = gaps[usual] / step - 1
    jitter = _root_mean_square(errors)
    if jitter < _EXACT and not len(others):
        return Beat(step, advances, 0.0)

    odd = _at_another_rate(gaps / step, usual, recording[within])
    if odd is not None:
        own = recording[within] == odd
        raise InputError(
            f"The recording at {place(int(within[own][0]))} has steps of {np.median(gaps[own]):g} in {name}, and "
            f"others have {step:g}. Read recordings of one rate at a time."
        )
    if _is_uneven(errors, others):
        low, high = np.quantile(gaps, [0.1, 0.9])
        raise InputError(
            f"The steps of {name} are uneven: they run from {low:g} to {high:g}, and a model needs one dt. Interpolate "
            "the recording onto even times (`np.interp`), or name another clock with time= (--time)."
        )
    is_usual = np.zeros(len(every_gap), bool)
    is_usual[within[usual]] = True
    return Beat(_fitted_step(every_gap, is_usual), advances, jitter if jitter > _EXACT else 0.0)
