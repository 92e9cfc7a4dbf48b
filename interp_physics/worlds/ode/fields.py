"""A planet in fields that leave it no ellipse to fit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from interp_physics.worlds import gravity
from interp_physics.worlds.core import PUBLISHED_DT
from interp_physics.worlds.ode import planet
from interp_physics.worlds.ode.system import Draw, System, Values
from interp_physics.worlds.orbits.kepler import check_elements

CORE = 0.05
"""Nearer than this to a sun, where only twins can go, the force falls linearly to zero."""


class FieldWorld(System):
    """A planet that fixed suns pull with mass · r^exponent, in a uniform field. It starts as a published orbit
    does, at r = a·(1 − e) with √(1 + e) times the circular speed about one sun. The graph holds the suns, and
    not the law: that is what a GNN pre-trained on this world knows."""

    name: ClassVar[str] = "field"
    coordinates: ClassVar[tuple[str, ...]] = ("x", "y")
    parameters: ClassVar[tuple[str, ...]] = ("mass",)
    natural_units: ClassVar[bool] = True
    groups: ClassVar[Mapping[str, tuple[str, ...]]] = planet.GROUPS

    dt: float = Field(default=PUBLISHED_DT, gt=0)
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
        eccentricity = draw(*self.eccentricity)
        angle = draw(0, 2 * math.pi)
        radius = draw(*self.semi_major_axis) * (1 - eccentricity)
        speed = ((1 + eccentricity) * radius ** (self.exponent + 1)).sqrt()
        cos = angle.cos()
        sin = angle.sin()
        return {"x": radius * cos, "y": radius * sin, "velocity_x": -speed * sin, "velocity_y": speed * cos, "mass": 1}

    def _distances(self, q: Values) -> Tensor:
        return torch.stack([(q["x"] - x).hypot(q["y"] - y) for x, y in self.suns])

    def acceleration(self, q: Values) -> Sequence[Tensor]:
        total: list[Any] = list(self.uniform_field)
        for x, y in self.suns:
            dx = x - q["x"]
            dy = y - q["y"]
            squared = (dx * dx).addcmul_(dy, dy).clamp_min_(CORE**2)
            pull = squared.log_().mul_((self.exponent - 1) / 2).exp_().mul_(q["mass"] / len(self.suns))
            total = [dx.mul_(pull).add_(total[0]), dy.mul_(pull).add_(total[1])]
        return total

    def allowed(self, q: Values) -> Tensor:
        return self._distances(q).amin(0) >= self.closest

    def derived(self, q: Values) -> Values:
        field = self.uniform_field[0] * q["x"] + self.uniform_field[1] * q["y"]
        binding = q["mass"] * planet.potential(self._distances(q), q["x"].new_tensor(self.exponent)).mean(0)
        measured = planet.quantities(q)
        return {**measured, "energy": measured["speed"] ** 2 / 2 + binding - field}

    def graph(self, state: Tensor, offset: Tensor | None) -> Tensor:
        shares = state.new_tensor([0.0, *[1 / len(self.suns)] * len(self.suns)])
        return gravity.unplaced(state[..., 4:] * shares, offset, self.suns)

    def nodes(self, observations: Tensor, graph: Tensor | None) -> Tensor:
        if graph is None:
            graph = self.graph(observations.new_ones(5), None)
        return gravity.placed(observations, graph)

    def graph_targets(self, nodes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        net, pairs = gravity.pulls(nodes, self.exponent)
        return net + net.new_tensor(self.uniform_field), pairs
