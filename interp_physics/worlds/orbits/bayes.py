"""The Bayes predictor of the published world. Its loss is the floor: a model below it leaks the future."""

from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import Unsupported
from interp_physics.worlds.orbits import changes, two_body
from interp_physics.worlds.orbits.quantities import OrbitQuantities
from interp_physics.worlds.trajectories import Trajectories

if TYPE_CHECKING:
    from interp_physics.worlds.orbits.kepler import KeplerWorld


def bayes_predictions(noisy: Trajectories, *args: Any, **options: Any) -> Float[Tensor, "trajectory step coordinate"]:
    """The posterior mean of each next position, in a world where that is known.

    The published world takes a `grid`: how many semi-major axes × eccentricities to weigh, by default (1500, 80).
    """
    noisy.world.require("bayes")
    return noisy.world.bayes_predictions(noisy, *args, **options)


def posterior_mean(world: "KeplerWorld", noisy: Trajectories, grid: tuple[int, int]) -> Tensor:
    """The posterior mean of each next position, on a grid of semi-major axes × eccentricities.

    In complex numbers, an orbit is its unrotated path c turned by θ. Given readings y with noise σ, and
    S = Σ c̄·y / σ², θ has a von Mises posterior about arg S, so that the path's likelihood is
    I₀(|S|)·exp(−Σ|c|² / 2σ²), and the mean of e^{iθ} is I₁(|S|) / I₀(|S|) · S / |S|.
    """
    _check_in_prior(noisy.state.cpu(), world.dt)
    paths, log_prior = _candidates(world, *grid)
    costs = (log_prior - (paths.abs() ** 2).cumsum(0) / (2 * world.noise**2)).float()
    paths = paths.to(torch.complex64)
    readings = torch.view_as_complex(noisy.observations.cpu().float().contiguous()) / world.noise**2
    predictions = torch.empty(len(noisy), noisy.steps - 1, dtype=torch.complex64)
    for orbit, seen in enumerate(readings):
        alive = torch.arange(paths.shape[1])
        overlap = torch.zeros_like(paths[0])
        for step in range(noisy.steps - 1):
            overlap += paths[step, alive].conj() * seen[step]
            size = (overlap.real**2 + overlap.imag**2).sqrt().clamp_min(1e-12)
            # Candidates that are e^-16 as likely as the best one are dropped for good.
            likelihood = size + costs[step, alive]
            kept = (likelihood > likelihood.max() - 16).nonzero()[:, 0]
            alive = alive[kept]
            overlap = overlap[kept]
            size = size[kept]
            weight = likelihood[kept].softmax(0)
            turn = weight * torch.special.i1e(size) / size * overlap
            predictions[orbit, step] = turn @ paths[step + 1, alive] / (weight @ torch.special.i0e(size))
    return torch.view_as_real(predictions)


def _check_in_prior(state: Float[Tensor, "trajectory step 5"], dt: float) -> None:
    """A later stretch of an orbit, or a twin, keeps the published world, and is none of the candidates."""
    start = state[:, 0].double()
    q = OrbitQuantities(start)
    undisturbed = two_body.propagate(start, changes.times_from(0, state.shape[1], dt))
    starts_at_perihelion = torch.allclose(q["radius"], q["perihelion"], rtol=1e-6)
    if not starts_at_perihelion or not torch.allclose(state.double(), undisturbed, rtol=0, atol=1e-3):
        raise Unsupported(
            "The Bayes predictor is known only for orbits as they were sampled: from their first step on, with no "
            "step left out, and undisturbed."
        )


def _candidates(world: "KeplerWorld", axes: int, shapes: int) -> tuple[Tensor, Tensor]:
    """Paths [step, candidate] and their log prior. The grid is even in angular rate, which the data pin down."""

    def midpoints(low: float, high: float, count: int) -> Tensor:
        return low + (high - low) * (torch.arange(count).double() + 0.5) / count

    rates = midpoints(world.semi_major_axis[1] ** -1.5, world.semi_major_axis[0] ** -1.5, axes)
    axis, eccentricity = torch.cartesian_prod(rates ** (-2 / 3), midpoints(*world.eccentricity, shapes)).T
    one = torch.ones_like(axis)
    start = two_body.at_perihelion(axis, eccentricity, 0 * one, one, one)
    times = changes.times_from(0, world.steps, world.dt)
    paths = [two_body.propagate(chunk, times)[..., :2].contiguous() for chunk in start.split(4096)]
    return torch.view_as_complex(torch.cat(paths)).T.contiguous(), 2.5 * axis.log()
