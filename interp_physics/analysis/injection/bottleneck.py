"""What the output bottleneck's acceleration holds: the force, or a correction for noise.

The best acceleration is F + c, where c = (ε_{t−1} − 2·ε_t) / dt² takes the noise ε out of 2·x_t − x_{t−1}.
"""

from dataclasses import dataclass, replace

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.core.controls import with_control
from interp_physics.analysis.core.passes import read_all
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate, fraction_along
from interp_physics.analysis.core.window import Positions, Window, one_step, ready
from interp_physics.analysis.intervene.concepts import usual
from interp_physics.errors import Unsupported
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories

_BUMP = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class BottleneckContent(Result):
    """For the `part` "force" and the part "noise correction": its `slope` in the acceleration (1 is all of
    it), its `share` of the acceleration's mean square, and the `loss_added` by taking it out. `cancelled` is
    the share of a small bump in the last position that the acceleration takes back out of the prediction."""

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.where(metric="share")
        axis = "share of the acceleration's mean square"
        return plotting.dots(rows, "part", hue="condition", ax=ax, title="The bottleneck", axis=axis, marks=(0, 1))


def _acceleration(model: Model, trajectories: Trajectories, window: Window) -> Tensor:
    """In the world's units."""
    (site,) = model.sites_of("acceleration")
    seen = read_all(model, trajectories, window, [site])[site][:, 0].cpu().double()
    return seen * seen.new_tensor(model.sites[site].unit)


@analysis
def bottleneck_content(
    model: Model, trajectories: Trajectories, *, positions: Positions = "last", seed: int = 0
) -> BottleneckContent:
    """Split the acceleration at one step of noisy inputs. The control is the untrained model.

    The tenth of the trajectories with the largest force is left out.

    >>> import interp_physics as ip
    >>> content = ip.bottleneck_content(ip.load("bottleneck"), ip.world("kepler").sample(100))
    >>> bool(content.row(condition="trained", part="noise correction", metric="share").value > 0.5)
    True
    """
    window = one_step(model, trajectories, positions, "The bottleneck's content")
    trajectories = ready(trajectories, 20, "the bottleneck's content", seed)
    if not model.sites_of("acceleration"):
        raise Unsupported("This model has no output bottleneck.")
    world = trajectories.world
    step = window.steps[0]
    trajectories = trajectories.to("cpu")
    world.require("accelerations")
    force = world.accelerations(trajectories.state[:, step].double())
    kept = usual(force)
    force = force[kept]
    noisy = trajectories[kept].noisy(seed)
    seen = world.positions(noisy.observations).double()
    bootstrap = Bootstrap(noisy, seed)
    before = max(step - 1, window.start)
    squared_step = world.dt**2
    noise_before, noise_now = (seen - noisy.positions)[:, [before, step]].unbind(1)
    parts = {"force": force, "noise correction": (noise_before - 2 * noise_now) / squared_step}
    parts = {name: part for name, part in parts.items() if part.any()}
    straight_miss = 2 * seen[:, step] - seen[:, before] - noisy.positions[:, step + 1]
    spread = world.positions(torch.tensor(world.units().spread))
    bump = (_BUMP * spread * torch.randn(seen[:, step].shape, generator=seeds.generator(seed, "bump"))).double()
    moved = seen.select_scatter(seen[:, step] + bump, 1, step)
    bumped = replace(noisy, observations=world.with_positions(noisy.observations, moved.to(noisy.observations)))

    draws = {}
    for condition, which in with_control(model, seed).items():
        acceleration = _acceleration(which, noisy, window)
        miss = straight_miss + acceleration * squared_step
        # Force and noise are independent, so each slope needs no joint regression.
        for name, part in parts.items():
            overlap = bootstrap.means((acceleration * part).mean(1))
            size = bootstrap.means(part.square().mean(1))
            without = miss - overlap[0] / size[0] * part * squared_step
            draws[condition, name, "slope"] = overlap / size
            draws[condition, name, "share"] = overlap**2 / size / bootstrap.means(acceleration.square().mean(1))
            draws[condition, name, "loss_added"] = bootstrap.means((without**2 - miss**2).mean(1))
        change = (_acceleration(which, bumped, window) - acceleration) * squared_step
        draws[condition, "noise correction", "cancelled"] = bootstrap.medians(fraction_along(change, -2 * bump))
    rows = [{"condition": c, "part": part, "metric": m, **estimate(d)} for (c, part, m), d in draws.items()]
    return BottleneckContent(pd.DataFrame(rows))
