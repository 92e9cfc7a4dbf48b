"""The GM that governs one body's orbit about another, by the numbers that Horizons puts after their names."""

from interp_physics.data.ephemerides.units import SUN_GM

_BARYCENTRE = "0"
_SUN = "10"
SOLAR_CENTRES = (_BARYCENTRE, _SUN)

# Each GM is in km³/s². These bodies serve as centres; about any other, GM is fitted.
_CENTRES = {
    _SUN: SUN_GM,
    "199": 22_031.87,
    "299": 324_858.59,
    "399": 398_600.44,
    "301": 4_902.80,
    "499": 42_828.37,
    "599": 126_686_532.0,
    "699": 37_931_206.0,
    "799": 5_793_951.0,
    "899": 6_835_100.0,
}
# Io, Europa, Ganymede, Callisto, Titan and Triton.
_MOONS = {"501": 5_960.0, "502": 3_203.0, "503": 9_888.0, "504": 7_179.0, "606": 8_978.0, "801": 1_428.0}
# A planet with its moons, as in "Jupiter Barycenter (5)". Mercury's, Mars's and Pluto's are too light to count.
_SYSTEMS = {
    "2": 324_858.59,
    "3": 403_503.24,
    "5": 126_712_764.0,
    "6": 37_940_585.0,
    "7": 5_794_556.0,
    "8": 6_836_527.0,
}
_DISTANCES_AU = {"2": 0.72, "3": 1.0, "5": 5.2, "6": 9.6, "7": 19.2, "8": 30.1}
_TEST_PARTICLE = 1e-6
"""A body with less than this share of the centre's mass adds none of its own."""


def orbit_gm(target: str, centre: str, distance_au: float) -> float | None:
    """In km³/s², or None where it has to be fitted.

    >>> round(orbit_gm("301", "399", 0.0026))
    403503
    """
    own = (_CENTRES | _MOONS | _SYSTEMS).get(target, 0.0)
    if centre == _BARYCENTRE:
        # The planets further in act as one mass M with the Sun, and the body circles the barycentre as if M³/(M + m)²
        # sat there.
        others = [system for system in _SYSTEMS if target not in (system, f"{system}99")]
        inner = SUN_GM + sum(_SYSTEMS[system] for system in others if _DISTANCES_AU[system] < distance_au)
        return inner**3 / (inner + own) ** 2
    if centre not in _CENTRES:
        return None
    if own < _TEST_PARTICLE * _CENTRES[centre]:
        return _CENTRES[centre]
    return _CENTRES[centre] + own
