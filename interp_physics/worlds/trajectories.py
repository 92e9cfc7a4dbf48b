"""A batch of trajectories: true states, what is observed of them, and their quantities."""

import hashlib
import operator
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.worlds.origins import Origins

if TYPE_CHECKING:
    from interp_physics.worlds.base import World


def _keeping_axis(index: Any) -> Any:
    """One number would drop its axis, whether it is Python's, NumPy's or torch's, as `argmax` gives."""
    if isinstance(index, int) or getattr(index, "ndim", None) == 0:
        return [operator.index(index)]
    return index


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories:
    """A batch of trajectories. Index it like a tensor: `orbits[:100]`, `orbits[:, :50]`.

    The world's `dt` follows a stride, as in `orbits[:, ::2]`.
    """

    world: "World"
    state: Float[Tensor, "trajectory step state"]
    observations: Float[Tensor, "trajectory step observation"]
    graph_offset: Float[Tensor, "trajectory step coordinate"] | None = None
    """How far the positions that the graph sees are from the observed ones."""
    labels: Mapping[str, Float[Tensor, "trajectory step"]] = field(default_factory=dict)
    """The user's own quantities."""
    seed: int | None = None
    """That of the sample which these trajectories are, or are part of."""
    weights: Float[Tensor, "trajectory"] | None = None
    """How much each trajectory counts, in a sample that draws some kinds more often than they occur."""
    evenly_spaced: bool = True
    """False after a pick of steps that leaves no one `dt`."""
    origins: Origins | None = None
    """For recorded trajectories: where each lies in its recording."""
    notes: tuple[str, ...] = ()
    """For recorded trajectories: how they were read, and what was left out."""

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        return f"Trajectories({len(self)} × {self.steps} steps of the {self.world.name} world)"

    def __getitem__(self, index: Any) -> "Trajectories":
        rows, steps = index if isinstance(index, tuple) else (index, slice(None))
        rows = _keeping_axis(rows)
        steps = _keeping_axis(steps)
        picked = self._mapped(lambda values: values[rows][:, steps])
        on_cpu = rows.cpu() if isinstance(rows, Tensor) else rows
        if self.weights is not None:
            picked = replace(picked, weights=self.weights[on_cpu])
        if self.origins is not None:
            picked = replace(picked, origins=self.origins[on_cpu])
        if isinstance(steps, slice) and steps.step is None:
            return picked
        strides = torch.arange(self.steps, device=self.state.device)[steps].diff().unique().tolist()
        if strides in ([], [1]):
            return picked
        if len(strides) > 1 or strides[0] < 1:
            return replace(picked, evenly_spaced=False)
        return replace(picked, world=self.world.strided(strides[0]))

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Trajectories":
        return replace(
            self,
            state=change(self.state),
            observations=change(self.observations),
            graph_offset=None if self.graph_offset is None else change(self.graph_offset),
            labels={name: change(values) for name, values in self.labels.items()},
        )

    @property
    def steps(self) -> int:
        return self.state.shape[1]

    @property
    def windows(self) -> Origins | None:
        """The `origins`, if several of these trajectories may be windows of one recording."""
        return self.origins if self.origins is not None and self.origins.cut else None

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

    def stack(self, names: Sequence[str]) -> Float[Tensor, "trajectory step quantity"]:
        """Some quantities in float64, which keeps them whatever their units and offsets."""
        measured = self.world.measure(self.state, torch.float64)
        return torch.stack([self.labels[name] if name in self.labels else measured[name] for name in names], -1)

    def with_quantities(self, **labels: Any) -> "Trajectories":
        """Add quantities of your own, each shaped [trajectory] or [trajectory, step]."""
        added = {}
        for name, given in labels.items():
            values = torch.as_tensor(given, dtype=torch.float64, device=self.observations.device)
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
        # A graph that a world has only by default tells nothing new, and stored digests leave it out.
        graph_counts = not self.world.has_default_graph or self.graph_offset is not None
        for row in range(0, len(self), 4096):
            part = self[row : row + 4096]
            graph = part.graph if graph_counts else None
            for tensor in (part.observations, graph):
                if tensor is not None:
                    digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()

    def noisy(
        self, seed: int = 0, noise: float | Tensor | None = None, drawn_on: torch.device | str = "cpu"
    ) -> "Trajectories":
        """The same trajectories, observed through noise: by default, the world's. Each device draws other noise."""
        world = self.world
        true = self.positions
        rng = seeds.generator(seed, "noise", device=drawn_on)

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
