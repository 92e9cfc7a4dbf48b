"""Linear probes: what can be decoded, which is not yet what is used."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Literal, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp_physics import memory
from interp_physics.analysis.core.linear import LinearMap, Moments, Ridges
from interp_physics.analysis.core.result import analysis
from interp_physics.analysis.core.statistics import Bootstrap
from interp_physics.analysis.core.window import Positions, Sites, require
from interp_physics.analysis.decode.features import Block, Features, Source
from interp_physics.analysis.decode.r_squared import Scorer, bracketed
from interp_physics.analysis.decode.scoring import (
    CAUTIOUS,
    HOPEFUL,
    Folds,
    Key,
    Probes,
    Targets,
    tabulate,
    target_names,
)
from interp_physics.analysis.decode.shelf import Shelf, shelves
from interp_physics.errors import InputError, unknown
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

Protocol = Literal["held-out", "paper"]
RIDGES = {"held-out": (0.0, 1e-8, 1e-6, 1e-4, 1e-2, 1.0), "paper": (0.0,)}
PAPER_TRAJECTORIES = 1000


@dataclass(frozen=True)
class Decoders:
    """The probes of one site, each target's at the ridge strength that did best on the choosing rows."""

    held_out: list[LinearMap]
    """For each scored fold, the probe that was fitted on all other trajectories."""
    candidates: Ridges
    """The probes at every strength that were fitted on the scored folds, among which the choosing rows chose."""
    strengths: Int[Tensor, "target"]
    choosing_error: Float[Tensor, "target"]

    @classmethod
    def fit(cls, choosing: Moments, folds: Sequence[Moments], ridges: Sequence[float]) -> Self:
        candidates = reduce(add, folds).solve(ridges)
        error, strengths = choosing.mean_squared_error(candidates).min(0)
        rests = [sum((fold for fold in folds if fold is not left_out), choosing) for left_out in folds]
        return cls([rest.solve(ridges).pick(strengths) for rest in rests], candidates, strengths, error)


class _Passes:
    """Two passes over the activations, to fit and to score. If there is room, they are kept in between."""

    def __init__(self, features: Features, targets: Targets, parts: Sequence[Tensor], kept: Sequence[Shelf]) -> None:
        self.features = features
        self.targets = targets
        self.parts = parts
        self.kept = kept

    @classmethod
    @contextmanager
    def over(cls, features: Features, targets: Targets, parts: Sequence[Tensor], scored: int) -> Iterator[Self]:
        """Only the first `scored` parts are gone over twice."""
        first = features.block(parts[0][:1])
        grams = sum(8 * x.shape[-1] ** 2 for x in first.values())
        memory.require(grams * (len(parts) + 3), "Probing these sites", features.model.device)
        with shelves(scored, sum(map(len, parts[:scored])) * sum(x.nbytes for x in first.values())) as kept:
            yield cls(features, targets, parts, kept)

    def again(self, part: int) -> Iterator[tuple[Tensor, Block]]:
        """After its `moments`."""
        return self.kept[part].blocks() if self.kept else self.features.blocks(self.parts[part])

    def moments(self, part: int) -> dict[Key, Moments]:
        found: dict[Key, Moments] = {}
        for rows, block in self.features.blocks(self.parts[part]):
            if part < len(self.kept):
                self.kept[part].put(rows, block)
            y = self.targets(rows).flatten(0, 1)
            for key, x in block.items():
                new = Moments.of(x.flatten(0, 1), y[:, self.targets.columns(key)], self.targets.weights(rows))
                found[key] = found[key] + new if key in found else new
        return found


def _in_sample(features: Features, names: list[str], ridges: list[float], seed: int) -> Probes:
    rows = sampling.subsample_rows(features.trajectories, PAPER_TRAJECTORIES, seed)
    targets = Targets(features, names, [rows], seed)
    with _Passes.over(features, targets, [rows], scored=1) as passes:
        decoders = {}
        errors = {}
        for key, moments in passes.moments(0).items():
            fitted = moments.solve(ridges)
            errors[key], strengths = moments.mean_squared_error(fitted).min(0)
            decoders[key] = fitted.pick(strengths)
        scorer = Scorer(Bootstrap(features.trajectories, seed, rows))
        for part, block in passes.again(0):
            scorer.add(targets(part), {key: decoders[key](x) for key, x in block.items()})
    return tabulate(names, scorer.r2(), errors)


