"""Ablation: the loss that is added when a site's signal is taken away."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.core.linear import Moments, spread_of
from interp_physics.analysis.core.names import picked
from interp_physics.analysis.core.passes import Pass, passes
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.single_units import Units, unit_groups, unit_mask, unit_sites
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import (
    Positions,
    Sites,
    Window,
    is_all,
    ready,
    refuse_scores,
    site_groups,
    sites_in,
    window_at,
)
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

METHODS = ("zero", "mean", "resample", "keep linear", "remove linear", "control")
MAX_REFERENCE = 256
_MOST_DRAWN = 16
_PARTS = {"GNN nodes": "nodes", "GNN edges": "edges"}
Parts = Mapping[str, Sequence[int] | None]
"""Which "nodes" and "edges" of a graph."""


@dataclass(frozen=True, eq=False, repr=False)
class Ablation(Result):
    """`loss_added` over the intact model's noisy MSE, by site, method and dose; and by `unit`, if units were picked."""

    intact_loss: float

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.in_words()
        if "unit" in rows:
            rows = rows.assign(site=rows.site + ", no. " + rows.unit.astype(str))
            rows = rows[rows.site.isin(rows.groupby("site").loss_added.max().nlargest(_MOST_DRAWN).index)]
        if rows.dose.nunique() == 1:
            # The fewer go in the legend.
            hue, label = sorted(["site", "method"], key=lambda column: rows[column].nunique())
            return plotting.dots(rows, label, "loss_added", hue, ax=ax, title="Ablation")
        rows = rows.assign(curve=rows.site + ", " + rows.method)
        ax = plotting.lines(rows, "dose", "loss_added", "curve", ax=ax, title="Ablation by degrees")
        return plotting.signed_log(ax, "y", self.intact_loss / 30)


class _Reference:
    """What a site does on trajectories kept apart: its mean at each token, and its slope in x and y."""

    def __init__(self, model: Model, trajectories: Trajectories, window: Window, sites: list[str]) -> None:
        self.world = model.world
        where = self.world.positions(trajectories.observations[:, window.start : window.stop])
        where = where.to(model.device, torch.float64)
        self.centre = where.mean(0)
        self.spread = spread_of(where.flatten(0, 1))
        totals: dict[str, Tensor] = {}
        moments: dict[str, Moments] = {}
        for one in passes(model, trajectories, window, sites):
            for site, seen in one.activations(sites).items():
                totals[site] = totals.get(site, 0) + seen.sum(0)
                found = Moments.of(self._where(one, site).flatten(0, 1), seen.flatten(2).flatten(0, 1))
                moments[site] = moments[site] + found if site in moments else found
        self.mean = {site: total / len(trajectories) for site, total in totals.items()}
        self.slope = {site: moments[site].solve([0.0]).weights[0].to(totals[site]) for site in sites}

    def _where(self, one: Pass, site: str) -> Tensor:
        """The standardised position that each of a site's tokens stands for."""
        where = (self.world.positions(one.x) - self.centre) / self.spread
        return where[:, one.spans(site).positions().round().long()]

    def replacement(self, method: str, site: str, seen: Tensor, one: Pass, rng: torch.Generator) -> Tensor:
        if method == "zero":
            return torch.zeros_like(self.mean[site])
        if method == "mean":
            return self.mean[site]
        if method in ("keep linear", "remove linear"):
            linear = (self._where(one, site).to(seen) @ self.slope[site]).view(seen.shape)
            return self.mean[site] + linear if method == "keep linear" else seen - linear
        donor = seen.roll(1, 0)
        if method == "resample":
            return donor
        # The change that resampling makes, with its features shuffled and their signs drawn afresh.
        change = (donor - seen).flatten(2)
        order = torch.randperm(change.shape[2], generator=rng)
        signs = torch.randint(2, order.shape, generator=rng) * 2 - 1
        return seen + (change[..., order.to(seen.device)] * signs.to(seen)).view(seen.shape)


def _share(one: Pass, site: str, seen: Tensor, positions: list[int], parts: Parts) -> Tensor:
    """1 where the activation is to be ablated, and 0 elsewhere."""
    share = seen.new_zeros(*seen.shape[1:-1], 1)
    share[one.spans(site).whole(positions)] = 1
    if any(chosen is not None for chosen in parts.values()):
        kind = _PARTS[one.model.sites[site].role]
        count = seen.shape[2]
        chosen = parts.get(kind) or ()
        if not all(0 <= index < count for index in chosen):
            raise InputError(f"This graph has {kind} 0 to {count - 1}, got {list(chosen)}.")
        share[:, [index for index in range(count) if index not in chosen]] = 0
    return share


def _shares_by_unit(
    model: Model, seen: dict[str, Tensor], shares: dict[str, Tensor], units: Units | None
) -> Iterator[tuple[int | str | None, dict[str, Tensor]]]:
    """The shares narrowed to each unit, or group of units, in turn."""
    if units is None:
        yield None, shares
        return
    for site, share in shares.items():
        spec = model.sites[site]
        for label, group in unit_groups(units, site, seen[site].shape[spec.unit_axis]).items():
            yield label, {site: share * unit_mask(spec, seen[site], group)}


