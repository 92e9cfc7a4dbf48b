"""Every true quantity of an orbit, computed from its state when first read."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from interp_physics.worlds.quantities import Quantities

STATE = ("x", "y", "velocity_x", "velocity_y", "sun_mass")

# Force is per unit of the planet's mass. The Laplace–Runge–Lenz vector is v × L − GM·r̂.
_FORMULAS: dict[str, Callable[[Callable[[str], Tensor]], Tensor]] = {
    "force": lambda q: q("sun_mass") * q("inverse_radius_squared"),
    "force_x": lambda q: q("force") * q("force_unit_x"),
    "force_y": lambda q: q("force") * q("force_unit_y"),
    "force_unit_x": lambda q: -q("x") / q("radius"),
    "force_unit_y": lambda q: -q("y") / q("radius"),
    "log_force": lambda q: q("force").log(),
    "radius": lambda q: q("x").hypot(q("y")),
    "radius_squared": lambda q: q("radius") ** 2,
    "inverse_radius": lambda q: 1 / q("radius"),
    "inverse_radius_squared": lambda q: q("inverse_radius") ** 2,
    "inverse_radius_cubed": lambda q: q("inverse_radius") ** 3,
    "speed": lambda q: q("velocity_x").hypot(q("velocity_y")),
    "angular_momentum": lambda q: q("x") * q("velocity_y") - q("y") * q("velocity_x"),
    "energy": lambda q: q("speed") ** 2 / 2 - q("sun_mass") / q("radius"),
    "semi_major_axis": lambda q: -q("sun_mass") / (2 * q("energy")),
    "semi_minor_axis": lambda q: q("angular_momentum").abs() / (2 * q("energy").abs()).sqrt(),
    "eccentricity": lambda q: q("lrl") / q("sun_mass"),
    "linear_eccentricity": lambda q: q("semi_major_axis").abs() * q("eccentricity"),
    "mean_axis": lambda q: (q("semi_major_axis").abs() * q("semi_minor_axis")).sqrt(),
    "inverse_semi_major_axis": lambda q: 1 / q("semi_major_axis"),
    "inverse_semi_major_axis_squared": lambda q: q("semi_major_axis") ** -2,
    "inverse_semi_minor_axis": lambda q: 1 / q("semi_minor_axis"),
    "inverse_semi_minor_axis_squared": lambda q: q("semi_minor_axis") ** -2,
    "lrl_x": lambda q: q("velocity_y") * q("angular_momentum") + q("sun_mass") * q("force_unit_x"),
    "lrl_y": lambda q: -q("velocity_x") * q("angular_momentum") + q("sun_mass") * q("force_unit_y"),
    "lrl": lambda q: q("lrl_x").hypot(q("lrl_y")),
    "lrl_angle": lambda q: q("lrl_y").atan2(q("lrl_x")),
    "lrl_unit_x": lambda q: q("lrl_angle").cos(),
    "lrl_unit_y": lambda q: q("lrl_angle").sin(),
    "perihelion": lambda q: q("angular_momentum") ** 2 / (q("sun_mass") + q("lrl")),
    "mean_anomaly": lambda q: _mean_anomaly(q),
}


def _mean_anomaly(q: Callable[[str], Tensor]) -> Tensor:
    """The phase on an ellipse: 0 at perihelion, rising evenly in time."""
    axis = q("semi_major_axis").abs()
    e_sin = (q("x") * q("velocity_x") + q("y") * q("velocity_y")) / (q("sun_mass") * axis).sqrt()
    return e_sin.atan2(1 - q("radius") / axis) - e_sin


class OrbitQuantities(Quantities):
    def __init__(self, state: Tensor, dtype: torch.dtype = torch.float64) -> None:
        super().__init__(dict(zip(STATE, state.unbind(-1), strict=True)), dtype)

    def _exact(self, name: str) -> Tensor:
        if name not in self._values:
            self._values[name] = _FORMULAS[name](self._exact)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter((*STATE, *_FORMULAS))

    def stack(self, *names: str) -> Tensor:
        return torch.stack([self[name] for name in names], -1)
