"""What a world may do besides its core, job by job. It declares a capability by writing that capability's method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp_physics import memory
from interp_physics.errors import InputError, Unsupported
from interp_physics.worlds.core import Core
from interp_physics.worlds.training_range import TrainingRange
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.units import Units, check_resolution

MAX_POINTS = 100_000_000
"""Most trajectories × steps in one sample, which then takes about 5 GB."""
_FOR_UNITS = 256

Capability = Literal[
    "simulate",
    "kicks",
    "twins",
    "accelerations",
    "interchange",
    "nudge",
    "motion",
    "graph",
    "graph_targets",
    "render",
    "scene",
    "bayes",
    "real_orbits",
]
CAPABILITIES: dict[Capability, tuple[str, str]] = {
    "simulate": ("simulate", "cannot be sampled. Pass the data: `ip.read_trajectories` or --data"),
    "kicks": ("with_kicks", "cannot kick its samples, as a recipe's `training_kicks` asks"),
    "twins": ("twin_states", "has no twins"),
    "accelerations": ("accelerations", "has no law for the acceleration"),
    "interchange": ("interchange", "has no law that says what a swap of variables would do"),
    "nudge": ("nudge", "has no law that says what a change would do"),
    "motion": ("states_from", "cannot be run on from a state"),
    "graph": ("nodes", "has no graph"),
    "graph_targets": ("graph_targets", "has nothing to pre-train a GNN on"),
    "render": ("render", "cannot be drawn as frames"),
    "scene": ("scene", "cannot be animated. Only bouncing balls are animated"),
    "bayes": ("bayes_predictions", "has no Bayes predictor, which is known only for the published world, with noise"),
    "real_orbits": ("orbit_range", "takes no real orbit: that needs a model of the kepler or the any-law world"),
}
"""For each capability, the method that declares it, and what is said of a world that lacks it."""


def lacking(world: Core, capability: Capability) -> Unsupported:
    return Unsupported(f"The {world.name} world {CAPABILITIES[capability][1]}.")


@dataclass(frozen=True)
class Counterfactual:
    """What physics says would follow if one variable of the state changed at one step."""

    variable: Float[Tensor, "trajectory value"]
    """The change in the variable."""
    outcome: Float[Tensor, "trajectory coordinate"]
    """The change in the next target."""
    held: Float[Tensor, "trajectory held"]
    """The values that stay as they are."""


@dataclass(frozen=True)
class Scene:
    """What stays the same in an animation of discs in a square."""

    radii: list[float]
    """One for each body."""
    obstacles: list[Any]
    """Polygons, each a list of (x, y) corners."""
    size: float


def _sampled_units(world: "Simulation") -> Units:
    sample = world.sample(_FOR_UNITS)
    return Units.of(sample.observations, sample.positions)


_cached_units: Callable[[Any], Units] = lru_cache(maxsize=16)(_sampled_units)


class Simulation(Core):
    """Fresh trajectories."""

    def simulate(self, count: int, seed: int, device: torch.device) -> Float[Tensor, "trajectory step state"]:
        """True states. A seed gives the same ones on every device, up to rounding."""
        raise lacking(self, "simulate")

    def with_kicks(self, count: int) -> Self:
        """The same world, with so many kicks at random steps of each sampled trajectory."""
        raise lacking(self, "kicks")

    def sample(
        self, count: int, seed: int = 0, dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu"
    ) -> Trajectories:
        if not 1 <= count <= MAX_POINTS // self.steps:
            raise InputError(f"Cannot sample {count:,} trajectories: choose 1 to {MAX_POINTS // self.steps:,}.")
        memory.require(32 * self.d_observation * count * self.steps, f"Sampling {count:,} trajectories", device)
        state = self.simulate(count, seed, torch.device(device))
        if dtype != torch.float64 and not self.natural_units:
            check_resolution(self.observe(state[:_FOR_UNITS]), self.columns, self.position_columns)
        return replace(self.trajectories(state, dtype), seed=seed)

    def units(self) -> Units:
        if not self.natural_units:
            return _cached_units(self)
        return Units((0.0,) * self.d_observation, (1.0,) * self.d_observation, (self.dt,) * len(self.position_columns))


class Law(Core):
    """What would have happened otherwise."""

    law_order: ClassVar[int] = 2
    """2 if the law gives accelerations, and 1 if it gives velocities."""
    twin_kinds: ClassVar[tuple[str, ...]] = ()
    disturbances: ClassVar[tuple[str, ...]] = ()
    """The kinds of twin that share the original's history."""
    hypotheses: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For each account of the state, the variables that `interchange` can swap."""
    concept_variables: ClassVar[Mapping[str, str]] = {}
    """For each concept, the variable of `hypotheses` that stands for it."""

    def accelerations(self, state: Float[Tensor, "*points state"]) -> Float[Tensor, "*points coordinate"]:
        raise lacking(self, "accelerations")

    @property
    def law_concept(self) -> str:
        """What the law gives."""
        return "force" if self.law_order == 2 else "velocity"

    def law_at(self, state: Float[Tensor, "*points state"]) -> Float[Tensor, "*points coordinate"]:
        """The accelerations, or in a world of the first order the velocities."""
        return self.accelerations(state)

    def twin_states(self, state: Tensor, kind: str, step: int, seed: int) -> tuple[Tensor, Tensor]:
        """The states of the original and of its twin, for one of `twin_kinds`."""
        raise lacking(self, "twins")

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        """Give one variable of `hypotheses` the donor's value."""
        raise Unsupported(f"The {self.name} world has no law that says what a swap of {variable} would do.")

    def nudge(self, concept: str, state: Tensor, step: int, seed: int) -> Counterfactual:
        """Change one of `concepts` by a small random amount."""
        raise Unsupported(f"The {self.name} world has no law that says what a change of {concept} would do.")

    def recent_positions(self, state: Tensor, step: int) -> Tensor:
        return self.positions(self.observe(state[:, [step, max(step - 1, 0)]])).flatten(1)

    def pushed(self, change: Tensor, state: Tensor, step: int) -> Counterfactual:
        """With the last two positions held, a change ΔF of the force moves the next one by ΔF·dt²."""
        return Counterfactual(change, change * self.dt**2, self.recent_positions(state, step))

    def interchange_law(self, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        """The `interchange` of what the law gives."""
        return self.pushed(self.law_at(donor[:, step]) - self.law_at(state[:, step]), state, step)


class Motion(Core):
    """An equation of motion that can be run from any state. A world with one also writes `accelerations`."""

    parameters: ClassVar[tuple[str, ...]] = ()
    """What is fixed along a trajectory, and hidden from the model."""

    @property
    def state_names(self) -> tuple[str, ...]:
        """A name for each column of the state: among them each position, `velocity_` + each, and the parameters."""
        raise lacking(self, "motion")

    def states_from(self, state: Float[Tensor, "row state"], steps: int) -> Float[Tensor, "row step state"]:
        """Each state and those that follow it undisturbed, or for negative `steps` those that led to it, latest
        first. They are NaN from where the motion cannot be followed."""
        raise lacking(self, "motion")

    def free_flight(self, state: Float[Tensor, "*points state"]) -> Bool[Tensor, "*points coordinate"]:
        """Whether only `accelerations` act on each coordinate until the next step, and no collision."""
        return state.new_ones(*state.shape[:-1], len(self.position_columns), dtype=torch.bool)

    def later(self, state: Tensor, steps: Tensor | float) -> Tensor:
        """The same states with the clock put on by so many steps. Only a driven world has a clock."""
        if self.time_column is None:
            return state
        is_time = torch.arange(state.shape[-1]) == self.state_names.index(self.columns[self.time_column])
        return state + (self.dt * torch.as_tensor(steps, dtype=state.dtype)[..., None] * is_time).to(state.device)

    def _state_columns(self, prefix: str) -> list[int]:
        return [self.state_names.index(prefix + self.columns[column]) for column in self.position_columns]

    def motion_of(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The positions and the velocities in a state."""
        return state[..., self._state_columns("")], state[..., self._state_columns("velocity_")]

    def with_motion(self, state: Tensor, positions: Tensor, velocities: Tensor) -> Tensor:
        changed = state.clone()
        changed[..., self._state_columns("")] = positions
        changed[..., self._state_columns("velocity_")] = velocities
        return changed

    def with_velocity_added(self, state: Tensor, change: Float[Tensor, "*points coordinate"]) -> Tensor:
        changed = state.clone()
        changed[..., self._state_columns("velocity_")] += change
        return changed

    def interchange_motion(
        self, variable: str, present: Tensor, donor: Tensor, advance: Callable[[Tensor], Tensor]
    ) -> Counterfactual:
        """The `interchange` of "position" or "velocity", with the other held. `advance` gives the next state."""
        position = self._state_columns("")
        velocity = self._state_columns("velocity_")
        swapped, held = {"position": (position, velocity), "velocity": (velocity, position)}[variable]
        mixed = present.clone()
        mixed[:, swapped] = donor[:, swapped]
        outcome = (advance(mixed) - advance(present))[:, position]
        return Counterfactual((mixed - present)[:, swapped], outcome, present[:, held])


class Graphs(Core):
    """What a graph network reads and learns."""

    def graph(self, state: Tensor, offset: Tensor | None) -> Float[Tensor, "*points node feature"] | None:
        """What a graph needs besides the observations. `offset` moves the positions that it sees."""
        return None

    def nodes(self, observations: Tensor, graph: Tensor | None) -> Float[Tensor, "*points node feature"]:
        """Each body's position and attributes. A position is x and y, unless `gnn_options` has another `d_space`."""
        raise lacking(self, "graph")

    def graph_targets(self, nodes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """What a GNN is pre-trained to give at each node and each edge of these graphs."""
        raise lacking(self, "graph_targets")

    @property
    def has_default_graph(self) -> bool:
        """Whether the graph is the one that any equation of motion gets."""
        return False

    @property
    def graph_parameters(self) -> tuple[str, ...]:
        """The hidden parameters that the default graph holds."""
        return ()

    @property
    def gnn_options(self) -> Mapping[str, Any]:
        """Where the GNN that suits this world differs from `GraphConfig`'s defaults."""
        return {}


class Pictures(Core):
    """Frames for a model, and animations for people."""

    def render(self, observations: Tensor, pixels: int) -> Float[Tensor, "*points channel row column"]:
        raise lacking(self, "render")

    def scene(self, observation: Float[Tensor, "observation"]) -> Scene:
        raise lacking(self, "scene")


class References(Core):
    """What a model can be held against: the best possible predictor, and real orbits."""

    def bayes_predictions(self, noisy: Trajectories) -> Float[Tensor, "trajectory step coordinate"]:
        """The posterior mean of each next position."""
        raise lacking(self, "bayes")

    def orbit_range(self) -> TrainingRange:
        raise lacking(self, "real_orbits")

    def orbit_trajectories(self, positions: Float[Tensor, "step 2"], velocities: Tensor) -> Trajectories:
        """A real orbit, scaled to `orbit_range` about a sun of GM = 1, as one trajectory."""
        raise lacking(self, "real_orbits")
