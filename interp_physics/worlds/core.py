"""What every world has: a time step, observations, true quantities, and their units and names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.settings import Settings
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.units import Units

if TYPE_CHECKING:
    from interp_physics.worlds.base import World

FEWEST_STEPS = 3
MOST_STEPS = 10_000
PUBLISHED_DT = 20 / 99
"""The published orbits have 100 points over a time of 20."""


class Core(Settings, ABC):
    name: ClassVar[str]
    d_observation: ClassVar[int]
    position_columns: ClassVar[tuple[int, ...]]
    """The observation's columns that are positions. They are what a model predicts."""
    bodies: ClassVar[int] = 1
    """How many bodies share those columns. They are the graph's first nodes."""
    angle_columns: ClassVar[tuple[int, ...]] = ()
    """The positions that are angles in radians, and mean the same after a whole turn."""
    time_column: ClassVar[int | None] = None
    """The observation's column that holds the time, where the law depends on it."""
    natural_units: ClassVar[bool] = False
    """Whether positions and velocities are near 1 as they are."""
    groups: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Named sets of quantities. ΔN contrasts the first two."""
    concepts: ClassVar[Mapping[str, str]] = {}
    """What can be erased and steered, each with the group of quantities that it stands for."""

    steps: int = Field(default=100, ge=FEWEST_STEPS, le=MOST_STEPS)
    """Points in a trajectory."""
    dt: float = Field(default=PUBLISHED_DT, gt=0)
    """Time between points."""
    noise: float = Field(default=0.1, ge=0)
    """Standard deviation of the Gaussian noise on observed positions, in training and in `noisy`."""
    graph_noise: float | None = Field(default=None, ge=0)
    """If set, the graph gets its own reading of the positions with this noise: a leak, for controls only."""

    @abstractmethod
    def observe(self, state: Float[Tensor, "*points state"]) -> Float[Tensor, "*points observation"]: ...

    @abstractmethod
    def measure(self, state: Float[Tensor, "*points state"], dtype: torch.dtype) -> Mapping[str, Tensor]:
        """The true quantities, by name."""

    @abstractmethod
    def units(self) -> Units: ...

    @property
    def columns(self) -> tuple[str, ...]:
        """A name for each column of the observation."""
        return tuple(f"column {number}" for number in range(self.d_observation))

    @property
    def position_names(self) -> list[str]:
        return [self.columns[column] for column in self.position_columns]

    def group(self, name: str) -> tuple[str, ...]:
        """The quantities of a group. Any other name is a quantity, and stands for itself."""
        return self.groups.get(name, (name,))

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **self.model_dump(mode="json")}

    def fitted_to(self, trajectories: Trajectories) -> Self:
        """The world of a new model that trains on just these trajectories of this world."""
        return self.replace(steps=trajectories.steps)

    def strided(self, stride: int) -> Self:
        """The world of `trajectories[:, ::stride]`. It is not validated, since a slice may be of any length."""
        return self.model_copy(update={"dt": self.dt * stride, "steps": -(-self.steps // stride)})

    def check_readable_by(self, own: "Core") -> None:
        """Refuse this world's trajectories if a model of the world `own` would misread them."""
        if (own.d_observation, own.position_columns) != (self.d_observation, self.position_columns):
            raise InputError(
                f"The model reads {own.d_observation} numbers of the {own.name} world and predicts "
                f"{len(own.position_columns)}; these trajectories have {self.d_observation} and "
                f"{len(self.position_columns)}."
            )

    def check_same_step(self, own: "Core") -> None:
        if abs(own.dt - self.dt) > 0.01 * max(own.dt, self.dt):
            raise InputError(f"The model's steps are {own.dt:g} apart, and these trajectories' are {self.dt:g} apart.")

    def trajectories(self, state: Tensor, dtype: torch.dtype = torch.float32) -> Trajectories:
        return Trajectories(cast("World", self), state, self.observe(state).to(dtype, copy=True))

    def positions(self, observations: Tensor) -> Tensor:
        return torch.stack([observations[..., column] for column in self.position_columns], -1)

    def with_positions(self, observations: Tensor, positions: Tensor) -> Tensor:
        """Observations with their positions replaced: how a prediction becomes the next input."""
        columns = torch.tensor(self.position_columns, device=observations.device)
        return observations.index_copy(-1, columns, positions)

    def continued(self, observations: Float[Tensor, "trajectory step observation"], steps: int) -> Tensor:
        """What is known of some further steps: the time goes on, and all else stays as it last was."""
        later = observations[:, -1:].repeat(1, steps, 1)
        if self.time_column is not None:
            later[..., self.time_column] += self.dt * torch.arange(1, steps + 1, device=later.device)
        return later

    def moves(self, observations: Float[Tensor, "trajectory step observation"]) -> Tensor:
        """Each position less the one before it, and zero at the first step."""
        positions = self.positions(observations)
        return positions - torch.cat([positions[:, :1], positions[:, :-1]], 1)

    def distance(self, difference: Float[Tensor, "*points coordinate"]) -> Float[Tensor, "*points"]:
        """The Euclidean length of a difference of positions, averaged over the bodies."""
        # In very large or very small units, the squares would not fit float32.
        return difference.double().unflatten(-1, (self.bodies, -1)).norm(dim=-1).mean(-1).to(difference.dtype)
