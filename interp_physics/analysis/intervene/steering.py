"""Steering: move a concept inside the model, and compare the prediction's change with what physics says."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.core.controls import with_control
from interp_physics.analysis.core.linear import directions
from interp_physics.analysis.core.passes import Pass, passes, read_all
from interp_physics.analysis.core.result import Result, analysis, note
from interp_physics.analysis.core.statistics import Bootstrap, estimate, fraction_along
from interp_physics.analysis.core.window import Positions, Sites, one_step, require, sites_in
from interp_physics.analysis.intervene.concepts import Concepts, concept_quantities, concept_sites, usual
from interp_physics.errors import Unsupported
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.capabilities import Counterfactual
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class Steering(Result):
    """`gain` is the median change in the prediction along the physical one, as a fraction of it.

    A large push can have a gain near 1 by chance, so read it with `error`, the median distance between the two
    changes over the physical one's length: 0 is exact, and 1 is no nearer than not steering.
    """

    def plot(self, ax: Axes | None = None, metric: str = "gain") -> Axes:
        rows = self.table.assign(label=self.table.concept + " at " + self.table.site)
        rows = rows.assign(low=rows.error_low, high=rows.error_high) if metric == "error" else rows
        axis = {"gain": "gain (1 is what physics says)", "error": "relative error (0 is what physics says)"}[metric]
        ax = plotting.dots(rows, "label", metric, "condition", ax=ax, title="Steering", axis=axis, marks=(0, 1))
        if rows[metric].abs().max() > 10:
            ax.set_xscale("symlog", linthresh=1)
            ax.autoscale(axis="x")
        return ax


def _at_last(one: Pass, site: str, push: Tensor) -> Callable[[Tensor], Tensor]:
    """Add to the last token of the window's step."""
    (token,) = one.spans(site).last(one.window.positions)
    return lambda seen: seen.select_scatter(seen[:, token] + push.to(seen).view(seen[:, token].shape), 1, token)


def _scrambled(axes: Tensor, rng: torch.Generator) -> Tensor:
    """Directions with the same lengths and angles, in a random subspace."""
    basis = torch.linalg.qr(torch.randn(axes.shape[1], axes.shape[1], generator=rng)).Q
    return axes @ basis.to(axes)


def _nudges(
    trajectories: Trajectories, concepts: list[str], step: int, seed: int, all_needed: bool
) -> dict[str, Counterfactual]:
    """A concept whose effect the world cannot tell is left out, unless it is needed or the only one."""
    nudges, refusals = {}, []
    for concept in concepts:
        try:
            nudges[concept] = trajectories.world.nudge(concept, trajectories.state.cpu(), step, seed)
        except Unsupported as refusal:
            refusals.append(refusal)
            note(str(refusal))
    if refusals and (all_needed or not nudges):
        raise refusals[0]
    return nudges


@analysis
def steer(
    model: Model,
    trajectories: Trajectories,
    *,
    concepts: Concepts = None,
    sites: Sites = None,
    positions: Positions = "last",
    seed: int = 0,
) -> Steering:
    """Push each site, at one step, along the directions in which it moves with a concept, such as "force".

    A change ΔF should move the prediction by ΔF·dt²; a change of ellipse, to where that ellipse leads. The
    directions come from a regression on half of the trajectories that holds the present position fixed. The
    tenth with the most unusual values is left out of it. The controls are
    random directions of the same length, and the untrained model.

    >>> import interp_physics as ip
    >>> reader = ip.planted("reader")
    >>> result = ip.steer(reader, reader.world.sample(100), concepts="force", sites="gnn")
    >>> round(float(result.row(condition="trained").gain), 2)
    1.0
    """
    window = one_step(model, trajectories, positions, "Steering")
    require(trajectories, 40, "steering")
    world, step = trajectories.world, window.steps[0]
    fitting, scoring = sampling.split(trajectories, (1, 1), seed)
    bootstrap = Bootstrap(scoring, seed)
    wanted, groups = concept_quantities(trajectories, concepts), concept_sites(model, sites)
    names, rng = sites_in(groups), seeds.generator(seed, "steering")
    nudges = _nudges(scoring, list(wanted), step, seed, all_needed=concepts is not None)
    wanted = {concept: wanted[concept] for concept in nudges}
    held = {concept: world.nudge(concept, fitting.state.cpu(), step, seed).held for concept in wanted}

    gains, errors = defaultdict(list), defaultdict(list)
    for condition, which in with_control(model, seed).items():
        seen, axes = read_all(which, fitting, window, names), {}
        for concept, site in itertools.product(wanted, names):
            values = fitting[:, step].stack(wanted[concept])[:, 0].cpu()
            kept = usual(values)
            found = directions(values[kept], held[concept][kept], seen[site].flatten(1)[kept])
            axes[concept, condition, site] = found
            if condition == "trained":
                axes[concept, "random directions", site] = _scrambled(found, rng)
        for one in passes(which, scoring, window, names):
            before = one.run(last=True)[0][:, -1]
            for (concept, kind), (label, group) in itertools.product(
                dict.fromkeys(key[:2] for key in axes), groups.items()
            ):
                nudge = nudges[concept]
                change, outcome = (part[one.rows].to(before) for part in (nudge.variable, nudge.outcome))
                changes = {site: _at_last(one, site, change @ axes[concept, kind, site]) for site in group}
                moved = one.run(changes, last=True)[0][:, -1] - before
                gains[concept, label, kind].append(fraction_along(moved, outcome))
                # Where physics says that nothing changes, as for elasticity without a bounce, both are undefined.
                size = outcome.norm(dim=-1)
                errors[concept, label, kind].append((moved - outcome).norm(dim=-1) / size.where(size > 0, torch.nan))
    rows = []
    for key, parts in gains.items():
        gain, error = (bootstrap.medians(torch.cat(values)) for values in (parts, errors[key]))
        rows.append([*key, *estimate(gain).values(), *estimate(error).values()])
    columns = ["concept", "site", "condition", "gain", "low", "high", "error", "error_low", "error_high"]
    return Steering(pd.DataFrame(rows, columns=columns))
