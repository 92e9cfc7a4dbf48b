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
from interp_physics.analysis.decode.mlps import Layout, standardised_features, train_mlps, whitened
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
from interp_physics.errors import InputError
from interp_physics.models.pass_size import gathered
from interp_physics.worlds.trajectories import Trajectories

MAX_ROWS = 200_000
Guesses = Float[Tensor, "row column"]
"""For every row, by a probe that was not fitted on it."""


class _Rows:
    """Every step of every trajectory as a row: the activations, the standardised targets and the weights."""

    def __init__(self, features: Features, targets: Targets, folds: Folds, seed: int) -> None:
        parts = [folds.choosing, *folds.scored]
        everything = torch.cat(parts)
        self.targets = targets
        self.seed = seed
        blocks = (block for _, block in features.blocks(everything))
        self.x = {key: x.flatten(0, 1) for key, x in gathered(blocks, len(everything)).items()}
        self.y = standardised(targets(everything).flatten(0, 1))
        weights = targets.weights(everything).to(self.y)
        self.weights = weights / weights.mean()
        sizes = [len(part) * len(features.window.steps) for part in parts]
        self.choosing, *self.folds = torch.arange(len(self.y)).split(sizes)

    def wanted(self, key: Key) -> Tensor:
        return self.y[:, self.targets.columns(key)]

    def layout(self, fold: int) -> Layout:
        fitting = torch.cat(self.folds[:fold] + self.folds[fold + 1 :])
        fitting = fitting[torch.randperm(len(fitting), generator=seeds.generator(self.seed, "rows"))]
        order = torch.cat([fitting, self.choosing, self.folds[fold]])
        return Layout(order, len(fitting), len(fitting) + len(self.choosing))

    def by_mlps(self, layout: Layout) -> dict[Key, Tensor]:
        """Sites of one width train side by side. Permuted targets get MLPs of their own, so they neither help nor
        hinder the true ones."""
        guesses: dict[Key, Tensor] = {}
        for width in dict.fromkeys(x.shape[1] for x in self.x.values()):
            guesses |= self._side_by_side([key for key, x in self.x.items() if x.shape[1] == width], layout)
        return guesses

    def _side_by_side(self, keys: list[Key], layout: Layout) -> dict[Key, Tensor]:
        targets = len(self.targets.names)
        counts = [self.wanted(key).shape[1] // targets for key in keys]
        x = self.x[keys[0]].new_empty(sum(counts), *self.x[keys[0]].shape, dtype=torch.float32)
        for key, own in zip(keys, x.split(counts), strict=True):
            own.copy_(whitened(self.x[key][layout.order], layout.fit))
        y = torch.cat([self.wanted(key)[layout.order].T.float() for key in keys]).unflatten(0, (-1, targets))
        found = train_mlps(x, y, self.weights[layout.order].float(), layout, self.seed)
        return {key: own.flatten(0, 1).T for key, own in zip(keys, found.split(counts), strict=True)}

    def by_regressor(self, layout: Layout, regressor: Any) -> dict[Key, Tensor]:
        from sklearn.base import clone  # a second that the MLPs need not wait for

        guesses = {}
        for key, x in self.x.items():
            fitting, others = np.split(standardised_features(x[layout.order], layout.fit).cpu().numpy(), [layout.fit])
            columns = self.wanted(key)[layout.order[: layout.fit]].cpu().numpy().T
            found = [clone(regressor).fit(fitting, column).predict(others) for column in columns]
            guesses[key] = torch.from_numpy(np.stack(found, -1)).to(self.y)
        return guesses

    def by_linear_probe(self, key: Key) -> Guesses:
        x, y = self.x[key], self.wanted(key)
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

    def r2(self, guesses: dict[Key, Guesses], bootstrap: Bootstrap, half: slice) -> dict[Key, Tensor]:
        def by_trajectory(values: Tensor) -> Tensor:
            return values[len(self.choosing) :].unflatten(0, (len(bootstrap.families), -1))

        scorer = Scorer(bootstrap, half)
        scorer.add(by_trajectory(self.y), {key: by_trajectory(guess) for key, guess in guesses.items()})
        return scorer.r2(unseen_tail=half == CAUTIOUS)

    def choosing_error(self, key: Key, guesses: Guesses) -> Tensor:
        return self.weights[self.choosing] @ (guesses - self.wanted(key))[self.choosing].square()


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
    folds = Folds.of(trajectories, seed)
    rows = _Rows(features, Targets(features, names, [folds.choosing, *folds.scored], seed), folds, seed)
    layouts = [rows.layout(fold) for fold in range(len(folds.scored))]
    turns = [rows.by_mlps(layout) if regressor is None else rows.by_regressor(layout, regressor) for layout in layouts]
    guesses = {key: rows.joined([turn.pop(key) for turn in turns]) for key in rows.x}
    # The choosing rows may well choose the wrong mix, so the interval reaches up to the one that scores best.
    luckiest = dict(guesses)
    for key in rows.x if regressor is None else ():
        linear = rows.by_linear_probe(key)
        luckiest[key] = rows.mixed(key, linear, guesses[key], torch.cat(rows.folds))
        guesses[key] = rows.mixed(key, linear, guesses[key], rows.choosing)
    # The activations are the largest thing held, and scoring needs none.
    rows.x.clear()

    bootstrap = Bootstrap(trajectories, seed, torch.cat(folds.scored))
    low = rows.r2(guesses, bootstrap, CAUTIOUS)
    high = rows.r2(luckiest, bootstrap, HOPEFUL)
    scores = {key: bracketed(low[key], high[key]) for key in guesses}
    return tabulate(names, scores, {key: rows.choosing_error(key, guess) for key, guess in guesses.items()})
