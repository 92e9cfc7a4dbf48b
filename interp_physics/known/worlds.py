"""Worlds to try known models in: with a sine, drags, a term in the velocity, and units far from 1."""

import math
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


class Satellite(System):
    """An orbit of the Earth, in kilometres and seconds."""

    name: ClassVar[str] = "satellite"
    coordinates: ClassVar[tuple[str, ...]] = ("x", "y")
    gravity: ClassVar[float] = 398_600.0

    steps: int = Field(default=50, ge=3, le=10_000)
    dt: float = Field(default=400.0, gt=0)

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        radius = draw(10_000, 20_000)
        angle = draw(0, 2 * math.pi)
        speed = (draw(1.0, 1.4) * self.gravity / radius).sqrt()
        place = {"x": radius * angle.cos(), "y": radius * angle.sin()}
        return {**place, "velocity_x": -speed * angle.sin(), "velocity_y": speed * angle.cos()}

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        pull = -self.gravity / q["x"].hypot(q["y"]) ** 3
        return [pull * q["x"], pull * q["y"]]


class HardeningSpring(System):
    """A spring that stiffens as it stretches, in millimetres and milliseconds. It rests at a length of 100."""

    name: ClassVar[str] = "hardening-spring"
    coordinates: ClassVar[tuple[str, ...]] = ("length",)
    parameters: ClassVar[tuple[str, ...]] = ("stiffness",)

    steps: int = Field(default=50, ge=3, le=10_000)
    dt: float = Field(default=1.5, gt=0)
    stiffness: tuple[float, float] = (0.002, 0.006)
    """A uniform range. A model is not told the value."""

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        return {"length": draw(65, 135), "velocity_length": draw(-2, 2), "stiffness": draw(*self.stiffness)}

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        stretch = q["length"] - 100
        return [-q["stiffness"] * stretch * (1 + (stretch / 25) ** 2)]


class Thrown(System):
    """A ball in air, in metres and seconds. Its drag goes as the square of its speed."""

    name: ClassVar[str] = "thrown"
    coordinates: ClassVar[tuple[str, ...]] = ("x", "y")

    steps: int = Field(default=40, ge=3, le=10_000)
    dt: float = Field(default=0.05, gt=0)

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        return {"x": draw(-5, 5), "y": draw(0, 5), "velocity_x": draw(-20, 20), "velocity_y": draw(0, 20)}

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        drag = -0.06 * q["velocity_x"].hypot(q["velocity_y"])
        return [drag * q["velocity_x"], drag * q["velocity_y"] - 9.81]


class HenonHeiles(System):
    """A star in the plane of a galaxy, with too little energy to leave it."""

    name: ClassVar[str] = "henon-heiles"
    coordinates: ClassVar[tuple[str, ...]] = ("x", "y")

    steps: int = Field(default=60, ge=3, le=10_000)
    dt: float = Field(default=0.15, gt=0)

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        return {name: draw(-0.27, 0.27) for name in ("x", "y", "velocity_x", "velocity_y")}

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        return [-q["x"] - 2 * q["x"] * q["y"], -q["y"] - q["x"] ** 2 + q["y"] ** 2]


class Cantilever(System):
    """The tip of a tiny beam, in metres and seconds. Its force is linear, and its stiffness is hidden."""

    name: ClassVar[str] = "cantilever"
    coordinates: ClassVar[tuple[str, ...]] = ("deflection",)
    parameters: ClassVar[tuple[str, ...]] = ("stiffness",)

    steps: int = Field(default=50, ge=3, le=10_000)
    dt: float = Field(default=1e-3, gt=0)

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        return {"deflection": draw(-1e-6, 1e-6), "velocity_deflection": draw(-1e-4, 1e-4), "stiffness": draw(1e4, 4e4)}

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        return [-q["stiffness"] * q["deflection"]]


class Sinking(System):
    """A bead that is shot into oil, in centimetres and seconds. Its drag is linear, and hidden."""

    name: ClassVar[str] = "sinking"
    coordinates: ClassVar[tuple[str, ...]] = ("x", "depth")
    parameters: ClassVar[tuple[str, ...]] = ("drag",)

    steps: int = Field(default=40, ge=3, le=10_000)
    dt: float = Field(default=0.05, gt=0)

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        motion = {"x": draw(-5, 5), "depth": draw(0, 5), "velocity_x": draw(5, 40), "velocity_depth": draw(-20, 20)}
        return {**motion, "drag": draw(0.4, 1.2)}

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        return [-q["drag"] * q["velocity_x"], 8 - q["drag"] * q["velocity_depth"]]
