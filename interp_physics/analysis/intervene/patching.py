"""Activation patching by site, position and head."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.core.names import picked
from interp_physics.analysis.core.passes import Pass
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.core.window import Positions, Sites
from interp_physics.analysis.intervene.pairs import Donors, Pairs, effects, pair_up, shuffled
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.model import Model
from interp_physics.models.replay import Replay
from interp_physics.worlds.trajectories import Trajectories

DIRECTIONS = ("into original", "into donor", "control")
Unit = tuple[str, int | None]
"""A site, and one of its heads or all."""


@dataclass(frozen=True, eq=False, repr=False)
class Patching(Result):
    """`effect` is the share of the gap to the other run's prediction that a patch closes: 0 none, 1 all.

    `moved` is the mean distance that the prediction moves.
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.in_words()
        if "head" in rows:
            rows = rows.assign(site=rows.site + " head " + rows["head"].astype(str))
        if "position" not in rows:
            return plotting.dots(rows, "site", "effect", "direction", ax=ax, title="Patching", marks=(0, 1))
        # Before twins part, there is nothing to patch.
        first = rows.direction.iloc[0]
        parted = rows.position[rows.moved > 0].min()
        rows = rows[~(rows.position < parted - 2)]
        rows = rows[rows.direction == first].rename(columns={"position": "step", "effect": "share of the gap closed"})
        return plotting.heatmap(rows, "site", "step", "share of the gap closed", ax=ax, title=f"Patching {first}")


def patch_sites(model: Model, sites: Sites, by_head: bool = False) -> list[str]:
    """By default: the input and the GNN, which the residual stream does not stand in for, and every term."""
    if sites is None and by_head:
        if not model.sites_of("heads"):
            raise Unsupported("Patching by head needs attention heads, and this model shows none.")
        return model.sites_of("heads")
    usual = {*model.sites_of("input", "enrichment", "block input"), *model.gnn_sites, *model.term_sites}
    names = model.site_names(usual.__contains__ if sites is None else sites)
    for name in names:
        if by_head and model.sites[name].axis("head") is None:
            raise InputError(f"Site {name!r} has no heads. Leave `sites` out to patch those that do.")
    return names


def _values(direction: str, own: Tensor, theirs: Tensor) -> Tensor:
    """What is patched in, from a site's activations in the original run and in the donor's."""
    if direction == "control":
        return own + shuffled((theirs - own).nan_to_num())
    return own if direction == "into donor" else theirs


def _patched(pairs: Pairs, one: Pass, run: Replay, unit: Unit, values: Tensor, together: bool) -> Tensor:
    """Predictions [batch, patch, coordinate] with `values` in place of the site's activations."""
    site, head = unit
    own = run.activations[site]
    if head is not None and (axis := pairs.model.sites[site].axis("head")):
        values = own.select_scatter(values.select(axis, head), axis, head)
    if together:
        tokens = one.spans(site).whole(pairs.positions)
        return run.whole(site, tokens, values[:, tokens])[:, None]
    # A span runs once, however many steps share it, and only if the patch changes it.
    spans = pairs.spans(one, site)
    differs = (values != own).transpose(0, 1).flatten(1).any(1).tolist()
    changed = [span for span in dict.fromkeys(spans) if any(differs[span.start : span.stop])]
    results = [run.prediction[:, None]]
    if changed:
        results.append(run.branches(site, changed, values[:, [token for span in changed for token in span]]))
    branches = {span: branch for branch, span in enumerate(changed, 1)}
    return torch.cat(results, 1)[:, [branches.get(span, 0) for span in spans]]


def run_patches(pairs: Pairs, names: list[str], by_head: bool, together: bool, directions: Sequence[str]) -> Patching:
    changes = defaultdict(list)
    gaps = []
    for one, other in pairs.passes(names):
        original, donor = (Replay.of(pairs.model, side.inputs, names) for side in (one, other))
        gaps.append(donor.prediction - original.prediction)
        for site in names:
            own = original.activations[site]
            theirs = donor.activations[site]
            axis = pairs.model.sites[site].axis("head")
            heads = range(own.shape[axis]) if by_head and axis else [None]
            for direction in directions:
                run = donor if direction == "into donor" else original
                sign = -1 if direction == "into donor" else 1
                values = _values(direction, own, theirs)
                for head in heads:
                    patched = _patched(pairs, one, run, (site, head), values, together)
                    changes[direction, site, head].append(sign * (patched - run.prediction[:, None]))

    gap = torch.cat(gaps)
    tables = []
    for (direction, site, head), parts in sorted(changes.items(), key=lambda item: directions.index(item[0][0])):
        change = torch.cat(parts)
        columns: dict[str, Any] = {"direction": direction, "site": site}
        if by_head:
            columns["head"] = head
        if not together:
            columns["position"] = pairs.steps
        columns |= estimate(effects((change * gap[:, None]).sum(-1), gap, pairs.bootstrap), "effect")
        tables.append(pd.DataFrame({**columns, "moved": pairs.bootstrap.means(change.norm(dim=-1))[0].tolist()}))
    return Patching(pd.concat(tables, ignore_index=True))


@analysis
def patch(
    model: Model,
    trajectories: Trajectories,
    *,
    donors: Donors = None,
    read_at: int | None = None,
    sites: Sites = None,
    positions: Positions = "all",
    by_head: bool = False,
    together: bool = False,
    directions: Sequence[str] = DIRECTIONS,
    seed: int = 0,
) -> Patching:
    """Replace one site at one position (or, `together`, at all of them) by its value in the other run.

    A position is a step, with all of its tokens. The prediction is read at step `read_at`: by default 3 steps after
    twins part, or the last for other donors. The control adds to the original the change that belongs to another pair.

    >>> import interp_physics as ip
    >>> orbits = ip.world("kepler").sample(8)
    >>> result = ip.patch(ip.load("baseline"), orbits, donors="kick", sites="hook_input", together=True)
    >>> round(float(result.row(direction="into original").effect), 3)
    1.0
    """
    directions = picked("direction", directions, DIRECTIONS)
    pairs = pair_up(model, trajectories, donors, read_at, positions, seed)
    return run_patches(pairs, patch_sites(model, sites, by_head), by_head, together, directions)
