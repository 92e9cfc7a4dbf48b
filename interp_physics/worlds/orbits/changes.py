"""Changes to an orbit's physics: kicks, a new mass, and swaps of one part of the state."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Int
from torch import Tensor

from interp_physics import seeds
from interp_physics.worlds.capabilities import Counterfactual
from interp_physics.worlds.orbits import two_body
from interp_physics.worlds.orbits.quantities import OrbitQuantities

Change = Callable[[Tensor, torch.Generator], Tensor]
FORCE = ("force_x", "force_y")
ELLIPSE = ("semi_major_axis", "semi_minor_axis", "lrl_x", "lrl_y")
RADII = (0.1, 4.0)
"""The published world's orbits stay between these distances from the sun."""


def kick(state: Tensor, rng: torch.Generator, size: float = 0.2) -> Tensor:
    """Change the velocity by a fraction of the speed, in a random direction."""
    kicked = state.clone()
    kicked[:, 2:4] += seeds.vectors(size * state[:, 2:4].norm(dim=-1), rng)
    return kicked


def change_mass(state: Tensor, rng: torch.Generator) -> Tensor:
    """Multiply the sun's mass by 0.8 or 1.25."""
    changed = state.clone()
    changed[:, 4] *= 1.25 ** seeds.signs(len(state), rng)
    return changed


DISTURBANCES: dict[str, Change] = {"kick": kick, "mass": change_mass}


def within_range(change: Change, state: Tensor, rng: torch.Generator) -> Tensor:
    """Apply a change, redrawn while it takes an orbit outside `RADII` or the mass outside 0.5 to 2.

    An orbit for which 20 draws all fail stays as it is.
    """
    changed = state.clone()
    waiting = torch.arange(len(state))
    for _ in range(20):
        tried = change(state[waiting], rng)
        q = OrbitQuantities(tried)
        aphelion = 2 * q["semi_major_axis"] - q["perihelion"]
        fits = (q["energy"] < 0) & (q["perihelion"] >= RADII[0]) & (aphelion <= RADII[1])
        fits &= q["sun_mass"].log2().abs() <= 1
        changed[waiting[fits]] = tried[fits]
        waiting = waiting[~fits]
    return changed


def times_from(step: Int[Tensor, "orbit"] | int, steps: int, dt: float) -> Tensor:
    return (torch.arange(steps) - torch.as_tensor(step).reshape(-1, 1)).double() * dt


def continue_from(states: Tensor, step: Int[Tensor, "orbit"] | int, new: Tensor, dt: float) -> Tensor:
    """Keep the history before `step`, and move on from the state `new` there."""
    times = times_from(step, states.shape[1], dt).to(states)
    return torch.where(times[..., None] >= 0, two_body.propagate(new.to(states), times.clamp_min(0)), states)


def _on_ellipse(ellipse: Tensor, phase: Tensor) -> Tensor:
    """The state on one orbit's ellipse at another's mean anomaly."""
    q = OrbitQuantities(ellipse)
    turns = (OrbitQuantities(phase)["mean_anomaly"] - q["mean_anomaly"]) / (2 * math.pi)
    return two_body.advance(ellipse, turns * two_body.period(q["semi_major_axis"], q["sun_mass"]))


def _phase(state: Tensor) -> Tensor:
    angle = OrbitQuantities(state)["mean_anomaly"]
    return torch.stack([angle.cos(), angle.sin()], -1)


def _outcome(before: Tensor, after: Tensor, dt: float) -> Tensor:
    return (two_body.advance(after, dt) - two_body.advance(before, dt))[:, :2]


def _ellipse(state: Tensor) -> Tensor:
    return OrbitQuantities(state).stack(*ELLIPSE)


def interchange_ellipse(state: Tensor, donor: Tensor, dt: float) -> Counterfactual:
    outcome = _outcome(state, _on_ellipse(donor, state), dt)
    return Counterfactual(_ellipse(donor) - _ellipse(state), outcome, _phase(state))


def interchange_phase(state: Tensor, donor: Tensor, dt: float) -> Counterfactual:
    outcome = _outcome(state, _on_ellipse(state, donor), dt)
    return Counterfactual(_phase(donor) - _phase(state), outcome, _ellipse(state))


def nudge_ellipse(state: Tensor, dt: float, rng: torch.Generator) -> Counterfactual:
    """Move to a nearby ellipse through the same position."""
    moved = within_range(lambda state, rng: kick(state, rng, 0.05), state, rng)
    return Counterfactual(_ellipse(moved) - _ellipse(state), _outcome(state, moved, dt), state[:, :2])
