"""How far back, and how evenly, each head of self-attention looks."""

from collections import defaultdict
from dataclasses import dataclass, replace

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.core.controls import with_control
from interp_physics.analysis.core.passes import Pass, passes
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Sites, ready, window_at
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class AttentionStats(Result):
    """Each head's mean `distance` in steps and `entropy` in nats. The untrained control is nearly uniform."""

    def plot(self, ax: Axes | None = None, metric: str = "distance") -> Axes:
        rows = self.in_words(self.where(metric=metric))
        rows = rows.assign(label=rows.site + " head " + rows["head"].astype(str))
        axis = {"distance": "steps back", "entropy": "nats"}[metric]
        return plotting.dots(rows, "label", hue="condition", ax=ax, title=f"Attention {metric}", axis=axis)


def _measures(one: Pass, sites: list[str]) -> dict[tuple[str, str], Float[Tensor, "trajectory step head"]]:
    """A key lies at the mean of its token's steps. Other axes, such as channels, are averaged over."""
    found = {}
    for site, seen in one.read(sites).items():
        spec = one.model.sites[site]
        pattern = seen.movedim((spec.axis("head") or 2, spec.axis("key") or -1), (-2, -1))
        pattern = pattern.reshape(*pattern.shape[:2], -1, *pattern.shape[-2:])
        keys = one.inputs.spans_of(spec.key_stream or spec.stream).positions()
        lags = (torch.tensor(one.window.positions)[:, None] - keys).to(pattern)
        found[site, "distance"] = (pattern * lags[:, None, None]).sum(-1).mean(2)
        found[site, "entropy"] = torch.special.entr(pattern).sum(-1).mean(2)
    return found


@analysis
def attention_stats(
    model: Model, trajectories: Trajectories, *, sites: Sites = None, positions: Positions = "last", seed: int = 0
) -> AttentionStats:
    """Average over the queries at `positions`.

    >>> import interp_physics as ip
    >>> stats = ip.attention_stats(ip.load("baseline"), ip.world("kepler").sample(20))
    >>> round(float(stats.where(condition="untrained", metric="distance").value.mean()))
    49
    """
    window = window_at(model, trajectories, positions)
    trajectories = ready(trajectories, 2, "an interval", seed)
    bootstrap = Bootstrap(trajectories, seed)
    model.require("attention", "`attention_stats`")
    patterns = model.sites_of("pattern")
    names = patterns if sites is None else model.site_names(sites)
    if set(names) - set(patterns):
        raise InputError(f"Attention is read from self-attention patterns: {', '.join(patterns)}.")
    models = with_control(model, seed)
    parts = defaultdict(list)
    for whole in passes(model, trajectories, window):
        for condition, which in models.items():
            found = [_measures(replace(one, model=which), names) for one in whole.causal_parts()]
            for key in found[0]:
                parts[condition, *key].append(torch.cat([part[key] for part in found], 1).mean(1))
    tables = []
    for (condition, site, metric), values in parts.items():
        described = {"condition": condition, "site": site, "head": range(values[0].shape[1]), "metric": metric}
        tables.append(pd.DataFrame({**described, **estimate(bootstrap.means(torch.cat(values)))}))
    return AttentionStats(pd.concat(tables, ignore_index=True))
