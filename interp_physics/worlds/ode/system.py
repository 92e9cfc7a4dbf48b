"""A world written as a law for the acceleration. Its quantities, twins and counterfactuals follow from that."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor

from interp_physics.worlds.capabilities import Counterfactual
from interp_physics.worlds.ode.graph import EquationWithGraph
from interp_physics.worlds.ode.names import Draw, Values

__all__ = ["Draw", "System", "Values"]


class System(EquationWithGraph):
    """Name the coordinates and parameters, and write `start` and `acceleration`.

    A kick changes the velocity by a fifth of the speed.

    >>> import interp_physics as ip
    >>> class Fall(ip.System):
    ...     name, coordinates, parameters = "fall", ("height",), ("gravity",)
    ...     def start(self, draw):
    ...         return {"height": 0, "velocity_height": draw(0, 1), "gravity": 2}
    ...     def acceleration(self, q):
    ...         return [-q["gravity"]]
    >>> Fall(steps=3).sample(1).quantities["force_height"].tolist()
    [[-2.0, -2.0, -2.0]]
    """

    concepts: ClassVar[Mapping[str, str]] = {"force": "force_vector"}
    hypotheses: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "position and velocity": ("position", "velocity"),
        "force": ("force",),
    }
    _law_method: ClassVar[str] = "acceleration"

    @abstractmethod
    def acceleration(self, q: Values) -> Sequence[Tensor]:
        """One tensor for each coordinate. It becomes the quantity `force_` + that coordinate."""

    @classmethod
    def _standard_groups(cls) -> dict[str, tuple[str, ...]]:
        return {"force_vector": cls._named("force"), "parameters": cls.parameters, "velocity": cls._named("velocity")}

    def _random_kick(self, state: Tensor, directions: Tensor) -> Tensor:
        return self._share_of(0.2, state[:, self._part("velocity")], directions)

    def accelerations(self, state: Tensor) -> Tensor:
        return self.law_at(state)

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        if variable in ("position", "velocity"):
            return self.interchange_motion(variable, state[:, step], donor[:, step], self._advance)
        return super().interchange(variable, state, donor, step)

    def _advance(self, state: Tensor) -> Tensor:
        return self._evolve(state, 2)[:, 1]
