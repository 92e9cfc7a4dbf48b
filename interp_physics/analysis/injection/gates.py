"""How much a model leans on its GNN (reliance), and how much it gains by it (benefit)."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.behaviour.accuracy import losses
from interp_physics.analysis.core.passes import Pass, passes
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Sites, check_subjects, ready, site_groups, window_at
from interp_physics.analysis.intervene.ablation import ablate
from interp_physics.errors import InputError, Unsupported
from interp_physics.models import checkpoint
from interp_physics.models.model import Model
from interp_physics.models.residual import ResidualGraph
from interp_physics.worlds.trajectories import Trajectories

Models = Model | Mapping[int, Model]
"""One model, or snapshots by training step."""


@dataclass(frozen=True, eq=False, repr=False)
class GateUsage(Result):
    """By `site`: `gate`; `share`, the size of the branch's term over the residual's; `gate_gradient`, of the
    loss; `branch_gradient`, the size of the gradient that gets through the gate; and `attention` to each node
    and edge. For the whole "gnn": `loss`; `reliance` by resampling, with its mean, zero and control forms; and
    `benefit`, the paired baseline's loss minus this model's."""

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.in_words()
        rows = rows.assign(label=rows.metric + ", " + rows.site)
        if "step" in rows:
            rows = rows[rows.metric.isin(["gate", "share"])]
            return plotting.lines(rows, "step", hue="label", ax=ax, title="The GNN's branch over training")
        rows = rows[rows.metric.str.startswith(("reliance", "benefit"))]
        ax = plotting.dots(
            rows, "metric", hue="site", ax=ax, title="Reliance and benefit", axis="change of the squared error"
        )
        return plotting.signed_log(ax, "x", self.row(metric="loss").value / 30)


def _shares_batches(model: Model, baseline: Model) -> bool:
    if "storable" not in model.capabilities & baseline.capabilities:
        return model.window == baseline.window

    def training(of: Model) -> tuple:
        # A baseline has no gate and no graph, so their settings leave its batches as they are.
        return of.world.replace(graph_noise=None), of.window, of.seed, {**(of.recipe or {}), "gate_rate": 1}

    return training(model) == training(baseline)


def _shipped_baseline(model: Model) -> Model | None:
    if "storable" not in model.capabilities:
        return None
    shipped = checkpoint.load("baseline", model.device)
    own = model.describe()["model"]
    theirs = shipped.describe()["model"]
    same_size = all(own[key] == theirs[key] for key in ("n_layers", "n_heads", "d_model"))
    return shipped if same_size and _shares_batches(model, shipped) else None


def _branch_measures(one: Pass) -> dict[tuple[str, str], Tensor]:
    """Each trajectory's loss, and its measures of every branch that adds the GNN to the residual stream."""
    model = one.model
    at = one.window.positions
    found = {}
    graph = ResidualGraph(model.sites)
    gated = model.sites_of("cross-attention output")
    residuals = {term: graph.stream_after(term)[0] for term in [*gated, *model.sites_of("enrichment")]}
    inner = model.sites_of("gate", "GNN pattern", "GNN heads")
    predictions, seen = one.run(read=[*residuals, *residuals.values(), *inner])
    for term, residual in residuals.items():
        found["share", term] = (seen[term].norm(dim=-1) / seen[residual].norm(dim=-1))[:, at].mean(1)
    gradients = one.gradients(inner, one.loss_of) if inner else {}
    for term in gated:
        site = {model.sites[name].role: name for name in inner if model.sites[name].layer == model.sites[term].layer}
        found["gate", term] = seen[site["gate"]].mean((1, 2))
        found["gate_gradient", term] = gradients[site["gate"]].sum((1, 2))
        if "GNN pattern" in site:
            found["branch_gradient", term] = gradients[site["GNN heads"]].flatten(1).norm(dim=1)
            weights = seen[site["GNN pattern"]][:, at].mean((1, 2)).T
            # n bodies give n nodes and n² edges.
            bodies = range(math.isqrt(len(weights)))
            sources = [f"node {body}" for body in bodies] + [f"edge {i}→{j}" for i in bodies for j in bodies]
            for source, weight in zip(sources, weights, strict=True):
                found[f"attention to {source}", term] = weight
    return found | {("loss", "gnn"): one.loss_of(predictions)}


def _usage(
    model: Model,
    baseline: Model | None,
    trajectories: Trajectories,
    sites: Sites,
    positions: Positions,
    seed: int,
) -> pd.DataFrame:
    window = window_at(model, trajectories, positions)
    trajectories = ready(trajectories, 16, "gate usage", seed)
    bootstrap = Bootstrap(trajectories, seed)
    cut = list(site_groups(model, sites)) if sites else None
    if not model.gnn_sites:
        raise Unsupported("This model has no GNN, so it has no gate or branch whose use could be measured.")
    if baseline is not None and not _shares_batches(model, baseline):
        raise InputError("Benefit needs a baseline with this model's world, context, recipe and seed.")
    noisy = trajectories.noisy(seed)
    parts = defaultdict(list)
    for one in passes(model, noisy, window):
        for key, values in _branch_measures(one).items():
            parts[key].append(values.cpu())
    values_of = {key: torch.cat(part) for key, part in parts.items()}
    if baseline is not None:
        values_of["benefit", "gnn"] = losses(baseline, noisy, window).cpu() - values_of["loss", "gnn"]
    rows = [{"metric": metric, "site": site, **estimate(bootstrap.means(v))} for (metric, site), v in values_of.items()]
    methods = {"resample": "reliance", "mean": "reliance_mean", "zero": "reliance_zero", "control": "reliance_control"}
    ablated = ablate(model, trajectories, sites=cut, positions=positions, methods=list(methods), seed=seed).table
    ablated = ablated.assign(metric=ablated.method.map(methods)).rename(columns={"loss_added": "value"})
    return pd.concat([pd.DataFrame(rows), ablated[list(rows[0])]], ignore_index=True)


@analysis
def gate_usage(
    model: Models,
    trajectories: Trajectories,
    *,
    baseline: Models | None = None,
    sites: Sites = None,
    positions: Positions = "all",
    seed: int = 0,
) -> GateUsage:
    """Measure a model's GNN branches on noisy inputs; or, given `ip.snapshots(folder)`, those of each snapshot.

    Benefit needs a `baseline` that trained on the same batches. For the shipped models it is the shipped one.
    Large reliance with no benefit means that the GNN is a redundant route. Reliance is on the whole GNN, or on
    each of `sites`, such as one layer's `hook_xattn_out`.

    >>> import interp_physics as ip
    >>> usage = ip.gate_usage(ip.load("cross-attention"), ip.world("kepler").sample(40))
    >>> bool(usage.row(metric="reliance").value > usage.row(metric="benefit").value)
    True
    """
    if not isinstance(model, Mapping):
        if isinstance(baseline, Mapping):
            raise InputError("One model needs one baseline, not snapshots.")
        check_subjects(model, trajectories)
        return GateUsage(_usage(model, baseline or _shipped_baseline(model), trajectories, sites, positions, seed))
    if not model:
        raise InputError("There are no snapshots to measure.")
    if baseline is not None and not (isinstance(baseline, Mapping) and model.keys() <= baseline.keys()):
        raise InputError("Snapshots need the baseline's snapshots at the same steps.")
    tables = {
        step: _usage(snapshot, baseline[step] if baseline else None, trajectories, sites, positions, seed)
        for step, snapshot in model.items()
    }
    return GateUsage(pd.concat(tables, names=["step"]).reset_index(level="step").reset_index(drop=True))
