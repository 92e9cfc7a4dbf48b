"""Worlds whose laws hold a sine, a drag and a term in the velocity."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from interp_physics.worlds.ode.system import Draw, System, Values


class DampedPendulum(System):
    """angle'' = −stiffness · sin(angle) − damping · angle'."""

    name: ClassVar[str] = "damped-pendulum"
    coordinates: ClassVar[tuple[str, ...]] = ("angle",)
    parameters: ClassVar[tuple[str, ...]] = ("stiffness",)

    steps: int = Field(default=50, ge=3, le=10_000)
    stiffness: tuple[float, float] = (4.0, 4.0)
    """A uniform range. A model is not told the value."""
    damping: float = 0.3

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        return {"angle": draw(-2.2, 2.2), "velocity_angle": draw(-1, 1), "stiffness": draw(*self.stiffness)}

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        return [-q["stiffness"] * q["angle"].sin() - self.damping * q["velocity_angle"]]


class MagneticField(System):
    """A charge in a magnetic field across its plane: x'' = rate · y', and y'' = −rate · x'."""

    name: ClassVar[str] = "magnetic-field"
    coordinates: ClassVar[tuple[str, ...]] = ("x", "y")
    parameters: ClassVar[tuple[str, ...]] = ("rate",)

    steps: int = Field(default=50, ge=3, le=10_000)
    rate: tuple[float, float] = (1.5, 1.5)
    """The cyclotron frequency qB/m, as a uniform range. A model is not told the value."""

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        motion = {name: draw(-1, 1) for name in ("x", "y", "velocity_x", "velocity_y")}
        return {**motion, "rate": draw(*self.rate)}

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        return [q["rate"] * q["velocity_y"], -q["rate"] * q["velocity_x"]]
