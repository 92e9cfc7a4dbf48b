"""A dictionary beside the site's own neurons, its principal components and random directions."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from operator import add

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.circuits.contrast import POINTS, contrasts, halves
from interp_physics.analysis.circuits.ranking import patched
from interp_physics.analysis.circuits.units import patching_units, rank_units
from interp_physics.analysis.core.linear import Moments, standardised
from interp_physics.analysis.core.passes import passes, require_gradients
from interp_physics.analysis.core.result import Result, analysis, note
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Window, require, window_at
from interp_physics.analysis.intervene.concepts import Concepts, concept_quantities
from interp_physics.analysis.intervene.pairs import Donors, Pairs, pair_up
from interp_physics.errors import Unsupported
from interp_physics.models.dictionary import Dictionary
from interp_physics.models.featured import with_features
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.landmarks import unseen
from interp_physics.worlds.trajectories import Trajectories

PATCHED = (1, 4, 16)
"""How many units are patched together."""
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class Bases(Result):
    """Each `basis` by each `measure`, for which 1 is the best. `unit` is the unit that was chosen, where one is."""

    dead: float
    """The share of the dictionary's features that never fired on the scored trajectories."""

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.table.assign(measure=self.table.measure.map(plotting.words))
        title = "A dictionary beside other directions"
        return plotting.dots(rows, "measure", hue="basis", ax=ax, title=title, axis="share (1 is all)", marks=(0, 1))


class _Sample:
    """One site's activations and some standardised quantities, a pass at a time, as [trajectory, step, ...]."""

    def __init__(self, model: Model, trajectories: Trajectories, window: Window, site: str, names: list[str]) -> None:
        self.passes = partial(passes, model, trajectories, window, [site])
        self.site = site
        self.names = names
        values = trajectories[:, list(window.steps)].stack(names)
        self.values = standardised(values.flatten(0, 1)).view(values.shape)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for one in self.passes():
            seen = one.read([self.site])[self.site].flatten(2).double()
            yield seen, self.values[one.rows].to(seen)


def _other_bases(choosing: _Sample, seed: int) -> dict[str, Dictionary]:
    moments = reduce(add, (Moments.of(seen.flatten(0, 1), values.flatten(0, 1)) for seen, values in choosing))
    drawn = torch.randn(moments.xx.shape, generator=seeds.generator(seed, "random directions")).to(moments.xx)
    axes = {
        "neurons": torch.eye(len(drawn)).to(drawn),
        "principal components": torch.linalg.eigh(moments.xx).eigenvectors.T.flip(0),
        "random directions": torch.linalg.qr(drawn).Q,
    }
    return {name: Dictionary.of_axes(choosing.site, moments.x_mean, rows) for name, rows in axes.items()}


def _best_units(bases: dict[str, Dictionary], choosing: _Sample) -> dict[str, Tensor]:
    """In each basis, the unit that is most correlated with each quantity."""
    means: dict[str, Tensor] = defaultdict(lambda: torch.tensor(0.0))
    for seen, values in choosing:
        for name, basis in bases.items():
            units = basis.like(seen).encode(seen).flatten(0, 1)
            sums = [units.sum(0, keepdim=True), units.square().sum(0, keepdim=True), values.flatten(0, 1).T @ units]
            means[name] = means[name] + torch.cat(sums) / choosing.values.shape[:2].numel()
    best = {}
    for name, found in means.items():
        variance = found[1] - found[0] ** 2
        covariances = found[2:]
        best[name] = torch.where(variance > _ROUNDING * variance.max(), covariances**2 / variance, 0).argmax(1)
    return best


def _strongest(units: Tensor, count: int) -> Tensor:
    indices = units.abs().topk(min(count, units.shape[-1])).indices
    return torch.zeros_like(units).scatter(-1, indices, units.gather(-1, indices))


