"""Plain CSV: a header that names time, x and y, and optionally z and velocities."""

import re
from dataclasses import replace
from typing import NamedTuple

from interp_physics.data.dates import are_dates, parse_dates
from interp_physics.data.ephemerides.ephemeris import Ephemeris, Row, from_rows
from interp_physics.data.ephemerides.units import KILOMETRES
from interp_physics.data.table import decimal_mark, parse_number, possible_headers, read_records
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


def parse_csv(lines: list[str], name: str) -> Ephemeris:
    """The rows under the first line that names x and y. Lines above it are titles."""
    header_line, delimiter, titles = _find_header(lines)
    columns = _choose_columns(titles, header_line)
    records = read_records(lines, header_line, delimiter, titles)
    time = columns.pop("time")
    stamps = [cells[time.place] for cells in records.values()]
    used = {column.place for column in (time, *columns.values())}

    lowered = [title.lower() for title in titles]
    if "date" in lowered and stamps and re.match(r"\d\d?:\d\d", stamps[0]):
        date = lowered.index("date")
        stamps = [f"{cells[date]} {cells[time.place]}" for cells in records.values()]
        used.add(date)
    dated = are_dates(stamps)
    mark = decimal_mark(records, [column.place for column in columns.values()] + [time.place] * (not dated))
    if dated:
        times = parse_dates(stamps, list(records))
    else:
        times = [parse_number(cells[time.place], time.title, line, mark) for line, cells in records.items()]

    wanted = [columns.get(key) for key in ("x", "y", "z", "vx", "vy", "vz")[: 6 if "vx" in columns else 3]]
    rows = [
        Row(line, stamp, t, [parse_number(cells[c.place], c.title, line, mark) if c else 0.0 for c in wanted])
        for (line, cells), stamp, t in zip(records.items(), stamps, times, strict=True)
    ]
    ignored = [title for place, title in enumerate(titles) if title and place not in used]
    return replace(
        from_rows(name, rows),
        length_unit=_length_unit(columns, header_line),
        time_unit="day" if dated else time.unit,
        notes=(f"These columns were not read: {', '.join(ignored)}.",) if ignored else (),
    )


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names x, y and a time, or failing that x and y."""

    def roles(titles: list[str]) -> set[str | None]:
        return {_classify(0, title)[0] for title in titles}

    found = []
    for line, delimiter, titles, below in possible_headers(lines, lambda titles: {"x", "y"} <= roles(titles)):
        # A title such as "Mars: time, x, y" names them too, but no row of numbers follows it.
        numeric = sum(bool(re.match(r"[-+.]*\d", cell)) for cell in below) >= 2
        found.append((not numeric, "time" not in roles(titles), line, delimiter, titles))
    horizons = any(re.search(r"/ ?(Horizons|HORIZONS)|^Target body name|^\*{70}", text) for text in lines[:1000])
    if found and not (horizons and any(min(found)[:2])):
        return min(found)[2:]
    if horizons:
        raise InputError(
            "This looks like Horizons output, but it has no table: it is cut off before $$SOE, or the "
            "request failed. Save the whole vector table again."
        )
    raise InputError(
        "No header names the columns x and y. Give a Horizons vector table, or a CSV with a header such as "
        "'time,x,y' or 'time,x,y,z,vx,vy,vz'."
    )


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
