"""Predictors that know no physics: copying the last position, constant velocity, and parroting the context.

Parroting (Zhang and Gilpin, arXiv:2505.11349) finds the earlier stretch that is nearest to the latest one, and copies
what followed it. It is hard to beat on motion that repeats.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.worlds.trajectories import Trajectories

NAIVE = ("copy", "constant velocity", "parroting")
MOTIF = 5
"""Steps in the stretches that parroting compares. The two never overlap."""
_DISTANCES_AT_ONCE = 2**20

Paths = Float[Tensor, "trajectory step coordinate"]


def constant_velocity(trajectories: Trajectories) -> Paths:
    """The prediction after every step."""
    seen = trajectories.observations.double()
    return trajectories.world.positions(seen) + trajectories.world.moves(seen)


def _periods(trajectories: Trajectories, steps: Sequence[int]) -> Float[Tensor, "trajectory step"]:
    """For each step, how far back the nearest earlier stretch ends. Without one it is 1, which copies."""
    world = trajectories.world
    seen = world.positions(trajectories.observations.double())
    ends = torch.tensor(steps, device=seen.device)
    if max(steps) < 2 * MOTIF - 1:
        return torch.ones_like(ends).expand(len(seen), -1)
    standardised = (seen - seen[:, :1]) / world.positions(seen.new_tensor(world.units().spread))
    lags = ends[:, None] - torch.arange(MOTIF - 1, seen.shape[1], device=seen.device)
    nearest = ends.new_empty(len(seen), len(ends))
    size = max(1, _DISTANCES_AT_ONCE // lags.numel())
    for rows, found in zip(standardised.split(size), nearest.split(size), strict=True):
        part = rows.unfold(1, MOTIF, 1).flatten(2)
        latest = part[:, (ends - MOTIF + 1).clamp_min(0)]
        # The squared distance, less the latest stretch's own square, which is the same for every candidate.
        distances = torch.baddbmm(part.square().sum(-1)[:, None], latest, part.mT, alpha=-2)
        found.copy_(distances.masked_fill_(lags < MOTIF, torch.inf).argmin(-1))
    return torch.where(ends < 2 * MOTIF - 1, 1, ends - (nearest + MOTIF - 1))


def naive_predictions(trajectories: Trajectories, steps: Sequence[int]) -> dict[str, Paths]:
    """Each predictor's guess after each of `steps`, from the observations up to it."""
    steps = list(steps)
    seen = trajectories.world.positions(trajectories.observations.double())
    followed = torch.tensor(steps, device=seen.device) + 1 - _periods(trajectories, steps)
    guesses = seen[:, steps], constant_velocity(trajectories)[:, steps], seen.take_along_dim(followed[..., None], 1)
    return dict(zip(NAIVE, guesses, strict=True))


def naive_rollouts(trajectories: Trajectories, given: int) -> dict[str, Paths]:
    """Each predictor's path from the first `given` steps to the end. Parroting repeats its stretch over and over."""
    known = trajectories[:, :given]
    seen = known.world.positions(known.observations.double())
    last = seen[:, -1:]
    ahead = torch.arange(trajectories.steps - given, device=seen.device)
    straight = last + (ahead[:, None] + 1) * (constant_velocity(known)[:, -1:] - last)
    period = _periods(known, [given - 1])
    parroted = seen.take_along_dim((given - period + ahead % period)[..., None], 1)
    return dict(zip(NAIVE, (last.expand_as(straight), straight, parroted), strict=True))
