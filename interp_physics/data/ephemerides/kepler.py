"""Two-body formulas on rows of 3-vectors. Each is exact for a Keplerian arc, however long the step."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from interp_physics.worlds.orbits import two_body

Array = NDArray[np.float64]


def dot(a: Array, b: Array) -> Array:
    return np.asarray(np.sum(a * b, axis=-1))


def norm(a: Array) -> Array:
    return np.sqrt(dot(a, a))


def unit(a: Array) -> Array:
    return a / norm(a)[..., None]


def cross(a: Array, b: Array) -> Array:
    return np.asarray(np.cross(a, b), dtype=np.float64)


def swept_angle(start: Array, end: Array, normal: Array) -> Array:
    """The angle from `start` to `end`, counter-clockwise about `normal`, in [0, 2π)."""
    sine = cross(start, end)
    return np.arctan2(np.copysign(norm(sine), dot(sine, normal)), dot(start, end)) % (2 * np.pi)


def inverse_axis(r: Array, v: Array, gm: float) -> Array:
    """1/a by the vis-viva equation. Unlike a, it is continuous as an orbit becomes unbound."""
    return 2 / norm(r) - dot(v, v) / gm


def eccentricity_vector(r: Array, v: Array, gm: float) -> Array:
    return cross(v, cross(r, v)) / gm - unit(r)


def mean_anomaly(r: Array, v: Array, gm: float, ahead: Array | float = 0.0) -> Array:
    """The mean anomaly in (-π, π], `ahead` radians of true anomaly further on. NaN if unbound."""
    h = norm(cross(r, v))
    e_cos = h**2 / (gm * norm(r)) - 1
    e_sin = h * dot(unit(r), v) / gm
    e = np.hypot(e_cos, e_sin)
    true = np.arctan2(e_sin, e_cos) + ahead
    eccentric = np.arctan2(np.sqrt(1 - e**2) * np.sin(true), e + np.cos(true))
    return np.asarray(eccentric - e * np.sin(eccentric))


def propagate(r: Array, v: Array, dt: Array, gm: float) -> tuple[Array, Array]:
    """Each state `dt` later: the simulator's own solution, in each row's plane and with its radius as the unit."""
    length = norm(r)
    outward = unit(r)
    speed = np.sqrt(gm / length)
    radial = dot(v, outward)
    across = v - radial[:, None] * outward
    axes = np.stack([outward, np.nan_to_num(unit(across))], 1)
    one = np.ones_like(length)
    start = np.column_stack([one, 0 * one, radial / speed, norm(across) / speed, one])
    end = two_body.advance(torch.from_numpy(start), torch.from_numpy(dt * speed / length)).numpy()
    position, velocity = (end[:, :4].reshape(-1, 2, 2) @ axes).swapaxes(0, 1)
    return position * length[:, None], velocity * speed[:, None]


def lambert(start: Array, end: Array, dt: Array, gm: float, normal: Array) -> tuple[Array, Array]:
    """The velocities at both ends of the arc that takes `dt` and turns less than once about `normal`."""
    r1 = norm(start)
    r2 = norm(end)
    half = swept_angle(start, end, normal) / 2
    chord = np.sqrt(2 * r1 * r2) * np.cos(half)

    def shape(z: Array) -> tuple[Array, Array]:
        """cos(ΔE/2) and y = a(1 - cos ΔE), where z = ΔE²."""
        cosine = 1 - z / 4 * _stumpff(z / 4)[0]
        return cosine, np.maximum(r1 + r2 - np.sqrt(2) * chord * cosine, 0)

    def flight_time(z: Array) -> Array:
        c, s = _stumpff(z)
        _, y = shape(z)
        return np.asarray(((y / c) ** 1.5 * s + chord * np.sqrt(y)) / np.sqrt(gm))

    limit = np.full_like(dt, 4 * np.pi**2)
    cosine, y = shape(_bisect(flight_time, dt, -limit, limit))
    # Radial and transverse parts stay finite at half a turn, where the f and g form divides by zero.
    speed = np.sqrt(2 * gm / y)
    plane = unit(cross(unit(start), unit(end)) * np.sign(np.cos(half))[:, None] + 1e-9 * normal)

    def velocity(at: Array, ratio: Array, outward: int) -> Array:
        radial = outward * speed * (np.sqrt(ratio) * np.cos(half) - cosine)
        transverse = speed * np.sqrt(ratio) * np.sin(half)
        return np.asarray(radial[:, None] * unit(at) + transverse[:, None] * cross(plane, unit(at)))

    return velocity(start, r2 / r1, 1), velocity(end, r1 / r2, -1)


def gibbs(before: Array, at: Array, after: Array) -> Array:
    """The velocity at the middle of three positions on one conic, for GM = 1. It needs no times."""
    r1, r2, r3 = (norm(r)[:, None] for r in (before, at, after))
    d = cross(at - before, after - at)
    n = r1 * cross(at, after) + r2 * cross(after, before) + r3 * cross(before, at)
    s = (r2 - r3) * before + (r3 - r1) * at + (r1 - r2) * after
    return np.asarray((cross(d, unit(at)) + s) / np.sqrt(dot(n, d))[:, None])


def _stumpff(z: Array) -> tuple[Array, Array]:
    """C = (1 - cos √z) / z and S = (√z - sin √z) / √z³, continued to z ≤ 0."""
    small = np.abs(z) < 1e-3
    x = np.sqrt(np.abs(z))
    with np.errstate(all="ignore"):  # only in the branches that `where` drops
        c = (1 - np.where(z > 0, np.cos(x), np.cosh(x))) / z
        s = (x - np.where(z > 0, np.sin(x), np.sinh(x))) / (z * x)
    return (np.where(small, 1 / 2 - z / 24 + z**2 / 720, c), np.where(small, 1 / 6 - z / 120 + z**2 / 5040, s))


def _bisect(increasing: Callable[[Array], Array], target: Array, low: Array, high: Array) -> Array:
    for _ in range(52):
        middle = (low + high) / 2
        below = increasing(middle) < target
        low = np.where(below, middle, low)
        high = np.where(below, high, middle)
    return (low + high) / 2
