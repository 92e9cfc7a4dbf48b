"""A site's units: its heads if it has any, and else its neurons or features."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from torch import Tensor

from interp_physics.analysis.core.window import Sites, refuse_scores
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.model import Model
from interp_physics.models.sites import NEURONS, SiteSpec

Units = Literal["each"] | int | Sequence[int | Sequence[int]]
"""Every unit in turn, or some by their indices. Those of an inner list go together."""


def unit_sites(model: Model, sites: Sites) -> list[str]:
    """By default: every layer's heads and neurons, and any dictionary's features."""
    if sites is None:
        sites = [
            name for name, spec in model.sites.items() if spec.label == NEURONS or spec.role in ("heads", "features")
        ]
        if not sites:
            raise Unsupported("This model shows no heads or MLP neurons. Name the `sites` whose units you want.")
    names = model.site_names(sites)
    refuse_scores(model, names)
    return names


def checked_units(given: Any, site: str, count: int) -> list[int]:
    indices: list[Any] = np.ravel(np.array(given, dtype=object)).tolist()
    if not indices or not all(isinstance(index, int | np.integer) and 0 <= index < count for index in indices):
        raise InputError(f"{site} has units 0 to {count - 1}, got {given!r}.")
    return [int(index) for index in indices]


def unit_groups(units: Units, site: str, count: int) -> dict[int | str, list[int]]:
    """The units that go together, by the label that a table gives them: 3, or "3+5"."""
    if isinstance(units, str) and units == "each":
        units = range(count)
    listed: Any = [units] if np.isscalar(units) else list(units)  # type: ignore[arg-type]
    groups: dict[int | str, list[int]] = {}
    for given in listed or [[]]:
        group = checked_units(given, site, count)
        groups[group[0] if len(group) == 1 else "+".join(map(str, group))] = group
    return groups


def unit_mask(spec: SiteSpec, seen: Tensor, units: Sequence[int]) -> Tensor:
    """1 at these units and 0 at the others, shaped to multiply the site's activation."""
    mask = seen.new_zeros(seen.shape[spec.unit_axis])
    mask[list(units)] = 1
    return mask.view(-1, *[1] * (seen.ndim - 1 - spec.unit_axis))
