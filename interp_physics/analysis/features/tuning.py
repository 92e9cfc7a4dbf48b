"""What one neuron or feature responds to: its mean over the plane of positions, or against any quantity."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import memory, plotting
from interp_physics.analysis.circuits.contrast import check_count
from interp_physics.analysis.core.names import listed
from interp_physics.analysis.core.passes import passes
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.single_units import checked_units
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import Positions, Window, ready, window_at
from interp_physics.analysis.features.fitting import one_site
from interp_physics.analysis.intervene.concepts import quantities_of
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.plotting.planes import plane
from interp_physics.plotting.words import literal
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

_MOST_BINS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Result):
    """A unit's mean `activation` in each bin that has tokens. `across`, and in a plane `up`, place the bin."""

    site: str
    unit: int
    against: tuple[str, ...]
    explained: float
    """The share of the unit's variance that the bins explain, with their means taken from other trajectories."""

    def plot(self, ax: Axes | None = None) -> Axes:
        site = self.site_words.get(self.site, self.site)
        title = f"{site}, no. {self.unit} (R² {self.explained:.2f})"
        labels = [literal(plotting.words(name)) for name in self.against]
        if len(labels) == 2:
            return plane(self.table, "across", "up", "activation", labels, ax=ax, title=title)
        return plotting.lines(self.table, "across", "activation", ax=ax, title=title, xlabel=labels[0])


def _quantities(trajectories: Trajectories, against: str | Sequence[str] | None) -> tuple[list[str], Tensor]:
    world = trajectories.world
    if against is None:
        names = world.position_names[:2]
        return names, world.positions(world.observe(trajectories.state))[..., :2].cpu().double()
    names = []
    for name in listed(against):
        is_single = name in trajectories[:1].quantities
        names += [name] if is_single else quantities_of(trajectories, name)
    if len(names) not in (1, 2):
        raise InputError(f"A unit is drawn against one quantity or two, got {len(names)}: {', '.join(names)}.")
    return names, trajectories.stack(names).cpu()


def _binned(values: Float[Tensor, "token axis"], bins: int) -> tuple[Int[Tensor, "token"], Float[Tensor, "bin axis"]]:
    """Each token's bin, and where the bins lie. One quantity gets bins of equal count, and a plane an even grid."""
    ordered = values.sort(0).values
    if values.shape[1] == 1:
        edges = ordered[torch.arange(1, bins) * len(values) // bins, 0]
        index = torch.bucketize(values[:, 0].contiguous(), edges, right=True)
        counts = index.bincount(minlength=bins)
        middles = (counts.cumsum(0) - (counts + 1) // 2).clamp_max(len(values) - 1)
        return index, ordered[middles]
    # The outer bins also take the few tokens beyond them, which would otherwise set the scale.
    beyond = len(values) // 200
    low = ordered[beyond]
    high = ordered[-1 - beyond]
    cells = ((values - low) / (high - low) * bins).nan_to_num().floor().clamp(0, bins - 1).long()
    grid = torch.cartesian_prod(torch.arange(bins), torch.arange(bins))
    return cells[:, 0] * bins + cells[:, 1], low + (grid + 0.5) / bins * (high - low)


def _activations(model: Model, trajectories: Trajectories, window: Window, site: str, unit: int) -> Tensor:
    if len(model.sites[site].axes.split()) > 3:
        raise InputError(f"A unit of {site} is more than one number. Choose a site of neurons or features.")
    parts = []
    for one in passes(model, trajectories, window, [site]):
        seen = one.read([site])[site]
        checked_units(unit, site, seen.shape[-1])
        parts.append(seen[..., unit].to("cpu", torch.float64, copy=True))
    return torch.cat(parts)


@analysis
def tuning(
    model: Model,
    trajectories: Trajectories,
    *,
    site: str,
    unit: int,
    against: str | Sequence[str] | None = None,
    positions: Positions = "all",
    bins: int = 20,
    seed: int = 0,
) -> Tuning:
    """The mean of one neuron or feature, in so many `bins` along each of one or two quantities.

    By default they are the first two coordinates, which gives a map of the plane.

    >>> import interp_physics as ip
    >>> orbits = ip.world("kepler").sample(40)
    >>> ip.tuning(ip.load("baseline"), orbits, site="hook_embed", unit=0).explained > 0.95
    True
    """
    window = window_at(model, trajectories, positions)
    trajectories = ready(trajectories, 8, "a tuning curve", seed)
    check_count("unit", unit, 0)
    check_count("bins", bins, 2)
    if bins > _MOST_BINS:
        raise InputError(f"`bins` may be at most {_MOST_BINS}, got {bins}.")
    names, values = _quantities(trajectories[:, list(window.steps)], against)
    memory.require(48 * len(trajectories) * bins ** len(names), "Binning these trajectories")
    if not values.isfinite().all():
        raise InputError(f"There is NaN or ∞ in {' or '.join(names)}.")
    seen = _activations(model, trajectories, window, one_site(model, site), unit)
    index, places = _binned(values.flatten(0, 1), bins)
    index = index.view(seen.shape)
    sums = seen.new_zeros(len(seen), len(places)).scatter_add_(1, index, seen)
    counts = torch.zeros_like(sums).scatter_add_(1, index, torch.ones_like(seen))

    fitting, scoring = sampling.split_rows(trajectories, (1, 1), seed)
    expected = (sums[fitting].sum(0) / counts[fitting].sum(0))[index[scoring]]
    reached = ~expected.isnan()
    explained = 1 - (expected - seen[scoring])[reached].square().mean() / seen[scoring][reached].var(correction=0)
    bootstrap = Bootstrap(trajectories, seed)
    table = pd.DataFrame(places.numpy(), columns=["across", "up"][: len(names)])
    table = table.assign(**estimate(bootstrap.means(sums) / bootstrap.means(counts), "activation"))
    table["tokens"] = counts.sum(0).long().tolist()
    return Tuning(table[table.tokens > 0].reset_index(drop=True), site, unit, tuple(names), float(explained))
