"""JPL Horizons vector tables: labelled, with labels off, or in CSV layout."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from interp_physics.data.ephemerides.ephemeris import Ephemeris, from_table
from interp_physics.data.ephemerides.masses import SOLAR_CENTRES, orbit_gm
from interp_physics.data.ephemerides.units import AU_KM, KILOMETRES, SECONDS, convert_gm
from interp_physics.data.layout import split
from interp_physics.data.table import Table
from interp_physics.errors import InputError

_UNITS = {"AU-D": ("au", "day"), "KM-S": ("km", "s"), "KM-D": ("km", "day")}
_STATE = ["X", "Y", "Z", "VX", "VY", "VZ"]
_ECLIPTIC_POLE_IN_ICRF = (0.0, -0.397777, 0.917482)
_TIME_LINE = re.compile(r"\s*(\S+)\s+=\s+((?:A\.D\.|B\.C\.)\s+\S+(?:\s+[\d:.]+)?)")
_LABEL = re.compile(r"([A-Z]+)\s*=")

NumberedLines = list[tuple[int, str]]


def parse_horizons(lines: list[str], name: str) -> Ephemeris:
    """The table between `$$SOE` and `$$EOE`, with the units and the centre that its header states."""
    header, body = _split(lines)
    legend = _legend(header)
    units = _field(header, "Output units").upper()[:4]
    if units not in _UNITS:
        raise InputError(
            f"The header has no 'Output units' line with one of {', '.join(_UNITS)}. "
            "Save the whole Horizons output, unedited."
        )
    site = _field(header, "Center-site name")
    if site.upper() not in ("", "BODY CENTER", "GEOCENTRIC"):
        raise InputError(
            f"The table is centred on a surface site, {site}. Ask Horizons for the body's centre, "
            "such as @sun or 500@399."
        )
    length_unit, time_unit = _UNITS[units]
    columns = _STATE if set(_STATE) <= set(legend) else _STATE[:3]
    in_csv_layout = bool(body) and "," in body[0][1]
    rows = dict(_csv_rows(body, legend, columns) if in_csv_layout else _text_rows(body, columns))
    target, target_id = _body(_field(header, "Target body name"))
    centre, centre_id = _body(_field(header, "Center body name"))
    table = _ephemeris(target or name, rows, columns)

    distance_au = np.median(np.linalg.norm(table.positions, axis=1)) * KILOMETRES[length_unit] / AU_KM
    gm = orbit_gm(target_id, centre_id, float(distance_au))
    frame = _field(header, "Reference frame") + _field(header, "Coordinate systm")
    equatorial = centre_id in SOLAR_CENTRES and "ecliptic" not in frame.lower()
    return replace(
        table,
        times=table.times * (SECONDS["day"] / SECONDS[time_unit]),
        length_unit=length_unit,
        time_unit=time_unit,
        centre=centre or None,
        gm=None if gm is None else convert_gm(gm, length_unit, time_unit),
        north=_ECLIPTIC_POLE_IN_ICRF if equatorial else table.north,
    )


def _ephemeris(name: str, rows: dict[int, list[str]], columns: list[str]) -> Ephemeris:
    """Each row, by its line, has a date to show, a Julian date and the state."""
    titles = ["the date", "the Julian date", *columns]
    table = Table(pd.DataFrame(list(rows.values()), list(rows), range(len(titles))), titles)
    labels = [_label(cells[0]) for cells in rows.values()]
    return from_table(name, table, table.numbers(1, complete=True), labels, range(2, len(titles)))


def _split(lines: list[str]) -> tuple[list[str], NumberedLines]:
    bare = [line.strip().rstrip(",") for line in lines]
    if "$$SOE" not in bare:
        raise InputError(
            "$$SOE is not on a line of its own. Save the Horizons output as plain text (format=text in "
            "the API), not as JSON, HTML or rich text."
        )
    start = bare.index("$$SOE")
    if bare.count("$$SOE") > 1:
        second = bare.index("$$SOE", start + 1) + 1
        raise InputError(f"A second Horizons table starts on line {second}. Keep one table in each file.")
    if "$$EOE" not in bare[start:]:
        last = max(number for number, line in enumerate(bare, 1) if line)
        raise InputError(
            f"The Horizons table is cut off at line {last}: its closing $$EOE is missing. Save it again, "
            "or delete the last, partial row and end the file with a line $$EOE."
        )
    rows = range(start + 1, bare.index("$$EOE", start))
    return [line for line in bare[:start] if line], [(i + 1, bare[i]) for i in rows if bare[i]]


def _legend(header: list[str]) -> list[str]:
    """The column names, which lie between the header's last two rows of asterisks."""
    rules = [i for i, line in enumerate(header) if line.startswith("***")]
    if len(rules) < 2:
        raise InputError("The header above $$SOE is missing. Save the whole Horizons vector table, unedited.")
    text = " ".join(header[rules[-2] + 1 : rules[-1]])
    legend = [name.strip() for name in text.split("," if "," in text else None)]
    if not set(_STATE[:3]) <= set(legend):
        if {"VX", "LT"} & set(legend):
            kind = "a table without positions"
        elif "EC" in legend:
            kind = "an element table"
        else:
            kind = "an observer table"
        raise InputError(
            f"This is {kind}; a vector table is needed, with X, Y and Z. In Horizons, set Ephemeris Type "
            "to 'Vector Table' (EPHEM_TYPE=VECTORS, VEC_TABLE=2)."
        )
    return legend


