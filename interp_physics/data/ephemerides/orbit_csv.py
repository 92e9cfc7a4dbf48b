"""Plain CSV: a header that names time, x and y, and optionally z and velocities."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from interp_physics.data.ephemerides.ephemeris import Ephemeris, from_table
from interp_physics.data.ephemerides.units import KILOMETRES
from interp_physics.data.table_file import read_table
from interp_physics.errors import InputError

_TIME_UNITS = {
    word: unit
    for unit, words in {
        "day": "jd jdtdb jdut mjd julian d day days",
        "year": "yr yrs year years",
        "hour": "h hr hour hours",
        "minute": "min minute minutes",
        "s": "s sec second seconds",
    }.items()
    for word in words.split()
}
# Of several time columns, the one whose name comes first here is read; of two with that name, the one with a unit.
_TIME_NAMES = (
    *("jd", "jdtdb", "jdut", "mjd", "julian", "datetime", "timestamp", "t", "time", "epoch", "date"),
    *("days", "day", "years", "year", "hours", "seconds"),
)
_VELOCITY_WORDS = {"v", "vel", "velocity", "dot"}
_FILLER_WORDS = {"pos", "position", "r", "in"}


class _Column(NamedTuple):
    place: int
    title: str
    unit: str | None
    rank: int
    """Of the columns that could hold one quantity, the lowest rank is read."""


def read_csv(file: Path) -> Ephemeris:
    table = read_table(file, lambda title: _classify(0, title)[0], as_text=True).without_commented_rows()
    columns = _choose_columns(table.titles, table.header_line)
    time = columns.pop("time")
    times, unit = table.times(time.place, complete=True)
    roles = ("x", "y", "z", "vx", "vy", "vz")[: 6 if "vx" in columns else 3]
    places = [columns[role].place if role in columns else None for role in roles]
    stamps = table.stamps(time.place)
    found = from_table(file.stem, table, times, stamps.str.strip().tolist(), places)

    ignored = [title for place, title in enumerate(table.titles) if title and place not in (time.place, *places)]
    if not stamps.equals(table.cells[time.place]):
        ignored = [title for title in ignored if title.lower() != "date"]
    notes = [f"These columns were not read: {', '.join(ignored)}."] if ignored else []
    length_unit = _length_unit(columns, table.header_line)
    return replace(found, length_unit=length_unit, time_unit=unit or time.unit, notes=(*found.notes, *notes))


def _classify(place: int, title: str) -> tuple[str | None, _Column]:
    """What a column holds, from a title such as 'X', 'x_au', 'pos x (km)', 'v_x' or 'Time [days]'."""
    words = [word for word in re.findall(r"[^\W_]+", title.lower()) if word not in _FILLER_WORDS]
    for word in words:
        if match := re.fullmatch(r"(v|r|)([xyz])(dot)?", word):
            rest = [other for other in words if other != word]
            if match[1] == "v" or match[3] or _VELOCITY_WORDS & set(rest):
                return f"v{match[2]}", _Column(place, title, None, len(rest))
            if words[0] not in _TIME_NAMES:
                unit = " ".join(rest) or None
                return match[2], _Column(place, title, unit, int(unit not in (None, *KILOMETRES)))
    if words and words[0] in _TIME_NAMES:
        units = [_TIME_UNITS[word] for word in words if word in _TIME_UNITS]
        scaled = any(word[0].isdigit() for word in words)
        unit = units[-1] if units and not scaled else None
        return "time", _Column(place, title, unit, 2 * _TIME_NAMES.index(words[0]) + (unit is None))
    return None, _Column(place, title, None, 0)


def _choose_columns(titles: list[str], line: int) -> dict[str, _Column]:
    columns: dict[str, _Column] = {}
    classified = [_classify(place, title) for place, title in enumerate(titles)]
    for role, column in sorted(classified, key=lambda pair: pair[1].rank):
        if role and columns.setdefault(role, column) != column and columns[role].rank == column.rank:
            raise InputError(
                f"The header on line {line} has two columns for {role}: {columns[role].title!r} and "
                f"{column.title!r}. Keep one."
            )
    if not {"x", "y"} <= set(columns):
        raise InputError(
            "No header names the columns x and y. Give a Horizons vector table, or a CSV with a header such as "
            "'time,x,y' or 'time,x,y,z,vx,vy,vz'."
        )
    if "time" not in columns:
        raise InputError(f"The header on line {line} has no time column. Name one time, t, date or jd.")
    given = {role for role in columns if role.startswith("v")}
    needed = {f"v{axis}" for axis in "xyz" if axis in columns}
    if given and given != needed:
        raise InputError(
            f"The header on line {line} has the velocities {', '.join(sorted(given))}, but its positions "
            f"call for {', '.join(sorted(needed))}. Give those, or none."
        )
    return columns


def _length_unit(columns: dict[str, _Column], line: int) -> str | None:
    units = {columns[axis].unit for axis in "xyz" if axis in columns}
    known = sorted(units.intersection(KILOMETRES), key=str)
    if len(known) > 1:
        raise InputError(f"The header on line {line} mixes {known[0]} and {known[1]}. Use one length unit.")
    return known[0] if known else None
