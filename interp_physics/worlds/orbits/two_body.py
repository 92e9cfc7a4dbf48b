"""Motion about one point mass, in closed form. A state is (x, y, vx, vy, GM)."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

_POINTS_IN_CACHE = 32_768


def propagate(start: Float[Tensor, "orbit 5"], times: Float[Tensor, "orbit time"]) -> Float[Tensor, "orbit time 5"]:
    """The state at each time after (or before) `start`, for bound and unbound orbits alike."""
    times = times.to(start).expand(len(start), -1)
    size = max(1, _POINTS_IN_CACHE * (1 if start.is_cpu else 256) // times.shape[1])
    states = start.new_empty(*times.shape, 5)
    x, y, vx, vy, mass = start.unbind(-1)
    inverse_axis = 2 / x.hypot(y) - (vx**2 + vy**2) / mass
    for bound in (True, False):
        rows = ((inverse_axis > 0) == bound).nonzero()[:, 0]
        if not len(rows):
            continue
        for chunk in rows.split(size):
            states[chunk] = _conic(start[chunk], inverse_axis[chunk, None], times[chunk], bound)
    return states


def _conic(start: Tensor, inverse_axis: Tensor, times: Tensor, bound: bool) -> Tensor:
    """Lagrange's f and g. The formulas for a hyperbola are an ellipse's with sinh, cosh and one sign."""
    sign, sin, cos = (1, torch.sin, torch.cos) if bound else (-1, torch.sinh, torch.cosh)
    x, y, vx, vy, mass = start[..., None].unbind(1)
    radius = x.hypot(y)
    axis = 1 / inverse_axis.abs().clamp_min(1e-9)
    rate = (mass / axis**3).sqrt()
    e_cos = 1 - sign * radius / axis
    e_sin = (x * vx + y * vy) / (mass * axis).sqrt()
    eccentricity = (e_cos**2 + sign * e_sin**2).sqrt()
    first = e_sin.atan2(e_cos) if bound else (e_sin / eccentricity).asinh()
    mean = (first - e_sin).addcmul(sign * rate, times)

    # Danby's starting values, from which the iteration converges at any eccentricity.
    if bound:
        guess = mean + 0.85 * eccentricity * mean.sin().sign()
    else:
        guess = -mean.sign() * (2 * mean.abs() / eccentricity + 1.8).log()
    anomaly = _solve_kepler(guess, mean, eccentricity, sign, sin, cos)

    swept = anomaly - first
    sine = sin(swept)
    versine = 1 - cos(swept)
    f = 1 - (sign * axis / radius) * versine
    g = times - (sign / rate) * (swept - sine)
    inverse_radius = 1 / radius.addcmul(sign * axis * e_cos, versine).addcmul(axis * e_sin, sine)
    f_dot = (-(mass * axis).sqrt() / radius) * sine * inverse_radius
    g_dot = 1 - sign * axis * versine * inverse_radius
    position = [(f * x).addcmul(g, vx), (f * y).addcmul(g, vy)]
    velocity = [(f_dot * x).addcmul(g_dot, vx), (f_dot * y).addcmul(g_dot, vy)]
    return torch.stack([*position, *velocity, mass.expand_as(f)], -1)


def _solve_kepler(
    anomaly: Tensor,
    mean: Tensor,
    eccentricity: Tensor,
    sign: int,
    sin: Callable[[Tensor], Tensor],
    cos: Callable[[Tensor], Tensor],
) -> Tensor:
    """Halley's method on E − e·sin E = M. It is cubic, so a step under 1e-6 leaves rounding error."""
    for _ in range(60):
        e_sin = eccentricity * sin(anomaly)
        slope = 1 - eccentricity * cos(anomaly)
        miss = anomaly - e_sin - mean
        step = miss / slope.addcdiv(miss * e_sin, slope, value=-sign / 2)
        anomaly = anomaly - step
        if step.abs().max() < 1e-6:
            break
    return anomaly


def at_perihelion(
    semi_major_axis: Tensor, eccentricity: Tensor, orientation: Tensor, direction: Tensor, mass: Tensor
) -> Float[Tensor, "orbit 5"]:
    """`direction` is 1 for counter-clockwise and −1 for clockwise."""
    radius = semi_major_axis * (1 - eccentricity)
    speed = direction * (mass * (1 + eccentricity) / radius).sqrt()
    cos = orientation.cos()
    sin = orientation.sin()
    return torch.stack([radius * cos, radius * sin, -speed * sin, speed * cos, mass], -1)


def period(semi_major_axis: Tensor, mass: Tensor) -> Tensor:
    return 2 * math.pi * (semi_major_axis.abs() ** 3 / mass).sqrt()


def advance(start: Float[Tensor, "orbit 5"], time: Tensor | float) -> Float[Tensor, "orbit 5"]:
    return propagate(start, torch.as_tensor(time, dtype=start.dtype).reshape(-1, 1))[:, 0]
