"""How far back, and how evenly, each head of self-attention looks."""

from collections import defaultdict
from dataclasses import dataclass, replace

import pandas as pd
import torch
from matplotlib.axes import Axes

from interp_physics import plotting
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Sites, passes, ready, window_at
from interp_physics.errors import InputError
from interp_physics.models.hooked import HookedModel
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class AttentionStats(Result):
    """Each head's mean `distance` in steps and `entropy` in nats. The untrained control is nearly uniform."""

    def plot(self, ax: Axes | None = None, metric: str = "distance") -> Axes:
        rows = self.where(metric=metric)
        rows = rows.assign(label=rows.site.str.removesuffix(".attn.hook_pattern") + " head " + rows["head"].astype(str))
        axis = {"distance": "steps back", "entropy": "nats"}[metric]
        return plotting.dots(rows, "label", hue="condition", ax=ax, title=f"Attention {metric}", axis=axis)


@analysis
def attention_stats(
    model: HookedModel, trajectories: Trajectories, *, sites: Sites = None, positions: Positions = "last", seed: int = 0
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
    patterns = [name for name in model.sites if name.endswith(".attn.hook_pattern")]
    names = patterns if sites is None else model.site_names(sites)
    if not names or set(names) - set(patterns):
        raise InputError(f"Attention is read from self-attention patterns: {', '.join(patterns) or 'there are none'}.")
    models, parts = {"trained": model, "untrained": model.untrained(seed)}, defaultdict(list)
    lags = (torch.tensor(window.positions)[:, None] - torch.arange(window.stop - window.start)).to(model.device)
    for one in passes(model, trajectories, window):
        for condition, which in models.items():
            for site, pattern in replace(one, model=which).read(names).items():
                parts[condition, site, "distance"].append((pattern * lags[:, None]).sum(-1).mean(1))
                parts[condition, site, "entropy"].append(torch.special.entr(pattern).sum(-1).mean(1))
    tables = []
    for (condition, site, metric), values in parts.items():
        described = {"condition": condition, "site": site, "head": range(values[0].shape[1]), "metric": metric}
        tables.append(pd.DataFrame({**described, **estimate(bootstrap.means(torch.cat(values)))}))
    return AttentionStats(pd.concat(tables, ignore_index=True))
