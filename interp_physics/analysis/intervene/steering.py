"""Steering: move a concept inside the model, and compare the prediction's change with what physics says."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.core.controls import with_control
from interp_physics.analysis.core.linear import directions
from interp_physics.analysis.core.passes import Pass, passes, read_all
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate, fraction_along
from interp_physics.analysis.core.window import Positions, Sites, Window, one_step, require, sites_in
from interp_physics.analysis.intervene.concepts import Concepts, concept_quantities, concept_sites, usual
from interp_physics.analysis.intervene.effects import step_sizes
from interp_physics.analysis.intervene.outcomes import Outcomes
from interp_physics.analysis.intervene.reuse import Direction
from interp_physics.models.model import INPUT, Model
from interp_physics.worlds import sampling
from interp_physics.worlds.capabilities import Counterfactual
from interp_physics.worlds.trajectories import Trajectories

_EARLIER_POINTS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Steering(Result):
    """`gain` is the median change in the prediction along the expected one, as a fraction of it.

    A large push can have a gain near 1 by chance, so read it with `error`, the median distance between the two
    changes over the expected one's length: 0 is exact, and 1 is no nearer than not steering. `expected` says where
    that change comes from: "physics" or a "fit" to the trajectories. Where it is "unknown" there is only `moved`,
    the size of the change in typical steps.
    """

    directions: Mapping[tuple[str, str], Direction] = field(default_factory=dict)
    """By concept and site."""
    history_gain: Mapping[str, float] = field(default_factory=dict)
    """By concept, the gain of moving only the points before the last two, as they move with it in the data. A model
    that extrapolates has a gain near 1 for the force, and can be steered without ever computing one."""

    def plot(self, ax: Axes | None = None, metric: str = "gain") -> Axes:
        rows = self.in_words()
        rows = rows.assign(label=rows.concept + " at " + rows.site)
        if rows[metric].isna().all():
            metric = "moved"
        if metric != "gain":
            rows = rows.assign(low=rows[f"{metric}_low"], high=rows[f"{metric}_high"])
        axis = {
            "gain": "gain (1 is what physics says)",
            "error": "relative error (0 is what physics says)",
            "moved": "change of the prediction, in typical steps",
        }[metric]
        ax = plotting.dots(rows, "label", metric, "condition", ax=ax, title="Steering", axis=axis, marks=(0, 1))
        if rows[metric].abs().max() > 10:
            plotting.signed_log(ax, "x", 1)
        return ax


def scrambled(axes: Tensor, rng: torch.Generator) -> Tensor:
    """Directions with the same lengths and angles, in a random subspace."""
    inner = torch.linalg.qr(axes.T).R
    basis = torch.linalg.qr(torch.randn(axes.shape[1], len(inner), generator=rng)).Q
    return inner.T @ basis.T.to(axes)


def _at_last(one: Pass, site: str, push: Tensor) -> Callable[[Tensor], Tensor]:
    """Add to the last token of the window's step."""
    (token,) = one.spans(site).last(one.window.positions)
    return lambda seen: seen.select_scatter(seen[:, token] + push.to(seen).view(seen[:, token].shape), 1, token)


@dataclass(frozen=True)
class _Concept:
    """A concept's values in the fitting half, and its nudges in the scoring half."""

    values: Tensor
    held: Tensor
    nudge: Counterfactual
    expected: str

    def axes(self, activations: Tensor) -> Tensor:
        kept = usual(self.values)
        return directions(self.values[kept], self.held[kept], activations.flatten(1)[kept])


def _history_gain(
    model: Model, fitting: Trajectories, scoring: Trajectories, window: Window, concept: _Concept
) -> float:
    earlier = slice(-2 - _EARLIER_POINTS, -2)
    history = fitting.observations[:, window.start : window.stop][:, earlier]
    if not history.numel():
        return 0.0
    pushes = (concept.nudge.variable.double() @ concept.axes(history).cpu()).view(-1, *history.shape[1:])
    moves = []
    for one in passes(model, scoring, window):
        pushed = one.x.clone()
        pushed[:, earlier] += pushes[one.rows].to(pushed)
        moves.append((one.run({INPUT: pushed.type_as}, last=True)[0] - one.run(last=True)[0])[:, -1])
    return float(fraction_along(torch.cat(moves).cpu(), concept.nudge.outcome).nanmedian())


