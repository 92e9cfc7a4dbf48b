"""Pruning a model down to its circuit, with each edge judged among those that are left."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp_physics.analysis.circuits.contrast import shares
from interp_physics.analysis.circuits.edges import EdgeSearch
from interp_physics.analysis.intervene.pairs import Pairs

_KEPT_IN_A_ROUND = 0.75


def next_patches(
    search: EdgeSearch, pairs: Pairs, patched: Bool[Tensor, "edge"]
) -> tuple[Float[Tensor, ""], Float[Tensor, "edge"], Float[Tensor, "edge"]]:
    """The share of the gap that these patches close; and, to first order, the mean and the mean square over pairs of
    the share that each edge's patch would add. Pairs count by the square of their gap."""
    along = []
    slopes = []
    squares = []
    gaps = []
    for run in search.runs(pairs):
        nudge = run.gap.new_zeros(len(run.gap), len(patched), requires_grad=True)
        with torch.enable_grad():
            edits = search.patching(run, patched.to(nudge) + nudge)
        slope = run.gradients({"patches": nudge}, edits)["patches"]
        squared_gap = run.gap.square().sum(-1, keepdim=True)
        along.append(run.along(edits)[:, None])
        slopes.append(slope.cpu())
        squares.append(torch.where(squared_gap > 0, slope / squared_gap * slope, 0).cpu())
        gaps.append(run.gap)
    return shares(along, gaps, pairs)[0, 0], shares(slopes, gaps, pairs)[0], shares(squares, gaps, pairs)[0]


def pruned(search: EdgeSearch, pairs: Pairs) -> list[int]:
    """Every edge, from the last to be patched to the first. So the first few make a circuit of that size.

    A round patches the edges that add least to the pairs' mean squared loss of faithfulness, one after another. Only
    the mean loss is carried from one to the next: a few pairs' own losses could be made to cancel by chance.
    """
    patched = torch.zeros(len(search.edges), dtype=torch.bool)
    order: list[int] = []
    while len(order) < len(patched):
        lost, effects, squares = next_patches(search, pairs, patched)
        left = len(patched) - len(order)
        for _ in range(left - int(left * _KEPT_IN_A_ROUND)):
            costs = squares + 2 * lost * effects
            edge = int(costs.masked_fill(patched, torch.inf).argmin())
            patched[edge] = True
            order.append(edge)
            lost = lost + effects[edge]
    return order[::-1]
