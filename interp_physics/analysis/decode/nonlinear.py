"""Nonlinear probes: an MLP for every site and control, trained side by side, or any scikit-learn regressor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics import seeds
from interp_physics.analysis.core.linear import Moments, standardised
from interp_physics.analysis.core.result import analysis
from interp_physics.analysis.core.statistics import Bootstrap
from interp_physics.analysis.core.window import Positions, Sites, require
from interp_physics.analysis.decode.features import Features, Source
from interp_physics.analysis.decode.mlps import Layout, standardiser, train_mlps, whiten
from interp_physics.analysis.decode.probes import RIDGES, Decoders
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
from interp_physics.errors import InputError
from interp_physics.worlds.trajectories import Trajectories

MAX_ROWS = 200_000
Guesses = Float[Tensor, "row column"]
"""For every row, by a probe that was not fitted on it."""


class _Rows:
    """Every step of every trajectory as a row: the activations, the standardised targets and the weights."""

    def __init__(self, features: Features, names: list[str], shelf: Shelf, seed: int) -> None:
        folds = Folds.of(features.trajectories, seed)
        parts = [folds.choosing, *folds.scored]
        everything = torch.cat(parts)
        self.targets = Targets(features, names, parts, seed)
        self.seed = seed
        self.bootstrap = Bootstrap(features.trajectories, seed, torch.cat(folds.scored))
        self.shelf = shelf
        for rows, block in features.blocks(everything):
            shelf.put(rows, block)
        self.y = standardised(self.targets(everything).flatten(0, 1))
        weights = self.targets.weights(everything).to(self.y)
        self.weights = weights / weights.mean()
        sizes = [len(part) * len(features.window.steps) for part in parts]
        self.choosing, *self.folds = torch.arange(len(self.y)).split(sizes)

    def x(self, key: Key) -> Float[Tensor, "row feature"]:
        return self.shelf.whole(key).flatten(0, 1)

    def wanted(self, key: Key) -> Tensor:
        return self.y[:, self.targets.columns(key)]

    def layout(self, fold: int) -> Layout:
        fitting = torch.cat(self.folds[:fold] + self.folds[fold + 1 :])
        fitting = fitting[torch.randperm(len(fitting), generator=seeds.generator(self.seed, "rows"))]
        order = torch.cat([fitting, self.choosing, self.folds[fold]])
        return Layout(order, len(fitting), len(fitting) + len(self.choosing))

    def by_mlps(self, keys: list[Key], width: int, layout: Layout) -> dict[Key, Tensor]:
        """Sites of one width train side by side. Permuted targets get MLPs of their own, so they neither help nor
        hinder the true ones."""
        targets = len(self.targets.names)
        counts = [self.wanted(key).shape[1] // targets for key in keys]
        x = self.y.new_empty(sum(counts), len(self.y), width, dtype=torch.float32)
        for key, own in zip(keys, x.split(counts), strict=True):
            whiten(self.x(key), layout, out=own[0])
            own[1:] = own[0]
        columns = self.y[layout.order].T.float()
        y = torch.cat([columns[self.targets.columns(key)] for key in keys]).unflatten(0, (-1, targets))
        found = train_mlps(x, y, self.weights[layout.order].float(), layout, self.seed)
        return {key: own.flatten(0, 1).T for key, own in zip(keys, found.split(counts), strict=True)}

    def by_regressor(self, keys: list[Key], layout: Layout, regressor: Any) -> dict[Key, Tensor]:
        from sklearn.base import clone  # a second that the MLPs need not wait for

        guesses = {}
        for key in keys:
            x = self.x(key)
            x = standardiser(x[layout.fitting])(x[layout.order])
            fitting, others = np.split(x.cpu().numpy(), [layout.fit])
            columns = self.wanted(key)[layout.fitting].cpu().numpy().T
            found = [clone(regressor).fit(fitting, column).predict(others) for column in columns]
            guesses[key] = torch.from_numpy(np.stack(found, -1)).to(self.y)
        return guesses

    def by_linear_probe(self, key: Key) -> Guesses:
        x = self.x(key)
        y = self.wanted(key)
        choosing, *folds = (Moments.of(x[rows], y[rows], self.weights[rows]) for rows in (self.choosing, *self.folds))
        decoders = Decoders.fit(choosing, folds, RIDGES["held-out"])
        scored = [decode(x[rows]) for decode, rows in zip(decoders.held_out, self.folds, strict=True)]
        return torch.cat([decoders.candidates.pick(decoders.strengths)(x[self.choosing]), *scored])

    def joined(self, turns: list[Tensor]) -> Guesses:
        """From each turn's guesses: their mean on the choosing rows, and each one's own fold."""
        count = len(self.choosing)
        turns = [turn.double() for turn in turns]
        return torch.cat([torch.stack([turn[:count] for turn in turns]).mean(0), *(turn[count:] for turn in turns)])

    def mixed(self, key: Key, linear: Guesses, nonlinear: Guesses, rows: Tensor) -> Guesses:
        """The mix of two probes that does best on some rows."""
        lead = (nonlinear - linear)[rows]
        weighted = self.weights[rows, None] * lead
        share = (weighted * (self.wanted(key) - linear)[rows]).sum(0) / (weighted * lead).sum(0)
        return linear.lerp(nonlinear, share.nan_to_num().clamp(0, 1))

    def r2(self, guesses: dict[Key, Guesses], half: slice) -> dict[Key, Tensor]:
        def by_trajectory(values: Tensor) -> Tensor:
            return values[len(self.choosing) :].unflatten(0, (len(self.bootstrap.families), -1))

        scorer = Scorer(self.bootstrap, half)
        scorer.add(by_trajectory(self.y), {key: by_trajectory(guess) for key, guess in guesses.items()})
        return scorer.r2(unseen_tail=half == CAUTIOUS)

    def choosing_error(self, key: Key, guesses: Guesses) -> Tensor:
        return self.weights[self.choosing] @ (guesses - self.wanted(key))[self.choosing].square()


def _scored(rows: _Rows, keys: list[Key], width: int, regressor: Any) -> tuple[dict[Key, Tensor], dict[Key, Tensor]]:
    """For the sites of one width, the draws of R² and the errors on the choosing rows."""
    layouts = [rows.layout(fold) for fold in range(len(rows.folds))]
    if regressor is None:
        turns = [rows.by_mlps(keys, width, layout) for layout in layouts]
    else:
        turns = [rows.by_regressor(keys, layout, regressor) for layout in layouts]
    guesses = {key: rows.joined([turn.pop(key) for turn in turns]) for key in keys}
    # The choosing rows may well choose the wrong mix, so the interval reaches up to the one that scores best.
    luckiest = dict(guesses)
    if regressor is None:
        for key in keys:
            linear = rows.by_linear_probe(key)
            luckiest[key] = rows.mixed(key, linear, guesses[key], torch.cat(rows.folds))
            guesses[key] = rows.mixed(key, linear, guesses[key], rows.choosing)
    low = rows.r2(guesses, CAUTIOUS)
    high = rows.r2(luckiest, HOPEFUL)
    scores = {key: bracketed(low[key], high[key]) for key in keys}
    return scores, {key: rows.choosing_error(key, guesses[key]) for key in keys}


@analysis
def probe_nonlinear(
    model: Source,
    trajectories: Trajectories,
    *,
    targets: str | Sequence[str] | None = None,
    sites: Sites = None,
    positions: Positions | None = None,
    regressor: Any = None,
    controls: bool = True,
    seed: int = 0,
) -> Probes:
    """Probe as `probe` does under its held-out protocol, with one hidden layer of 64 units.

    `targets` are by default the two groups of ΔN. The choosing quarter stops training early, picks the site, and
    sets how far the MLP is mixed with the linear probe, so that it can hardly do worse.
    `selectivity` is R² minus that for permuted targets. A scikit-learn `regressor` is cloned for each site and
    target, and gets standardised values.

    >>> import interp_physics as ip
    >>> orbits = ip.world("kepler").sample(400)
    >>> probes = ip.probe_nonlinear(ip.load("baseline"), orbits, targets="radius", sites="hook_embed")
    >>> bool(probes.row(condition="trained").r2 > 0.95)
    True
    """
    features = Features(model, trajectories, sites, positions, controls, seed)
    require(trajectories, 40, "nonlinear probing")
    steps = len(features.window.steps)
    if len(trajectories) * steps > MAX_ROWS:
        raise InputError(f"Nonlinear probes hold their rows in memory: at most {MAX_ROWS:,} trajectories × steps.")
    if regressor is not None and not (hasattr(regressor, "fit") and hasattr(regressor, "get_params")):
        raise InputError(f"`regressor` must be a scikit-learn regressor, got {type(regressor).__name__}.")
    targets = list(trajectories.world.groups)[:2] if targets is None else targets
    names = target_names(trajectories.world, targets)
    first = features.block(torch.arange(1))
    widths = {key: x.shape[-1] for key, x in first.items()}
    scores: dict[Key, Tensor] = {}
    errors: dict[Key, Tensor] = {}
    with shelves(1, len(trajectories) * sum(x.nbytes for x in first.values())) as kept:
        rows = _Rows(features, names, kept[0] if kept else Shelf(), seed)
        for width in dict.fromkeys(widths.values()):
            own_scores, own_errors = _scored(rows, [key for key in widths if widths[key] == width], width, regressor)
            scores |= own_scores
            errors |= own_errors
    return tabulate(names, scores, {key: errors[key] for key in widths})
