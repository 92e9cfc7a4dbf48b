"""Path patching: which readers of the residual stream carry one term's effect."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.core.window import Positions, Sites
from interp_physics.analysis.intervene.pairs import Donors, effects, pair_up, shuffled
from interp_physics.models.model import Edits, Model
from interp_physics.models.residual import ResidualGraph
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class Paths(Result):
    """The effect of each term by the reader that it enters first, as a share of the gap between the runs.

    "rest" is the total less the single paths: their interactions, and any cross-attention queries.
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        axis = "share of the gap closed"
        return plotting.dots(self.in_words(), "path", "effect", "site", ax=ax, title="Path patching", axis=axis)


def _adding(model: Model, change: Tensor, site: str) -> Edits:
    """A reader with heads has a copy of the stream for each."""
    axis = model.sites[site].axis("head")
    return {site: lambda seen: seen + (change if axis is None else change.unsqueeze(axis))}


@analysis
def patch_paths(
    model: Model,
    trajectories: Trajectories,
    *,
    donors: Donors = None,
    read_at: int | None = None,
    sites: Sites = None,
    positions: Positions = "all",
    seed: int = 0,
) -> Paths:
    """Show the donor's value of a term to one reader at a time: Q, K, V, an MLP, or the output directly.

    `sites` are the terms: by default the enrichment, or else the token embedding. The rest is as in `patch`.

    >>> import interp_physics as ip
    >>> list(ip.patch_paths(ip.load("enrichment"), ip.world("kepler").sample(8)).table.path[:4])
    ['layer 0 Q', 'layer 0 K', 'layer 0 V', 'layer 0 MLP']
    """
    pairs = pair_up(model, trajectories, donors, read_at, positions, seed)
    model.require("residual graph", "Path patching")
    terms = model.site_names(sites or model.sites_of("enrichment") or model.sites_of("embedding")[:1])
    readers = {term: ResidualGraph(model.sites).readers(term) for term in terms}
    along = defaultdict(list)
    gaps = []
    with model.switched_on(model.sites_of("reader")):
        for one, other in pairs.passes(terms):
            own, own_terms = one.run(read=terms)
            theirs, their_terms = other.run(read=terms)
            gaps.append((theirs - own)[:, -1])
            for term in terms:
                change = torch.zeros_like(own_terms[term])
                tokens = one.spans(term).whole(pairs.positions)
                change[:, tokens] = (their_terms[term] - own_terms[term])[:, tokens]
                routes = {label: _adding(model, change, site) for label, site in readers[term].items()}
                routes |= {"total": _adding(model, change, term), "control": _adding(model, shuffled(change), term)}
                for label, changes in routes.items():
                    along[term, label].append(((one.run(changes)[0] - own)[:, -1] * gaps[-1]).sum(-1))

    rows = []
    for term in terms:
        labels = [*readers[term], "total", "control"]
        by_pair = torch.stack([torch.cat(along[term, label]) for label in labels], 1)
        draws = effects(by_pair, torch.cat(gaps), pairs.bootstrap)
        *singles, total, control = draws.T
        by_path = dict(zip(readers[term], singles, strict=True))
        by_path |= {"rest": total - draws[:, :-2].sum(1), "total": total, "control": control}
        rows += [{"site": term, "path": label, **estimate(found, "effect")} for label, found in by_path.items()]
    return Paths(pd.DataFrame(rows))