def _best_in_sample(candidates: Ridges, fitted_on: Moments, count: int) -> tuple[LinearMap, Float[Tensor, "target"]]:
    """The probes that do best on their own `count` trajectories, and the factors that correct their errors for the
    degrees of freedom. A probe that could fit anything is not corrected in full, and so rules nothing out."""
    factors = 1 / (1 - candidates.freedom / count).clamp_min(0.5)
    strengths = (fitted_on.mean_squared_error(candidates) * factors[:, None]).argmin(0)
    return candidates.pick(strengths), factors[strengths].cpu()


def _held_out(features: Features, names: list[str], ridges: list[float], seed: int) -> Probes:
    folds = Folds.of(features.trajectories, seed)
    parts = [*folds.scored, folds.choosing]
    targets = Targets(features, names, parts, seed)
    with _Passes.over(features, targets, parts, len(folds.scored)) as passes:
        *scored, choosing = (passes.moments(part) for part in range(len(parts)))
        bootstrap = Bootstrap(features.trajectories, seed, torch.cat(folds.scored))
        independent = int(bootstrap.families.max()) + 1

        decoders = {}
        overfitted = {}
        corrections = {}
        for key in choosing:
            moments = [fold[key] for fold in scored]
            decoders[key] = Decoders.fit(choosing[key], moments, ridges)
            overfitted[key], corrections[key] = _best_in_sample(
                decoders[key].candidates, reduce(add, moments), independent
            )

        held_out = Scorer(bootstrap, CAUTIOUS)
        in_sample = Scorer(bootstrap, HOPEFUL)
        for fold in range(len(scored)):
            for rows, block in passes.again(fold):
                truth = targets(rows)
                held_out.add(truth, {key: decoders[key].held_out[fold](x) for key, x in block.items()})
                in_sample.add(truth, {key: overfitted[key](x) for key, x in block.items()})
    low = held_out.r2(unseen_tail=True)
    high = in_sample.r2()
    scores = {key: bracketed(low[key], 1 - (1 - high[key]) * corrections[key]) for key in low}
    return tabulate(names, scores, {key: found.choosing_error for key, found in decoders.items()})


@analysis
def probe(
    model: Source,
    trajectories: Trajectories,
    *,
    targets: str | Sequence[str] | None = None,
    sites: Sites = None,
    positions: Positions | None = None,
    protocol: Protocol = "held-out",
    ridge: float | Sequence[float] | None = None,
    controls: bool = True,
    seed: int = 0,
) -> Probes:
    """Fit a linear probe for every site and target, pooling the rows of all `positions` (by default, the last).

    `targets` are quantities or groups: by default the published ones for orbits, and elsewhere every group.
    "held-out" chooses the site and ridge strength on a random quarter of the trajectories, and scores each other
    quarter by a probe that was fitted on the rest. Its interval is for the R² that endless trajectories
    would give. "paper" fits, chooses and scores on the same 1,000, by least squares. The controls are the untrained
    model, the raw input window, and targets permuted between trajectories.

    >>> import interp_physics as ip
    >>> probes = ip.probe(ip.load("baseline"), ip.world("kepler").sample(200), targets="x")
    >>> bool(probes.row(condition="trained", site="hook_embed").r2 > 0.999)
    True
    """
    if protocol not in RIDGES:
        raise unknown("protocol", protocol, RIDGES)
    ridges = RIDGES[protocol] if ridge is None else np.ravel(ridge).tolist()
    if not ridges or not all(strength >= 0 for strength in ridges):
        raise InputError(f"A ridge strength must be zero or more, got {ridge}.")
    features = Features(model, trajectories, sites, positions, controls, seed)
    require(trajectories, 200 if protocol == "paper" else 40, f"probing by the {protocol} protocol")
    world = trajectories.world
    usual = ["published"] if "published" in world.groups else list(world.groups)
    names = target_names(world, usual if targets is None else targets)
    fit_and_score = _in_sample if protocol == "paper" else _held_out
    return fit_and_score(features, names, sorted(ridges), seed)
