"""Models that may predict a smooth path well, and have no law."""

import math

import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.known.parts import Predictor, Velocity, delayed
from interp_physics.worlds.base import World
from interp_physics.worlds.orbits import two_body

_REGRESSED_MOVES = 4


class RecentMoves(nn.Module):
    """The last `count` moves: [trajectory, step, coordinate · count]."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, positions: Tensor) -> Tensor:
        moves = positions - delayed(positions)
        return torch.stack([delayed(moves, back) for back in range(self.count)], -1).flatten(2)


class Filter(Predictor):
    """The next move is a fixed sum of the last ones, the latest first."""

    weights: Tensor

    def __init__(self, world: World, weights: list[float]) -> None:
        super().__init__(world)
        self.moves = RecentMoves(len(weights))
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))

    def move(self, positions: Tensor) -> Tensor:
        return self.moves(positions).unflatten(2, (-1, len(self.weights))) @ self.weights


def polynomial(world: World, degree: int) -> Filter:
    """The polynomial through the last degree + 1 points."""
    return Filter(world, [(-1) ** back * math.comb(degree, back + 1) for back in range(max(degree, 1))])


def parabola(world: World, points: int) -> Filter:
    """The parabola that best fits the last points."""
    powers = torch.vander(-torch.arange(points, dtype=torch.float64), 3)
    of_points = torch.ones(3, dtype=torch.float64) @ powers.pinverse()
    return Filter(world, (of_points.cumsum(0) - 1)[:-1].tolist())


def autoregression(world: World, seed: int) -> Filter:
    """The sum of the last moves that best predicts the next, on observations with a hundredth of a bend of noise."""
    positions = world.sample(100, seeds.derive(seed, "autoregression")).positions.double()
    noise = torch.randn(positions.shape, generator=seeds.generator(seed, "autoregression"))
    seen = positions + 0.01 * positions.diff(dim=1, n=2).abs().median() * noise
    stretches = seen.diff(dim=1).unfold(1, _REGRESSED_MOVES + 1, 1).flatten(0, 2)
    return Filter(world, torch.linalg.lstsq(stretches[:, :-1].flip(1), stretches[:, -1:]).solution[:, 0].tolist())


class NearestEarlier(nn.Module):
    """The move that followed the earlier point nearest to the last one. The last two points are left out."""

    def forward(self, positions: Tensor) -> Tensor:
        steps = torch.arange(positions.shape[1], device=positions.device)
        distances = (positions[:, :, None] - positions[:, None]).norm(dim=-1)
        nearest = distances.masked_fill(steps[:, None] < steps + 3, torch.inf).argmin(-1, keepdim=True)
        following = positions.roll(-1, 1) - positions
        return following.take_along_dim(nearest, 1) * (steps[:, None] >= 3)


class Copier(Predictor):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.earlier_move = NearestEarlier()

    def move(self, positions: Tensor) -> Tensor:
        return self.earlier_move(positions)


class ConicFit(nn.Module):
    """The conic with a focus at the origin that best fits the last `points` points, as (p, e_x, e_y) in
    r = p − e · x."""

    def __init__(self, points: int) -> None:
        super().__init__()
        self.points = points

    def forward(self, positions: Tensor) -> Tensor:
        exact = positions.double()
        steps = torch.arange(exact.shape[1], device=exact.device)
        age = steps[:, None] - steps
        window = ((age >= 0) & (age < self.points)).double()
        rows = torch.cat([torch.ones_like(exact[..., :1]), -exact], -1)
        gram = torch.einsum("ts,bsi,bsj->btij", window, rows, rows) + 1e-14 * torch.eye(3).to(exact)
        overlap = torch.einsum("ts,bsi,bs->bti", window, rows, exact.norm(dim=-1))
        return torch.linalg.solve_ex(gram, overlap).result.nan_to_num(1.0).to(positions)


class Conic(Predictor):
    """Fits a conic, and follows it by Kepler's equation from the point on it in the direction of the last one."""

    def __init__(self, world: World, points: int) -> None:
        super().__init__(world)
        self.velocity = Velocity(world.dt)
        self.conic = ConicFit(points)

    def move(self, positions: Tensor) -> Tensor:
        conic = self.conic(positions).double()
        semi_latus_rectum = conic[..., 0].clamp(1e-2, 1e2)
        eccentricity = torch.view_as_complex(conic[..., 1:].clamp(-10, 10).contiguous())
        place = torch.view_as_complex(positions.double().contiguous())
        velocity = torch.view_as_complex(self.velocity(positions).double().contiguous())
        outward = place.sgn()
        sense = torch.where((outward.conj() * velocity).imag < 0, -1, 1)
        on_conic = outward * semi_latus_rectum / (1 + (eccentricity.conj() * outward).real).clamp_min(1e-2)
        along = 1j * sense * (outward + eccentricity) / semi_latus_rectum.sqrt()
        state = torch.stack([on_conic.real, on_conic.imag, along.real, along.imag, torch.ones_like(along.real)], -1)
        ahead = two_body.advance(state.flatten(0, 1), self.world.dt)[:, :2].view_as(positions)
        return (ahead.to(positions) - positions).nan_to_num()
