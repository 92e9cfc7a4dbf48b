"""What every world supplies, and the trajectories that it makes. Analyses know nothing else about it."""

import hashlib
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp_physics import memory, seeds
from interp_physics.errors import InputError, unknown
from interp_physics.settings import Settings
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
    ) -> "Trajectories":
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

    def trajectories(self, state: Tensor, dtype: torch.dtype = torch.float32) -> "Trajectories":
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

    def made_up_histories(self, count: int, seed: int) -> Mapping[str, "Trajectories"]:
        """Named sets of histories that no training trajectory has, on which to read out a force law."""
        return {}

    def group(self, name: str) -> tuple[str, ...]:
        """The quantities of a group. Any other name is a quantity, and stands for itself."""
        return self.groups.get(name, (name,))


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
    seed: int | None = None
    """That of the sample which these trajectories are, or are part of."""

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        return f"Trajectories({len(self)} × {self.steps} steps of the {self.world.name} world)"

    def __getitem__(self, index: Any) -> "Trajectories":
        rows, steps = index if isinstance(index, tuple) else (index, slice(None))
        rows, steps = ([part] if isinstance(part, int) else part for part in (rows, steps))
        return self._mapped(lambda values: values[rows][:, steps])

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Trajectories":
        offset = None if self.graph_offset is None else change(self.graph_offset)
        labels = {name: change(values) for name, values in self.labels.items()}
        return Trajectories(self.world, change(self.state), change(self.observations), offset, labels, self.seed)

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

    def fingerprint(self) -> str:
        """A digest of all that a model reads of these trajectories."""
        digest = hashlib.blake2b(digest_size=16)
        for row in range(0, len(self), 4096):
            part = self[row : row + 4096]
            for tensor in (part.observations, part.graph):
                digest.update(b"" if tensor is None else tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()

    def noisy(
        self, seed: int = 0, noise: float | Tensor | None = None, drawn_on: torch.device | str = "cpu"
    ) -> "Trajectories":
        """The same trajectories, observed through noise: by default, the world's. Each device draws other noise."""
        world, true, rng = self.world, self.positions, seeds.generator(seed, "noise", device=drawn_on)

        def reading(size: float | Tensor) -> Tensor:
            return true + size * torch.empty_like(true, device=drawn_on).normal_(generator=rng).to(true.device)

        seen = reading(world.noise if noise is None else noise)
        offset = None if world.graph_noise is None else reading(world.graph_noise) - seen
        return replace(self, observations=world.with_positions(self.observations, seen), graph_offset=offset)

    def with_shuffled_graph(self, seed: int = 0) -> "Trajectories":
        """The graph sees another trajectory's positions: resample ablation of the GNN, for any analysis."""
        seen = self.world.positions(self.observations)
        donors = seeds.derangement(len(self), seeds.generator(seed, "graph donors"))
        return replace(self, graph_offset=seen[donors] - seen)

    def to(self, device: torch.device | str) -> "Trajectories":
        return self._mapped(lambda values: values.to(device))


@dataclass(frozen=True)
class Twins:
    """Trajectories, and counterfactuals of them that differ in one respect at `step`."""

    original: Trajectories
    twin: Trajectories
    step: int


def twins(trajectories: Trajectories, kind: str = "kick", *, step: int | None = None, seed: int = 0) -> Twins:
    """Make a counterfactual twin of every trajectory, by default at the `parting_step`. Both are free of noise.

    >>> import interp_physics as ip
    >>> pair = ip.twins(ip.world("kepler").sample(4), "kick", step=60)
    >>> bool((pair.twin.observations == pair.original.observations)[:, :61].all())
    True
    """
    world = trajectories.world
    step = world.parting_step if step is None else step
    if not world.twin_kinds:
        raise InputError(f"The {world.name} world has no twins.")
    if kind not in world.twin_kinds:
        raise unknown("kind of twin", kind, world.twin_kinds)
    if not 0 <= step < trajectories.steps - 1:
        raise InputError(f"Twins cannot part at step {step} of trajectories with {trajectories.steps} steps.")
    states = world.twin_states(trajectories.state.cpu(), kind, step, seed)
    original, twin = (world.trajectories(state, trajectories.observations.dtype) for state in states)
    return Twins(original, twin, step)