def _scores(moved: Tensor, outcome: Tensor, unit: Tensor, bootstrap: Bootstrap) -> list[float]:
    """The gain, the error and the size, each with its interval."""
    # Where physics says that nothing changes, as for elasticity without a bounce, the first two are undefined.
    size = outcome.norm(dim=-1)
    errors = (moved - outcome).norm(dim=-1) / size.where(size > 0, torch.nan)
    measured = (fraction_along(moved, outcome), errors, (moved / unit).norm(dim=-1))
    return [value for values in measured for value in estimate(bootstrap.medians(values)).values()]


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
    """Push each site, at one step, along the directions in which it moves with a concept or any other quantity.

    A change ΔF should move the prediction by ΔF·dt²; a change of ellipse, to where that ellipse leads. The
    directions come from a regression on half of the trajectories that holds the present position fixed. The
    tenth with the most unusual values is left out of it. The controls are random directions of the same length,
    and the untrained model.

    >>> import interp_physics as ip
    >>> reader = ip.planted("reader")
    >>> result = ip.steer(reader, reader.world.sample(100), concepts="force", sites="gnn")
    >>> round(float(result.row(condition="trained").gain), 2)
    1.0
    """
    window = one_step(model, trajectories, positions, "Steering")
    require(trajectories, 40, "steering")
    step = window.steps[0]
    fitting, scoring = sampling.split(trajectories, (1, 1), seed)
    quantities = concept_quantities(trajectories, concepts)
    groups = concept_sites(model, sites)
    names = sites_in(groups)
    rng = seeds.generator(seed, "steering")
    wanted = {}
    for name in quantities:
        outcomes = Outcomes(trajectories, name, step, seed)
        values = fitting[:, step].stack(quantities[name])[:, 0].cpu()
        wanted[name] = _Concept(values, outcomes.nudge(fitting).held, outcomes.nudge(scoring), outcomes.source)

    moves = defaultdict(list)
    found = {}
    for condition, which in with_control(model, seed).items():
        seen = read_all(which, fitting, window, names)
        axes: dict[tuple[str, str], dict[str, Tensor]] = defaultdict(dict)
        for name, site in itertools.product(wanted, names):
            own = wanted[name].axes(seen[site])
            axes[name, condition][site] = own
            if condition == "trained":
                axes[name, "random directions"][site] = scrambled(own, rng)
                found[name, site] = Direction(quantities[name], own, model.sites[site].token_axis)
        for one in passes(which, scoring, window, names):
            before = one.run(last=True)[0][:, -1]
            for (name, kind), (label, group) in itertools.product(axes, groups.items()):
                change = wanted[name].nudge.variable[one.rows].to(before)
                edits = {site: _at_last(one, site, change @ axes[name, kind][site]) for site in group}
                moves[name, label, kind].append(one.run(edits, last=True)[0][:, -1] - before)

    bootstrap = Bootstrap(scoring, seed)
    unit = step_sizes(trajectories)
    rows = []
    for (name, label, kind), parts in moves.items():
        scores = _scores(torch.cat(parts).cpu(), wanted[name].nudge.outcome.double(), unit, bootstrap)
        rows.append([name, label, kind, *scores, wanted[name].expected])
    measures = ["gain", "low", "high", "error", "error_low", "error_high", "moved", "moved_low", "moved_high"]
    table = pd.DataFrame(rows, columns=["concept", "site", "condition", *measures, "expected"])
    from_history = {name: _history_gain(model, fitting, scoring, window, concept) for name, concept in wanted.items()}
    return Steering(table, found, from_history)
