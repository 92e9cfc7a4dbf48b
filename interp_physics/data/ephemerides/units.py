"""Units of length and time, and the Sun's GM in them."""

AU_KM = 149_597_870.7
SUN_GM = 132_712_440_041.0  # km³/s²

KILOMETRES = {"au": AU_KM, "km": 1.0, "m": 1e-3}
SECONDS = {"day": 86_400.0, "year": 31_557_600.0, "hour": 3_600.0, "minute": 60.0, "s": 1.0}

_COMMON_PAIRS = (("au", "day"), ("au", "year"), ("km", "s"), ("km", "day"), ("m", "s"))
# Wide enough for a barycentric table, whose fitted GM is off by about 1%.
_SUN_TOLERANCE = 0.03


def convert_gm(gm: float, length_unit: str, time_unit: str) -> float:
    """A GM given in km³/s², in other units."""
    return gm * SECONDS[time_unit] ** 2 / KILOMETRES[length_unit] ** 3


def solar_units(gm: float, length_unit: str | None, time_unit: str | None) -> tuple[str, str] | None:
    """The units in which `gm` is the Sun's, keeping those that are already known."""
    pairs = [
        (length, time)
        for length in KILOMETRES
        for time in SECONDS
        if length_unit in (None, length) and time_unit in (None, time)
        if length_unit or time_unit or (length, time) in _COMMON_PAIRS
    ]
    return next((pair for pair in pairs if abs(gm / convert_gm(SUN_GM, *pair) - 1) < _SUN_TOLERANCE), None)
