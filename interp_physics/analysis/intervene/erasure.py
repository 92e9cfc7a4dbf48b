"""Erasure with LEACE (Belrose et al., arXiv:2306.03819): does the model need a concept?"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pandas as pd
import torch
from concept_erasure import LeaceEraser, LeaceFitter
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.behaviour.accuracy import roll_out, roll_out_or_note, rollout_errors
from interp_physics.analysis.core.linear import regress, standardised
from interp_physics.analysis.core.passes import Pass, passes
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Sites, Window, ready, sites_in, window_at
from interp_physics.analysis.intervene.concepts import (
    Concepts,
    concept_quantities,
    concept_sites,
    held_beside,
    held_values,
    usual,
)
from interp_physics.analysis.intervene.reuse import Eraser
from interp_physics.errors import InputError
from interp_physics.models.inputs import AtLastTokens
from interp_physics.models.model import Edits, Model
from interp_physics.models.pass_size import gathered
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

_STEPS_FITTED = 8
_ROWS_AT_ONCE = 2048
_Key = tuple[str, str, str]
"""The concept, the site, and what was erased."""


@dataclass(frozen=True, eq=False, repr=False)
class Erasure(Result):
    """By concept, site and what was erased: `loss_added`, `rollout_error_added`, and `r2`, the score of a probe
    for the concept that is refitted afterwards. "concept − other function" is the paired difference."""

    intact_loss: float
    erasers: Mapping[tuple[str, str], Eraser] = field(default_factory=dict)
    """By concept and site. Each is a hook: `model.add_hook(site, eraser)`."""

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.in_words(self.where(metric="loss_added"))
        rows = rows[rows.erased != "concept − other function"].assign(label=rows.concept + " at " + rows.site)
        ax = plotting.dots(rows, "label", hue="erased", ax=ax, title="Erasure", axis="loss added")
        return plotting.signed_log(ax, "x", self.intact_loss / 30)


@dataclass(frozen=True)
class _Rows:
    """A few random steps of each trajectory, as rows."""

    activations: dict[str, Tensor]
    points: Trajectories
    """One step each."""
    position: Tensor
    move: Tensor
    """The last position and the last move, each as observed and then as it is."""

    def concept(self, quantities: tuple[str, ...]) -> tuple[Tensor, Tensor]:
        """The concept's values, and what is to stay when it is erased."""
        values = self.points.stack(quantities)[:, 0]
        kept = usual(values)
        held = held_beside(values[kept], self.position[kept], self.move[kept])
        return values, held_values(held, self.position, self.move)


def _sample_rows(model: Model, noisy: Trajectories, window: Window, sites: list[str], seed: int) -> _Rows:
    if len(window.steps) > _STEPS_FITTED:
        picks = torch.randint(len(window.steps), (len(noisy), _STEPS_FITTED), generator=seeds.generator(seed, "steps"))
    else:
        picks = torch.arange(len(window.steps)).expand(len(noisy), -1)

    def picked(one: Pass) -> dict[str, Tensor]:
        own = picks[one.rows]
        return {site: seen.flatten(2)[torch.arange(len(own))[:, None], own] for site, seen in one.read(sites).items()}

    found = gathered(map(picked, passes(model, noisy, window, sites)), len(noisy))
    rows = torch.arange(len(noisy))[:, None]
    steps = torch.tensor(window.steps)[picks]
    both = torch.cat([noisy.world.positions(noisy.observations), noisy.positions], -1)
    position, before = (
        both[rows, at].flatten(0, 1).double().to(model.device) for at in (steps, (steps - 1).clamp_min(0))
    )
    points = noisy.world.trajectories(noisy.state[rows, steps].flatten(0, 1)[:, None])
    points = points.with_quantities(**{name: values[rows, steps].flatten() for name, values in noisy.labels.items()})
    activations = {site: seen.flatten(0, 1) for site, seen in found.items()}
    return _Rows(activations, points.to(model.device), position, position - before)


def _left_over(values: Tensor, known: Tensor) -> Tensor:
    """What a linear map of `known` leaves of the values, standardised, since LEACE's tolerance is absolute."""
    values = standardised(values)
    known = standardised(known)
    left = values - regress(known, values)(known)
    return left / left.std(0).clamp_min(1e-6)


