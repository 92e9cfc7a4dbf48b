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
_THICKNESS = 50.0
_BALL = 1
"""The collision type of a ball."""
_RUNAWAY = 5000
"""A speed that no allowed setting reaches. A made-up state can, and would take endless substeps, so it gives NaN."""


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
        apart = ((gaps > 0) | np.eye(len(radii), dtype=bool)).all((1, 2))
        if apart.any():
            return centres[apart.argmax()]


def first_frame(layout: Layout, ranges: Ranges, rng: np.random.Generator) -> Array:
    """Each triangle has its corners on a circle, each within 30° of where an equilateral one's would be."""
    count = layout.balls
    reach = rng.uniform(*TRIANGLE_RADII, layout.triangles)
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


def _space(gravity: float, elasticity: float, sizes: Array, triangles: Array) -> tuple[pymunk.Space, list[pymunk.Body]]:
    """Pymunk multiplies two shapes' elasticities, so each has the root. There is no friction, and so no spin."""
    space = pymunk.Space()
    space.gravity = (0, -gravity)
    # Pushing overlaps apart would lift balls, and so add energy. A bounce undoes its own overlap.
    space.collision_bias = 1.0
    low = -_THICKNESS
    high = SIZE + _THICKNESS
    outline = [(low, low), (high, low), (high, high), (low, high)]
    shapes: list[pymunk.Shape] = [
        pymunk.Segment(space.static_body, a, b, _THICKNESS) for a, b in itertools.pairwise([*outline, outline[0]])
    ]
    shapes += [pymunk.Poly(space.static_body, corners.tolist()) for corners in triangles]
    bodies = []
    for radius, mass in sizes:
        bodies.append(pymunk.Body(mass, math.inf))
        shapes.append(pymunk.Circle(bodies[-1], radius))
        shapes[-1].collision_type = _BALL
    for shape in shapes:
        shape.elasticity = math.sqrt(elasticity)
    space.add(*bodies, *shapes)
    return space, bodies


def _motion_of(body: pymunk.Body, ahead: float) -> list[float]:
    velocity = body.velocity
    return [*body.position, velocity.x, velocity.y + ahead]


def run(first: Array, layout: Layout, frames: int, dt: float) -> Array:
    """[frame, moving], from a first frame on."""
    motion = first[: 5 * layout.balls].reshape(-1, 5)
    fixed = first[len(layout.moving) :]
    gravity, elasticity = fixed[:2]
    sizes = fixed[2 : 2 + 2 * layout.balls].reshape(-1, 2)
    triangles = fixed[2 + 2 * layout.balls :].reshape(-1, 3, 2)
    space, bodies = _space(gravity, elasticity, sizes, triangles)
    # No ball moves faster than the lightest one would with all the energy.
    masses = sizes[:, 1]
    energy = masses @ ((motion[:, 2:4] ** 2).sum(1) / 2 + gravity * motion[:, 1])
    fastest = math.sqrt(2 * max(energy, 0) / masses.min())
    if not fastest < _RUNAWAY:
        return np.full((frames, len(layout.moving)), np.nan)
    substeps = max(8, math.ceil(fastest * dt / STRIDE))
    size = dt / substeps
    # Pymunk moves a body and then accelerates it. With velocities kept half a substep ahead, a fall is exact.
    ahead = gravity * size / 2
    for body, (x, y, vx, vy, _) in zip(bodies, motion.tolist(), strict=True):
        body.position = (x, y)
        body.velocity = (vx, vy - ahead)
    met = set()
    space.on_collision(_BALL, _BALL, begin=lambda arbiter, *_: met.add(frozenset(arbiter.bodies)))
    pairs = [frozenset((bodies[i], bodies[j])) for i, j in layout.pairs]
    now = motion[:, :4].tolist()
    # `Space.step` checks the bodies, and then looks for shapes to add or remove, which takes longer than the step.
    space.step(0)
    step = partial(chipmunk.cpSpaceStep, space._space, size)
    rows = []
    for _ in range(frames):
        for _ in range(substeps):
            step()
        before = now
        now = [_motion_of(body, ahead) for body in bodies]
        row = []
        for old, new in zip(before, now, strict=True):
            bounced = abs(new[2] - old[2]) + abs(new[3] - old[3] + gravity * dt) > 1e-6
            row += [*old, bounced]
        rows.append(row + [pair in met for pair in pairs])
        met.clear()
    return np.array(rows)


def run_all(firsts: Array, layout: Layout, frames: int, dt: float) -> Array:
    return np.stack([run(first, layout, frames, dt) for first in firsts])
