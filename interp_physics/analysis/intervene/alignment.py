"""Distributed alignment search (Geiger et al., arXiv:2303.02536), with a regression loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn import functional as F

from interp_physics import plotting, seeds
from interp_physics.analysis.core.controls import with_control
from interp_physics.analysis.core.linear import regress, standardised
from interp_physics.analysis.core.names import picked
from interp_physics.analysis.core.passes import require_gradients
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.core.window import Positions, Sites, one_step, require
from interp_physics.analysis.intervene.concepts import Concepts, concept_quantities, middle_site
from interp_physics.analysis.intervene.outcomes import Outcomes
from interp_physics.analysis.intervene.reuse import Subspace
from interp_physics.analysis.intervene.swaps import Swaps, Trial, orthonormal, search
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

MAX_TRAJECTORIES = 10_000
_UNRELATED = 2
"""Arbitrary labels are the outcomes of the pair so many rows on, which shares no trajectory."""


@dataclass(frozen=True, eq=False, repr=False)
class Alignment(Result):
    """`score` is 1 when a swap moves the prediction just as physics says, and 0 when it is no nearer than before.

    A search can succeed by writing along a direction in which the activations never vary that way (Makelov et
    al., arXiv:2311.17030). So "searched" is followed by "natural", which makes the same change in the
    subspace by moving the activations as they do move with it. "aligned", the lower of the two, is the finding.
    `gain` is the size of the move along the physical one, as a fraction of it. Both are NaN for a variable
    whose swap changes nothing. `expected` says whether "physics" or a "fit" to the trajectories gave the outcomes.
    """

    subspaces: Mapping[tuple[str, str], Subspace] = field(default_factory=dict)
    """By variable and site."""

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.in_words(self.table[self.table.condition != "aligned"])
        rows = rows.assign(label=rows.variable + (" at " + rows.site if rows.site.nunique() > 1 else ""))
        rows[["score", "low", "high"]] = rows[["score", "low", "high"]].clip(lower=-1)
        axis = "score (below −1 is drawn at −1)"
        return plotting.dots(
            rows, "label", "score", "condition", ax=ax, title="Alignment search", axis=axis, marks=(0, 1)
        )


def _lower(searched: Tensor, natural: Tensor) -> Tensor:
    return torch.where(searched[:, :1] <= natural[:, :1], searched, natural)


def _fit(fitting: Swaps, controls: bool, seed: int) -> tuple[dict[str, Trial], list[Tensor]]:
    """The trial of each condition, and each variable's basis."""
    count = len(fitting.truths)
    width = fitting.own.shape[1]
    ranks = torch.tensor([min(truth.variable.shape[1], width) for truth in fitting.truths])
    rank = int(ranks.max())
    used = (torch.arange(rank) < ranks[:, None, None]).to(fitting.own)

    def padded(axes: list[Tensor]) -> Tensor:
        return torch.stack([F.pad(a.T[:, :rank], (0, max(0, rank - len(a)))) for a in axes]).to(fitting.own)

    noise = torch.randn(count, width, rank, generator=seeds.generator(seed, "subspaces")).to(fitting.own)
    variables = [standardised(truth.variable).to(noise) for truth in fitting.truths]
    # A search has local optima, so it starts twice: along the variable's directions, and along its decoder's.
    moves_along = padded([fitting.directions(i, values) for i, values in enumerate(variables)])
    decoders = [regress(fitting.change, values, 1e-6).weights for values in variables]
    starts = [moves_along, padded([weights.T.to(noise) for weights in decoders])]
    labels = [fitting.outcomes, fitting.outcomes]
    if controls:
        starts.append(moves_along)
        labels.append(fitting.outcomes.roll(_UNRELATED, 0))
    start = torch.cat([F.normalize(one, dim=1) + 1e-5 * noise for one in starts])
    found = search(fitting, start, used.repeat(len(starts), 1, 1), torch.cat(labels, 1)).split(count)

    def trials_of(basis: Tensor) -> dict[str, Trial]:
        natural = padded([fitting.directions(i, fitting.change @ basis[i]) for i in range(count)])
        return {"searched": Trial(basis, basis), "natural": Trial(basis, natural)}

    both = fitting.scores([trial for basis in found[:2] for trial in trials_of(basis).values()])
    first, second = (_lower(*pair)[0, 0] for pair in (both[:2], both[2:]))
    best = torch.where((first >= second).to(noise.device)[:, None, None], found[0], found[1])
    trials = trials_of(best)
    if controls:
        random = orthonormal(noise, used)
        trials["arbitrary labels"] = Trial(found[2], found[2], _UNRELATED)
        trials["random subspace"] = Trial(random, random)
    return trials, [basis[:, :size] for basis, size in zip(best, ranks, strict=True)]


