"""Open a file and hand it to the reader of its format."""

from dataclasses import replace
from pathlib import Path

from interp_physics.data.ephemerides.ephemeris import Ephemeris
from interp_physics.data.ephemerides.horizons import parse_horizons
from interp_physics.data.ephemerides.orbit_csv import parse_csv
from interp_physics.data.ephemerides.units import KILOMETRES, SUN_GM, convert_gm
from interp_physics.data.table import read_lines
from interp_physics.errors import InputError, unknown

MARS_TABLE = Path(__file__).with_name("mars.csv")


def read_orbit(path: str | Path | None = None, *, length_unit: str | None = None) -> Ephemeris:
    """Read a JPL Horizons vector table or a plain CSV; with no path, the shipped table of Mars.

    `length_unit` is "au", "km" or "m", for a CSV whose header gives none.

    >>> read_orbit().name
    'Mars'
    """
    if length_unit is not None and length_unit.lower() not in KILOMETRES:
        raise unknown("length unit", length_unit, KILOMETRES)
    file = MARS_TABLE if path is None else Path(path)
    try:
        lines = read_lines(file, "Use a longer step.")
        parse = parse_horizons if any("$$SOE" in line for line in lines) else parse_csv
        table = parse(lines, file.stem)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if path is None:
        table = replace(table, name="Mars", centre="Sun", gm=convert_gm(SUN_GM, "au", "day"))
    if length_unit is None:
        return table
    if table.length_unit not in (None, length_unit.lower()):
        raise InputError(
            f"{file}: The file gives its lengths in {table.length_unit}, not {length_unit}. Leave the length unit out."
        )
    return replace(table, length_unit=length_unit.lower())
