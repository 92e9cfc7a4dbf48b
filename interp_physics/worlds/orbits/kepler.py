"""A planet about a sun. The defaults are the published world of Liu et al. (arXiv:2602.06923)."""

import math
from collections.abc import Mapping
from functools import partial
from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.worlds import gravity
from interp_physics.worlds.base import World
from interp_physics.worlds.capabilities import Capability, Counterfactual
from interp_physics.worlds.orbits import bayes, changes, two_body
from interp_physics.worlds.orbits.quantities import STATE, OrbitQuantities
from interp_physics.worlds.training_range import TrainingRange
from interp_physics.worlds.trajectories import Trajectories


def check_elements(eccentricity: tuple[float, float], **positive: tuple[float, float]) -> None:
    if not 0 <= eccentricity[0] <= eccentricity[1] < 1:
        raise InputError(f"eccentricity must be (low, high) in [0, 1), got {eccentricity}.")
    for key, (low, high) in positive.items():
        if not 0 < low <= high:
            raise InputError(f"{key} must be (low, high) and positive, got {(low, high)}.")


class KeplerWorld(World):
    """A graph has a row (x, y, GM) for each body. Row 0 is the planet, to which the observation is added."""

    name: ClassVar[str] = "kepler"
    d_observation: ClassVar[int] = 2
    position_columns: ClassVar[tuple[int, ...]] = (0, 1)
    natural_units: ClassVar[bool] = True
    groups: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "newton": ("force", *changes.FORCE),
        "kepler": changes.ELLIPSE,
        "robust_newton": ("log_force", "force_unit_x", "force_unit_y"),
        "force_vector": changes.FORCE,
        "published": (
            *("force", *changes.FORCE, "force_unit_x", "force_unit_y", "x", "y", "radius", "radius_squared"),
            *("inverse_radius", "inverse_radius_squared", "inverse_radius_cubed", *changes.ELLIPSE),
            *("eccentricity", "linear_eccentricity", "mean_axis"),
            *("inverse_semi_major_axis", "inverse_semi_major_axis_squared"),
            *("inverse_semi_minor_axis", "inverse_semi_minor_axis_squared"),
            *("lrl", "lrl_angle", "lrl_unit_x", "lrl_unit_y"),
        ),
    }
    parameters: ClassVar[tuple[str, ...]] = ("sun_mass",)
    twin_kinds: ClassVar[tuple[str, ...]] = ("kick", "mass", "ellipse", "phase")
    disturbances: ClassVar[tuple[str, ...]] = tuple(changes.DISTURBANCES)
    hypotheses: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "position and velocity": ("position", "velocity"),
        "ellipse and phase": ("ellipse", "phase"),
        "force": ("force",),
    }
    concepts: ClassVar[Mapping[str, str]] = {"force": "force_vector", "geometry": "kepler"}
    concept_variables: ClassVar[Mapping[str, str]] = {"force": "force", "geometry": "ellipse"}

    eccentricity: tuple[float, float] = (0.0, 0.8)
    """Uniform range at the start."""
    semi_major_axis: tuple[float, float] = (0.5, 2.0)
    """Uniform range at the start."""
    sun_mass: tuple[float, float] = (1.0, 1.0)
    """Log-uniform range of GM at the start. Only the graph is told the value."""
    random_phase: bool = False
    """Start at a uniformly random time of the orbit instead of at perihelion."""
    random_direction: bool = False
    """Run half of the orbits clockwise."""
    kicks: int = Field(default=0, ge=0, le=10_000)
    """Times in each orbit, at random steps, that the velocity changes by 20% of the speed."""
    mass_changes: int = Field(default=0, ge=0, le=100)
    """Times in each orbit, at random steps, that the sun's mass is multiplied by 0.8 or 1.25."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        check_elements(self.eccentricity, semi_major_axis=self.semi_major_axis, sun_mass=self.sun_mass)
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        return ("x", "y")

    def can(self, capability: Capability) -> bool:
        if capability == "bayes":
            return self.noise > 0 and self == KeplerWorld(noise=self.noise)
        return super().can(capability)

    def simulate(self, count: int, seed: int, device: torch.device) -> Tensor:
        def draw(label: str, low: float, high: float) -> Tensor:
            # A stream for each element, so that an option changes nothing but its own element.
            return seeds.uniform(low, high, (count,), seeds.generator(seed, label))

        axis = draw("axis", *self.semi_major_axis)
        mass = draw("mass", *map(math.log, self.sun_mass)).exp()
        direction = draw("direction", -1 if self.random_direction else 1, 1).sign()
        orientation = draw("orientation", 0, 2 * math.pi)
        start = two_body.at_perihelion(axis, draw("shape", *self.eccentricity), orientation, direction, mass)
        if self.random_phase:
            start = two_body.advance(start, draw("phase", 0, 1) * two_body.period(axis, mass))
        states = two_body.propagate(start.to(device), changes.times_from(0, self.steps, self.dt))
        return self._disturb(states, seeds.generator(seed, "events"))

    def with_kicks(self, count: int) -> Self:
        return self.replace(kicks=count)

    def _disturb(self, states: Tensor, rng: torch.Generator) -> Tensor:
        count = len(states)
        events = self.kicks + self.mass_changes
        when, order = torch.randint(1, self.steps - 1, (events, count), generator=rng).sort(dim=0)
        for step, is_kick in zip(when, order < self.kicks, strict=True):
            state = states[torch.arange(count), step].cpu()
            state[is_kick] = changes.within_range(changes.kick, state[is_kick], rng)
            state[~is_kick] = changes.within_range(changes.change_mass, state[~is_kick], rng)
            states = changes.continue_from(states, step, state, self.dt)
        return states

    def observe(self, state: Tensor) -> Tensor:
        return state[..., :2]

    def measure(self, state: Tensor, dtype: torch.dtype) -> Mapping[str, Tensor]:
        return OrbitQuantities(state, dtype)

    def graph(self, state: Tensor, offset: Tensor | None) -> Tensor:
        return gravity.unplaced(torch.stack([torch.zeros_like(state[..., 4]), state[..., 4]], -1), offset)

    def nodes(self, observations: Tensor, graph: Tensor | None) -> Tensor:
        return gravity.placed(observations, graph)

    @property
    def state_names(self) -> tuple[str, ...]:
        return STATE

    def states_from(self, state: Tensor, steps: int) -> Tensor:
        return two_body.propagate(state, changes.times_from(0, abs(steps) + 1, math.copysign(self.dt, steps)))

    def accelerations(self, state: Tensor) -> Tensor:
        return OrbitQuantities(state).stack(*changes.FORCE)

    def bayes_predictions(self, noisy: Trajectories, grid: tuple[int, int] = (1500, 80)) -> Tensor:
        self.require("bayes")
        return bayes.posterior_mean(self, noisy, grid)

    def orbit_range(self) -> TrainingRange:
        return TrainingRange(
            self.dt,
            self.steps,
            self.eccentricity,
            self.semi_major_axis,
            starts_at_perihelion=not self.random_phase,
            counter_clockwise=not self.random_direction,
            sun_mass=self.sun_mass,
        )

    def orbit_trajectories(self, positions: Tensor, velocities: Tensor) -> Trajectories:
        sun_mass = torch.ones_like(positions[:, :1])
        return self.trajectories(torch.cat([positions, velocities, sun_mass], -1)[None])

    def twin_states(self, state: Tensor, kind: str, step: int, seed: int) -> tuple[Tensor, Tensor]:
        rng = seeds.generator(seed, "twins", kind)
        present = state[:, step]
        if self.kicks or self.mass_changes:
            # Later events would be a second difference between the two.
            state = changes.continue_from(state, step, present, self.dt)
        if kind in changes.DISTURBANCES:
            changed = changes.DISTURBANCES[kind](present, rng)
            return state, changes.continue_from(state, step, changed, self.dt)
        if kind == "ellipse":
            changed = changes.within_range(changes.kick, present, rng)
        else:
            year = two_body.period(OrbitQuantities(present)["semi_major_axis"], present[:, 4])
            changed = two_body.advance(present, seeds.uniform(0.1, 0.9, year.shape, rng) * year)
        return state, two_body.propagate(changed, changes.times_from(step, state.shape[1], self.dt))

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        if variable == "force":
            return self.interchange_law(state, donor, step)
        if variable in ("position", "velocity"):
            advance = partial(two_body.advance, time=self.dt)
            return self.interchange_motion(variable, state[:, step], donor[:, step], advance)
        if variable == "ellipse":
            return changes.interchange_ellipse(state[:, step], donor[:, step], self.dt)
        if variable == "phase":
            return changes.interchange_phase(state[:, step], donor[:, step], self.dt)
        return super().interchange(variable, state, donor, step)

    def nudge(self, concept: str, state: Tensor, step: int, seed: int) -> Counterfactual:
        rng = seeds.generator(seed, "nudge")
        if concept == "force":
            return self.pushed(seeds.vectors(0.2 * OrbitQuantities(state[:, step])["force"], rng), state, step)
        if concept == "geometry":
            return changes.nudge_ellipse(state[:, step], self.dt, rng)
        return super().nudge(concept, state, step, seed)