def _score(scoring: Swaps, trials: dict[str, Trial]) -> dict[str, Tensor]:
    """The draws of each condition."""
    draws = dict(zip(trials, scoring.scores(list(trials.values())), strict=True))
    searched = draws.pop("searched")
    natural = draws.pop("natural")
    return {"searched": searched, "natural": natural, "aligned": _lower(searched, natural), **draws}


def _variables(trajectories: Trajectories, hypotheses: Concepts, concepts: Concepts) -> dict[str, str]:
    """The hypothesis of each variable. A concept, or any other quantity, is a hypothesis of its own."""
    known = trajectories.world.hypotheses
    if hypotheses is None and concepts is None and known:
        hypotheses = list(known)
    variables: dict[str, str] = {}
    if hypotheses is not None:
        for name in picked("hypothesis", hypotheses, known):
            variables |= dict.fromkeys(known[name], name)
    if hypotheses is None or concepts is not None:
        variables |= {name: name for name in concept_quantities(trajectories, concepts)}
    return variables


@analysis
def align(
    model: Model,
    trajectories: Trajectories,
    *,
    hypotheses: str | Sequence[str] | None = None,
    concepts: Concepts = None,
    sites: Sites = None,
    positions: Positions = "last",
    seed: int = 0,
) -> Alignment:
    """For each variable of each hypothesis, search for a subspace whose swap acts as swapping the variable.

    The hypotheses for orbits are "position and velocity", "ellipse and phase" and "force"; `concepts` names any
    other quantities. Two thirds of the trajectories train the search and choose between its two starts; the rest
    score it.
    The controls are arbitrary labels, a random subspace, and the "aligned" score of the untrained model.

    >>> import interp_physics as ip
    >>> reader = ip.planted("reader")
    >>> bool(ip.align(reader, reader.world.sample(200), hypotheses="force").row(condition="aligned").score > 0.8)
    True
    """
    window = one_step(model, trajectories, positions, "Alignment search")
    require(trajectories, 60, "alignment search")
    if len(trajectories) > MAX_TRAJECTORIES:
        raise InputError(f"Alignment search takes at most {MAX_TRAJECTORIES:,} trajectories.")
    hypothesis_of = _variables(trajectories, hypotheses, concepts)
    names = model.site_names(middle_site(model) if sites is None else sites)
    require_gradients(model, names, "Alignment search")
    variables = {name: Outcomes(trajectories, name, window.steps[0], seed) for name in hypothesis_of}
    variables = {name: outcomes for name, outcomes in variables.items() if outcomes.source != "unknown"}
    if not variables:
        raise Unsupported(
            f"Alignment search needs to know what a swap of {', '.join(hypothesis_of)} would do, and neither a law "
            "nor a fit to the trajectories says."
        )
    described = {
        "hypothesis": [hypothesis_of[name] for name in variables],
        "variable": list(variables),
    }
    sources = [outcomes.source for outcomes in variables.values()]
    fitting, scoring = sampling.split(trajectories, (2, 1), seed)
    models = with_control(model, seed)
    tables = []
    subspaces = {}
    for site in names:
        draws: dict[str, Tensor] = {}
        for label, which in models.items():
            swaps_of = partial(Swaps, which, window=window, site=site, variables=list(variables.values()), seed=seed)
            # The swaps keep runs of the model, so only one part's exist at a time.
            trials, bases = _fit(swaps_of(fitting), label == "trained", seed)
            found = _score(swaps_of(scoring), trials)
            if label == "untrained":
                draws[label] = found["aligned"]
                continue
            draws |= found
            for name, basis in zip(variables, bases, strict=True):
                subspaces[name, site] = Subspace(basis, model.sites[site].token_axis)
        for condition, both in draws.items():
            score = estimate(both[:, 0], "score")
            gain = dict(zip(["gain", "gain_low", "gain_high"], estimate(both[:, 1]).values(), strict=True))
            tables.append(
                pd.DataFrame({"site": site, **described, "condition": condition, **score, **gain, "expected": sources})
            )
    return Alignment(pd.concat(tables, ignore_index=True), subspaces)
