"""Edge attribution with integrated gradients (EAP-IG): every edge's effect, from a few backward passes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import memory
from interp_physics.analysis.circuits.contrast import POINTS, Contrast, check_count, contrasts, stream_end
from interp_physics.analysis.circuits.ranking import EXACT, Linearised, Ranking, checked, estimated
from interp_physics.analysis.core.passes import passes, require_gradients
from interp_physics.analysis.core.result import analysis
from interp_physics.analysis.intervene.pairs import Donors, Pairs, pair_up
from interp_physics.models.edges import Edges
from interp_physics.models.model import Edits, Model
from interp_physics.plotting.circuits import circuit
from interp_physics.worlds.trajectories import Trajectories

DRAWN = 24
"""The most edges that a drawing shows by default."""
_NUMBERS_AT_ONCE = 2**23
_GPU_FACTOR = 64


@dataclass(frozen=True, eq=False, repr=False)
class EdgeAttribution(Ranking):
    """A row for each edge: its `writer`, its `reader`, and whether it `enters` a head's Q, K or V."""

    depths: Mapping[str, int]
    """How far along the pass each node lies."""

    @staticmethod
    def labels(rows: pd.DataFrame) -> pd.Series:
        return (rows.writer + " → " + rows.reader + " " + rows.enters).str.strip()

    def draw(self, ax: Axes | None = None, count: int = DRAWN) -> Axes:
        """The strongest edges as a graph, from the embedding at the bottom to the output at the top."""
        rows = self.top(count)
        return circuit(rows, self.depths, ax=ax, title=f"The {len(rows)} strongest edges of {len(self.table):,}")


class EdgeSearch:
    """Runs of a model whose edges can be patched."""

    def __init__(self, pairs: Pairs) -> None:
        model = pairs.model
        (first,) = passes(model, pairs.original[:1], pairs.window)
        self.edges = Edges(model, first.inputs)
        self.sites = [writer.site for writer in self.edges.writers]
        self.end = stream_end(model)
        require_gradients(model, [reader.site for reader in self.edges.readers], "Edge attribution")
        # Each node has a tensor of the stream's size: a change for a writer, and a gradient for a reader.
        # Each edge has a number for each token.
        terms = first.activations([name for name, spec in model.sites.items() if spec.writes]).values()
        nodes = [writer.nodes for writer in self.edges.writers] + [reader.nodes for reader in self.edges.readers]
        numbers = max(seen.numel() for seen in terms) * sum(map(len, nodes))
        numbers += max(seen.shape[1] for seen in terms) * len(self.edges)
        memory.require(64 * numbers + 64 * len(self.edges) * len(pairs.original), "Edge attribution", model.device)
        self.rows = _NUMBERS_AT_ONCE * (1 if model.device.type == "cpu" else _GPU_FACTOR) // numbers

    def runs(self, pairs: Pairs) -> Iterator[Contrast]:
        return contrasts(pairs, self.sites, self.end, self.rows)

    def patching(self, run: Contrast, patched: Float[Tensor, "#trajectory edge"]) -> Edits:
        return self.edges.patching(patched.to(run.one.model.device, run.one.model.dtype), run.theirs)

    def _linearised(self, run: Contrast) -> Linearised:
        changes = {
            writer: writer.written(run.change(writer.site)).transpose(1, 2).contiguous()
            for writer in self.edges.writers
        }
        nudges = {}
        for reader in self.edges.readers:
            like = changes[reader.writers[0]]
            shape = (*like.shape[:2], len(reader.nodes), *like.shape[3:])
            nudges[reader] = like.new_zeros(()).expand(shape).requires_grad_()
        return Linearised(nudges, self.edges.nudging(nudges), changes, self.edges.products)

    def rank(self, pairs: Pairs, points: int, exact: int) -> EdgeAttribution:
        def alone(run: Contrast, edge: int) -> Edits:
            return self.patching(run, (torch.arange(len(self.edges)) == edge)[None])

        table = self.edges.table.assign(**estimated(pairs, self.runs(pairs), self._linearised, points))
        return EdgeAttribution(checked(table, exact, pairs, self.runs(pairs), alone), self.edges.depths)


@contextmanager
def edge_search(pairs: Pairs) -> Iterator[EdgeSearch]:
    model = pairs.model
    model.require("residual graph", "Edge attribution")
    model.require("differentiable", "Edge attribution")
    with model.switched_on(model.sites_of("reader")):
        yield EdgeSearch(pairs)


@analysis
def attribute_edges(
    model: Model,
    trajectories: Trajectories,
    *,
    donors: Donors = None,
    read_at: int | None = None,
    points: int = POINTS,
    exact: int = EXACT,
    seed: int = 0,
) -> EdgeAttribution:
    """Estimate how much of the gap to the donor's prediction goes along each edge of the residual graph.

    An edge leads from the embedding, a head or an MLP to a later head's Q, K or V, a later MLP, or the output. The
    change of what its writer writes, at all steps, is multiplied by the mean gradient at its reader over so many
    `points` between the two runs; 1 is plain edge attribution. The `exact` strongest are also patched, one at a time.
    Donors are as in `patch`.

    >>> import interp_physics as ip
    >>> result = ip.attribute_edges(ip.load("baseline"), ip.world("kepler").sample(8), points=1, exact=0)
    >>> len(result.table), result.table.iloc[0, :3].tolist()
    (23, ['embedding', 'L0H0', 'Q'])
    """
    pairs = pair_up(model, trajectories, donors, read_at, "all", seed)
    check_count("points", points, 1)
    check_count("exact", exact, 0)
    with edge_search(pairs) as search:
        return search.rank(pairs, points, exact)
