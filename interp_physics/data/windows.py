"""Recordings thinned to one time step and cut into windows of one length. No value is made up."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from interp_physics.data.clock import Beat, beat, runs
from interp_physics.data.recordings import Array, Indices, Options, Recordings
from interp_physics.errors import InputError
from interp_physics.worlds.core import FEWEST_STEPS, MOST_STEPS
from interp_physics.worlds.origins import FEWEST_GROUPS

_USUAL_STEPS = 100
_LONGEST_WHOLE = 200
"""A few recordings that are longer than this are cut, so that some of their time can be held out."""
_FEWEST_WINDOWS = 20
_SHORTEST = 10
_KEPT = 0.8
_NEAR = 0.05
"""How far the dt that is asked for may be from a whole number of the recording's steps."""


@dataclass(frozen=True)
class Windows:
    rows: Indices
    """The rows of the recordings that were usable, by recording and then by time."""
    picks: Indices
    """[window, step]: places in `rows`."""
    recording: Indices
    start: Array
    """For each window: its recording, and the time since that began, in lengths of a window."""
    dt: float
    remarks: list[str]
    left_out: list[str]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _usable(recordings: Recordings) -> tuple[Indices, list[str]]:
    """The rows that have all that a model needs."""
    lacks = {"a recording": recordings.recording < 0}
    if recordings.clock is not None:
        lacks["a time"] = np.isnan(recordings.clock.times)
    lacks |= {repr(name): np.isnan(recordings.columns[name]) for name in (*recordings.coordinates, *recordings.inputs)}
    usable = np.ones(len(recordings.recording), bool)
    left_out = []
    for what, missing in lacks.items():
        lacking = missing & usable
        if lacking.any():
            first = recordings.place(int(lacking.argmax()))
            left_out.append(f"Left out for lack of {what}: {_counted(lacking.sum(), 'row')}, first on {first}.")
            usable &= ~lacking
    return np.arange(len(usable), dtype=np.int32)[usable], left_out


def _in_order(rows: Indices, recording: Indices, times: Array) -> tuple[Indices, Indices, Array]:
    """The rows by recording and then by time, and those two in that order."""
    # NumPy sorts small integers by their digits, which is several times quicker.
    small = recording.astype(np.min_scalar_type(-1 - recording.max(initial=0)))
    rows = rows[small[rows].argsort(kind="stable")]
    recording = small[rows]
    ordered = times[rows]
    if ((ordered[1:] < ordered[:-1]) & (recording[1:] == recording[:-1])).any():
        rows = rows[ordered.argsort()]
        rows = rows[small[rows].argsort(kind="stable")]
        ordered = times[rows]
    return rows, recording, ordered


def _stride(step: float, options: Options, counts_frames: bool) -> int:
    if options.dt is None:
        return 1
    stride = max(1, round(options.dt / step))
    if abs(stride * step - options.dt) <= _NEAR * options.dt:
        return stride
    below = max(1, int(options.dt / step))
    advice = "If its clock is in other units, give its ticks in a unit of time as rate= (--rate)."
    if counts_frames:
        advice = "Its clock counts frames: give the frames in a unit of time as rate= (--rate)."
    raise InputError(
        f"The recording's steps are {step:g} apart, so it cannot be thinned to a dt of {options.dt:g}. The nearest are "
        f"{below * step:g} and {(below + 1) * step:g}. {advice}"
    )