def _read_off(
    bases: dict[str, Dictionary], best: dict[str, Tensor], scoring: _Sample, active: int, bootstrap: Bootstrap
) -> tuple[list[dict], float]:
    """The rows of what each basis rebuilds and of what its best units stand for, and the share of dead features."""
    misses = defaultdict(list)
    moments = defaultdict(list)
    spreads = []
    fired = []
    for seen, values in scoring:
        spreads.append((seen - bases["neurons"].centre).square().mean((1, 2)))
        for name, stored in bases.items():
            basis = stored.like(seen)
            units = basis.encode(seen)
            misses[name].append((basis.decode(_strongest(units, active)) - seen).square().mean((1, 2)))
            chosen = units[..., best[name]]
            moments[name].append(torch.stack([chosen, values, chosen**2, values**2, chosen * values], -1).mean(1))
            if name == "dictionary":
                fired.append(units.flatten(0, 1).any(0))

    rows = []
    for name in bases:
        kept = 1 - bootstrap.means(torch.cat(misses[name])) / bootstrap.means(torch.cat(spreads))
        rows.append({"basis": name, "measure": f"variance kept by {active} units a token", **estimate(kept)})
        unit, value, unit_square, value_square, product = bootstrap.means(torch.cat(moments[name])).unbind(-1)
        r2 = (product - unit * value) ** 2 / ((unit_square - unit**2) * (value_square - value**2))
        for quantity, index, draws in zip(scoring.names, best[name].tolist(), r2.nan_to_num(0, 0, 0).T, strict=True):
            rows.append({"basis": name, "measure": f"R² of {quantity} from 1 unit", **estimate(draws), "unit": index})
    return rows, 1 - float(torch.stack(fired).any(0).double().mean())


def _patched(name: str, basis: Dictionary, choosing: Pairs, scoring: Pairs) -> list[dict]:
    model = with_features(choosing.model, basis)
    choosing, scoring = (replace(pairs, model=model) for pairs in (choosing, scoring))
    site = basis.features
    ranked = rank_units(choosing, [site], basis.site, POINTS).nlargest(max(PATCHED), "effect").unit.tolist()
    runs = contrasts(scoring, [site], basis.site)
    draws = patched(scoring, runs, PATCHED, lambda run, count: patching_units(run, site, ranked[:count]))
    rows = [
        {"basis": name, "measure": f"effect of patching the top {count}", **estimate(found)}
        for count, found in zip(PATCHED, draws.T, strict=True)
    ]
    rows[0]["unit"] = ranked[0]
    return rows


@analysis
def compare_features(
    model: Model,
    trajectories: Trajectories,
    *,
    dictionary: Dictionary,
    concepts: Concepts = None,
    positions: Positions = "all",
    donors: Donors = None,
    read_at: int | None = None,
    seed: int = 0,
) -> Bases:
    """Set a dictionary's features beside the neurons, the principal components and random directions of its site.

    Each basis is asked how much of the site's variance a few units a token keep; how well its best single unit stands
    for each quantity of the `concepts`; and what share of the effect of patching the whole site its top 1, 4 and 16
    units have. Units are chosen on half of the trajectories and scored on the other. Donors are as in `patch`.
    """
    window = window_at(model, trajectories, positions)
    require(trajectories, 16, "comparing features")
    with_features(model, dictionary)  # refuses one that does not fit, before any work
    fitted_on = dictionary.fitted_on
    if fitted_on.numel() and len(unseen(trajectories, fitted_on, trajectories.steps)) < len(trajectories):
        note("The dictionary was fitted on some of these trajectories, which flatters it.")
    pairs = pair_up(model, trajectories, donors, read_at, "all", seed)
    world = trajectories.world
    if concepts is None and not world.concepts:
        concepts = world.position_names
    names = list(dict.fromkeys(chain(*concept_quantities(trajectories, concepts).values())))
    parts = sampling.split(trajectories, (1, 1), seed)
    choosing, scoring = (_Sample(model, part, window, dictionary.site, names) for part in parts)
    bases = {"dictionary": dictionary, **_other_bases(choosing, seed)}
    best = _best_units(bases, choosing)
    rows, dead = _read_off(bases, best, scoring, dictionary.active or len(dictionary), Bootstrap(parts[1], seed))
    try:
        require_gradients(model, [dictionary.site], "Ranking units")
        rows += [row for name, basis in bases.items() for row in _patched(name, basis, *halves(pairs, seed))]
    except Unsupported as reason:
        note(f"Patching is left out. {reason}")
    table = pd.DataFrame(rows, columns=["basis", "measure", "value", "low", "high", "unit"])
    return Bases(table.astype({"unit": "Int64"}), dead)
