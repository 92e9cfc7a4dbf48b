"""A world written as a law for the velocity: a first-order system, whose position is its whole state."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor

from interp_physics.errors import Unsupported
from interp_physics.worlds.capabilities import Counterfactual
from interp_physics.worlds.ode.graph import EquationWithGraph
from interp_physics.worlds.ode.names import Values

_FARTHEST_PAST = 10
"""In spreads from the centre. Run backwards, a flow that settles flies off, and the integrator would crawl after it."""


class Flow(EquationWithGraph):
    """Name the coordinates and parameters, and write `start` and `velocity`.

    A kick moves the position itself, by half of what it moves in a step.

    >>> import interp_physics as ip
    >>> class Decay(ip.Flow):
    ...     coordinates = ("amount",)
    ...     def start(self, draw):
    ...         return {"amount": 3}
    ...     def velocity(self, q):
    ...         return [-2 * q["amount"]]
    >>> Decay().sample(1).quantities["velocity_amount"][0, 0].item()
    -6.0
    """

    law_order: ClassVar[int] = 1
    concepts: ClassVar[Mapping[str, str]] = {"velocity": "velocity"}
    hypotheses: ClassVar[Mapping[str, tuple[str, ...]]] = {"velocity": ("velocity",)}
    _law_method: ClassVar[str] = "velocity"

    @abstractmethod
    def velocity(self, q: Values) -> Sequence[Tensor]:
        """One tensor for each coordinate. It becomes the quantity `velocity_` + that coordinate."""

    @classmethod
    def _standard_groups(cls) -> dict[str, tuple[str, ...]]:
        return {"velocity": cls._named("velocity"), "parameters": cls.parameters, "position": tuple(cls.coordinates)}

    def _random_kick(self, state: Tensor, directions: Tensor) -> Tensor:
        return self._share_of(0.5, self.law_at(state) * self.dt, directions)

    def _fits_a_past(self, moving: Tensor, fixed: Tensor) -> Tensor:
        units = self.units()
        part = self._part("position")
        centre = moving.new_tensor(units.centre[part])[:, None]
        spread = moving.new_tensor(units.spread[part])[:, None]
        is_near = ((moving[part] - centre).abs() < _FARTHEST_PAST * spread).all(0)
        return is_near & self._fits(moving, fixed)

    def pushed(self, change: Tensor, state: Tensor, step: int) -> Counterfactual:
        """With the last position held, a change Δv of the velocity moves the next one by Δv·dt."""
        return Counterfactual(change, change * self.dt, state[:, step, self._part("position")])

    def motion_of(self, state: Tensor) -> tuple[Tensor, Tensor]:
        return state[..., self._part("position")], self.law_at(state)

    def with_motion(self, state: Tensor, positions: Tensor, velocities: Tensor) -> Tensor:
        """The velocities follow from the positions, whatever is given."""
        changed = state.clone()
        changed[..., self._part("position")] = positions
        return changed

    def with_velocity_added(self, state: Tensor, change: Tensor) -> Tensor:
        raise Unsupported(
            f"The {self.name} world is of the first order: it has no force, and its law fixes the velocity."
        )