def _default_steps(lengths: Indices, recordings: int) -> int:
    """Pieces of one length stay whole. Otherwise, the longest window that keeps four fifths of their steps."""
    longest_whole = MOST_STEPS if recordings >= FEWEST_GROUPS else _LONGEST_WHOLE
    if not np.ptp(lengths) and lengths[0] <= longest_whole:
        return max(FEWEST_STEPS, int(lengths[0]))
    longest = _USUAL_STEPS
    if recordings < FEWEST_GROUPS:
        longest = int(np.clip(lengths.sum() // _FEWEST_WINDOWS, _SHORTEST, longest))
    sizes, counts = np.unique(lengths, return_counts=True)
    kept = {steps: counts @ (sizes // steps) * steps for steps in range(longest, FEWEST_STEPS - 1, -1)}
    enough = _KEPT * (counts @ np.where(sizes >= FEWEST_STEPS, sizes, 0))
    return next((steps for steps in kept if kept[steps] >= enough), max(kept, key=kept.__getitem__))


def _times(recordings: Recordings) -> Array:
    """Without a clock, each row's place in its recording."""
    if recordings.clock is not None:
        return recordings.clock.times
    return pd.Series(recordings.recording).groupby(recordings.recording).cumcount().to_numpy(np.float64)


def _beat(
    recordings: Recordings, rows: Indices, times: Array, is_new: NDArray[np.bool_], options: Options
) -> tuple[Beat, list[str]]:
    """In the user's unit of time, with what to tell them."""
    if recordings.clock is None:
        step = recordings.step or (1 / options.rate if options.rate else options.dt or 1.0)
        remark = f"There is no clock, so rows are taken to be {step:g} apart."
        return Beat(step, np.diff(times).astype(np.int64), 0.0), [remark]

    def place(row: int) -> str:
        return recordings.place(int(rows[row]))

    found = beat(times, is_new, repr(recordings.clock.name), place, recordings.if_repeated)
    # Further digits would be the clock's rounding.
    step = recordings.step or float(f"{found.step:.6g}") / (options.rate or 1)
    remarks = [f"Its steps vary by {found.jitter:.2%}, and are taken as even."] if found.jitter else []
    return replace(found, step=step), remarks


def _ticks(advances: Indices, is_new: NDArray[np.bool_], stride: int) -> Indices:
    """Each row's steps since its recording began. No window may span a step that was far too short."""
    ticks = np.zeros(len(advances) + 1, np.int64)
    ticks[1:] = advances
    ticks[1:][advances <= 0] = 2 * stride
    firsts = runs(is_new)[0]
    # Each recording's first row takes back all the steps of the one before.
    ticks[firsts] = 0
    ticks[firsts[1:]] = -np.add.reduceat(ticks, firsts)[:-1]
    return ticks.cumsum(out=ticks)


def cut(recordings: Recordings, options: Options) -> Windows:
    rows, left_out = _usable(recordings)
    rows, recording, times = _in_order(rows, recordings.recording, _times(recordings))
    is_new = recording[1:] != recording[:-1]
    if is_new.all():
        problem = f"No recording has the {FEWEST_STEPS} steps that a window needs. Are the axes and id right?"
        raise InputError(" ".join([problem, *left_out]))
    found, remarks = _beat(recordings, rows, times, is_new, options)
    stride = _stride(found.step, options, recordings.clock is not None and recordings.clock.counts_frames)
    ticks = _ticks(found.advances, is_new, stride)

    kept = np.arange(len(rows), dtype=np.int32)
    is_next = is_new
    is_gap = found.advances != 1
    if stride > 1:
        kept = kept[ticks % stride == 0]
        is_next = np.diff(recording[kept]) != 0
        is_gap = np.diff(ticks[kept]) != stride
    is_gap &= ~is_next
    firsts, lengths = runs(is_gap | is_next)
    count = int(is_new.sum()) + 1
    steps = int(options.steps or _default_steps(lengths, count))
    if steps > lengths.max():
        advice = "Give fewer steps= (--window)." if lengths.max() >= FEWEST_STEPS else "Are the axes, id and dt right?"
        problem = f"A window needs {steps} steps in a row, and no recording has more than {lengths.max()}."
        raise InputError(" ".join([problem, advice, *left_out]))
    each = lengths // steps
    starts = firsts.repeat(each) + steps * (np.arange(each.sum()) - (each.cumsum() - each).repeat(each))
    picks = sliding_window_view(kept, steps)[starts]

    dt = found.step if stride == 1 else float(f"{stride * found.step:.12g}")
    if stride > 1:
        remarks.append(f"One row in {stride:,} was kept.")
    remarks.append(
        f"{_counted(count, 'recording')} gave {_counted(len(picks), 'window')} of {steps} steps, {dt:g} apart."
    )
    if is_gap.any():
        first = recordings.place(int(rows[kept[is_gap.argmax()]]))
        left_out.append(f"No window spans a gap in time: {_counted(is_gap.sum(), 'gap')}, first after {first}.")
    if picks.size < len(kept):
        lost = count - len(np.unique(recording[picks[:, 0]]))
        whole = f", among them all of {_counted(lost, 'recording')}" if lost else ""
        left_out.append(
            f"Left out as too few to fill a window: {len(kept) - picks.size:,} of {len(kept):,} steps{whole}."
        )
    start = ticks[picks[:, 0]] / (stride * steps)
    return Windows(rows, picks, recording[picks[:, 0]].astype(np.int64), start, dt, remarks, left_out)
