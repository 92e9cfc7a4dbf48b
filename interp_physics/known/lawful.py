"""Models that turn the state into an acceleration, and that into the next position."""

import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.known.parts import Force, Predictor, Velocity, delayed, running_median
from interp_physics.worlds.base import World


class OneStep(Predictor):
    """2·x_t − x_{t−1} + force · dt²."""

    def __init__(self, world: World, force: nn.Module) -> None:
        super().__init__(world)
        self.velocity = Velocity(world.dt)
        self.force = force

    def move(self, positions: Tensor) -> Tensor:
        velocity = self.velocity(positions)
        return velocity * self.world.dt + self.force(positions, velocity) * self.world.dt**2


class Flight(nn.Module):
    """The move over the next step, by Runge and Kutta's method, from the velocity that explains the last move."""

    def __init__(self, force: Force, dt: float) -> None:
        super().__init__()
        self.force = force
        self.dt = dt

    def _move(self, positions: Tensor, velocities: Tensor, time: float) -> Tensor:
        size = time / 2
        moved = torch.zeros_like(positions)
        for _ in range(2):
            first = self.force(positions + moved, velocities)
            halfway = positions + moved + size / 2 * velocities + size**2 / 8 * first
            second = self.force(halfway, velocities + size / 2 * first)
            third = self.force(halfway, velocities + size / 2 * second)
            fourth = self.force(positions + moved + size * velocities + size**2 / 2 * third, velocities + size * third)
            moved = moved + size * velocities + size**2 / 6 * (first + second + third)
            velocities = velocities + size / 6 * (first + 2 * second + 2 * third + fourth)
        return moved

    def forward(self, positions: Tensor, mean_velocity: Tensor) -> Tensor:
        velocities = mean_velocity
        for _ in range(6):
            velocities = velocities + mean_velocity + self._move(positions, velocities, -self.dt) / self.dt
        return self._move(positions, velocities, self.dt)


class Solver(Predictor):
    """Solves its equation of motion through the last two points."""

    def __init__(self, world: World, force: Force) -> None:
        super().__init__(world)
        self.velocity = Velocity(world.dt)
        self.flight = Flight(force, world.dt)

    def move(self, positions: Tensor) -> Tensor:
        return self.flight(positions, self.velocity(positions))


class Pull(nn.Module):
    """r^exponent, towards the origin."""

    def __init__(self, exponent: float) -> None:
        super().__init__()
        self.exponent = exponent

    def forward(self, positions: Tensor, velocities: Tensor) -> Tensor:
        return -positions * positions.norm(dim=-1, keepdim=True) ** (self.exponent - 1)


class WithDrag(nn.Module):
    """A force, and a drag that takes a twentieth of the velocity in each step."""

    def __init__(self, force: Force) -> None:
        super().__init__()
        self.undamped = force

    def forward(self, positions: Tensor, velocities: Tensor) -> Tensor:
        return self.undamped(positions, velocities) - 0.05 * velocities / self.undamped.world.dt


class Warped(nn.Module):
    """A force times a smooth random function of position, from 0.2 to 0.7: a law, but with no short formula."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, force: Force, seed: int) -> None:
        super().__init__()
        self.unwarped = force
        world = force.world
        spread = torch.tensor(world.units().spread)[list(world.position_columns)]
        rng = seeds.generator(seed, "warp")
        self.register_buffer("frequencies", 3 * torch.randn(len(spread), 6, generator=rng) / spread[:, None])
        self.register_buffer("phases", 6.3 * torch.rand(6, generator=rng))

    def forward(self, positions: Tensor, velocities: Tensor) -> Tensor:
        waves = (positions @ self.frequencies + self.phases).sin().sum(-1, keepdim=True)
        return self.unwarped(positions, velocities) * (0.45 + 0.25 * waves.tanh())


class Jittered(nn.Module):
    """A force with an error of about `size` times itself in each coordinate, which no smooth formula predicts."""

    frequencies: Tensor

    def __init__(self, force: nn.Module, world: World, size: float, seed: int) -> None:
        super().__init__()
        self.clean = force
        self.size = size
        steps = torch.tensor(world.units().step)
        drawn = torch.randn(len(steps), len(steps), generator=seeds.generator(seed, "jitter"))
        self.register_buffer("frequencies", 300 * drawn / steps[:, None])

    def forward(self, positions: Tensor, velocities: Tensor) -> Tensor:
        force = self.clean(positions, velocities)
        jitter = 2**0.5 * ((positions + delayed(positions, 2)) @ self.frequencies).sin()
        return force * (1 + self.size * jitter)


class InHalfOfSpace(nn.Module):
    """A force that acts only where the first coordinate is above its usual value."""

    def __init__(self, force: Force) -> None:
        super().__init__()
        self.everywhere = force

    def forward(self, positions: Tensor, velocities: Tensor) -> Tensor:
        world = self.everywhere.world
        middle = world.units().centre[world.position_columns[0]]
        return self.everywhere(positions, velocities) * (positions[..., :1] > middle)


class ParameterEstimate(nn.Module):
    """The world's first parameter, in which its force must be linear: the median of what each past bend implies."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.law = Force(world)
        self.dt = world.dt

    def forward(self, positions: Tensor) -> Tensor:
        middle = delayed(positions)
        first = delayed(positions, 2)
        velocity = (positions - first) / (2 * self.dt)
        without = self.law(middle, velocity, 0.0)
        per_unit = self.law(middle, velocity, 1.0) - without
        seen = (positions - 2 * middle + first) / self.dt**2 - without
        seen, per_unit = (part.unflatten(-1, (self.law.world.bodies, -1)) for part in (seen, per_unit))
        implied = (seen * per_unit).sum(-1) / per_unit.square().sum(-1)
        has_three_points = torch.arange(positions.shape[1], device=positions.device)[:, None] >= 2
        return running_median(torch.where(has_three_points, implied, torch.nan)).nan_to_num(1.0)[..., None]


class ParameterReader(Predictor):
    """Reads the hidden parameter from the history, and takes one step with the force that it gives."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.velocity = Velocity(world.dt)
        self.parameter = ParameterEstimate(world)
        self.force = Force(world)

    def move(self, positions: Tensor) -> Tensor:
        velocity = self.velocity(positions)
        force = self.force(positions, velocity, self.parameter(positions)[..., 0])
        return velocity * self.world.dt + force * self.world.dt**2
