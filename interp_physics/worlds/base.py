"""What every world supplies, and the trajectories that it makes. Analyses know nothing else about it."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp_physics import seeds
from interp_physics.errors import InputError, unknown
from interp_physics.settings import Settings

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


class World(Settings, ABC):
    """A simulator with named true quantities. Graphs, twins and hypotheses are optional."""

    name: ClassVar[str]
    d_observation: ClassVar[int]
    position_columns: ClassVar[tuple[int, ...]]
    """The observation's columns that are positions. They are what a model predicts."""
    groups: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Named sets of quantities."""
    twin_kinds: ClassVar[tuple[str, ...]] = ()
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
    def simulate(self, count: int, seed: int) -> Float[Tensor, "trajectory step state"]:
        """True states, in float64."""

    @abstractmethod
    def observe(self, state: Float[Tensor, "*points state"]) -> Float[Tensor, "*points observation"]: ...

    @abstractmethod
    def measure(self, state: Float[Tensor, "*points state"], dtype: torch.dtype) -> Mapping[str, Tensor]:
        """The true quantities, by name."""

    def sample(self, count: int, seed: int = 0, dtype: torch.dtype = torch.float32) -> "Trajectories":
        if not 1 <= count <= MAX_POINTS // self.steps:
            raise InputError(f"Cannot sample {count:,} trajectories: choose 1 to {MAX_POINTS // self.steps:,}.")
        return self.trajectories(self.simulate(count, seed), dtype)

    def trajectories(self, state: Tensor, dtype: torch.dtype = torch.float32) -> "Trajectories":
        return Trajectories(self, state, self.observe(state).to(dtype, copy=True))

    def positions(self, observations: Tensor) -> Tensor:
        return observations[..., list(self.position_columns)]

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

    def twin_states(self, state: Tensor, kind: str, step: int, seed: int) -> tuple[Tensor, Tensor]:
        """The states of the original and of its twin, for one of `twin_kinds`."""
        raise NotImplementedError

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        """Give one variable of `hypotheses` the donor's value."""
        raise NotImplementedError

    def nudge(self, concept: str, state: Tensor, step: int, seed: int) -> Counterfactual:
        """Change one of `concepts` by a small random amount."""
        raise NotImplementedError

    def made_up_histories(self, count: int, seed: int) -> Mapping[str, "Trajectories"]:
        """Named sets of histories that no training trajectory has, on which to read out a force law."""
        return {}

    def group(self, name: str) -> tuple[str, ...]:
        if name not in self.groups:
            raise unknown("group of quantities", name, self.groups)
        return self.groups[name]


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories:
    """A batch of trajectories. Index it like a tensor: `orbits[:100]`, `orbits[:, :50]`."""

    world: World
    state: Float[Tensor, "trajectory step state"]
    observations: Float[Tensor, "trajectory step observation"]
    graph_offset: Float[Tensor, "trajectory step coordinate"] | None = None
    """How far the positions that the graph sees are from the observed ones."""
    labels: Mapping[str, Float[Tensor, "trajectory step"]] = field(default_factory=dict)
    """The user's own quantities."""

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        return f"Trajectories({len(self)} × {self.steps} steps of the {self.world.name} world)"

    def __getitem__(self, index: Any) -> "Trajectories":
        rows, steps = index if isinstance(index, tuple) else (index, slice(None))
        rows, steps = ([part] if isinstance(part, int) else part for part in (rows, steps))
        return Trajectories(
            self.world,
            self.state[rows][:, steps],
            self.observations[rows][:, steps],
            None if self.graph_offset is None else self.graph_offset[rows][:, steps],
            {name: values[rows][:, steps] for name, values in self.labels.items()},
        )

    @property
    def steps(self) -> int:
        return self.state.shape[1]

    @cached_property
    def quantities(self) -> Mapping[str, Float[Tensor, "trajectory step"]]:
        """True quantities by name, each computed when it is first read."""
        measured: Any = self.world.measure(self.state, self.observations.dtype)
        return ChainMap(dict(self.labels), measured)

    @property
    def positions(self) -> Float[Tensor, "trajectory step coordinate"]:
        """The true positions, whatever noise the observations have."""
        return self.world.positions(self.world.observe(self.state)).to(self.observations.dtype)

    @property
    def graph(self) -> Float[Tensor, "trajectory step node feature"] | None:
        """The `graph=` argument that goes with the observations."""
        graph = self.world.graph(self.state, self.graph_offset)
        return None if graph is None else graph.to(self.observations.dtype)

    def stack(self, names: tuple[str, ...]) -> Float[Tensor, "trajectory step quantity"]:
        return torch.stack([self.quantities[name] for name in names], -1)

    def with_quantities(self, **labels: Any) -> "Trajectories":
        """Add quantities of your own, each shaped [trajectory] or [trajectory, step]."""
        added = {}
        for name, given in labels.items():
            values = torch.as_tensor(given).to(self.observations)
            if values.shape not in [(len(self),), (len(self), self.steps)]:
                raise InputError(
                    f"Quantity {name!r} has shape {tuple(values.shape)}; "
                    f"it needs ({len(self)},) or ({len(self)}, {self.steps})."
                )
            added[name] = values.reshape(len(self), -1).expand(-1, self.steps)
        return replace(self, labels={**self.labels, **added})

    def noisy(self, seed: int = 0) -> "Trajectories":
        """The same trajectories, observed through the world's noise."""
        world, true = self.world, self.positions
        rng = seeds.generator(seed, "noise", device=true.device)
        seen = true + world.noise * torch.empty_like(true).normal_(generator=rng)
        offset = None
        if world.graph_noise is not None:
            offset = true + world.graph_noise * torch.empty_like(true).normal_(generator=rng) - seen
        return replace(self, observations=world.with_positions(self.observations, seen), graph_offset=offset)

    def with_shuffled_graph(self, seed: int = 0) -> "Trajectories":
        """The graph sees another trajectory's positions: resample ablation of the GNN, for any analysis."""
        seen = self.world.positions(self.observations)
        donors = seeds.derangement(len(self), seeds.generator(seed, "graph donors"))
        return replace(self, graph_offset=seen[donors] - seen)

    def to(self, device: torch.device | str) -> "Trajectories":
        return Trajectories(
            self.world,
            self.state.to(device),
            self.observations.to(device),
            None if self.graph_offset is None else self.graph_offset.to(device),
            {name: values.to(device) for name, values in self.labels.items()},
        )


@dataclass(frozen=True)
class Twins:
    """Trajectories, and counterfactuals of them that differ in one respect at `step`."""

    original: Trajectories
    twin: Trajectories
    step: int


def twins(trajectories: Trajectories, kind: str = "kick", *, step: int = 60, seed: int = 0) -> Twins:
    """Make a counterfactual twin of every trajectory. Both are free of noise.

    >>> import interp_physics as ip
    >>> pair = ip.twins(ip.world("kepler").sample(4), "kick", step=60)
    >>> bool((pair.twin.observations == pair.original.observations)[:, :61].all())
    True
    """
    world = trajectories.world
    if kind not in world.twin_kinds:
        raise unknown("kind of twin", kind, world.twin_kinds)
    if not 0 <= step < trajectories.steps - 1:
        raise InputError(f"Twins cannot part at step {step} of trajectories with {trajectories.steps} steps.")
    states = world.twin_states(trajectories.state.cpu(), kind, step, seed)
    original, twin = (world.trajectories(state, trajectories.observations.dtype) for state in states)
    return Twins(original, twin, step)
