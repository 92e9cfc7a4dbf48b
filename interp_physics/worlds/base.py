"""What every world supplies. Analyses know nothing else about it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp_physics import memory
from interp_physics.errors import InputError
from interp_physics.settings import Settings
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.units import Units

MAX_POINTS = 100_000_000
"""Most trajectories × steps in one sample, which then takes about 5 GB."""


@dataclass(frozen=True)
class Counterfactual:
    """What physics says would follow if one variable of the state changed at one step."""

    variable: Float[Tensor, "trajectory value"]
    """The change in the variable."""
    outcome: Float[Tensor, "trajectory coordinate"]
    """The change in the next target."""
    held: Float[Tensor, "trajectory held"]
    """The values that stay as they are."""


@lru_cache(maxsize=16)
def _sampled_units(world: "World") -> Units:
    sample = world.sample(256)
    return Units.of(sample.observations, sample.positions)


class World(Settings, ABC):
    """A simulator with named true quantities. Graphs, twins and hypotheses are optional."""

    name: ClassVar[str]
    d_observation: ClassVar[int]
    position_columns: ClassVar[tuple[int, ...]]
    """The observation's columns that are positions. They are what a model predicts."""
    bodies: ClassVar[int] = 1
    """How many bodies share those columns. They are the graph's first nodes."""
    natural_units: ClassVar[bool] = False
    """Whether positions and velocities are near 1 as they are."""
    groups: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Named sets of quantities. ΔN contrasts the first two."""
    twin_kinds: ClassVar[tuple[str, ...]] = ()
    disturbances: ClassVar[tuple[str, ...]] = ()
    """The kinds of twin that share the original's history."""
    hypotheses: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For each account of the state, the variables that `interchange` can swap."""
    concepts: ClassVar[Mapping[str, str]] = {}
    """What can be erased and steered, each with the group of quantities that it stands for."""
    concept_variables: ClassVar[Mapping[str, str]] = {}
    """For each concept, the variable of `hypotheses` that stands for it."""

    steps: int = Field(default=100, ge=3, le=10_000)
    """Points in a trajectory."""
    dt: float = Field(default=20 / 99, gt=0)
    """Time between points."""
    noise: float = Field(default=0.1, ge=0)
    """Standard deviation of the Gaussian noise on observed positions, in training and in `noisy`."""
    graph_noise: float | None = Field(default=None, ge=0)
    """If set, the graph gets its own reading of the positions with this noise: a leak, for controls only."""

    @abstractmethod
    def simulate(self, count: int, seed: int, device: torch.device) -> Float[Tensor, "trajectory step state"]:
        """True states. A seed gives the same ones on every device, up to rounding."""

    @abstractmethod
    def observe(self, state: Float[Tensor, "*points state"]) -> Float[Tensor, "*points observation"]: ...

    @abstractmethod
    def measure(self, state: Float[Tensor, "*points state"], dtype: torch.dtype) -> Mapping[str, Tensor]:
        """The true quantities, by name."""

    def sample(
        self, count: int, seed: int = 0, dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu"
    ) -> Trajectories:
        if not 1 <= count <= MAX_POINTS // self.steps:
            raise InputError(f"Cannot sample {count:,} trajectories: choose 1 to {MAX_POINTS // self.steps:,}.")
        memory.require(32 * self.d_observation * count * self.steps, f"Sampling {count:,} trajectories", device)
        return replace(self.trajectories(self.simulate(count, seed, torch.device(device)), dtype), seed=seed)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **self.model_dump(mode="json")}

    def units(self) -> Units:
        if not self.natural_units:
            return _sampled_units(self)
        return Units((0.0,) * self.d_observation, (1.0,) * self.d_observation, (self.dt,) * len(self.position_columns))

    def trajectories(self, state: Tensor, dtype: torch.dtype = torch.float32) -> Trajectories:
        return Trajectories(self, state, self.observe(state).to(dtype, copy=True))

    def positions(self, observations: Tensor) -> Tensor:
        return torch.stack([observations[..., column] for column in self.position_columns], -1)

    def moves(self, observations: Float[Tensor, "trajectory step observation"]) -> Tensor:
        """Each position less the one before it, and zero at the first step."""
        positions = self.positions(observations)
        return positions - torch.cat([positions[:, :1], positions[:, :-1]], 1)

    def distance(self, difference: Float[Tensor, "*points coordinate"]) -> Float[Tensor, "*points"]:
        """The Euclidean length of a difference of positions, averaged over the bodies."""
        return difference.unflatten(-1, (self.bodies, -1)).norm(dim=-1).mean(-1)

    def with_positions(self, observations: Tensor, positions: Tensor) -> Tensor:
        """Observations with their positions replaced: how a prediction becomes the next input."""
        columns = torch.tensor(self.position_columns, device=observations.device)
        return observations.index_copy(-1, columns, positions)

    def graph(self, state: Tensor, offset: Tensor | None) -> Float[Tensor, "*points node feature"] | None:
        """What a graph needs besides the observations. `offset` moves the positions that it sees."""
        return None

    def nodes(self, observations: Tensor, graph: Tensor | None) -> Float[Tensor, "*points node feature"]:
        """Each body's x, y and attributes."""
        raise InputError(f"The {self.name} world has no graph.")

    @property
    def parting_step(self) -> int:
        """Where twins part by default: step 60, or 3/5 of the way along a trajectory too short for that."""
        return 60 if self.steps > 61 else self.steps * 3 // 5

    @property
    def gnn_options(self) -> Mapping[str, Any]:
        """Where the GNN that suits this world differs from `GraphConfig`'s defaults."""
        return {}

    def graph_targets(self, nodes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """What a GNN is pre-trained to give at each node and each edge of these graphs."""
        raise InputError(f"The {self.name} world has nothing to pre-train a GNN on.")

    def render(self, observations: Tensor, pixels: int) -> Float[Tensor, "*points channel row column"]:
        raise InputError(f"The {self.name} world cannot be drawn as frames.")

    def twin_states(self, state: Tensor, kind: str, step: int, seed: int) -> tuple[Tensor, Tensor]:
        """The states of the original and of its twin, for one of `twin_kinds`."""
        raise NotImplementedError

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        """Give one variable of `hypotheses` the donor's value."""
        raise NotImplementedError

    def nudge(self, concept: str, state: Tensor, step: int, seed: int) -> Counterfactual:
        """Change one of `concepts` by a small random amount."""
        raise InputError(f"The {self.name} world has no law that says what a change of {concept} would do.")

    def recent_positions(self, state: Tensor, step: int) -> Tensor:
        return self.positions(self.observe(state[:, [step, max(step - 1, 0)]])).flatten(1)

    def pushed(self, change: Tensor, state: Tensor, step: int) -> Counterfactual:
        """With the last two positions held, a change ΔF of the force moves the next one by ΔF·dt²."""
        return Counterfactual(change, change * self.dt**2, self.recent_positions(state, step))

    def made_up_histories(self, count: int, seed: int) -> Mapping[str, Trajectories]:
        """Named sets of histories that no training trajectory has, on which to read out a force law."""
        return {}

    def group(self, name: str) -> tuple[str, ...]:
        """The quantities of a group. Any other name is a quantity, and stands for itself."""
        return self.groups.get(name, (name,))
