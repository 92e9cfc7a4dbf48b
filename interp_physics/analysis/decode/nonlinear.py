"""Nonlinear probes: an MLP for every site and control, trained side by side, or any scikit-learn regressor."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics import seeds
from interp_physics.analysis.core.result import analysis
from interp_physics.analysis.core.window import Positions, Sites, require
from interp_physics.analysis.decode.features import Features, Source
from interp_physics.analysis.decode.scoring import Probes, Scorer, Targets, target_names, three_way_split
from interp_physics.errors import InputError
from interp_physics.worlds.trajectories import Trajectories

MAX_ROWS = 200_000
_HIDDEN, _BATCH, _STEPS, _CHECK_EVERY, _PATIENCE = 64, 128, 600, 25, 6


def _standardised(values: Tensor, fit: int) -> Tensor:
    spread = values[:fit].std(0)
    return (values - values[:fit].mean(0)) / torch.where(spread > 1e-6 * values[:fit].abs().mean(0), spread, math.inf)


def _whitened(x: Tensor, fit: int) -> Tensor:
    """Decorrelated inputs train in far fewer steps. The floor keeps the weakest directions from blowing up."""
    x = _standardised(x.double(), fit)
    variances, axes = torch.linalg.eigh(x[:fit].T @ x[:fit] / fit)
    scale = (variances.clamp_min(0) + 1e-2).rsqrt()
    return (x @ (axes * scale / (variances * scale**2).sum().clamp_min(1e-12).sqrt() * 2)).float()


def _train_mlps(
    x: Float[Tensor, "probe row feature"], y: Float[Tensor, "probe row target"], fit: int, choose: int, seed: int
) -> Float[Tensor, "probe row target"]:
    """Predictions for the rows after `fit`. Each target keeps those of its best step on the choosing rows."""
    rng, (probes, _, width) = seeds.generator(seed, "mlp probes"), x.shape
    first = (torch.randn(width, _HIDDEN, generator=rng) / 4).repeat(probes, 1, 1)
    shapes = [(1, _HIDDEN), (_HIDDEN, y.shape[2]), (1, y.shape[2])]
    w1, b1, w2, b2 = weights = [w.to(x.device) for w in (first, *(torch.zeros(probes, *s) for s in shapes))]
    optimizer = torch.optim.Adam(weights, fused=True)

    def forward(rows: Tensor) -> tuple[Tensor, Tensor]:
        hidden = torch.baddbmm(b1, rows, w1).relu_()
        return hidden, torch.baddbmm(b2, hidden, w2)

    best, least, waited = torch.zeros_like(y[:, fit:]), y[:, fit:choose].square().mean(1, keepdim=True), 0
    for step in range(_STEPS):
        start = step * _BATCH % max(1, fit - _BATCH)
        rows = slice(start, min(start + _BATCH, fit))
        hidden, guess = forward(x[:, rows])
        # The gradients are written out, since autograd's bookkeeping would cost more than these products.
        miss = guess.sub_(y[:, rows])
        back = (miss @ w2.mT).mul_(hidden.sign())
        w1.grad, b1.grad = x[:, rows].mT @ back, back.sum(1, keepdim=True)
        w2.grad, b2.grad = hidden.mT @ miss, miss.sum(1, keepdim=True)
        optimizer.param_groups[0]["lr"] = 2e-2 * min((step + 1) / 20, 1 - step / _STEPS)
        optimizer.step()
        if (step + 1) % _CHECK_EVERY == 0:
            guess = forward(x[:, fit:])[1]
            error = (guess[:, : choose - fit] - y[:, fit:choose]).square().mean(1, keepdim=True)
            waited = 0 if (error < least).any() else waited + 1
            best, least = torch.where(error < least, guess, best), torch.minimum(error, least)
            if waited == _PATIENCE:
                break
    return best


def _fit_regressors(regressor: Any, x: Tensor, y: Tensor, fit: int) -> Tensor:
    from sklearn.base import clone  # a second that the MLPs need not wait for

    inputs = x.cpu().numpy()
    guesses = [clone(regressor).fit(inputs[:fit], column[:fit]).predict(inputs[fit:]) for column in y.cpu().numpy().T]
    return torch.from_numpy(np.stack(guesses, -1)).to(y)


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

    `targets` are by default the two groups of ΔN. The second split stops training early and chooses the site.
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
    steps, everything = len(features.window.steps), slice(0, len(trajectories))
    if len(trajectories) * steps > MAX_ROWS:
        raise InputError(f"Nonlinear probes hold their rows in memory: at most {MAX_ROWS:,} trajectories × steps.")
    if regressor is not None and not (hasattr(regressor, "fit") and hasattr(regressor, "get_params")):
        raise InputError(f"`regressor` must be a scikit-learn regressor, got {type(regressor).__name__}.")
    targets = list(trajectories.world.groups)[:2] if targets is None else targets
    names, splits = target_names(trajectories.world, targets), three_way_split(len(trajectories))
    values = Targets(features, names, splits, seed)
    fit, choose = splits[0].stop * steps, splits[1].stop * steps
    # The fitting rows are shuffled once, so that consecutive rows make a random batch.
    order = torch.arange(len(trajectories) * steps)
    order[:fit] = torch.randperm(fit, generator=seeds.generator(seed, "rows"))
    y = _standardised(values(everything).flatten(0, 1)[order], fit)

    # The permuted targets get probes of their own, so they neither help nor hinder the true ones.
    guesses, by_width = defaultdict(list), defaultdict(list)
    for key, block in features.block(everything).items():
        x = block.flatten(0, 1)[order]
        x = _whitened(x, fit) if regressor is None else _standardised(x.double(), fit)
        for wanted in y[:, values.columns(key)].split(len(names), 1):
            if regressor is None:
                by_width[x.shape[1]].append((key, x, wanted.float()))
            else:
                guesses[key].append(_fit_regressors(regressor, x, wanted, fit))
        guesses.setdefault(key, [])
    for group in by_width.values():
        keys, inputs, outputs = zip(*group, strict=True)
        for key, guess in zip(
            keys, _train_mlps(torch.stack(inputs), torch.stack(outputs), fit, choose, seed), strict=True
        ):
            guesses[key].append(guess)

    joined = {key: torch.cat(parts, 1) for key, parts in guesses.items()}
    errors = {key: (g[: choose - fit] - y[fit:choose, : g.shape[1]]).square().mean(0) for key, g in joined.items()}
    scorer = Scorer(splits[2], names, seed)
    scored = {key: guess[choose - fit :].unflatten(0, (-1, steps)) for key, guess in joined.items()}
    scorer.add(slice(splits[2].start, splits[2].stop), y[choose:].unflatten(0, (-1, steps)), scored)
    return scorer.result(errors)
