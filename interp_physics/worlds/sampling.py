"""The one way to order, split and thin trajectories.

Nothing here depends on the order that the trajectories come in, or on their units. A *family* is never parted: it
is a trajectory with its copies, and with the other windows of its recording or of its stretch (see `Origins.groups`).
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.worlds.trajectories import Trajectories

_PROJECTIONS = 4
_ROWS_AT_ONCE = 4096
_SAME = 1e-5
"""Trajectories that differ by less than this share of the usual difference are copies."""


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


def _joined(trajectories: Trajectories, groups: Tensor, copies: Tensor) -> Int[Tensor, "trajectory"]:
    """Groups of windows that hold copies of each other become one. All windows at rest look alike, and join none."""
    from scipy.sparse import coo_array, csgraph  # a quarter of a second that most commands need not spend

    moving = trajectories.positions.diff(dim=1).flatten(1).any(1).cpu()
    count = len(trajectories)
    ends = (groups[moving].numpy(), count + copies[moving].numpy())
    links = coo_array((torch.ones(int(moving.sum())).numpy(), ends), shape=(2 * count, 2 * count))
    return torch.from_numpy(csgraph.connected_components(links, directed=False)[1]).long()[groups]


def families(trajectories: Trajectories, rows: Int[Tensor, "row"]) -> Int[Tensor, "row"]:
    """A number for each of these rows, which only its family shares. They count from 0, in order of appearance."""
    ranked, labels = _ranked(trajectories)
    labels = labels[ranked.argsort()]
    if trajectories.windows is not None:
        labels = _joined(trajectories, trajectories.windows.groups(), labels)
    return _by_first_appearance(labels[rows].unique(return_inverse=True)[1])


def distinct(trajectories: Trajectories) -> int:
    """How many there are, with copies counted once."""
    if not len(trajectories):
        return 0
    _, labels = _ranked(trajectories)
    return int(labels[-1]) + 1


def weights(trajectories: Trajectories) -> Float[Tensor, "trajectory"]:
    if trajectories.weights is None:
        return torch.ones(len(trajectories), dtype=torch.float64)
    return trajectories.weights


def _in_random_order(trajectories: Trajectories, seed: int) -> tuple[Tensor, Tensor]:
    """The rows in random order, and in that order a number that only copies share."""
    rows, labels = _ranked(trajectories)
    permutation = torch.randperm(len(rows), generator=seeds.generator(seed, "order"))
    return rows[permutation], _by_first_appearance(labels[permutation])


def random_order(trajectories: Trajectories, seed: int) -> Int[Tensor, "trajectory"]:
    """Rows that put the same trajectories in the same random order, whatever order they come in."""
    return _in_random_order(trajectories, seed)[0]


def shuffled(trajectories: Trajectories, seed: int) -> Trajectories:
    return trajectories[random_order(trajectories, seed)]


def _families_in_random_order(trajectories: Trajectories, seed: int) -> tuple[Tensor, Tensor]:
    order, copies = _in_random_order(trajectories, seed)
    if trajectories.windows is None:
        return order, copies
    # Long recordings tend to appear first, and would all land in a split's first part.
    family = families(trajectories, order)
    return order, torch.randperm(int(family.max()) + 1, generator=seeds.generator(seed, "families"))[family]


def split_rows(trajectories: Trajectories, shares: Sequence[float], seed: int) -> list[Int[Tensor, "row"]]:
    """The rows of each part, in random order. The parts' numbers of families go as `shares`."""
    order, family = _families_in_random_order(trajectories, seed)
    totals = torch.tensor(shares, dtype=torch.float64).cumsum(0)
    ends = (totals / totals[-1] * (family.max() + 1)).round().long()
    if ends[-1] >= len(shares):
        # Rounding must leave no part empty.
        earlier = torch.arange(1, len(shares) + 1)
        ends = (ends - earlier).clamp(0, int(ends[-1]) - len(shares)).cummax(0).values + earlier
    part = torch.bucketize(family, ends, right=True)
    if trajectories.windows is not None:
        part[trajectories.windows[order].after_another_part(part)] = -1
    return [order[part == number] for number in range(len(shares))]


def split(trajectories: Trajectories, shares: Sequence[float] = (0.8, 0.2), seed: int = 0) -> list[Trajectories]:
    """Split trajectories at random. The parts are the same in whatever order they come, and copies stay together.

    Windows are split by whole recordings. Of fewer than five recordings, the parts get separate stretches of time, and
    one window is left out wherever two parts meet.

    >>> import interp_physics as ip
    >>> [len(part) for part in ip.split(ip.world("kepler").sample(50), (0.8, 0.2))]
    [40, 10]
    """
    if not len(trajectories) or not len(shares) or min(shares) <= 0:
        raise InputError(f"A split needs trajectories and positive shares, got {len(trajectories)} and {shares}.")
    return [trajectories[rows] for rows in split_rows(trajectories, shares, seed)]


def one_of_each_family(trajectories: Trajectories, seed: int) -> Int[Tensor, "row"]:
    """In random order."""
    order = random_order(trajectories, seed)
    family = families(trajectories, order)
    return order[family.cummax(0).values.diff(prepend=torch.tensor([-1])) > 0]


def subsample_rows(trajectories: Trajectories, count: int, seed: int) -> Int[Tensor, "row"]:
    """The rows of at most `count` distinct trajectories, chosen at random, with their copies."""
    order, family = _in_random_order(trajectories, seed)
    return order[family < count]


def subsample(trajectories: Trajectories, count: int, seed: int) -> Trajectories:
    return trajectories[subsample_rows(trajectories, count, seed)]
