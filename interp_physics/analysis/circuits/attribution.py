"""Attribution: patching to first order, and the output as a sum of what each term writes."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn import functional as F

from interp_physics import plotting
from interp_physics.analysis.core.controls import with_control
from interp_physics.analysis.core.passes import Pass, passes, require_gradients
from interp_physics.analysis.core.result import Result, analysis, note
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Sites, one_step, require
from interp_physics.analysis.intervene.pairs import Donors, effects, pair_up, shuffled
from interp_physics.analysis.intervene.patching import patch_sites, run_patches
from interp_physics.models.model import Model
from interp_physics.models.residual import ResidualGraph
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class AttributionPatching(Result):
    """`effect` estimates that of `patch`; `control` uses another pair's change; `exact` is `patch` itself."""

    @property
    def agreement(self) -> float:
        """The correlation with exact patching, over sites and positions; NaN if that was not run."""
        return float(self.table.effect.corr(self.table.exact)) if "exact" in self.table else float("nan")

    def plot(self, ax: Axes | None = None) -> Axes:
        if "exact" not in self.table:
            return plotting.heatmap(self.in_words(), "site", "position", "effect", ax=ax, title="Attribution patching")
        title = f"Attribution against exact patching (r = {self.agreement:.3f})"
        ax = plotting.points(self.table, "exact", "effect", ax=ax, title=title)
        ax.axline((0, 0), slope=1, color="0.6", linewidth=0.8, zorder=0)
        ax.set(xlabel="exact effect", ylabel="first-order effect")
        return ax


def _along(direction: Tensor, predictions: Tensor) -> Tensor:
    return predictions[:, -1] * direction


def _by_span(values: Float[Tensor, "trajectory token"], spans: list[range]) -> Float[Tensor, "trajectory span"]:
    totals = F.pad(values.double().cumsum(1), (1, 0))
    return totals[:, [span.stop for span in spans]] - totals[:, [span.start for span in spans]]


@analysis
def attribution_patch(
    model: Model,
    trajectories: Trajectories,
    *,
    donors: Donors = None,
    read_at: int | None = None,
    sites: Sites = None,
    positions: Positions = "all",
    exact: bool = True,
    seed: int = 0,
) -> AttributionPatching:
    """Estimate every patch into the original from one backward pass. `exact=False` skips the comparison.

    >>> import interp_physics as ip
    >>> ip.attribution_patch(ip.load("baseline"), ip.world("kepler").sample(8)).agreement > 0.9
    True
    """
    pairs = pair_up(model, trajectories, donors, read_at, positions, seed)
    names = patch_sites(model, sites)
    reached = [name for name in names if model.sites[name].differentiable]
    if sites is None and reached:
        for name in names:
            if name not in reached:
                note(f"No gradient reaches {name}, so it is left out.")
        names = reached
    require_gradients(model, names, "Attribution patching")
    along = defaultdict(list)
    controls = defaultdict(list)
    gaps = []
    for one, other in pairs.passes(names):
        own, own_seen = one.run(read=names)
        theirs, their_seen = other.run(read=names)
        gaps.append((theirs - own)[:, -1])
        gradients = one.gradients(names, partial(_along, gaps[-1]))
        for site in names:
            change = (their_seen[site] - own_seen[site]).nan_to_num_().flatten(2)
            gradient = gradients.scaled[site].flatten(2)
            spans = pairs.spans(one, site)
            along[site].append(_by_span(torch.linalg.vecdot(gradient, change), spans) * gradients.unit)
            controls[site].append(_by_span(torch.linalg.vecdot(gradient, shuffled(change)), spans) * gradients.unit)

    effect, control = (
        effects(torch.cat([torch.cat(parts[site]) for site in names], 1), torch.cat(gaps), pairs.bootstrap)
        for parts in (along, controls)
    )
    index = pd.MultiIndex.from_product([names, pairs.steps], names=["site", "position"])
    table = pd.DataFrame({**estimate(effect, "effect"), "control": control[0].tolist()}, index).reset_index()
    if exact:
        table["exact"] = run_patches(pairs, names, False, False, ["into original"]).table.effect
    return AttributionPatching(table)


@dataclass(frozen=True, eq=False, repr=False)
class DirectAttribution(Result):
    """Each term's `share` of the output's variance over trajectories. The shares sum to 1."""

    contributions: dict[str, Float[Tensor, "trajectory coordinate"]]
    """What each term writes to the output. They sum to the prediction."""

    def plot(self, ax: Axes | None = None) -> Axes:
        axis = "share of the output's variance"
        return plotting.dots(
            self.in_words(), "term", "share", "condition", ax=ax, title="Direct attribution", axis=axis
        )


def _contributions(one: Pass) -> dict[str, Tensor]:
    model = one.model
    graph = ResidualGraph(model.sites)
    terms = graph.terms(graph.final)
    seen = one.read([*terms, *filter(None, map(graph.heads, terms))])
    return model.read_out(one.inputs, graph.decompose(graph.final, lambda site: seen[site][:, 0], model.head_writes))


@analysis
def attribute(
    model: Model, trajectories: Trajectories, *, positions: Positions = "last", seed: int = 0
) -> DirectAttribution:
    """Split one step's prediction into the direct contribution of every embedding, head, MLP and injection.

    The final norm's scale is taken as it was. The control is the untrained model.

    >>> import interp_physics as ip
    >>> result = ip.attribute(ip.load("enrichment"), ip.world("kepler").sample(20))
    >>> round(float(result.where(condition="trained").share.sum()), 3)
    1.0
    """
    window = one_step(model, trajectories, positions, "Direct attribution")
    require(trajectories, 4, "direct attribution")
    order = sampling.random_order(trajectories, seed)
    bootstrap = Bootstrap(trajectories[order], seed)
    model.require("linear read-out", "Direct attribution")
    models = with_control(model, seed)
    parts = defaultdict(list)
    for one in passes(model, trajectories, window):
        for condition, which in models.items():
            parts[condition].append(_contributions(replace(one, model=which)))

    tables = []
    terms = {}
    for condition, found in parts.items():
        terms[condition] = {label: torch.cat([part[label] for part in found]) for label in found[0]}
        stack = torch.stack(list(terms[condition].values()), 1).cpu().double()[order]
        centred = stack - bootstrap.means(stack)[0]
        covariance = bootstrap.means((centred * centred.sum(1, keepdim=True)).sum(-1))
        shares = estimate(covariance / covariance.sum(1, keepdim=True), "share")
        tables.append(pd.DataFrame({"condition": condition, "term": list(found[0]), **shares}))
    return DirectAttribution(pd.concat(tables, ignore_index=True), terms["trained"])
