"""A world with a law of its own for each orbit, so that a model must find the law in its context."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.worlds.core import PUBLISHED_DT
from interp_physics.worlds.ode import planet
from interp_physics.worlds.ode.system import Draw, System, Values
from interp_physics.worlds.orbits.kepler import check_elements
from interp_physics.worlds.training_range import TrainingRange
from interp_physics.worlds.trajectories import Trajectories

_RING = (0.3, 4.0)
"""Orbits start between these distances from the sun, and kicks bring them back there."""
_LIMITS = (0.25, 5.0)
"""An orbit that passes these is drawn again."""
_CORE = 0.15
"""Nearer than this to the sun, where only twins can go, the force falls linearly to zero."""


class AnyLaw(System):
    """A planet that the sun pulls with mass · r^exponent. Both are hidden, and drawn for each orbit."""

    name: ClassVar[str] = "any-law"
    coordinates: ClassVar[tuple[str, ...]] = ("x", "y")
    parameters: ClassVar[tuple[str, ...]] = ("mass", "exponent")
    natural_units: ClassVar[bool] = True
    groups: ClassVar[Mapping[str, tuple[str, ...]]] = planet.GROUPS
    concepts: ClassVar[Mapping[str, str]] = {"force": "force_vector", "exponent": "exponent"}

    dt: float = Field(default=PUBLISHED_DT, gt=0)
    mass: tuple[float, float] = (0.5, 2.0)
    """Log-uniform range of GM."""
    exponent: tuple[float, float] = (-3.0, 1.0)
    """Uniform range. −2 is gravity, and 1 a spring. Below −3 no orbit is stable."""
    left_out: tuple[float, float] = (-2.2, -1.8)
    """Exponents that are never drawn from a range that reaches beyond them on both sides."""
    eccentricity: tuple[float, float] = (0.0, 0.8)
    semi_major_axis: tuple[float, float] = (0.5, 2.0)
    """An orbit turns at a·(1 − e), or 0.3 if that is more, and at a·(1 + e)."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        check_elements(self.eccentricity, semi_major_axis=self.semi_major_axis, mass=self.mass)
        if not -3 <= self.exponent[0] <= self.exponent[1] <= 3:
            raise InputError(f"exponent must be (low, high) in [−3, 3], got {self.exponent}.")
        if self.left_out[0] > self.left_out[1]:
            raise InputError(f"left_out must be (low, high), got {self.left_out}.")
        return self

    def _exponents(self, draw: Draw) -> Tensor:
        low, high = self.exponent
        gap_start, gap_stop = self.left_out
        if not (low < gap_start and gap_stop < high):
            return draw(low, high)
        gap = gap_stop - gap_start
        drawn = draw(low, high - gap)
        return drawn + gap * (drawn >= gap_start)

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        """Anywhere between the two turning points, which fix the energy and the angular momentum under any law."""
        mass = draw(*map(math.log, self.mass)).exp()
        exponent = self._exponents(draw)
        axis = draw(*self.semi_major_axis)
        eccentricity = draw(*self.eccentricity)
        near = (axis * (1 - eccentricity)).clamp_min(_RING[0])
        far = (axis * (1 + eccentricity)).maximum(near * (1 + 1e-6))
        radius = near.lerp(far, (1 - draw(0, math.pi).cos()) / 2)

        def climb(to: Tensor) -> Tensor:
            return mass * (planet.potential(to, exponent) - planet.potential(near, exponent))

        momentum_squared = 2 * climb(far) / (near**-2 - far**-2)
        outward_squared = momentum_squared * (near**-2 - radius**-2) - 2 * climb(radius)
        outward = outward_squared.clamp_min(0).sqrt() * draw(-1, 1).sign()
        sideways = momentum_squared.sqrt() / radius * draw(-1, 1).sign()
        angle = draw(0, 2 * math.pi)
        return {
            "x": radius * angle.cos(),
            "y": radius * angle.sin(),
            "velocity_x": outward * angle.cos() - sideways * angle.sin(),
            "velocity_y": outward * angle.sin() + sideways * angle.cos(),
            "mass": mass,
            "exponent": exponent,
        }

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        squared = (q["x"] ** 2 + q["y"] ** 2).clamp_min(_CORE**2)
        pull = -q["mass"] * (squared.log() * (q["exponent"] - 1) / 2).exp()
        return [pull * q["x"], pull * q["y"]]

    def allowed(self, q: Values) -> Tensor:
        radius = q["x"].hypot(q["y"])
        return (radius >= _LIMITS[0]) & (radius <= _LIMITS[1])

    def _energy(self, q: Values) -> Tensor:
        kinetic = (q["velocity_x"] ** 2 + q["velocity_y"] ** 2) / 2
        return kinetic + q["mass"] * planet.potential(q["x"].hypot(q["y"]), q["exponent"])

    def kick(self, q: Values, random: Tensor) -> Tensor:
        """A planet that is on its way out of the ring is kicked towards a circular orbit.

        Under a steep law, nearly every orbit with random kicks alone would be lost, and a model would never see one.
        """
        radius = q["x"].hypot(q["y"])
        momentum = planet.angular_momentum(q)
        edges = radius.new_tensor(_RING)[:, None]
        barriers = momentum**2 / (2 * edges**2) + q["mass"] * planet.potential(edges, q["exponent"])
        stays = (self._energy(q) < barriers).all(0)
        turning = momentum.sign() * (q["mass"] * radius ** (q["exponent"] - 1)).sqrt()
        wanted = torch.stack([-turning * q["y"] - q["velocity_x"], turning * q["x"] - q["velocity_y"]], -1)
        share = (random.norm(dim=-1) / wanted.norm(dim=-1)).clamp_max(1)
        return torch.where(stays[:, None], random, share[:, None] * wanted)

    def derived(self, q: Values) -> Values:
        """The energy is measured from rest at r = 1, which keeps it finite as the exponent passes −1."""
        at_one = q["mass"] * planet.potential(torch.ones_like(q["x"]), q["exponent"])
        return {**planet.quantities(q), "energy": self._energy(q) - at_one}

    def orbit_range(self) -> TrainingRange:
        return TrainingRange(
            self.dt,
            self.steps,
            self.eccentricity,
            self.semi_major_axis,
            starts_at_perihelion=False,
            counter_clockwise=False,
            sun_mass=self.mass,
        )

    def orbit_trajectories(self, positions: Tensor, velocities: Tensor) -> Trajectories:
        gravity = positions.new_tensor([1, -2]).expand(len(positions), -1)
        return self.trajectories(torch.cat([positions, velocities, gravity], -1)[None])
