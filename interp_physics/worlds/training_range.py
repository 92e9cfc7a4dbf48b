"""The orbits that a model was trained on, and the ways in which a real one can differ from them."""

from collections.abc import Sequence
from dataclasses import dataclass

_USUAL_AXIS = 1.25
_ROUNDING = 1e-6


@dataclass(frozen=True)
class TrainingRange:
    """How the orbits of one training world start, in the model's units."""

    dt: float
    steps: int
    eccentricity: tuple[float, float]
    semi_major_axis: tuple[float, float]
    starts_at_perihelion: bool
    counter_clockwise: bool
    """False if the model saw both directions."""
    sun_mass: tuple[float, float] = (1.0, 1.0)

    @property
    def usual_axis(self) -> float:
        """The middle of the published range, or of this one if it leaves that out."""
        low, high = self.semi_major_axis
        return _USUAL_AXIS if low <= _USUAL_AXIS <= high else (low + high) / 2

    def departures(self, eccentricities: Sequence[float], semi_major_axis: float, odd_start: str | None) -> list[str]:
        """Why an orbit with GM = 1 is outside this range. `odd_start` says where it starts, if not at perihelion."""
        checks = [("eccentricity", value, self.eccentricity) for value in eccentricities]
        checks.append(("scaled semi-major axis", semi_major_axis, self.semi_major_axis))
        checks.append(("scaled GM", 1.0, self.sun_mass))
        reasons = [
            f"its {name} is {value:.3f}, and the model saw {low:g} to {high:g}"
            for name, value, (low, high) in checks
            if not low - _ROUNDING <= value <= high + _ROUNDING
        ]
        if odd_start and self.starts_at_perihelion:
            reasons.append(odd_start)
        return reasons
