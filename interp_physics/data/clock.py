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
_OTHER_RATE = 0.03
_FEWEST_FOR_A_RATE = 20
_EXACT = 1e-4
_FITTED = 200_000
"""More steps than this would not make dt any better."""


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
    low, middle = np.quantile(gaps, [0.1, 0.5], method="lower")
    return float(low if low < 0.55 * middle else middle)


def _fitted_step(gaps: Array, usual: NDArray[np.bool_]) -> float:
    """The slope of the times by least squares, within runs of usual steps. Rounding moves it less than a mean."""
    part = slice(usual.argmax(), usual.argmax() + _FITTED)
    firsts, lengths = runs(~usual[part])
    after = (np.arange(lengths.sum()) - firsts.repeat(lengths))[1:]
    weights = after * (lengths.repeat(lengths)[1:] - after).astype(np.float64)
    return float(weights @ gaps[part] / weights.sum())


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


def _at_another_rate(errors: Array, unusual: Indices, is_new: NDArray[np.bool_]) -> slice | None:
    """The steps of a recording whose own rate is not the others'."""
    firsts, lengths = runs(is_new)
    counts = lengths - 1 - np.bincount(firsts.searchsorted(unusual, "right") - 1, minlength=len(firsts))
    drifts = np.add.reduceat(errors, firsts[firsts < len(errors)])
    for recording in np.flatnonzero(lengths > _FEWEST_FOR_A_RATE):
        if not counts[recording] or abs(drifts[recording]) > _OTHER_RATE * counts[recording] + 1:
            return slice(firsts[recording], firsts[recording] + lengths[recording] - 1)
    return None


def beat(times: Array, is_new: NDArray[np.bool_], name: str, place: Callable[[int], str], if_repeated: str) -> Beat:
    """The rows are in order, and some recording has two. `is_new` tells where one begins after a row."""
    gaps = np.diff(times)
    within = ~is_new
    repeated = (gaps == 0) & within
    if repeated.any():
        row = int(repeated.argmax())
        raise InputError(
            f"Repeated time: {place(row)} and {place(row + 1)} have the same {name} in one recording. {if_repeated}"
        )
    part = slice(within.argmax(), within.argmax() + _FITTED)
    step = _first_guess(gaps[part][within[part]])
    for _ in range(2):
        usual = within & (gaps > 0.501 * step) & (gaps < 1.499 * step)
        step = float(gaps.mean(where=usual))
    unusual = np.flatnonzero(within & ~usual)
    others = gaps[unusual] / step
    advances = np.ones(len(gaps), np.int32)
    advances[unusual] = np.where(others < 1, 0, others.round().clip(2, 1e9))
    errors = np.divide(gaps, step, out=np.empty(len(gaps), np.float32))
    errors -= 1
    errors[~usual] = 0

    odd = _at_another_rate(errors, unusual, is_new)
    if odd is not None:
        raise InputError(
            f"The recording at {place(odd.start)} has steps of {np.median(gaps[odd]):g} in {name}, and others have "
            f"{step:g}. Read recordings of one rate at a time."
        )
    errors = errors[usual]
    if _is_uneven(errors, others):
        low, high = np.quantile(gaps[within], [0.1, 0.9])
        raise InputError(
            f"The steps of {name} are uneven: they run from {low:g} to {high:g}, and a model needs one dt. Interpolate "
            "the recording onto even times (`np.interp`), or name another clock with time= (--time)."
        )
    jitter = _root_mean_square(errors)
    return Beat(_fitted_step(gaps, usual), advances, jitter if jitter > _EXACT else 0.0)
