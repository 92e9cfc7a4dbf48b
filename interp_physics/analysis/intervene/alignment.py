"""Distributed alignment search (Geiger et al., arXiv:2303.02536), with a regression loss."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import einops
import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn import functional as F

from interp_physics import plotting, seeds
from interp_physics.analysis.core.controls import with_control
from interp_physics.analysis.core.linear import directions, regress, standardised
from interp_physics.analysis.core.passes import passes, require_gradients
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Sites, Window, one_step, require
from interp_physics.analysis.intervene.concepts import Concepts, concept_quantities, middle_site
from interp_physics.analysis.intervene.outcomes import Outcomes
from interp_physics.analysis.intervene.reuse import Subspace
from interp_physics.errors import InputError, Unsupported, unknown
from interp_physics.models.model import Model
from interp_physics.models.pass_size import gathered
from interp_physics.models.replay import Replay
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

MAX_TRAJECTORIES = 10_000
_STEPS, _ROWS_IN_A_STEP, _REFRESH = 120, 128, 15
_MOST_BYTES_KEPT = 2**26
_Trial = tuple[Tensor, Tensor, Tensor]
"""The directions that are read, those that are written, and the outcomes that are expected."""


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


class _Swaps:
    """Trajectories, each with the next as its donor, and what physics says of swapping each variable."""

    def __init__(
        self, model: Model, trajectories: Trajectories, window: Window, site: str, variables: list[Outcomes], seed: int
    ) -> None:
        self.model = model
        self.trajectories = trajectories
        self.window = window
        self.site = site
        self.bootstrap = Bootstrap(trajectories, seed)
        self.batches: list[slice] = []
        self._kept: list[Replay] = []
        self.own = gathered(self._first_runs(), len(trajectories))[site]
        self.change = self.own.roll(-1, 0) - self.own
        self.truths = [variable.swap(trajectories) for variable in variables]
        # Lengths are in units of a typical step, so that the search's gradients are near 1 in any world.
        self.unit = float(trajectories.world.moves(trajectories.observations.double()).abs().mean()) or 1.0
        self.outcomes = (torch.stack([truth.outcome for truth in self.truths], 1) / self.unit).to(self.own)

    def _first_runs(self) -> Iterator[dict[str, Tensor]]:
        """Each batch's activations at the step. Its run is kept while there is room, and is else made when needed."""
        room = _MOST_BYTES_KEPT
        for start in range(0, len(self.trajectories), _ROWS_IN_A_STEP):
            for one in passes(self.model, self.trajectories[start : start + _ROWS_IN_A_STEP], self.window, [self.site]):
                self.batches.append(slice(start + one.rows.start, start + one.rows.stop))
                spans = one.spans(self.site)
                self.token = spans.count + spans.last(self.window.positions)[0]
                if room <= 0:
                    yield {self.site: one.read([self.site])[self.site].flatten(1)}
                    continue
                self._kept.append(replay := Replay.of(self.model, one.inputs, [self.site]))
                room -= replay.nbytes
                yield {self.site: replay.activations[self.site][:, self.token].flatten(1)}

    def _replay(self, batch: int) -> Replay:
        if batch < len(self._kept):
            return self._kept[batch]
        seen = self.trajectories[self.batches[batch], self.window.start : self.window.stop]
        return Replay.of(self.model, self.model.encode(seen, [self.site]), [self.site])

    def directions(self, index: int, values: Tensor) -> Float[Tensor, "value feature"]:
        held = self.truths[index].held
        return directions(values, held.roll(-1, 0) - held, self.change)

    def moves(self, batch: int, read: Tensor, write: Tensor) -> Float[Tensor, "row search coordinate"]:
        """The prediction's change when the donor's coordinates along `read` are written along `write`."""
        rows = self.batches[batch]
        replay = self._replay(batch)
        spans = [range(self.token, self.token + 1)] * len(read)
        push = einops.einsum(self.change[rows] @ read, write, "search row k, search d k -> row search d")
        values = (self.own[rows, None] + push).view(*push.shape[:2], *replay.activations[self.site].shape[2:])
        moved = replay.branches(self.site, spans, values) - replay.prediction[:, None]
        return (moved / self.unit).to(self.own)

    def scores(self, trials: Sequence[_Trial]) -> Sequence[Float[Tensor, "draw 2 search"]]:
        """For each trial, each search's score and then its gain. All trials share one run of each batch."""
        reads, writes, expected = zip(*trials, strict=True)
        read = torch.cat(reads)
        write = torch.cat(writes)
        outcomes = torch.cat(expected, 1)
        parts = ({"moved": self.moves(batch, read, write)} for batch in range(len(self.batches)))
        moved = gathered(parts, len(self.own))["moved"]
        size = self.bootstrap.means(outcomes.norm(dim=-1))
        size = size.where(size[0] > 0, torch.nan)
        score = 1 - self.bootstrap.means((moved - outcomes).norm(dim=-1)) / size
        # Weighted by the size of the outcome, and not by its square, so that a few large ones do not set it.
        along = torch.linalg.vecdot(moved, F.normalize(outcomes, dim=-1))
        return torch.stack([score, self.bootstrap.means(along) / size], 1).chunk(len(trials), -1)


