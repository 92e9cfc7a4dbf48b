"""The world of trajectories that were recorded and not simulated: it knows their names and units, and no law."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.settings import Settings
from interp_physics.worlds.base import World
from interp_physics.worlds.core import Core
from interp_physics.worlds.quantities import Quantities
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.units import Units


class ReadingOptions(Settings):
    """The options of `read_trajectories` that it takes to read the same file in the same way again."""

    id: tuple[str, ...] = ()
    time: str | None = None
    rate: float | None = None
    steps: int | None = None
    decimal: str | None = None
    day_first: bool | None = None


class RecordedWorld(World):
    """A state is the coordinates, then the inputs, then the quantities."""

    name: ClassVar[str] = "recorded"

    noise: float = Field(default=0.0, ge=0)
    coordinates: tuple[str, ...] = Field(min_length=1)
    """What a model sees and predicts."""
    inputs: tuple[str, ...] = ()
    """What it also sees."""
    quantities: tuple[str, ...] = ()
    """What it never sees, for probes."""
    angles: tuple[str, ...] = ()
    """The columns that were unwrapped."""
    jumps: tuple[str, ...] = ()
    """The coordinates whose jumps are real."""
    read_with: ReadingOptions = ReadingOptions()
    centre: tuple[float, ...]
    spread: tuple[float, ...]
    step: tuple[float, ...]

    d_observation = property(lambda self: len(self.coordinates) + len(self.inputs))
    position_columns = property(lambda self: tuple(range(len(self.coordinates))))

    @property
    def groups(self) -> Mapping[str, tuple[str, ...]]:  # type: ignore[override]
        named = {"quantities": self.quantities, "coordinates": self.coordinates, "inputs": self.inputs}
        return {name: members for name, members in named.items() if members}

    @property
    def concepts(self) -> Mapping[str, str]:  # type: ignore[override]
        return {name: name for name in self.quantities}

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.coordinates, *self.inputs)

    @property
    def reading_options(self) -> dict[str, Any]:
        """Those with which `read_trajectories` gives trajectories that a model of this world can read."""
        own = {key: getattr(self, key) for key in ("coordinates", "inputs", "angles", "jumps", "dt")}
        return own | dict(self.read_with)

    def units(self) -> Units:
        return Units(self.centre, self.spread, self.step)

    def fitted_to(self, trajectories: Trajectories) -> Self:
        """Its units come from these trajectories alone, and not from the recording that they were part of."""
        observations = self.observe(trajectories.state)
        units = Units.of(observations, self.positions(observations))
        return self.replace(steps=trajectories.steps, **vars(units))

    def strided(self, stride: int) -> Self:
        """Moves grow with the time between steps."""
        longer = tuple(stride * size for size in self.step)
        return super().strided(stride).model_copy(update={"step": longer})

    def check_readable_by(self, own: Core) -> None:
        super().check_readable_by(own)
        if isinstance(own, RecordedWorld) and own.columns != self.columns:
            raise InputError(f"The model reads the columns {own.columns}, and these trajectories have {self.columns}.")
        # Whoever sets a simulator's dt means to; a file's is easily overlooked.
        self.check_same_step(own)

    def observe(self, state: Tensor) -> Tensor:
        return state[..., : self.d_observation]

    def measure(self, state: Tensor, dtype: torch.dtype) -> Mapping[str, Tensor]:
        names = (*self.columns, *self.quantities)
        return Quantities(dict(zip(names, state.unbind(-1), strict=True)), dtype)
