"""Balls in a box, simulated by Pymunk. This needs no torch, so a worker process starts on it quickly."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymunk
from numpy.typing import NDArray
from pymunk._chipmunk_cffi import lib as chipmunk

Array = NDArray[np.float64]
Range = tuple[float, float]

SIZE = 100.0
TRIANGLE_RADII = (6.0, 12.0)
STRIDE = 1.0
"""No ball moves further than this in one substep, and the smallest is 4 across."""
_THICKNESS, _BALL = 50.0, 1


@dataclass(frozen=True)
class Layout:
    """A frame is what moves, then what is fixed. Contacts are those before the next frame."""

    balls: int
    triangles: int

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(self.balls), 2))

    @property
    def moving(self) -> list[str]:
        motion = ("x", "y", "velocity_x", "velocity_y", "contact")
        names = [f"{name}_{ball}" for ball in range(self.balls) for name in motion]
        return names + [f"contact_{i}_{j}" for i, j in self.pairs]

    @property
    def corners(self) -> list[str]:
        return [f"corner_{axis}_{n}" for n in range(3 * self.triangles) for axis in "xy"]

    @property
    def fixed(self) -> list[str]:
        sizes = [f"{name}_{ball}" for ball in range(self.balls) for name in ("radius", "mass")]
        return ["gravity", "elasticity", *sizes, *self.corners]


@dataclass(frozen=True)
class Ranges:
    speed: Range
    gravity: Range
    elasticity: Range
    radius: Range
    mass: Range


def _place(radii: Array, rng: np.random.Generator) -> Array:
    """Centres for discs that touch neither a wall nor each other."""
    while True:
        centres = rng.uniform(radii[:, None], SIZE - radii[:, None], (64, len(radii), 2))
        gaps = np.linalg.norm(centres[:, :, None] - centres[:, None], axis=-1) - radii - radii[:, None]
        if len(apart := np.flatnonzero(((gaps > 0) | np.eye(len(radii), dtype=bool)).all((1, 2)))):
            return centres[apart[0]]


def first_frame(layout: Layout, ranges: Ranges, rng: np.random.Generator) -> Array:
    """Each triangle has its corners on a circle, each within 30° of where an equilateral one's would be."""
    count, reach = layout.balls, rng.uniform(*TRIANGLE_RADII, layout.triangles)
    radius, mass, speed = (rng.uniform(*bounds, count) for bounds in (ranges.radius, ranges.mass, ranges.speed))
    hidden = rng.uniform(*ranges.gravity), rng.uniform(*ranges.elasticity)
    velocity = speed * np.exp(2j * np.pi * rng.random(count))
    turns = rng.random((len(reach), 1)) + np.arange(3) / 3 + rng.uniform(-1 / 12, 1 / 12, (len(reach), 3))
    centres = _place(np.concatenate([radius, reach]), rng)
    spokes = reach[:, None] * np.exp(2j * np.pi * turns)
    corners = centres[count:, None] + np.stack([spokes.real, spokes.imag], -1)
    motion = np.column_stack([centres[:count], velocity.real, velocity.imag, np.zeros(count)])
    sizes = np.column_stack([radius, mass])
    return np.concatenate([motion.ravel(), np.zeros(len(layout.pairs)), hidden, sizes.ravel(), corners.ravel()])


def _space(fixed: Array, layout: Layout) -> tuple[pymunk.Space, list[pymunk.Body]]:
    """Pymunk multiplies two shapes' elasticities, so each has the root. There is no friction, and so no spin."""
    space, bodies, root = pymunk.Space(), [], math.sqrt(fixed[1])
    space.gravity = (0, -fixed[0])
    # Pushing overlaps apart would lift balls, and so add energy. A bounce undoes its own overlap.
    space.collision_bias = 1.0
    low, high = -_THICKNESS, SIZE + _THICKNESS
    outline = [(low, low), (high, low), (high, high), (low, high)]
    shapes: list[pymunk.Shape] = [
        pymunk.Segment(space.static_body, a, b, _THICKNESS) for a, b in itertools.pairwise([*outline, outline[0]])
    ]
    shapes += [pymunk.Poly(space.static_body, t.tolist()) for t in fixed[2 + 2 * layout.balls :].reshape(-1, 3, 2)]
    for radius, mass in fixed[2 : 2 + 2 * layout.balls].reshape(-1, 2):
        bodies.append(pymunk.Body(mass, math.inf))
        shapes.append(pymunk.Circle(bodies[-1], radius))
        shapes[-1].collision_type = _BALL
    for shape in shapes:
        shape.elasticity = root
    space.add(*bodies, *shapes)
    return space, bodies


_RUNAWAY = 5000
"""A speed that no allowed setting reaches. A made-up state can, and would take endless substeps, so it gives NaN."""


def run(first: Array, layout: Layout, frames: int, dt: float) -> Array:
    """[frame, moving], from a first frame on."""
    fixed, motion = first[len(layout.moving) :], first[: 5 * layout.balls].reshape(-1, 5)
    (space, bodies), gravity, masses = _space(fixed, layout), fixed[0], fixed[3 : 2 + 2 * layout.balls : 2]
    # No ball moves faster than the lightest one would with all the energy.
    energy = masses @ ((motion[:, 2:4] ** 2).sum(1) / 2 + gravity * motion[:, 1])
    fastest = math.sqrt(2 * max(energy, 0) / masses.min())
    if not fastest < _RUNAWAY:
        return np.full((frames, len(layout.moving)), np.nan)
    substeps = max(8, math.ceil(fastest * dt / STRIDE))
    size, met, rows = dt / substeps, set(), []
    # Pymunk moves a body and then accelerates it. With velocities kept half a substep ahead, a fall is exact.
    ahead = gravity * size / 2
    for body, (x, y, vx, vy, _) in zip(bodies, motion.tolist(), strict=True):
        body.position, body.velocity = (x, y), (vx, vy - ahead)
    space.on_collision(_BALL, _BALL, begin=lambda arbiter, *_: met.add(frozenset(arbiter.bodies)))
    pairs = [frozenset((bodies[i], bodies[j])) for i, j in layout.pairs]
    now = motion[:, :4].tolist()
    # `Space.step` checks the bodies, and then looks for shapes to add or remove, which takes longer than the step.
    space.step(0)
    step = partial(chipmunk.cpSpaceStep, space._space, size)
    for _ in range(frames):
        for _ in range(substeps):
            step()
        before, now, row = now, [[*b.position, (v := b.velocity).x, v.y + ahead] for b in bodies], []
        for old, new in zip(before, now, strict=True):
            row += [*old, abs(new[2] - old[2]) + abs(new[3] - old[3] + gravity * dt) > 1e-6]
        rows.append(row + [pair in met for pair in pairs])
        met.clear()
    return np.array(rows)


def run_all(firsts: Array, layout: Layout, frames: int, dt: float) -> Array:
    return np.stack([run(first, layout, frames, dt) for first in firsts])
