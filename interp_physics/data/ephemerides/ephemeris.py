"""A table of positions over time, checked and sorted, in the units of its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from interp_physics.data.ephemerides.kepler import Array
from interp_physics.errors import InputError

MIN_ROWS = 5
MAX_ROWS = 100_000


class Row(NamedTuple):
    line: int
    label: str
    """The time as the file writes it."""
    time: float
    state: Sequence[float]
    """x, y, z, and vx, vy, vz where the file has them."""


@dataclass(frozen=True, eq=False)
class Ephemeris:
    """What a file says about an orbit. A field is None where the file does not say."""

    name: str
    times: Array
    """[row], increasing from 0."""
    positions: Array
    """[row, 3]"""
    velocities: Array | None
    """[row, 3]"""
    lines: tuple[int, ...]
    """Each row's line in the file."""
    labels: tuple[str, ...]
    """Each row's time as the file writes it."""
    length_unit: str | None = None
    time_unit: str | None = None
    centre: str | None = None
    gm: float | None = None
    """The GM that governs the orbit, in the table's units."""
    north: tuple[float, float, float] = (0.0, 0.0, 1.0)
    """Seen from this side, a prograde orbit runs counter-clockwise."""
    notes: tuple[str, ...] = ()

    def between(self, row: int) -> str:
        """The step from `row` to the next, for a message."""
        first, second = (f"{self.labels[i]} (line {self.lines[i]})" for i in (row, row + 1))
        return f"between {first} and {second}"


def from_rows(name: str, rows: Sequence[Row]) -> Ephemeris:
    """Sort rows by time, and refuse those that no orbit could have."""
    if len(rows) < MIN_ROWS:
        raise InputError(f"Too few rows: the table has {len(rows)}, and an orbit needs at least {MIN_ROWS}.")
    if len(rows) > MAX_ROWS:
        raise InputError(f"The table has {len(rows):,} rows; the limit is {MAX_ROWS:,}. Use a longer step.")
    ordered = sorted(rows, key=lambda row: row.time)
    for before, row in pairwise(ordered):
        if row.time == before.time:
            raise InputError(
                f"Repeated time: line {row.line} has {row.label}, and so has line {before.line}. "
                "Keep one body, with one row for each time."
            )
    for row in rows:
        if not any(row.state[:3]):
            raise InputError(
                f"The position on line {row.line} is the origin, where the central body is. Delete the row."
            )
    states = np.array([row.state for row in ordered], dtype=np.float64)
    return Ephemeris(
        name=name,
        times=np.array([row.time - ordered[0].time for row in ordered]),
        positions=states[:, :3],
        velocities=states[:, 3:] if states.shape[1] == 6 else None,
        lines=tuple(row.line for row in ordered),
        labels=tuple(row.label for row in ordered),
    )
