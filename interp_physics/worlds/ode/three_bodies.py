"""Three bodies that all move, each pulled by the other two."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.worlds import gravity
from interp_physics.worlds.core import PUBLISHED_DT
from interp_physics.worlds.ode.system import Draw, System, Values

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

    dt: float = Field(default=PUBLISHED_DT, gt=0)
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
        pairs = []
        for i, j in itertools.combinations(_BODIES, 2):
            dx = q[f"x_{j}"] - q[f"x_{i}"]
            dy = q[f"y_{j}"] - q[f"y_{i}"]
            pairs.append((i, j, dx, dy, (dx * dx + dy * dy + self.softening**2).rsqrt()))
        return pairs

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
        if graph is None:
            graph = self.graph(observations.new_ones(1), None)
        return gravity.placed(observations, graph)

    def graph_targets(self, nodes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return gravity.pulls(nodes, softening=self.softening)
