"""What the worlds of one planet under a power law share: its quantities, and their groups."""

import torch
from torch import Tensor

from interp_physics.worlds.ode.names import Values

GROUPS: dict[str, tuple[str, ...]] = {
    "newton": ("force", "force_x", "force_y"),
    "invariants": ("energy", "angular_momentum"),
    "robust_newton": ("log_force", "force_unit_x", "force_unit_y"),
}


def potential(radius: Tensor, exponent: Tensor) -> Tensor:
    """Of a unit mass that pulls with r^exponent."""
    power = exponent + 1
    return torch.where(power == 0, radius.log(), radius**power / power)


def angular_momentum(q: Values) -> Tensor:
    return q["x"] * q["velocity_y"] - q["y"] * q["velocity_x"]


def quantities(q: Values) -> dict[str, Tensor]:
    force = q["force_x"].hypot(q["force_y"])
    return {
        "force": force,
        "log_force": force.log(),
        "force_unit_x": q["force_x"] / force,
        "force_unit_y": q["force_y"] / force,
        "radius": q["x"].hypot(q["y"]),
        "speed": q["velocity_x"].hypot(q["velocity_y"]),
        "angular_momentum": angular_momentum(q),
    }