def _leace(x: Tensor, z: Tensor, rng: torch.Generator) -> LeaceEraser:
    # A little jitter keeps the whitening from magnifying directions that hold only rounding.
    jitter = 1e-4 * x.std(0).mean()
    fitter = LeaceFitter(
        x.shape[1], z.shape[1], device=x.device, dtype=x.dtype, shrinkage=False, constrain_cov_trace=False, svd_tol=1e-3
    )
    for rows, values in zip(x.split(_ROWS_AT_ONCE), z.split(_ROWS_AT_ONCE), strict=True):
        fitter.update(rows + jitter * torch.randn(rows.shape, generator=rng).to(rows), values)
    return fitter.eraser


def _erasers(rows: _Rows, site: str, quantities: tuple[str, ...], seed: int) -> dict[str, LeaceEraser]:
    concept, held = rows.concept(quantities)
    rng = seeds.generator(seed, "erasure")
    kept = usual(concept)
    x = rows.activations[site][kept].double()
    concept, position, recent = (values[kept] for values in (concept, rows.points.positions[:, 0], held))
    position = standardised(position) / math.sqrt(rows.points.world.bodies)
    waves = torch.randn(position.shape[1] + 1, len(quantities), generator=rng).to(position)
    other = (1.5 * position @ waves[1:] + 2 * waves[0]).cos()
    basis = torch.linalg.qr(torch.randn(x.shape[1], len(quantities), generator=rng)).Q.to(x)
    return {
        "concept": _leace(x, _left_over(concept, recent), rng),
        "other function": _leace(x, _left_over(other, torch.cat([recent, concept], 1)), rng),
        "random subspace": LeaceEraser(basis, basis.T, x.mean(0)),
    }


def _fit_all(
    rows: _Rows, wanted: Mapping[str, tuple[str, ...]], seed: int
) -> dict[tuple[str, str], dict[str, LeaceEraser]]:
    """By concept and site, and then by what is erased."""
    pairs = itertools.product(wanted, rows.activations)
    return {(concept, site): _erasers(rows, site, wanted[concept], seed) for concept, site in pairs}


def _joined(rows: _Rows, sites: Sequence[str], erasers: Mapping[str, LeaceEraser]) -> Tensor:
    """The sites' activations side by side in float64, each after its eraser if it has one."""
    widths = [rows.activations[site].shape[1] for site in sites]
    joined = rows.position.new_empty(len(rows.position), sum(widths))
    for site, columns in zip(sites, joined.split(widths, 1), strict=True):
        columns.copy_(rows.activations[site])
        if site not in erasers:
            continue
        for block in columns.split(_ROWS_AT_ONCE):
            block.copy_(erasers[site](block))
    return joined


def _refitted_r2(x: Tensor, rows: _Rows, quantities: tuple[str, ...], scored: Trajectories, seed: int) -> Tensor:
    """Fit on half of the scored trajectories, and score on the other half."""
    concept, held = rows.concept(quantities)
    kept = usual(concept)
    z = x.new_zeros(concept.shape).index_put([kept], _left_over(concept[kept], held[kept]))
    x, z, kept = (values.unflatten(0, (len(scored), -1)) for values in (x, z, kept))
    fit, score = sampling.split_rows(scored, (1, 1), seed)
    row, step = kept[fit].nonzero(as_tuple=True)
    row = fit.to(row.device)[row]
    decoder = regress(x[row, step], z[row, step], ridge=1e-4)
    miss = (decoder(x[score]) - z[score]) * kept[score][..., None]
    bootstrap = Bootstrap(scored[score], seed)
    return 1 - bootstrap.means(miss.square().mean((1, 2))) / bootstrap.means(z[score].square().mean((1, 2)))


def _losses(one: Pass, changes: Mapping[_Key, Edits]) -> dict[_Key | None, Tensor]:
    """The intact model's are under None."""
    losses: dict[_Key | None, Tensor] = {None: one.loss()}
    for key, change in changes.items():
        losses[key] = one.loss(change)
    return losses


