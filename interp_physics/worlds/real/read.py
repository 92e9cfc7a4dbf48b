"""Open a file and hand it to the reader of its format."""

from dataclasses import replace
from pathlib import Path

from interp_physics.errors import InputError, unknown
from interp_physics.worlds.real.ephemeris import Ephemeris
from interp_physics.worlds.real.horizons import parse_horizons
from interp_physics.worlds.real.orbit_csv import parse_csv
from interp_physics.worlds.real.units import KILOMETRES, SUN_GM, convert_gm

MARS_TABLE = Path(__file__).with_name("mars.csv")
MAX_BYTES = 32_000_000
MAX_LINES = 500_000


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
        lines = _read_lines(file)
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


def _read_lines(file: Path) -> list[str]:
    not_text = InputError("This is not UTF-8 text. Save the table as plain text, or as 'CSV UTF-8'.")
    try:
        if not file.is_file():
            kind = "a directory" if file.is_dir() else "not a regular file"
            raise InputError(f"This is {kind}; give a table's file." if file.exists() else "No such file.")
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"The file is past the limit of {MAX_BYTES // 10**6} MB. Use a longer step.")
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise not_text from None
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise not_text
    if not text.strip():
        raise InputError("The file is empty.")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"The file is past the limit of {MAX_LINES:,} lines. Use a longer step.")
    return text.split("\n")
