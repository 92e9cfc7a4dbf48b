"""A world written as an equation of motion. Its quantities, twins and counterfactuals follow from that."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.errors import InputError, Unsupported
from interp_physics.worlds.base import Counterfactual, World
from interp_physics.worlds.ode.integrator import Jolt, Slope, integrate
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
    concepts: ClassVar[Mapping[str, str]] = {"force": "force_vector"}
    hypotheses: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "position and velocity": ("position", "velocity"),
        "force": ("force",),
    }
    _declared_groups: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    dt: float = Field(default=0.1, gt=0)
    noise: float = Field(default=0.0, ge=0)
    kicks: int = Field(default=0, ge=0, le=10_000)
    """Steps of each trajectory, chosen at random, at which the velocity changes by a fifth of the speed."""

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

    def kick(self, q: Values, random: Tensor) -> Tensor:
        """The change of velocity, [trajectory, coordinate], that one of `kicks` makes. `random` is the usual one."""
        return random

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if "groups" in vars(cls):
            cls._declared_groups = cls.groups
        if not hasattr(cls, "coordinates"):
            return
        if not all(isinstance(names, tuple | list) for names in (cls.coordinates, cls.parameters)):
            raise InputError(f'{cls.__name__} needs tuples of names, as in coordinates = ("angle",).')
        cls.d_observation = len(cls.coordinates)
        cls.position_columns = tuple(range(len(cls.coordinates)))
        standard = {
            "force_vector": cls._named("force"),
            "parameters": cls.parameters,
            "velocity": cls._named("velocity"),
        }
        added = {key: names for key, names in standard.items() if names and key not in cls._declared_groups}
        cls.groups = {**cls._declared_groups, **added}

    @property
    def twin_kinds(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("kick", *self.parameters)

    @property
    def disturbances(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.twin_kinds

    @property
    def concept_variables(self) -> Mapping[str, str]:  # type: ignore[override]
        return {concept: "force" for concept in self.concepts if self._is_force(concept)}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.coordinates)

    def _is_force(self, concept: str) -> bool:
        return tuple(self.group(self.concepts.get(concept, concept))) == self._named("force")

    @classmethod
    def _named(cls, kind: str) -> tuple[str, ...]:
        return tuple(f"{kind}_{coordinate}" for coordinate in cls.coordinates)

    @property
    def state_names(self) -> tuple[str, ...]:
        return (*self.coordinates, *self._named("velocity"), *self.parameters)

    def _forces(self, q: Values) -> list[Tensor]:
        forces, like = self.acceleration(q), q[self.coordinates[0]]
        if not isinstance(forces, Sequence) or len(forces) != len(self.coordinates):
            raise InputError(f"`acceleration` must return a list with one tensor for each of {self.coordinates}.")
        return [torch.as_tensor(force).to(like).expand_as(like) for force in forces]

    def _slope(self, moving: Tensor, fixed: Tensor) -> Tensor:
        q = dict(zip(self.state_names, (*moving, *fixed), strict=True))
        return torch.stack([*moving[self._part("velocity")], *self._forces(q)])

    def _fits(self, moving: Tensor, fixed: Tensor) -> Tensor:
        fits = self.allowed(dict(zip(self.state_names, (*moving, *fixed), strict=True)))
        return torch.ones_like(moving[0], dtype=torch.bool) if fits is None else fits

    def _integrate(self, start: Tensor, points: int, slope: Slope, **options: Any) -> tuple[Tensor, Tensor]:
        moving, fixed = start.T.contiguous().tensor_split([2 * self.d_observation])
        states, kept = integrate(slope, moving, fixed, points, self.dt, **options)
        return torch.cat([states, fixed.T[:, None].expand(-1, points, -1)], -1), kept

    def _evolve(self, start: Tensor, points: int, **options: Any) -> Tensor:
        states, kept = self._integrate(start, points, self._slope, **options)
        return states[kept]

    def _kicker(self, count: int, rng: torch.Generator, device: torch.device) -> Jolt:
        """The kicks of so many trajectories. None is at the first or the last step, where it could not be seen."""
        order = torch.rand(count, self.steps - 2, generator=rng).argsort(-1)
        due = F.pad(order < self.kicks, (1, 1)).to(device)
        directions = self._directions((count, self.steps), rng).to(device)
        velocity = self._part("velocity")

        def jolt(moving: Tensor, fixed: Tensor, rows: Tensor, points: Tensor) -> Tensor:
            q = dict(zip(self.state_names, (*moving, *fixed), strict=True))
            change = self.kick(q, self._a_fifth_of(moving[velocity].T, directions[rows, points]))
            moving[velocity] += torch.where(due[rows, points], change.T, 0)
            return moving

        return jolt

    def states_from(self, state: Tensor, steps: int) -> Tensor:
        """A past keeps to what is `allowed`, as every sampled one does. A future, like a twin's, need not."""
        if steps >= 0:
            return self._integrate(state, steps + 1, self._slope, may_fail=True)[0]

        def backwards(moving: Tensor, fixed: Tensor) -> Tensor:
            return -self._slope(moving, fixed)

        return self._integrate(state, 1 - steps, backwards, allowed=self._fits, may_fail=True)[0]

    def _starts(self, count: int, rng: torch.Generator) -> Tensor:
        given = self.start(lambda low, high: seeds.uniform(low, high, (count,), rng))
        if given.keys() != set(self.state_names):
            raise InputError(f"`start` must give {', '.join(self.state_names)}; it gave {', '.join(given)}.")
        return torch.stack([torch.as_tensor(given[name]).double().expand(count) for name in self.state_names], -1)

    def simulate(self, count: int, seed: int, device: torch.device) -> Tensor:
        rng = seeds.generator(seed, "start")
        found = []
        tried = kept = 0
        wanted = count
        while kept < count:
            if tried > 1000 and kept < tried / 100:
                raise InputError(f"The {self.name} world dropped {tried - kept:,} of {tried:,} trajectories.")
            starts = self._starts(min(wanted, 20_000), rng)
            jolt = self._kicker(len(starts), rng, device) if self.kicks else None
            found.append(self._evolve(starts.to(device), self.steps, allowed=self._fits, jolt=jolt))
            tried += len(starts)
            kept += len(found[-1])
            wanted = 16 + round(1.1 * (count - kept) * tried / max(kept, 1))
        return torch.cat(found)[:count]

    def observe(self, state: Tensor) -> Tensor:
        return state[..., : self.d_observation]

    def measure(self, state: Tensor, dtype: torch.dtype) -> Mapping[str, Tensor]:
        q = dict(zip(self.state_names, state.unbind(-1), strict=True))
        q |= zip(self._named("force"), self._forces(q), strict=True)
        return Quantities({**q, **self.derived(q)}, dtype)

    def twin_states(self, state: Tensor, kind: str, step: int, seed: int) -> tuple[Tensor, Tensor]:
        """Twins are never dropped, so one may go where no sampled trajectory does."""
        rng = seeds.generator(seed, "twins", kind)
        changed = state[:, step].clone()
        if self.kicks:
            # Later kicks would be a second difference between the two.
            state = torch.cat([state[:, :step], self._evolve(changed, state.shape[1] - step)], 1)
        if kind == "kick":
            velocity = self._part("velocity")
            changed[:, velocity] += self._a_fifth_of(changed[:, velocity], self._directions((len(state),), rng))
        elif kind in self.parameters:
            changed[:, self.state_names.index(kind)] *= 1.25 ** seeds.signs(len(state), rng)
        else:
            raise Unsupported(f"The {self.name} world needs a `twin_states` of its own for twins of kind {kind!r}.")
        return state, torch.cat([state[:, :step], self._evolve(changed, state.shape[1] - step)], 1)

    def accelerations(self, state: Tensor) -> Tensor:
        return torch.stack(self._forces(dict(zip(self.state_names, state.unbind(-1), strict=True))), -1)

    def _part(self, variable: str) -> slice:
        """Where the position or the velocity lies in a state."""
        size = self.d_observation
        return {"position": slice(size), "velocity": slice(size, 2 * size)}[variable]

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        own = state[:, step]
        other = donor[:, step]
        if variable == "force":
            return self.pushed(self.accelerations(other) - self.accelerations(own), state, step)
        counterpart = {"position": "velocity", "velocity": "position"}
        if variable not in counterpart:
            raise Unsupported(f"The {self.name} world needs an `interchange` of its own to swap {variable!r}.")
        swapped = self._part(variable)
        mixed = own.clone()
        mixed[:, swapped] = other[:, swapped]
        outcome = self.observe(self._evolve(mixed, 2) - self._evolve(own, 2))[:, 1]
        return Counterfactual((mixed - own)[:, swapped], outcome, own[:, self._part(counterpart[variable])])

    def nudge(self, concept: str, state: Tensor, step: int, seed: int) -> Counterfactual:
        if not self._is_force(concept):
            return super().nudge(concept, state, step, seed)
        directions = self._directions((len(state),), seeds.generator(seed, "nudge"))
        change = self._a_fifth_of(self.accelerations(state[:, step]), directions)
        return self.pushed(change, state, step)

    def _directions(self, shape: tuple[int, ...], rng: torch.Generator) -> Tensor:
        return F.normalize(torch.randn(*shape, self.d_observation, generator=rng, dtype=torch.float64), dim=-1)

    def _a_fifth_of(self, vectors: Tensor, directions: Tensor) -> Tensor:
        """Vectors a fifth as long, in these directions, with each coordinate measured in its own typical steps."""
        # Units come from a sample, and one with kicks would need them first.
        steps = vectors.new_tensor(self.model_copy(update={"kicks": 0}).units().step)
        scale = steps / steps.max()
        return 0.2 * (vectors / scale).norm(dim=-1, keepdim=True) * directions.to(vectors) * scale
