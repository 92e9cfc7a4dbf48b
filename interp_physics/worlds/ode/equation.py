"""What equations of motion of the first and of the second order share: names, samples, kicks and twins."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.errors import InputError, Unsupported
from interp_physics.worlds.base import World
from interp_physics.worlds.capabilities import Counterfactual
from interp_physics.worlds.ode.integrator import Jolt, Slope, integrate
from interp_physics.worlds.ode.names import TIME, Draw, NamedValues, Values, check_names, count_bodies
from interp_physics.worlds.quantities import Quantities


class Equation(World):
    """A state is the coordinates, their velocities if the order is 2, the time if it is driven, and the parameters."""

    coordinates: ClassVar[tuple[str, ...]]
    """What a model sees and predicts."""
    parameters: ClassVar[tuple[str, ...]] = ()
    """What is fixed along a trajectory, and hidden from the model. Each has a kind of twin."""
    angles: ClassVar[tuple[str, ...]] = ()
    """The coordinates that are angles in radians. They never wrap, and a model sees their sine and cosine too."""
    driven: ClassVar[bool] = False
    """Whether the law depends on `q["time"]`. A model then sees the time, and does not predict it."""
    hidden_from_graph: ClassVar[tuple[str, ...]] = ()
    """The parameters that a GNN is not told either."""
    _declared_groups: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    _law_method: ClassVar[str]

    dt: float = Field(default=0.1, gt=0)
    noise: float = Field(default=0.0, ge=0)
    kicks: int = Field(default=0, ge=0, le=10_000)
    """Steps of each trajectory, chosen at random, at which it gets a kick like a twin's."""

    @abstractmethod
    def start(self, draw: Draw) -> Mapping[str, Tensor | float]:
        """The first value of all that `q` holds. The time is 0 unless it is given."""

    def derived(self, q: Values) -> Values:
        """Further quantities, such as energy. Here `q` also holds what the law gives."""
        return {}

    def allowed(self, q: Values) -> Tensor | None:
        """False where a trajectory is to be dropped and drawn again. It is asked at each of the integrator's steps."""
        return None

    def kick(self, q: Values, random: Tensor) -> Tensor:
        """The change, [trajectory, coordinate], that one of `kicks` makes. `random` is the usual one."""
        return random

    @classmethod
    @abstractmethod
    def _standard_groups(cls) -> dict[str, tuple[str, ...]]: ...

    @abstractmethod
    def _random_kick(self, state: Tensor, directions: Tensor) -> Tensor: ...

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if "groups" in vars(cls):
            cls._declared_groups = cls.groups
        count_bodies(cls)
        if not hasattr(cls, "coordinates"):
            return
        check_names(cls)
        size = len(cls.coordinates)
        cls.position_columns = tuple(range(size))
        cls.angle_columns = tuple(cls.coordinates.index(name) for name in cls.angles)
        cls.time_column = size if cls.driven else None
        cls.d_observation = size + bool(cls.driven)
        standard = cls._standard_groups().items()
        added = {key: names for key, names in standard if names and key not in cls._declared_groups}
        cls.groups = {**cls._declared_groups, **added}

    def __init__(self, **values: Any) -> None:
        if not hasattr(type(self), "coordinates"):
            raise InputError(f'{type(self).__name__} needs its coordinates, as in coordinates = ("x", "y").')
        super().__init__(**values)

    @classmethod
    def _named(cls, kind: str) -> tuple[str, ...]:
        return tuple(f"{kind}_{coordinate}" for coordinate in cls.coordinates)

    @property
    def _clock(self) -> tuple[str, ...]:
        return () if self.time_column is None else (TIME,)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.coordinates, *self._clock)

    @property
    def state_names(self) -> tuple[str, ...]:
        velocities = self._named("velocity") if self.law_order == 2 else ()
        return (*self.coordinates, *velocities, *self._clock, *self.parameters)

    @property
    def twin_kinds(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("kick", *self.parameters)

    @property
    def disturbances(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.twin_kinds

    def _values(self, columns: Sequence[Tensor]) -> NamedValues:
        return NamedValues(zip(self.state_names, columns, strict=True))

    def _part(self, variable: str) -> slice:
        """Where the position or the velocity lies in a state."""
        size = len(self.coordinates)
        return {"position": slice(size), "velocity": slice(size, 2 * size)}[variable]

    @property
    def _kicked_part(self) -> slice:
        return self._part("velocity" if self.law_order == 2 else "position")

    def _law(self, q: Values) -> list[Tensor]:
        given = getattr(self, self._law_method)(q)
        like = q[self.coordinates[0]]
        if not isinstance(given, Sequence) or len(given) != len(self.coordinates):
            raise InputError(f"`{self._law_method}` must return a list with one tensor for each of {self.coordinates}.")
        return [torch.as_tensor(part).to(like).expand_as(like) for part in given]

    def law_at(self, state: Tensor) -> Tensor:
        return torch.stack(self._law(self._values(state.unbind(-1))), -1)

    def _slope(self, moving: Tensor, fixed: Tensor) -> Tensor:
        velocities = moving[self._part("velocity")] if self.law_order == 2 else ()
        clock = [torch.ones_like(moving[0]) for _ in self._clock]
        return torch.stack([*velocities, *self._law(self._values((*moving, *fixed))), *clock])

    def _fits(self, moving: Tensor, fixed: Tensor) -> Tensor:
        fits = self.allowed(self._values((*moving, *fixed)))
        return torch.ones_like(moving[0], dtype=torch.bool) if fits is None else fits

    def _fits_a_past(self, moving: Tensor, fixed: Tensor) -> Tensor:
        return self._fits(moving, fixed)

    def _integrate(self, start: Tensor, points: int, slope: Slope, **options: Any) -> tuple[Tensor, Tensor]:
        moving, fixed = start.T.contiguous().tensor_split([start.shape[1] - len(self.parameters)])
        states, kept = integrate(slope, moving, fixed, points, self.dt, **options)
        return torch.cat([states, fixed.T[:, None].expand(-1, points, -1)], -1), kept

    def _evolve(self, start: Tensor, points: int, **options: Any) -> Tensor:
        states, kept = self._integrate(start, points, self._slope, **options)
        return states[kept]

    def _run_on(self, state: Tensor, step: int, changed: Tensor) -> Tensor:
        """The states with this one in the place of `step`, and what follows from it."""
        return torch.cat([state[:, :step], self._evolve(changed, state.shape[1] - step)], 1)

    def states_from(self, state: Tensor, steps: int) -> Tensor:
        """A past keeps to what is `allowed`, as every sampled one does. A future, like a twin's, need not."""
        if steps >= 0:
            return self._integrate(state, steps + 1, self._slope, may_fail=True)[0]

        def backwards(moving: Tensor, fixed: Tensor) -> Tensor:
            return -self._slope(moving, fixed)

        return self._integrate(state, 1 - steps, backwards, allowed=self._fits_a_past, may_fail=True)[0]

    def _starts(self, count: int, rng: torch.Generator) -> Tensor:
        given = {**dict.fromkeys(self._clock, 0.0), **self.start(lambda a, b: seeds.uniform(a, b, (count,), rng))}
        if given.keys() != set(self.state_names):
            raise InputError(f"`start` must give {', '.join(self.state_names)}; it gave {', '.join(given)}.")
        return torch.stack([torch.as_tensor(given[name]).double().expand(count) for name in self.state_names], -1)

    def with_kicks(self, count: int) -> Self:
        return self.replace(kicks=count)

    def _kicker(self, count: int, rng: torch.Generator, device: torch.device) -> Jolt:
        """The kicks of so many trajectories. None is at the first or the last step, where it could not be seen."""
        order = torch.rand(count, self.steps - 2, generator=rng).argsort(-1)
        due = F.pad(order < self.kicks, (1, 1)).to(device)
        directions = self._directions((count, self.steps), rng).to(device)

        def jolt(moving: Tensor, fixed: Tensor, rows: Tensor, points: Tensor) -> Tensor:
            random = self._random_kick(torch.cat([moving, fixed]).T, directions[rows, points])
            change = self.kick(self._values((*moving, *fixed)), random)
            moving[self._kicked_part] += torch.where(due[rows, points], change.T, 0)
            return moving

        return jolt

    def simulate(self, count: int, seed: int, device: torch.device) -> Tensor:
        rng = seeds.generator(seed, "start")
        found = []
        tried = 0
        kept = 0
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
        positions = state[..., self._part("position")]
        if self.time_column is None:
            return positions
        return torch.cat([positions, state[..., self.state_names.index(TIME), None]], -1)

    def measure(self, state: Tensor, dtype: torch.dtype) -> Mapping[str, Tensor]:
        q = self._values(state.unbind(-1))
        q |= zip(self._named(self.law_concept), self._law(q), strict=True)
        return Quantities({**q, **self.derived(q)}, dtype)

    def twin_states(self, state: Tensor, kind: str, step: int, seed: int) -> tuple[Tensor, Tensor]:
        """Twins are never dropped, so one may go where no sampled trajectory does."""
        rng = seeds.generator(seed, "twins", kind)
        if self.kicks:
            # Later kicks would be a second difference between the two.
            state = self._run_on(state, step, state[:, step])
        if kind == "kick" and self.law_order == 1:
            # It moves the position itself, and the positions of twins first differ one step after they part.
            step += 1
        changed = state[:, step].clone()
        if kind == "kick":
            changed[:, self._kicked_part] += self._random_kick(changed, self._directions((len(state),), rng))
        elif kind in self.parameters:
            changed[:, self.state_names.index(kind)] *= 1.25 ** seeds.signs(len(state), rng)
        else:
            raise Unsupported(f"The {self.name} world needs a `twin_states` of its own for twins of kind {kind!r}.")
        return state, self._run_on(state, step, changed)

    def _is_given_by_law(self, concept: str) -> bool:
        return tuple(self.group(self.concepts.get(concept, concept))) == self._named(self.law_concept)

    @property
    def concept_variables(self) -> Mapping[str, str]:  # type: ignore[override]
        return {concept: self.law_concept for concept in self.concepts if self._is_given_by_law(concept)}

    def interchange(self, variable: str, state: Tensor, donor: Tensor, step: int) -> Counterfactual:
        if variable != self.law_concept:
            raise Unsupported(f"The {self.name} world needs an `interchange` of its own to swap {variable!r}.")
        return self.interchange_law(state, donor, step)

    def nudge(self, concept: str, state: Tensor, step: int, seed: int) -> Counterfactual:
        if not self._is_given_by_law(concept):
            return super().nudge(concept, state, step, seed)
        directions = self._directions((len(state),), seeds.generator(seed, "nudge"))
        return self.pushed(self._share_of(0.2, self.law_at(state[:, step]), directions), state, step)

    def _directions(self, shape: tuple[int, ...], rng: torch.Generator) -> Tensor:
        return F.normalize(torch.randn(*shape, len(self.coordinates), generator=rng, dtype=torch.float64), dim=-1)

    def _share_of(self, share: float, vectors: Tensor, directions: Tensor) -> Tensor:
        """Vectors that share as long, in these directions, with each coordinate measured in its own typical steps."""
        # Units come from a sample, and one with kicks would need them first.
        steps = vectors.new_tensor(self.model_copy(update={"kicks": 0}).units().step)
        scale = steps / steps.max()
        return share * (vectors / scale).norm(dim=-1, keepdim=True) * directions.to(vectors) * scale
