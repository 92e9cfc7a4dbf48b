"""Breaks in a table: kicks that change the orbit for good, gaps, and rows that belong to no orbit."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from interp_physics.data.ephemerides.kepler import Array, norm, propagate, unit
from interp_physics.data.ephemerides.motion import Motion
from interp_physics.errors import InputError

_MIN_KICK = 0.02  # change in the eccentricity vector and the relative angular momentum
_MIN_ARC_ROWS = 3
_MIN_STRAY = 0.03  # of the distance from the centre
_STANDS_OUT = 10  # times the table's median
_GAP = 1.75  # times the steps around it; calendar months differ by 1.11
_MAX_GAP = 0.25  # revolutions


@dataclass(frozen=True)
class Arc:
    """A stretch of the table on one ellipse, with its median osculating elements."""

    start: str
    end: str
    semi_major_axis_au: float | None
    eccentricity: float


def split_arcs(motion: Motion) -> tuple[list[slice], list[str]]:
    """The rows of each arc, and notes on the kicks and gaps. A long gap or a stray row is refused."""
    table = motion.table
    r = table.positions
    v = motion.velocities
    dt = np.diff(table.times)
    forward = norm(propagate(r[:-1], v[:-1], dt, motion.gm)[0] - r[1:])
    backward = norm(propagate(r[1:], v[1:], -dt, motion.gm)[0] - r[:-1])
    misses = np.nan_to_num((forward + backward) / (norm(r[:-1]) + norm(r[1:])), nan=np.inf)
    gaps, notes = _gaps(motion, dt)
    kicks = _kicks(motion, misses)

    stray = misses > max(_MIN_STRAY, _STANDS_OUT * float(np.median(misses)))
    stray[gaps] = False
    for kick in kicks:
        stray[max(0, kick - motion.stride) : kick + motion.stride + 1] = False
    if stray.any():
        step = int(np.argmax(np.where(stray, misses, 0)))
        raise InputError(f"{table.name} jumps off its orbit {table.between(step)}. Correct or delete the wrong row.")
    blur = f", give or take {motion.stride} rows" if table.velocities is None else ""
    notes += [f"A kick changes the orbit {table.between(kick)}{blur}." for kick in kicks]
    return [slice(*ends) for ends in pairwise([0, *(kick + 1 for kick in kicks), len(r)])], notes


def _gaps(motion: Motion, dt: Array) -> tuple[NDArray[np.intp], list[str]]:
    table = motion.table
    usual = np.median(sliding_window_view(np.pad(dt, 3, mode="reflect"), 7), axis=1)
    gaps = np.flatnonzero(dt > _GAP * usual)
    if not len(gaps):
        return gaps, []
    longest = int(gaps[np.argmax(dt[gaps])])
    revolutions = dt[longest] / motion.period
    if revolutions > _MAX_GAP:
        raise InputError(
            f"{table.name} has a gap of {revolutions:.2g} revolutions {table.between(longest)}; at most "
            f"{_MAX_GAP} is bridged. Fill it, or keep the rows on one side."
        )
    notes = [f"A gap {table.between(gap)} is bridged by a Kepler arc." for gap in gaps[:5]]
    if len(gaps) > 5:
        notes.append(f"There are {len(gaps)} gaps in all, the longest {table.between(longest)}.")
    return gaps, notes


def _kicks(motion: Motion, misses: Array) -> list[int]:
    """The last row before each lasting change in the orbit."""
    momenta = motion.angular_momenta
    direction = unit(motion.table.positions)
    orbit = np.hstack([motion.eccentricity_vectors, momenta / np.nanmedian(norm(momenta))])
    # Fitted velocities spread a kick over a stride on each side, and dense tables spread a fly-by.
    reach = motion.stride * (2 if motion.table.velocities is None else 1)
    change = norm(orbit[reach:] - orbit[:-reach])
    # Steady perturbations add up with the angle swept, which peaks at an eccentric orbit's perihelion.
    chord = norm(direction[reach:] - direction[:-reach])
    threshold = max(_MIN_KICK, _STANDS_OUT * float(np.nanmedian(change))) * np.maximum(1, chord / chord.mean())
    runs = np.flatnonzero(np.diff(np.r_[False, change > threshold, False])).reshape(-1, 2)
    side = 2 * max(_MIN_ARC_ROWS, reach)
    kicks: list[int] = []
    for first, stop in runs:
        row = int(first + np.argmax(misses[first : stop + reach - 1]))
        before = orbit[max(kicks[-1] + 1 if kicks else 0, row + 1 - side) : row + 1]
        after = orbit[row + 1 : row + 1 + side]
        if min(len(before), len(after)) < _MIN_ARC_ROWS:
            continue
        if norm(np.median(after, axis=0) - np.median(before, axis=0)) > threshold[first:stop].min():
            kicks.append(row)
    return kicks
