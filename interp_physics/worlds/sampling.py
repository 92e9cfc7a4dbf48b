"""The one way to order, split and thin trajectories.

Nothing here depends on the order that the trajectories come in, or on their units, and copies are never parted.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.worlds.trajectories import Trajectories

_PROJECTIONS, _ROWS_AT_ONCE = 4, 4096
_SAME = 1e-5
"""Trajectories that differ by less than this share of the usual difference are copies."""
_RESAVED = 1e-3
"""A trajectory that was saved again may have moved by this share of its spread, or else by its last decimal."""


def _signatures(trajectories: Trajectories) -> Float[Tensor, "trajectory projection"]:
    """A few random projections of each trajectory's true observations, with every column standardised."""
    world = trajectories.world
    shape = (trajectories.steps, world.d_observation, _PROJECTIONS)
    directions = torch.randn(shape, dtype=torch.float64, generator=seeds.generator(0, "signatures"))
    parts = [
        torch.einsum("tsc,scp->tcp", world.observe(state).cpu().double(), directions)
        for state in trajectories.state.split(_ROWS_AT_ONCE)
    ]
    by_column = torch.cat(parts)
    centred = by_column - by_column.mean(0)
    spread = centred.square().mean((0, 2), keepdim=True).sqrt()
    varies = spread > 1e-12 * by_column.abs().mean((0, 2), keepdim=True)
    return torch.where(varies, centred / spread, 0).mean(1)


def _by_first_appearance(labels: Int[Tensor, "row"]) -> Int[Tensor, "row"]:
    """Labels from 0 on, renumbered in the order in which they first appear."""
    first_rows = torch.zeros(int(labels.max()) + 1, dtype=torch.long)
    first_rows.scatter_reduce_(0, labels, torch.arange(len(labels)), "amin", include_self=False)
    return first_rows.argsort().argsort()[labels]


def _ranked(trajectories: Trajectories) -> tuple[Int[Tensor, "trajectory"], Int[Tensor, "trajectory"]]:
    """The rows sorted by their content, and for each of those a label that only its copies share."""
    signatures = _signatures(trajectories)
    rows = signatures[:, 0].argsort(stable=True)
    is_new = torch.ones(len(rows), dtype=torch.bool)
    is_new[1:] = signatures[rows].diff(dim=0).abs().amax(1) > _SAME
    return rows, is_new.cumsum(0) - 1


def families(trajectories: Trajectories, rows: Int[Tensor, "row"]) -> Int[Tensor, "row"]:
    """A number for each of these rows, which only its copies share. They count from 0, in order of first appearance."""
    ranked, labels = _ranked(trajectories)
    return _by_first_appearance(labels[ranked.argsort()][rows].unique(return_inverse=True)[1])


def distinct(trajectories: Trajectories) -> int:
    """How many there are, with copies counted once."""
    return int(_ranked(trajectories)[1][-1]) + 1 if len(trajectories) else 0


def weights(trajectories: Trajectories) -> Float[Tensor, "trajectory"]:
    if trajectories.weights is None:
        return torch.ones(len(trajectories), dtype=torch.float64)
    return trajectories.weights


def _in_random_order(trajectories: Trajectories, seed: int) -> tuple[Tensor, Tensor]:
    """The rows in random order, and their `families` in that order."""
    rows, labels = _ranked(trajectories)
    permutation = torch.randperm(len(rows), generator=seeds.generator(seed, "order"))
    return rows[permutation], _by_first_appearance(labels[permutation])


def random_order(trajectories: Trajectories, seed: int) -> Int[Tensor, "trajectory"]:
    """Rows that put the same trajectories in the same random order, whatever order they come in."""
    return _in_random_order(trajectories, seed)[0]


def shuffled(trajectories: Trajectories, seed: int) -> Trajectories:
    return trajectories[random_order(trajectories, seed)]


