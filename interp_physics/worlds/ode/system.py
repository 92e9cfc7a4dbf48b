"""A world written as an equation of motion. Its quantities, twins and counterfactuals follow from that."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.worlds.base import Counterfactual, World
from interp_physics.worlds.ode.integrator import integrate
from interp_physics.worlds.quantities import Quantities

Values = Mapping[str, Tensor]
"""Each coordinate, `velocity_` + each coordinate, and each parameter."""
Draw = Callable[[float, float], Tensor]
"""A uniform number between two bounds for each trajectory."""


class System(World):
    """Name the coordinates and parameters, and write `start` and `acceleration`.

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

    coordinates: ClassVar[tuple[str, ...]]
    """What a model sees and predicts."""
    parameters: ClassVar[tuple[str, ...]] = ()
    """What is fixed along a trajectory, and hidden from the model. Each has a kind of twin."""

    dt: float = Field(default=0.1, gt=0)
    noise: float = Field(default=0.0, ge=0)

    @abstractmethod
    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        """The first value of each coordinate, of `velocity_` + each coordinate, and of each parameter."""

    @abstractmethod
    def acceleration(self, q: Values) -> Sequence[Tensor]:
        """One tensor for each coordinate. It becomes the quantity `force_` + that coordinate."""

    def derived(self, q: Values) -> Values:
        """Further quantities, such as energy. Here `q` holds the forces too."""
        return {}

    def allowed(self, q: Values) -> Tensor | None:
        """False where a trajectory is to be dropped and drawn again. It is asked at each of the integrator's steps."""
        return None

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())
        if not hasattr(cls, "coordinates"):
            return
        if not all(isinstance(names, tuple | list) for names in (cls.coordinates, cls.parameters)):
            raise InputError(f'{cls.__name__} needs tuples of names, as in coordinates = ("angle",).')
        cls.d_observation, cls.position_columns = len(cls.coordinates), tuple(range(len(cls.coordinates)))
        standard = {"force_vector": cls._named("force"), "parameters": cls.parameters}
        standard["velocity"] = cls._named("velocity")
        cls.groups = {**cls.groups, **{key: names for key, names in standard.items() if names}}
        cls.twin_kinds = cls.disturbances = ("kick", *cls.parameters)
        cls.hypotheses = {"position and velocity": ("position", "velocity"), "force": ("force",)}
        cls.concepts, cls.concept_variables = {"force": "force_vector"}, {"force": "force"}

    @classmethod
    def _named(cls, kind: str) -> tuple[str, ...]:
        return tuple(f"{kind}_{coordinate}" for coordinate in cls.coordinates)

    @property
    def _variables(self) -> tuple[str, ...]:
        return (*self.coordinates, *self._named("velocity"), *self.parameters)

    def _forces(self, q: Values) -> list[Tensor]:
        forces, like = self.acceleration(q), q[self.coordinates[0]]
        if not isinstance(forces, Sequence) or len(forces) != len(self.coordinates):
            raise InputError(f"`acceleration` must return a list with one tensor for each of {self.coordinates}.")
        return [torch.as_tensor(force).to(like).expand_as(like) for force in forces]

    def _evolve(self, start: Tensor, points: int, drop: bool = False) -> Tensor:
        names, size = self._variables, self.d_observation

        def slope(moving: Tensor, fixed: Tensor) -> Tensor:
            columns = (*moving, *fixed)
            return torch.stack([*columns[size : 2 * size], *self._forces(dict(zip(names, columns, strict=True)))])

        def allowed(moving: Tensor, fixed: Tensor) -> Tensor:
            fits = self.allowed(dict(zip(names, (*moving, *fixed), strict=True)))
            return torch.ones_like(moving[0], dtype=torch.bool) if fits is None else fits

        moving, fixed = start.T.contiguous().tensor_split([2 * size])
        states, kept = integrate(slope, moving, fixed, points, self.dt, allowed if drop else None)
        return torch.cat([states, fixed.T[:, None].expand(-1, points, -1)], -1)[kept]

    def simulate(self, count: int, seed: int, device: torch.device) -> Tensor:
        rng, found, tried, kept = seeds.generator(seed, "start"), [], 0, 0
        while kept < count:
            if tried > 1000 and kept < tried / 100:
                raise InputError(f"The {self.name} world dropped {tried - kept:,} of {tried:,} trajectories.")
            size = min(count if not tried else 16 + round(1.1 * (count - kept) * tried / max(kept, 1)), 20_000)
            given = self.start(lambda low, high, size=size: seeds.uniform(low, high, (size,), rng))  # type: ignore[misc]
            if given.keys() != set(self._variables):
                raise InputError(f"`start` must give {', '.join(self._variables)}; it gave {', '.join(given)}.")
            start = torch.stack([torch.as_tensor(given[name]).double().expand(size) for name in self._variables], -1)
            found.append(self._evolve(start.to(device), self.steps, drop=True))
            tried, kept = tried + size, kept + len(found[-1])
        return torch.cat(found)[:count]

    def observe(self, state: Tensor) -> Tensor:
        return state[..., : self.d_observation]

    def measure(self, state: Tensor, dtype: torch.dtype) -> Mapping[str, Tensor]:
        q = dict(zip(self._variables, state.unbind(-1), strict=True))
        q |= zip(self._named("force"), self._forces(q), strict=True)
        return Quantities({**q, **self.derived(q)}, dtype)

    def twin_states(self, state: Tensor, kind: str, step: int, seed: int) -> tuple[Tensor, Tensor]:
        """Twins are never dropped, so one may go where no sampled trajectory does."""
        rng, changed, size = seeds.generator(seed, "twins", kind), state[:, step].clone(), self.d_observation
        if kind == "kick":
            changed[:, size : 2 * size] += _a_fifth_of(changed[:, size : 2 * size], rng)
        else:
            changed[:, self._variables.index(kind)] *= 1.25 ** seeds.signs(len(state), rng)
        return state, torch.cat([state[:, :step], self._evolve(changed, state.shape[1] - step)], 1)

    def _force_at(self, state: Tensor) -> Tensor:
        return torch.stack(self._forces(dict(zip(self._variables, state.unbind(-1), strict=True))), -1)

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        own, other, size = state[:, step], donor[:, step], self.d_observation
        if variable == "force":
            return self.pushed(self._force_at(other) - self._force_at(own), state, step)
        swapped, held = [slice(size), slice(size, 2 * size)][:: 1 if variable == "position" else -1]
        mixed = own.clone()
        mixed[:, swapped] = other[:, swapped]
        outcome = self.observe(self._evolve(mixed, 2) - self._evolve(own, 2))[:, 1]
        return Counterfactual((mixed - own)[:, swapped], outcome, own[:, held])

    def nudge(self, concept: str, state: Tensor, step: int, seed: int) -> Counterfactual:
        return self.pushed(_a_fifth_of(self._force_at(state[:, step]), seeds.generator(seed, "nudge")), state, step)


def _a_fifth_of(vectors: Tensor, rng: torch.Generator) -> Tensor:
    """Vectors a fifth as long, in random directions."""
    directions = F.normalize(torch.randn(vectors.shape, generator=rng, dtype=vectors.dtype), dim=-1)
    return 0.2 * vectors.norm(dim=-1, keepdim=True) * directions
