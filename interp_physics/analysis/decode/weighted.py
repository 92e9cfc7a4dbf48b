"""A sample for probing heavy-tailed quantities, whose rare large values make up most of their variance."""

import itertools
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics import seeds
from interp_physics.analysis.core.linear import spread_of, standardised
from interp_physics.analysis.decode.scoring import Groups, contrasted
from interp_physics.errors import InputError
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

_POOL_PER_KURTOSIS = 1000
"""A variance from n values has a relative error of √(kurtosis / n), which this brings to about 3%."""
_MOST_TIMES_THE_SAMPLE = 40
_LARGEST_POOL = 160_000
_DRAWN_AT_ONCE = 8000


def _pool_size(values: Float[Tensor, "trajectory quantity"]) -> float:
    return _POOL_PER_KURTOSIS * float(standardised(values).pow(4).mean(0).nan_to_num().max())


def weighted_sample(
    world: World, count: int, *, groups: Groups = None, step: int | None = None, seed: int = 0
) -> Trajectories:
    """Trajectories whose probe scores are about as steady as those of a plain sample up to 40 times as large.

    They are drawn from such a pool, the more readily the more unusual the `groups`' quantities are at `step` (by
    default ΔN's groups, at the last step that has a successor). Their `weights` undo that in every score.
    Where no quantity is heavy-tailed, this is `world.sample(count, seed)`. No model has a say in it.

    >>> import interp_physics as ip
    >>> orbits = ip.weighted_sample(ip.world("kepler"), 200)
    >>> force = orbits.quantities["force"][:, -2]
    >>> len(orbits), bool(force.mean() > 2 * (orbits.weights * force).mean())
    (200, True)
    """
    step = world.steps - 2 if step is None else step
    if not 0 <= step < world.steps:
        raise InputError(f"The step must be from 0 to {world.steps - 1}, got {step}.")
    first, second, *_ = contrasted(world, groups).values()

    def values(trajectories: Trajectories) -> Float[Tensor, "trajectory quantity"]:
        return trajectories[:, step].stack(list(itertools.chain(first, second)))[:, 0]

    plain = world.sample(count, seed)
    pilot = values(plain)
    most = min(_MOST_TIMES_THE_SAMPLE * count, _LARGEST_POOL)
    if min(_pool_size(pilot), most) < 2 * count:
        return plain
    centre = pilot.median(0).values
    typical = (pilot - centre).abs().mean(0).where(spread_of(pilot).isfinite(), torch.inf)

    # Priority sampling (Duffield, Lund and Thorup): keep those with the largest emphasis / u, for a uniform u.
    rng = seeds.generator(seed, "priorities")
    states = plain.state[:0]
    emphases = pilot.new_empty(0)
    priorities = pilot.new_empty(0)
    pool = pilot[:0]
    # A small sample shows too little of a tail, so the size that is needed grows with what the pool shows.
    while len(pool) < min(most, max(2 * count, _pool_size(torch.cat([pilot, pool])))):
        drawn = world.sample(min(_DRAWN_AT_ONCE, most - len(pool)), seeds.derive(seed, "pool", len(pool)))
        pool = torch.cat([pool, values(drawn)])
        emphasis = 1 + ((pool[-len(drawn) :] - centre) / typical).abs().pow(1.5).mean(1)
        priority = emphasis / (1 - seeds.uniform(0, 1, (len(drawn),), rng))
        everyone = torch.cat([priorities, priority])
        priorities, kept = everyone.topk(min(count + 1, len(everyone)))
        states = torch.cat([states, drawn.state])[kept]
        emphases = torch.cat([emphases, emphasis])[kept]
    weights = (priorities[count] / emphases[:count]).clamp_min(1)
    return replace(world.trajectories(states[:count]), seed=seed, weights=weights / weights.mean())
