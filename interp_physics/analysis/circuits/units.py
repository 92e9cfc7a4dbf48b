"""Attribution to single heads, neurons and dictionary features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import einops
import pandas as pd
import torch
from torch import Tensor

from interp_physics.analysis.circuits.contrast import POINTS, Contrast, check_count, contrasts, stream_end
from interp_physics.analysis.circuits.ranking import EXACT, ByToken, Linearised, Ranking, checked, estimated
from interp_physics.analysis.core.passes import require_gradients
from interp_physics.analysis.core.result import analysis
from interp_physics.analysis.core.single_units import unit_mask, unit_sites
from interp_physics.analysis.core.window import Sites
from interp_physics.analysis.intervene.pairs import Donors, Pairs, pair_up
from interp_physics.models.model import Edits, Model
from interp_physics.models.sites import SiteSpec
from interp_physics.worlds.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class UnitAttribution(Ranking):
    """A row for each `unit` of each `site`: a head, a neuron or a feature."""

    @staticmethod
    def labels(rows: pd.DataFrame) -> pd.Series:
        return rows.site + ", no. " + rows.unit.astype(str)


def patching_units(run: Contrast, site: str, units: Sequence[int]) -> Edits:
    mask = unit_mask(run.one.model.sites[site], run.own[site], units)
    return {site: lambda seen: seen.lerp(run.theirs[site], mask)}


def _by_unit(spec: SiteSpec, values: Tensor) -> ByToken:
    return einops.reduce(values.movedim(spec.unit_axis, 2), "b token unit ... -> b token unit", "sum")


def rank_units(pairs: Pairs, sites: list[str], through: str | None, points: int) -> pd.DataFrame:
    specs = pairs.model.sites
    counts: dict[str, int] = {}

    def products(gradients: Mapping[str, Tensor], changes: Mapping[str, Tensor]) -> list[ByToken]:
        return [_by_unit(specs[site], gradients[site] * changes[site]) for site in sites]

    def linearised(run: Contrast) -> Linearised:
        counts.update({site: run.own[site].shape[specs[site].unit_axis] for site in sites})
        nudges = {site: torch.zeros_like(run.own[site], requires_grad=True) for site in sites}
        edits = {site: partial(torch.add, other=nudge) for site, nudge in nudges.items()}
        return Linearised(nudges, edits, {site: run.change(site) for site in sites}, products)

    columns = estimated(pairs, contrasts(pairs, sites, through), linearised, points)
    units = [(site, unit) for site in sites for unit in range(counts[site])]
    return pd.DataFrame(units, columns=["site", "unit"]).assign(**columns)


@analysis
def attribute_units(
    model: Model,
    trajectories: Trajectories,
    *,
    donors: Donors = None,
    read_at: int | None = None,
    sites: Sites = None,
    points: int = POINTS,
    exact: int = EXACT,
    seed: int = 0,
) -> UnitAttribution:
    """Estimate how much of the gap to the donor's prediction goes through each head, neuron or feature.

    By default the `sites` are every layer's heads and neurons, and any dictionary's features. A unit's change, at all
    steps, is multiplied by its mean gradient over so many `points` between the two runs. The `exact` strongest are also
    patched, one at a time. Donors are as in `patch`.

    >>> import interp_physics as ip
    >>> result = ip.attribute_units(ip.load("baseline"), ip.world("kepler").sample(8), points=1, exact=4)
    >>> len(result.table), result.agreement > 0.9
    (258, True)
    """
    pairs = pair_up(model, trajectories, donors, read_at, "all", seed)
    check_count("points", points, 1)
    check_count("exact", exact, 0)
    names = unit_sites(model, sites)
    require_gradients(model, names, "Attribution to units")
    through = stream_end(model)
    table = rank_units(pairs, names, through, points)

    def alone(run: Contrast, row: int) -> Edits:
        return patching_units(run, table.site[row], [table.unit[row]])

    return UnitAttribution(checked(table, exact, pairs, contrasts(pairs, names, through), alone))