def _rollout_errors_added(
    model: Model, rolled: Trajectories, changes: Mapping[_Key, Edits], seed: int
) -> dict[_Key, Tensor]:
    generated = roll_out_or_note(model, rolled)
    if generated is None:
        return {}
    intact = rollout_errors(generated, rolled)
    bootstrap = Bootstrap(rolled, seed)
    errors = {key: rollout_errors(roll_out(model, rolled, edits=change), rolled) for key, change in changes.items()}
    return {key: bootstrap.means(erased - intact) for key, erased in errors.items()}


@analysis
def erase(
    model: Model,
    trajectories: Trajectories,
    *,
    concepts: Concepts = None,
    sites: Sites = None,
    positions: Positions = "all",
    rollouts: int = 100,
    seed: int = 0,
) -> Erasure:
    """Erase each concept, such as "force", or any other quantity, and measure the noisy loss at `positions`.

    A concept is correlated with position, so only the part that is left after regressing on the last two
    positions is erased. The controls erase another nonlinear function of position, and a random subspace of the
    same rank. Erasers are fitted on half of the trajectories and scored on the rest, of which
    `rollouts` are also rolled out.
    The tenth of the rows with the concept's most unusual values is left out of the fit and of the refitted probe.

    >>> import interp_physics as ip
    >>> reader = ip.planted("reader")
    >>> result = ip.erase(reader, reader.world.sample(200), concepts="force", sites="hook_resid_post")
    >>> bool(result.row(erased="concept − other function", metric="loss_added").low > 0)
    True
    """
    window = window_at(model, trajectories, positions)
    if not isinstance(rollouts, int) or rollouts < 0:
        raise InputError(f"rollouts must be a whole number, or 0 for none, got {rollouts!r}.")
    trajectories = ready(trajectories, 40, "erasure", seed)
    wanted = concept_quantities(trajectories, concepts)
    groups = concept_sites(model, sites)
    names = sites_in(groups)
    fit, score = sampling.split_rows(trajectories, (1, 1), seed)
    noisy = trajectories.noisy(seed)
    scored = noisy[score]
    erasers = _fit_all(_sample_rows(model, noisy[fit], window, names, seed), wanted, seed)
    scoring = _sample_rows(model, scored, window, names, seed)
    bootstrap = Bootstrap(scored, seed)

    draws: dict[_Key, dict[str, Tensor]] = defaultdict(dict)
    changes = {}
    found = {}
    for (concept, quantities), (label, group) in itertools.product(wanted.items(), groups.items()):
        for site in group:
            found[concept, site] = Eraser(erasers[concept, site]["concept"], model.sites[site].token_axis)
        refitted = partial(_refitted_r2, rows=scoring, quantities=quantities, scored=scored, seed=seed)
        draws[concept, label, "nothing"]["r2"] = refitted(_joined(scoring, group, {}))
        for erased in erasers[concept, group[0]]:
            chosen = {site: erasers[concept, site][erased] for site in group}
            draws[concept, label, erased]["r2"] = refitted(_joined(scoring, group, chosen))
            changes[concept, label, erased] = {site: AtLastTokens(Eraser(chosen[site])) for site in group}

    losses = gathered((_losses(one, changes) for one in passes(model, scored, window, names)), len(scored))
    for key in changes:
        draws[key]["loss_added"] = bootstrap.means(losses[key] - losses[None])
    if rollouts:
        rolled = sampling.subsample(trajectories[score], rollouts, seed)
        for key, added in _rollout_errors_added(model, rolled, changes, seed).items():
            draws[key]["rollout_error_added"] = added
    for concept, label in itertools.product(wanted, groups):
        own = draws[concept, label, "concept"]
        other = draws[concept, label, "other function"]
        draws[concept, label, "concept − other function"] = {m: own[m] - other[m] for m in own if m != "r2"}

    table = [
        {"concept": concept, "site": label, "erased": erased, "metric": metric, **estimate(values)}
        for (concept, label, erased), metrics in draws.items()
        for metric, values in metrics.items()
    ]
    return Erasure(pd.DataFrame(table), float(bootstrap.means(losses[None])[0]), found)
