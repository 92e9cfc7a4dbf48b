"""Circuit search: how much of a model's behaviour a few of its edges keep when all others are patched."""

from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.circuits.contrast import POINTS, check_count, halves, shares
from interp_physics.analysis.circuits.edges import DRAWN, EdgeAttribution, EdgeSearch, edge_search
from interp_physics.analysis.circuits.pruning import pruned
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.core.window import require
from interp_physics.analysis.intervene.pairs import Donors, Pairs, pair_up
from interp_physics.models.model import Model
from interp_physics.plotting.circuits import circuit
from interp_physics.worlds.trajectories import Trajectories

THOUSANDTHS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
"""The shares of the edges that are kept, as in MIB (arXiv:2504.13151)."""
_NEAR = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Circuit(Result):
    """The `faithfulness` of the circuit "found", of the "strongest" edges and of "random" ones, by the `share` and
    number of `edges` kept.

    It is 1 for the whole model and 0 with every edge patched. It counts only what lies along the gap between those
    two, so read it with `error`, the distance from the whole model's prediction as a share of the gap's length.
    """

    areas: pd.DataFrame
    """By condition, the `area` under |1 − faithfulness| over the share, with its interval. 0 is the best."""
    ranking: EdgeAttribution
    """From the half of the pairs that the curve does not use."""
    order: tuple[int, ...]
    """The ranking's rows, from the last to be pruned to the first."""

    @property
    def area(self) -> float:
        return float(self.areas.area["found"])

    @property
    def size(self) -> int:
        """The fewest edges that were tried from which on faithfulness stays within 0.1 of 1."""
        found = self.where(condition="found")
        too_few = found.edges[~((found.faithfulness - 1).abs() <= _NEAR)]
        return int(found.edges[found.edges > max(too_few, default=0)].min())

    def kept(self, count: int) -> pd.DataFrame:
        """The ranking's rows for the circuit of so many edges."""
        check_count("count", count, 1)
        return self.ranking.table.loc[list(self.order[:count])]

    @property
    def edges(self) -> pd.DataFrame:
        """The circuit of `size` edges."""
        return self.kept(self.size)

    def plot(self, ax: Axes | None = None) -> Axes:
        names = {name: f"{name} (area from 1: {area:.3f})" for name, area in self.areas.area.items()}
        rows = self.table.replace({"condition": names}).assign(share=100 * self.table.share)
        axes = {"xscale": "log", "xlabel": "edges kept (%)", "ylabel": "faithfulness"}
        ax = plotting.lines(rows, "share", "faithfulness", "condition", ax=ax, title="Faithfulness", **axes)
        ax.axhline(1, color="0.6", linewidth=0.8, zorder=0)
        return ax

    def draw(self, ax: Axes | None = None, count: int | None = None) -> Axes:
        """The circuit of `count` edges as a graph. By default that is its `size`, up to 24."""
        rows = self.kept(min(self.size, DRAWN) if count is None else count)
        title = f"The circuit of {len(rows)} edges out of {len(self.order):,}"
        return circuit(rows, self.ranking.depths, ax=ax, title=title)


def _curve(search: EdgeSearch, pairs: Pairs, ranks: Tensor, counts: list[int]) -> tuple[Tensor, Tensor]:
    """Faithfulness and error as [draw, condition, count]. `ranks` is [condition, pair, edge], with the best 0."""
    along = []
    squares = []
    gaps = []
    for run in search.runs(pairs):
        moves = []
        for rank in ranks[:, run.rows]:
            by_count = {count: run.moved(search.patching(run, rank >= count)) for count in set(counts)}
            moves += [by_count[count] for count in counts]
        moved = torch.stack(moves, 1)
        along.append((moved * run.gap[:, None]).sum(-1))
        squares.append(moved.square().sum(-1))
        gaps.append(run.gap)
    lost, squared_error = (shares(parts, gaps, pairs).unflatten(1, (len(ranks), -1)) for parts in (along, squares))
    return 1 - lost, squared_error.sqrt()


def area_from_one(faithfulness: Float[Tensor, "*curve share"]) -> Float[Tensor, "*curve"]:
    return torch.trapezoid((1 - faithfulness).abs(), faithfulness.new_tensor(THOUSANDTHS) / 1000)


@analysis
def find_circuit(
    model: Model,
    trajectories: Trajectories,
    *,
    donors: Donors = None,
    read_at: int | None = None,
    points: int = POINTS,
    seed: int = 0,
) -> Circuit:
    """Prune the edges on half of the pairs, and test the circuits that are left on the other half.

    A circuit keeps 0.1% to 100% of the edges, rounded down, and every other edge carries the donor's value. Each
    round of pruning patches a quarter of the edges that are left, and scores the others again. Beside it stand as many
    of the strongest edges by `attribute_edges`, and as many drawn at random for each pair. Donors are as in `patch`.

    >>> import interp_physics as ip
    >>> circuit = ip.find_circuit(ip.load("baseline"), ip.world("kepler", steps=20).sample(16))
    >>> bool(circuit.area < circuit.areas.area["random"])
    True
    """
    pairs = pair_up(model, trajectories, donors, read_at, "all", seed)
    require(pairs.original, 16, "circuit search")
    check_count("points", points, 1)
    choosing, scoring = halves(pairs, seed)
    with edge_search(pairs) as search:
        ranking = search.rank(choosing, points, exact=0)
        order = pruned(search, choosing)
        total = len(order)
        counts = [total * thousandths // 1000 for thousandths in THOUSANDTHS]
        random = torch.rand(len(scoring.original), total, generator=seeds.generator(seed, "random circuits"))
        ranks = {
            "found": torch.tensor(order).argsort().expand(random.shape),
            "strongest": torch.tensor(ranking.top(total).index).argsort().expand(random.shape),
            "random": random.argsort(1),
        }
        faithfulness, error = _curve(search, scoring, torch.stack(list(ranks.values())), counts)

    conditions = list(ranks)
    sizes = list(zip(THOUSANDTHS, counts, strict=True))
    rows = [(condition, thousandths / 1000, count) for condition in conditions for thousandths, count in sizes]
    table = pd.DataFrame(rows, columns=["condition", "share", "edges"])
    table = table.assign(**estimate(faithfulness, "faithfulness"), error=error[0].flatten().tolist())
    areas = pd.DataFrame(estimate(area_from_one(faithfulness), "area"), conditions)
    return Circuit(table, areas, ranking, tuple(order))