def _towards(replacement: Tensor, share: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda seen: torch.lerp(seen, replacement, share)


def _steps_and_window(model: Model, trajectories: Trajectories, positions: Positions) -> tuple[tuple[int, ...], Window]:
    """The steps to ablate, and the last window that holds them all, scored from the first of them on."""
    if is_all(positions):
        last = window_at(model, trajectories, "all")
        positions = range(last.start, last.stop)
    steps = window_at(model, trajectories, positions).steps
    window = window_at(model, trajectories[:, : steps[0] + model.window + 1], "all")
    return steps, Window(window.start, tuple(step for step in window.steps if step >= steps[0]))


def _ablated_sites(model: Model, sites: Sites, by_unit: bool, parts: Parts) -> dict[str, list[str]]:
    if by_unit:
        if sites is None:
            sites = model.sites_of("heads") or None
        sites = unit_sites(model, sites)
    elif sites is None:
        sites = "gnn" if model.gnn_sites else model.term_sites
    groups = site_groups(model, sites)
    kinds = {_PARTS.get(model.sites[name].role) for name in sites_in(groups)}
    for kind, chosen in parts.items():
        if chosen is not None and (kind not in kinds or None in kinds):
            raise InputError(f"`{kind}` needs the site 'gnn' alone, in a model that reads the GNN's {kind}.")
    refuse_scores(model, sites_in(groups))
    return groups


@analysis
def ablate(
    model: Model,
    trajectories: Trajectories,
    *,
    sites: Sites = None,
    positions: Positions = "all",
    methods: Sequence[str] = METHODS,
    doses: Sequence[float] = (1.0,),
    units: Units | None = None,
    nodes: Sequence[int] | None = None,
    edges: Sequence[int] | None = None,
    seed: int = 0,
) -> Ablation:
    """Ablate each site in turn at `positions`, and measure the noisy loss from the first of them on.

    By default the site is "gnn", all of the GNN's output; without a GNN, each layer's outputs.
    `nodes` and `edges` narrow "gnn" to part of the graph. A dose moves that share of the way. Means and slopes
    come from a random quarter of the trajectories (at most 256), which is not scored. "control" makes a change
    as large as resampling does in an arbitrary direction. Zero leaves the distribution, so mean comes with it.

    `units` ablates single heads, neurons or features: "each" in turn, or those of a list, in which an inner list goes
    together. The sites are then by default the heads of each layer. Each unit takes a pass for each method.

    >>> import interp_physics as ip
    >>> result = ip.ablate(ip.load("enrichment"), ip.world("kepler").sample(40), methods=["resample"])
    >>> bool(result.row(method="resample").low > 0)
    True
    """
    steps, window = _steps_and_window(model, trajectories, positions)
    trajectories = ready(trajectories, 16, "ablation", seed)
    methods = picked("ablation method", methods, METHODS)
    if methods == ["zero"]:
        methods = ["zero", "mean"]
    if not len(doses) or not all(0 <= dose <= 1 for dose in doses):
        raise InputError(f"Doses must be from 0 to 1, got {list(doses)}.")
    parts = {"nodes": nodes, "edges": edges}
    groups = _ablated_sites(model, sites, units is not None, parts)
    names = sites_in(groups)

    share = min(0.25, MAX_REFERENCE / sampling.distinct(trajectories))
    kept_apart, noisy = sampling.split(trajectories.noisy(seed), (share, 1 - share), seed)
    reference = _Reference(model, kept_apart, window, names)
    rng = seeds.generator(seed, "ablation")
    bootstrap = Bootstrap(noisy, seed)
    ablated_positions = [step - window.start for step in steps]
    intact = []
    added = defaultdict(list)
    for one in passes(model, noisy, window, names):
        predictions, seen = one.run(read=names)
        intact.append(one.loss_of(predictions))
        shares = {site: _share(one, site, seen[site], ablated_positions, parts) for site in names}
        for (label, group), method in itertools.product(groups.items(), methods):
            replacements = {site: reference.replacement(method, site, seen[site], one, rng) for site in group}
            for unit, narrowed in _shares_by_unit(model, seen, {site: shares[site] for site in group}, units):
                for dose in dict.fromkeys(doses):
                    changes = {site: _towards(replacements[site], dose * narrowed[site]) for site in group}
                    added[label, unit, method, dose].append(one.loss(changes) - intact[-1])
    draws = bootstrap.means(torch.stack([torch.cat(losses) for losses in added.values()], 1))
    table = pd.DataFrame(list(added), columns=["site", "unit", "method", "dose"])
    if units is None:
        table = table.drop(columns="unit")
    return Ablation(table.assign(**estimate(draws, "loss_added")), float(bootstrap.means(torch.cat(intact))[0]))
