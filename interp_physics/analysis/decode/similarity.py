"""Debiased linear CKA between two models' sites, streamed in blocks (Nguyen et al., arXiv:2010.15327)."""

from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.core import statistics
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.window import Positions, Sites, one_step, require
from interp_physics.analysis.decode.features import Block, Features, Source
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

_PERMUTATIONS = 19


@dataclass(frozen=True, eq=False, repr=False)
class Similarity(Result):
    """CKA for each pair of sites. `null` is the largest of 19 with trajectories permuted: a test at 5%."""

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.in_words().rename(columns={"other_site": "the other model's site"})
        return plotting.heatmap(rows, "site", "the other model's site", "cka", ax=ax, title="Similarity", limits=(0, 1))


def _kernels(block: Block) -> Float[Tensor, "site row row"]:
    """U-centred Gram matrices, whose inner product is the unbiased HSIC up to a constant."""
    centred = [x[:, 0].double() - x[:, 0].double().mean(0) for x in block.values()]
    gram = torch.stack([x @ x.T for x in centred])
    count = len(centred[0])
    gram.diagonal(dim1=1, dim2=2).zero_()
    rows = gram.sum(2, keepdim=True) / (count - 2)
    gram = gram - rows - rows.mT + rows.sum(1, keepdim=True) / (count - 1)
    gram.diagonal(dim1=1, dim2=2).zero_()
    return gram


@analysis
def similarity(
    model: Source,
    trajectories: Trajectories,
    *,
    other: Source | None = None,
    sites: Sites = None,
    positions: Positions | None = None,
    seed: int = 0,
) -> Similarity:
    """Compare a model or cache with `other` (by default, its untrained self), at one step of each trajectory.

    The interval resamples blocks of trajectories.

    >>> import interp_physics as ip
    >>> model, orbits = ip.load("baseline"), ip.world("kepler").sample(100)
    >>> round(float(ip.similarity(model, orbits, other=model, sites="hook_embed").table.cka[0]), 3)
    1.0
    """
    own = Features(model, trajectories, sites, positions, False, seed)
    one_step(own.model, trajectories, own.window.steps, "CKA")
    require(trajectories, 64, "CKA")
    other = own.model.untrained(seed) if other is None else other
    theirs = Features(other, trajectories, sites, own.window.steps, False, seed)

    rng = seeds.generator(seed, "cka")
    # Copies, or windows of one recording, would make any two sites look alike.
    distinct = sampling.one_of_each_family(trajectories, seed)
    require(trajectories[distinct], 64, "CKA, which takes one window of each recording,")
    blocks = max(8, -(-len(distinct) // 64))
    cross = []
    null = []
    own_size = []
    their_size = []
    for rows in distinct.tensor_split(blocks):
        first = _kernels(own.block(rows))
        second = _kernels(theirs.block(rows)).to(own.model.device)
        orders = [torch.randperm(first.shape[1], generator=rng) for _ in range(_PERMUTATIONS)]
        shuffled = torch.stack([second[:, order][:, :, order] for order in orders])
        cross.append(first.flatten(1) @ second.flatten(1).T)
        null.append(first.flatten(1) @ shuffled.flatten(2).mT)
        own_size.append(first.square().sum((1, 2))[:, None])
        their_size.append(second.square().sum((1, 2))[None])
    shared, left, right = (
        statistics.Bootstrap(blocks, seed).means(torch.stack(part)) for part in (cross, own_size, their_size)
    )
    scale = (left * right).sqrt()
    index_columns = pd.MultiIndex.from_product([own.sites, theirs.sites], names=["site", "other_site"])
    largest = torch.stack(null).mean(0).amax(0).cpu() / scale[0]
    columns = {**statistics.estimate(shared / scale, "cka"), "null": largest.flatten().tolist()}
    return Similarity(pd.DataFrame(columns, index_columns).reset_index())
