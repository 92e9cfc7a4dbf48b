"""Balls that bounce in a 100 × 100 box, after Alamos et al., "In-Context Learning of Intuitive Physics"."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import einops
import torch
from jaxtyping import Float
from pydantic import Field, model_validator
from torch import Tensor

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.worlds.balls import box, store
from interp_physics.worlds.base import World
from interp_physics.worlds.capabilities import Counterfactual, Scene
from interp_physics.worlds.core import FEWEST_STEPS, MOST_STEPS
from interp_physics.worlds.quantities import Quantities
from interp_physics.worlds.units import Units

LIMITS = {"speed": (0, 100), "gravity": (0, 100), "elasticity": (0.1, 1), "radius": (2, 12), "mass": (0.5, 10)}
_MOST_AREA = 0.25
"""The share of the box that balls and triangles may need, so that a start without overlaps is soon found."""


class BallsWorld(World):
    """A frame is x, y and r of each ball, then the triangles' corners. The defaults are the source's first set.

    Each range is uniform, and a single number fixes it. Gravity, elasticity and the masses are hidden.
    """

    name: ClassVar[str] = "balls"
    parameters: ClassVar[tuple[str, ...]] = ("gravity", "elasticity")
    twin_kinds: ClassVar[tuple[str, ...]] = ("kick", "gravity", "elasticity")
    disturbances: ClassVar[tuple[str, ...]] = twin_kinds
    hypotheses: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "motion": ("velocity",),
        "hidden parameters": ("gravity", "elasticity"),
    }
    concepts: ClassVar[Mapping[str, str]] = {name: name for name in ("velocity", "gravity", "elasticity")}
    concept_variables: ClassVar[Mapping[str, str]] = concepts

    steps: int = Field(default=50, ge=FEWEST_STEPS, le=MOST_STEPS)
    dt: float = Field(default=0.5, gt=0, le=5)
    noise: float = Field(default=0.0, ge=0)
    balls: int = Field(default=3, ge=1, le=12)
    triangles: int = Field(default=0, ge=0, le=4)
    """They stand still, at new places in each sequence."""
    speed: box.Range = (25.0, 25.0)
    """Of each ball at the start, in a random direction."""
    gravity: box.Range = (0.0, 0.0)
    elasticity: box.Range = (1.0, 1.0)
    """The share of the closing speed that any collision gives back."""
    radius: box.Range = (3.0, 8.0)
    mass: box.Range = (1.0, 1.0)

    @model_validator(mode="before")
    @classmethod
    def _as_ranges(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values | {k: (v, v) for k, v in values.items() if k in LIMITS and isinstance(v, int | float)}

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for key, (least, most) in LIMITS.items():
            low, high = getattr(self, key)
            if not least <= low <= high <= most:
                raise InputError(f"{key} must be a number or (low, high), from {least} to {most}; got {(low, high)}.")
        area = math.pi * (self.balls * self.radius[1] ** 2 + self.triangles * box.TRIANGLE_RADII[1] ** 2)
        if area > _MOST_AREA * box.SIZE**2:
            raise InputError(f"{self.balls} balls of radius up to {self.radius[1]:g} do not fit. Ask for less.")
        return self

    @property
    def _layout(self) -> box.Layout:
        return box.Layout(self.balls, self.triangles)

    def _each(self, *names: str) -> tuple[str, ...]:
        return tuple(f"{name}_{ball}" for ball in range(self.balls) for name in names)

    @property
    def state_names(self) -> tuple[str, ...]:
        return (*self._layout.moving, *self._layout.fixed)

    def _columns(self, *names: str) -> list[int]:
        return list(map(self.state_names.index, names))

    bodies = property(lambda self: self.balls)
    d_observation = property(lambda self: 3 * self.balls + 6 * self.triangles)
    position_columns = property(lambda self: tuple(c for c in range(3 * self.balls) if c % 3 < 2))

    @property
    def groups(self) -> Mapping[str, tuple[str, ...]]:  # type: ignore[override]
        return {
            "velocity": self._each("velocity_x", "velocity_y"),
            "contacts": self._each("contact"),
            "hidden": ("gravity", "elasticity", *self._each("mass")),
            "gravity": ("gravity",),
            "elasticity": ("elasticity",),
        }

    @property
    def gnn_options(self) -> Mapping[str, Any]:
        return {"knows": "contacts", "d_attribute": 3, "d_hidden": 32}

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self._each("x", "y", "radius"), *self._layout.corners)

    def units(self) -> Units:
        per_ball = [(50, 25), (50, 25), (5, 2.5)]
        corners = [(50, 25)] * 6 * self.triangles
        centre, spread = zip(*per_ball * self.balls, *corners, strict=True)
        return Units(centre, spread, (20 * self.dt,) * 2 * self.balls)

    def simulate(self, count: int, seed: int, device: torch.device, workers: int | None = None) -> Tensor:
        """In float32, as it is cached: 100,000 sequences then take under 1 GB."""
        ranges = box.Ranges(**{key: getattr(self, key) for key in LIMITS})
        setup = (self._layout, ranges, self.steps, self.dt, seeds.derive(seed, "balls"))
        moving, fixed = (torch.from_numpy(part).to(device) for part in store.sequences(setup, count, workers))
        return torch.cat([moving, fixed[:, None].expand(-1, self.steps, -1)], -1)

    def observe(self, state: Tensor) -> Tensor:
        return state[..., self._columns(*self.columns)]

    def measure(self, state: Tensor, dtype: torch.dtype) -> Mapping[str, Tensor]:
        q = dict(zip(self.state_names, state.unbind(-1), strict=True))
        y, vx, vy, mass = (state[..., self._columns(*self._each(n))] for n in ("y", "velocity_x", "velocity_y", "mass"))
        speed = vx.hypot(vy)
        q |= zip(self._each("speed"), speed.unbind(-1), strict=True)
        return Quantities(q | {"energy": (mass * (speed**2 / 2 + q["gravity"][..., None] * y)).sum(-1)}, dtype)

    def graph(self, state: Tensor, offset: Tensor | None) -> Tensor | None:
        """The observations hold all that the graph needs, so this is only how far off its reading is."""
        return None if offset is None else offset.unflatten(-1, (self.balls, 2))

    def nodes(self, observations: Tensor, graph: Tensor | None) -> Tensor:
        """A ball's attributes are its radius and its place in the box, which tells how near the walls are."""
        balls = observations[..., : 3 * self.balls].unflatten(-1, (self.balls, 3))
        place = (balls[..., :2] + (0 if graph is None else graph) - box.SIZE / 2) / 25
        return torch.cat([place, balls[..., 2:] / 5, place], -1)

    def graph_targets(self, nodes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each ball touches anything before the next frame, and whether each pair meets."""
        edges = state.new_zeros(len(state), self.balls, self.balls)
        for i, j in self._layout.pairs:
            edges[:, i, j] = edges[:, j, i] = state[:, self._columns(f"contact_{i}_{j}")[0]]
        return state[:, self._columns(*self._each("contact")), None], edges.flatten(1)[..., None]

    def render(self, observations: Tensor, pixels: int) -> Float[Tensor, "*points channel row column"]:
        """A channel for each ball, then one for all triangles. Edges are soft, so pixels tell of small moves."""
        width = box.SIZE / pixels
        lead = observations.shape[:-1]
        xs = (torch.arange(pixels, device=observations.device) + 0.5) * width
        ys = xs.flip(0)[:, None]
        x, y, radius = observations[..., : 3 * self.balls].view(*lead, -1, 3, 1, 1).unbind(-3)
        depths = [radius - ((xs - x).square() + (ys - y).square() + 1e-9).sqrt()]
        if self.triangles:
            corners = observations[..., 3 * self.balls :].view(*lead, -1, 3, 2)
            sides = torch.nn.functional.normalize(corners.roll(-1, -2) - corners, dim=-1)
            x, y = einops.rearrange(corners, "... xy -> xy ... 1 1")
            dx, dy = einops.rearrange(sides, "... xy -> xy ... 1 1")
            depths.append((dx * (ys - y) - dy * (xs - x)).amin(-3).amax(-3, keepdim=True))
        return (torch.cat(depths, -3) / width + 0.5).clamp(0, 1)

    def scene(self, observation: Tensor) -> Scene:
        balls, corners = observation.tensor_split([3 * self.balls])
        return Scene(balls[2::3].tolist(), corners.view(-1, 3, 2).tolist(), box.SIZE)

    def _evolve(self, first: Tensor, frames: int) -> Tensor:
        states = first[:, None].repeat(1, frames, 1)
        moving = box.run_all(first.double().numpy(), self._layout, frames, self.dt)
        states[..., : moving.shape[-1]] = torch.from_numpy(moving)
        return states

    def states_from(self, state: Tensor, steps: int) -> Tensor:
        if steps >= 0:
            return self._evolve(state, steps + 1)
        return self._time_reversed(self._evolve(self._time_reversed(state), 1 - steps))

    def _time_reversed(self, state: Tensor) -> Tensor:
        """Seen backwards, a bounce gives back what it took."""
        reversed_state = state.clone()
        reversed_state[..., self._variable("velocity")] *= -1
        reversed_state[..., self._variable("elasticity")] **= -1
        return reversed_state

    def accelerations(self, state: Tensor) -> Tensor:
        """Between bounces."""
        return state[..., self._variable("gravity")] * state.new_tensor([0, -1] * self.balls)

    def free_flight(self, state: Tensor) -> Tensor:
        return (state[..., self._variable("contacts")] == 0).repeat_interleave(2, -1)

    def _variable(self, name: str) -> list[int]:
        return self._columns(*self.group(name))

    def _change(self, kind: str, present: Tensor, rng: torch.Generator) -> Tensor:
        """A kick of a fifth of each ball's speed; gravity ± 2.5 or elasticity ± 0.2, whichever way is possible."""
        if kind == "velocity":
            speeds = present[:, self._variable(kind)].unflatten(1, (-1, 2)).norm(dim=-1).double()
            return seeds.vectors(0.2 * speeds, rng).flatten(1).to(present)
        least, most = LIMITS[kind]
        size = {"gravity": 2.5, "elasticity": 0.2}[kind]
        value = present[:, self._variable(kind)]
        change = size * seeds.signs(len(present), rng)[:, None].to(present)
        return torch.where((least <= value + change) & (value + change <= most), change, -change)

    def twin_states(self, state: Tensor, kind: str, step: int, seed: int) -> tuple[Tensor, Tensor]:
        """Bounces are chaotic, so the original too is run again from `step`: nothing else then differs."""
        name = "velocity" if kind == "kick" else kind
        present = state[:, step]
        changed = present.clone()
        changed[:, self._variable(name)] += self._change(name, present, seeds.generator(seed, "twins", kind))
        original, twin = (self._evolve(first, state.shape[1] - step) for first in (present, changed))
        return torch.cat([state[:, :step], original], 1), torch.cat([state[:, :step], twin], 1)

    def _counterfactual(self, name: str, change: Tensor, state: Tensor, step: int) -> Counterfactual:
        """Gravity changes with the last two positions held, so a free fall moves by Δg·dt²."""
        present = state[:, step]
        changed = present.clone()
        changed[:, self._variable(name)] += change
        if name == "gravity":
            changed[:, self._columns(*self._each("velocity_y"))] -= change * self.dt / 2
        before, after = (self.positions(self.observe(self._evolve(first, 2)[:, 1])) for first in (present, changed))
        held = self.positions(self.observe(present)) if name == "velocity" else self.recent_positions(state, step)
        return Counterfactual(change, after - before, held)

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        change = (donor[:, step] - state[:, step])[:, self._variable(variable)]
        return self._counterfactual(variable, change, state, step)

    def nudge(self, concept: str, state: Tensor, step: int, seed: int) -> Counterfactual:
        change = self._change(concept, state[:, step], seeds.generator(seed, "nudge"))
        return self._counterfactual(concept, change, state, step)
