"""Open a file and hand it to the reader of its format."""

import re
from dataclasses import replace
from pathlib import Path

from interp_physics.data.ephemerides.ephemeris import Ephemeris
from interp_physics.data.ephemerides.horizons import parse_horizons
from interp_physics.data.ephemerides.orbit_csv import read_csv
from interp_physics.data.ephemerides.units import KILOMETRES, SUN_GM, convert_gm
from interp_physics.data.table_file import check_file, opened
from interp_physics.errors import InputError, unknown

MARS_TABLE = Path(__file__).with_name("mars.csv")
MAX_BYTES = 32_000_000
_HORIZONS_HEADER = re.compile(r"/ ?(Horizons|HORIZONS)|^Target body name|^\*{70}", re.MULTILINE)


def _read(file: Path) -> Ephemeris:
    if check_file(file) > MAX_BYTES:
        raise InputError(f"The file is past the limit of {MAX_BYTES // 10**6} MB for an orbit. Use a longer step.")
    with opened(file) as stream:
        text = stream.read()
    if "$$SOE" in text:
        return parse_horizons(text.split("\n"), file.stem)
    try:
        return read_csv(file)
    except InputError as error:
        # A CSV that was made from Horizons' output may keep its title, and has faults of its own to name.
        if _HORIZONS_HEADER.search(text[:100_000]) and not str(error).startswith("On line"):
            raise InputError(
                "This looks like Horizons output, but it has no table: it is cut off before $$SOE, or the "
                "request failed. Save the whole vector table again."
            ) from None
        raise


def read_orbit(path: str | Path | None = None, *, length_unit: str | None = None) -> Ephemeris:
    """Read a JPL Horizons vector table or a plain CSV; with no path, the shipped table of Mars.

    `length_unit` is "au", "km" or "m", for a CSV whose header gives none.

    >>> read_orbit().name
    'Mars'
    """
    if length_unit is not None and length_unit.lower() not in KILOMETRES:
        raise unknown("length unit", length_unit, KILOMETRES)
    file = MARS_TABLE if path is None else Path(path).expanduser()
    try:
        table = _read(file)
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