def _field(header: list[str], key: str) -> str:
    line = next((line for line in header if line.startswith(key)), "")
    return line.partition(":")[2].partition("{")[0].strip()


def _body(text: str) -> tuple[str, str]:
    """'Mars (499)' as its name and number. A small body has no such number."""
    match = re.search(r"\((-?\d+)\)$", text)
    return (text[: match.start()].strip(), match[1]) if match else (text, "")


def _label(date: str) -> str:
    return re.sub(r"^A\.D\.\s+|\s00:00:00(\.0*)?$|\.0+$", "", date)


def _csv_rows(body: NumberedLines, legend: list[str], columns: list[str]) -> Iterator[tuple[int, list[str]]]:
    date = 1 if legend[1].startswith("Calendar") else 0
    for line, text in body:
        cells = split(text, ",")
        if len(cells) != len(legend):
            raise InputError(
                f"The row on line {line} has {len(cells)} values, but the header names {len(legend)}. "
                "Save the table again."
            )
        yield line, [cells[date], cells[0], *(cells[legend.index(column)] for column in columns)]


def _text_rows(body: NumberedLines, columns: list[str]) -> Iterator[tuple[int, list[str]]]:
    """A row is a line with the time, then three numbers a line: position, velocity, and others unused."""
    starts = [(i, match) for i, (_, text) in enumerate(body) if (match := _TIME_LINE.match(text))]
    if body and (not starts or starts[0][0] > 0):
        raise InputError(f"Expected a Julian date and a calendar date on line {body[0][0]}. Save it again.")
    ends = [i for i, _ in starts[1:]] + [len(body)]
    for (start, match), end in zip(starts, ends, strict=False):
        line = body[start][0]
        expected = max(ends[0], 1 + len(columns) // 3)
        if end - start != expected:
            raise InputError(
                f"The row that starts on line {line} has {end - start} lines, where {expected} are expected. "
                "Save the table again, or delete the row."
            )
        state = _triple(*body[start + 1], columns[:3])
        if columns[3:]:
            state += _triple(*body[start + 2], columns[3:])
        yield line, [match[2], match[1], *state]


def _triple(line: int, text: str, names: list[str]) -> list[str]:
    cells = _LABEL.sub(" ", text).split()
    if len(cells) != 3 or _LABEL.findall(text) not in ([], names):
        raise InputError(f"Expected {', '.join(names)} on line {line}. Save it again, or delete the row.")
    return cells
