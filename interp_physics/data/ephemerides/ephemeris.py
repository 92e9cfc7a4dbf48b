"""A table of positions over time, checked and sorted, in the units of its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from interp_physics.data.ephemerides.kepler import Array
from interp_physics.data.table import Table
from interp_physics.errors import InputError

MIN_ROWS = 5
MAX_ROWS = 100_000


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


def from_table(name: str, table: Table, times: Array, labels: Sequence[str], places: Sequence[int | None]) -> Ephemeris:
    """Sort rows by time, and refuse those that no orbit could have.

    `places` are the columns of x, y, z, and of vx, vy, vz if the table has them. None stands for zeros.
    """
    count = len(times)
    if count < MIN_ROWS:
        raise InputError(f"Too few rows: the table has {count}, and an orbit needs at least {MIN_ROWS}.")
    if count > MAX_ROWS:
        raise InputError(f"The table has {count:,} rows; the limit is {MAX_ROWS:,}. Use a longer step.")
    states = np.zeros((count, len(places)))
    for axis, place in enumerate(places):
        if place is not None:
            states[:, axis] = table.numbers(place, complete=True)
    order = times.argsort(kind="stable")
    for before, row in pairwise(order):
        if times[row] == times[before]:
            raise InputError(
                f"Repeated time: {table.place(row)} has {labels[row]}, and so has {table.place(before)}. "
                "Keep one body, with one row for each time."
            )
    at_origin = ~states[:, :3].any(1)
    if at_origin.any():
        place_of_row = table.place(int(at_origin.argmax()))
        raise InputError(f"The position on {place_of_row} is the origin, where the central body is. Delete the row.")
    return Ephemeris(
        name=name,
        times=times[order] - times.min(),
        positions=states[order, :3],
        velocities=states[order, 3:] if len(places) == 6 else None,
        lines=tuple(table.cells.index[order].tolist()),
        labels=tuple(labels[row] for row in order),
        notes=table.notes,
    )