def split_rows(trajectories: Trajectories, shares: Sequence[float], seed: int) -> list[Int[Tensor, "row"]]:
    """The rows of each part, in random order. The parts' numbers of distinct trajectories go as `shares`."""
    order, family = _in_random_order(trajectories, seed)
    totals = torch.tensor(shares, dtype=torch.float64).cumsum(0)
    ends = (totals / totals[-1] * (family.max() + 1)).round().long()
    part = torch.bucketize(family, ends, right=True)
    return [order[part == number] for number in range(len(shares))]


def split(trajectories: Trajectories, shares: Sequence[float] = (0.8, 0.2), seed: int = 0) -> list[Trajectories]:
    """Split trajectories at random. The parts are the same in whatever order they come, and copies stay together.

    >>> import interp_physics as ip
    >>> [len(part) for part in ip.split(ip.world("kepler").sample(50), (0.8, 0.2))]
    [40, 10]
    """
    if not len(trajectories) or not len(shares) or min(shares) <= 0:
        raise InputError(f"A split needs trajectories and positive shares, got {len(trajectories)} and {shares}.")
    return [trajectories[rows] for rows in split_rows(trajectories, shares, seed)]


def without_copies(trajectories: Trajectories, seed: int) -> Int[Tensor, "row"]:
    """One row for each distinct trajectory, in random order."""
    order, family = _in_random_order(trajectories, seed)
    return order[family.cummax(0).values.diff(prepend=torch.tensor([-1])) > 0]


def subsample_rows(trajectories: Trajectories, count: int, seed: int) -> Int[Tensor, "row"]:
    """The rows of at most `count` distinct trajectories, chosen at random, with their copies."""
    order, family = _in_random_order(trajectories, seed)
    return order[family < count]


def subsample(trajectories: Trajectories, count: int, seed: int) -> Trajectories:
    return trajectories[subsample_rows(trajectories, count, seed)]


def landmarks(trajectories: Trajectories) -> Float[Tensor, "trajectory landmark"]:
    """The positions at steps 0, 1, 2, 4, 8 and so on, by which a trajectory is known again even if it is cut short."""
    world = trajectories.world
    steps = [0, *(2**power for power in range((trajectories.steps - 1).bit_length()))]
    return world.positions(world.observe(trajectories.state[:, steps])).flatten(1).cpu().double()


def _last_decimal(values: Tensor) -> float:
    """The step of the coarsest decimal grid that all the values lie on, or 0."""
    for decimals in range(13):
        scaled = values * 10**decimals
        if (scaled - scaled.round()).abs().max() < 1e-3 and scaled.abs().max() >= 1:
            return 10.0**-decimals
    return 0.0


def unseen(trajectories: Trajectories, seen: Float[Tensor, "trajectory landmark"]) -> Trajectories:
    """The trajectories but those with the `landmarks` in `seen`, even after rounding, and their copies."""
    from scipy.spatial import KDTree  # a quarter of a second that most commands need not spend

    own = landmarks(trajectories)
    width = min(own.shape[1], seen.shape[1])
    own, seen = own[:, :width], seen[:, :width].cpu().double()
    by_coordinate = seen.view(-1, len(trajectories.world.position_columns))
    spread = by_coordinate.std(0).repeat(width // by_coordinate.shape[1])
    rounding = 0.51 * max(_last_decimal(own), _last_decimal(seen))
    tolerance = (_RESAVED * spread).clamp_min(max(rounding, 1e-300))
    # Each seen trajectory claims only its nearest, so that a dense family keeps those that were held out.
    distance, nearest = KDTree(own / tolerance).query(seen / tolerance, p=torch.inf, distance_upper_bound=1)
    claimed = own[torch.from_numpy(nearest[distance <= 1])]
    # Copies of those go too, and so does whatever rounding may have made of a seen one.
    to_known, _ = KDTree(torch.cat([claimed, seen])).query(own, p=torch.inf)
    return trajectories[torch.from_numpy(to_known > rounding)]
