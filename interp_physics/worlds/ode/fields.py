"""Worlds with no ellipse to fit: a planet in other fields, and three bodies that all move."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.worlds import gravity
from interp_physics.worlds.ode.system import Draw, System, Values
from interp_physics.worlds.orbits.kepler import check_elements

CORE = 0.05
"""Nearer than this to a sun, where only twins can go, the force falls linearly to zero."""


def potential(radius: Tensor, exponent: Tensor) -> Tensor:
    """Of a unit mass that pulls with r^exponent."""
    power = exponent + 1
    return torch.where(power == 0, radius.log(), radius**power / power)


def planet_quantities(q: Values) -> dict[str, Tensor]:
    force = q["force_x"].hypot(q["force_y"])
    return {
        "force": force,
        "log_force": force.log(),
        "force_unit_x": q["force_x"] / force,
        "force_unit_y": q["force_y"] / force,
        "radius": q["x"].hypot(q["y"]),
        "speed": q["velocity_x"].hypot(q["velocity_y"]),
        "angular_momentum": q["x"] * q["velocity_y"] - q["y"] * q["velocity_x"],
    }


class FieldWorld(System):
    """A planet that fixed suns pull with mass · r^exponent, in a uniform field. It starts as a published orbit
    does, at r = a·(1 − e) with √(1 + e) times the circular speed about one sun. The graph holds the suns, and
    not the law: that is what a GNN pre-trained on this world knows."""

    name: ClassVar[str] = "field"
    coordinates: ClassVar[tuple[str, ...]] = ("x", "y")
    parameters: ClassVar[tuple[str, ...]] = ("mass",)
    natural_units: ClassVar[bool] = True
    groups: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "newton": ("force", "force_x", "force_y"),
        "invariants": ("energy", "angular_momentum"),
        "robust_newton": ("log_force", "force_unit_x", "force_unit_y"),
    }

    dt: float = Field(default=20 / 99, gt=0)
    noise: float = Field(default=0.1, ge=0)
    exponent: float = Field(default=-2.0, gt=-3, le=3)
    """−2 is gravity, and 1 a spring."""
    suns: tuple[tuple[float, float], ...] = Field(default=((0.0, 0.0),), min_length=1, max_length=8)
    """Where they stand. They share a mass of 1 equally."""
    uniform_field: tuple[float, float] = (0.0, 0.0)
    eccentricity: tuple[float, float] = (0.0, 0.8)
    semi_major_axis: tuple[float, float] = (0.5, 2.0)
    closest: float = Field(default=0.3, ge=0)
    """An orbit that comes nearer than this to a sun, at any step of the integrator, is drawn again."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        check_elements(self.eccentricity, semi_major_axis=self.semi_major_axis)
        return self

    @property
    def gnn_options(self) -> Mapping[str, Any]:
        return {"aggregation": "sum"} if len(self.suns) > 1 else {}

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        eccentricity, angle = draw(*self.eccentricity), draw(0, 2 * math.pi)
        radius = draw(*self.semi_major_axis) * (1 - eccentricity)
        speed, cos, sin = ((1 + eccentricity) * radius ** (self.exponent + 1)).sqrt(), angle.cos(), angle.sin()
        return {"x": radius * cos, "y": radius * sin, "velocity_x": -speed * sin, "velocity_y": speed * cos, "mass": 1}

    def _distances(self, q: Values) -> Tensor:
        return torch.stack([(q["x"] - x).hypot(q["y"] - y) for x, y in self.suns])

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        total: list[Any] = list(self.uniform_field)
        for x, y in self.suns:
            dx, dy = x - q["x"], y - q["y"]
            squared = (dx * dx).addcmul_(dy, dy).clamp_min_(CORE**2)
            pull = squared.log_().mul_((self.exponent - 1) / 2).exp_().mul_(q["mass"] / len(self.suns))
            total = [dx.mul_(pull).add_(total[0]), dy.mul_(pull).add_(total[1])]
        return total

    def allowed(self, q: Values) -> Tensor:
        return self._distances(q).amin(0) >= self.closest

    def derived(self, q: Values) -> Values:
        field = self.uniform_field[0] * q["x"] + self.uniform_field[1] * q["y"]
        binding = q["mass"] * potential(self._distances(q), q["x"].new_tensor(self.exponent)).mean(0)
        planet = planet_quantities(q)
        return {**planet, "energy": planet["speed"] ** 2 / 2 + binding - field}

    def graph(self, state: Tensor, offset: Tensor | None) -> Tensor:
        shares = state.new_tensor([0.0, *[1 / len(self.suns)] * len(self.suns)])
        return gravity.unplaced(state[..., 4:] * shares, offset, self.suns)

    def nodes(self, observations: Tensor, graph: Tensor | None) -> Tensor:
        return gravity.placed(observations, self.graph(observations.new_ones(5), None) if graph is None else graph)

    def graph_targets(self, nodes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        net, pairs = gravity.pulls(nodes, self.exponent)
        return net + net.new_tensor(self.uniform_field), pairs


_BODIES = range(3)


class ThreeBodies(System):
    """Three bodies about their resting centre of mass. Close encounters are softened, and none is dropped."""

    name: ClassVar[str] = "three-bodies"
    coordinates: ClassVar[tuple[str, ...]] = tuple(f"{axis}_{body}" for body in _BODIES for axis in "xy")
    parameters: ClassVar[tuple[str, ...]] = ("mass",)
    bodies: ClassVar[int] = 3
    natural_units: ClassVar[bool] = True
    groups: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "newton": tuple(f"force_{coordinate}" for coordinate in coordinates),
        "invariants": ("energy", "angular_momentum"),
    }

    dt: float = Field(default=20 / 99, gt=0)
    noise: float = Field(default=0.1, ge=0)
    shares: tuple[float, float, float] = (0.5, 0.3, 0.2)
    """Each body's share of a total mass of 1."""
    softening: float = Field(default=0.2, ge=0.01)
    """Plummer's ε: the pull is m·r / (r² + ε²)^1.5."""

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if min(self.shares) <= 0 or not math.isclose(sum(self.shares), 1):
            raise InputError(f"shares must be positive and sum to 1, got {self.shares}.")
        return self

    @property
    def gnn_options(self) -> Mapping[str, Any]:
        return {"aggregation": "sum"}

    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        values: dict[str, Tensor | float] = {"mass": 1.0}
        for prefix, reach in [("x", 1.5), ("y", 1.5), ("velocity_x", 0.5), ("velocity_y", 0.5)]:
            drawn = torch.stack([draw(-reach, reach) for _ in _BODIES])
            centred = drawn - drawn.new_tensor(self.shares) @ drawn
            values |= {f"{prefix}_{body}": centred[body] for body in _BODIES}
        return values

    def _pairs(self, q: Values) -> list[tuple[int, int, Tensor, Tensor, Tensor]]:
        """For each pair: the two bodies, the second as the first sees it, and the softened inverse distance."""
        offsets = [
            (i, j, q[f"x_{j}"] - q[f"x_{i}"], q[f"y_{j}"] - q[f"y_{i}"]) for i, j in itertools.combinations(_BODIES, 2)
        ]
        return [(i, j, dx, dy, (dx * dx + dy * dy + self.softening**2).rsqrt()) for i, j, dx, dy in offsets]

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        total = [torch.zeros_like(q["mass"]) for _ in self.coordinates]
        for i, j, dx, dy, inverse in self._pairs(q):
            pull = q["mass"] * inverse**3
            for axis, offset in enumerate((dx, dy)):
                total[2 * i + axis].addcmul_(pull, offset, value=self.shares[j])
                total[2 * j + axis].addcmul_(pull, offset, value=-self.shares[i])
        return total

    def derived(self, q: Values) -> Values:
        x, y, vx, vy = (
            torch.stack([q[f"{name}_{body}"] for body in _BODIES], -1)
            for name in ("x", "y", "velocity_x", "velocity_y")
        )
        masses = q["mass"][..., None] * x.new_tensor(self.shares)
        binding = sum(masses[..., i] * masses[..., j] * inverse for i, j, _, _, inverse in self._pairs(q))
        energy = (masses * (vx**2 + vy**2)).sum(-1) / 2 - binding
        return {"energy": energy, "angular_momentum": (masses * (x * vy - y * vx)).sum(-1)}

    def graph(self, state: Tensor, offset: Tensor | None) -> Tensor:
        return gravity.unplaced(state[..., -1:] * state.new_tensor(self.shares), offset)

    def nodes(self, observations: Tensor, graph: Tensor | None) -> Tensor:
        return gravity.placed(observations, self.graph(observations.new_ones(1), None) if graph is None else graph)

    def graph_targets(self, nodes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return gravity.pulls(nodes, softening=self.softening)