def _lower(searched: Tensor, natural: Tensor) -> Tensor:
    return torch.where(searched[:, :1] <= natural[:, :1], searched, natural)


def _orthonormal(raw: Tensor, used: Tensor) -> Tensor:
    return torch.linalg.qr(raw).Q * used


def _search(swaps: _Swaps, start: Tensor, used: Tensor, outcomes: Tensor) -> Tensor:
    """All searches side by side, each minimising the distance from its own outcomes.

    A prediction can be a hundred times as sensitive to one direction as to another, which stalls Adam. So
    steps are whitened by the gradients' running covariance, as in Shampoo (arXiv:1802.09568).
    """
    raw = torch.linalg.qr(start).Q.contiguous().requires_grad_()
    momentum, covariance = torch.zeros_like(raw), raw.new_zeros(len(raw), raw.shape[1], raw.shape[1])
    for step in range(_STEPS):
        batch = step % len(swaps.batches)
        with torch.enable_grad():
            basis = _orthonormal(raw, used)
            loss = (swaps.moves(batch, basis, basis) - outcomes[swaps.batches[batch]]).norm(dim=-1).mean(0).sum()
            (gradient,) = torch.autograd.grad(loss, raw, materialize_grads=True)
        covariance.baddbmm_(gradient, gradient.mT, beta=0.97)
        if step % _REFRESH == 0:
            values, vectors = torch.linalg.eigh(covariance)
            whiten = vectors * (values + 1e-5 * values[:, -1:] + 1e-30).rsqrt()[:, None] @ vectors.mT
        direction = whiten @ momentum.lerp_(gradient, 0.2)
        raw -= 0.1 * (1 - step / _STEPS) ** 2 * F.normalize(direction.flatten(1)).view_as(raw)
    return _orthonormal(raw.detach(), used)


def _align_site(fitting: _Swaps, scoring: _Swaps, controls: bool, seed: int) -> tuple[dict[str, Tensor], list[Tensor]]:
    """The draws of each condition, and each variable's basis."""
    count, width = len(fitting.truths), fitting.own.shape[1]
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
    starts = [moves_along, padded([weights.T.to(noise) for weights in decoders]), moves_along][: 2 + controls]
    start = torch.cat([F.normalize(one, dim=1) + 1e-5 * noise for one in starts])
    # Arbitrary labels are the outcomes of another pair, two rows on so that it shares no trajectory.
    labels = torch.cat([fitting.outcomes, fitting.outcomes, fitting.outcomes.roll(2, 0)][: len(starts)], 1)
    found = _search(fitting, start, used.repeat(len(starts), 1, 1), labels).split(count)

    def trials(basis: Tensor, swaps: _Swaps) -> dict[str, _Trial]:
        natural = padded([fitting.directions(i, fitting.change @ basis[i]) for i in range(count)])
        return {"searched": (basis, basis, swaps.outcomes), "natural": (basis, natural, swaps.outcomes)}

    both = fitting.scores([trial for basis in found[:2] for trial in trials(basis, fitting).values()])
    first, second = (_lower(*pair)[0, 0] for pair in (both[:2], both[2:]))
    best = torch.where((first >= second).to(noise.device)[:, None, None], found[0], found[1])
    scored = trials(best, scoring)
    if controls:
        random = _orthonormal(noise, used)
        scored["arbitrary labels"] = (found[2], found[2], scoring.outcomes.roll(2, 0))
        scored["random subspace"] = (random, random, scoring.outcomes)
    searched, natural, *others = scoring.scores(list(scored.values()))
    draws = {"searched": searched, "natural": natural, "aligned": _lower(searched, natural)}
    draws |= zip(list(scored)[2:], others, strict=True)
    return draws, [basis[:, :size] for basis, size in zip(best, ranks, strict=True)]


def _variables(trajectories: Trajectories, hypotheses: Concepts, concepts: Concepts) -> dict[str, str]:
    """The hypothesis of each variable. A concept, or any other quantity, is a hypothesis of its own."""
    known = trajectories.world.hypotheses
    if hypotheses is None and concepts is None and known:
        hypotheses = list(known)
    variables: dict[str, str] = {}
    if hypotheses is not None:
        for name in [hypotheses] if isinstance(hypotheses, str) else hypotheses or [""]:
            if name not in known:
                raise unknown("hypothesis", name, known)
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
    parts = sampling.split(trajectories, (2, 1), seed)
    tables = []
    subspaces = {}
    for site in names:
        draws: dict[str, Tensor] = {}
        for label, which in with_control(model, seed).items():
            swaps = (_Swaps(which, part, window, site, list(variables.values()), seed) for part in parts)
            found, bases = _align_site(next(swaps), next(swaps), label == "trained", seed)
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
