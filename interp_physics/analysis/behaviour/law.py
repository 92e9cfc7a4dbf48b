"""The force law that a model's predictions imply: a pull of constant · r^exponent towards the origin."""

from dataclasses import dataclass, replace

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.core.passes import passes
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import one_step, require
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories

_EXPONENTS = torch.linspace(-6, 6, 601, dtype=torch.float64)
_NEAREST = 0.5
"""Closer in, one step bends so much that a second difference is not the force."""


@dataclass(frozen=True, eq=False, repr=False)
class ForceLaw(Result):
    """`exponent` (searched from −6 to 6), `constant`, and `explained`, the share of the implied acceleration
    that the law accounts for; where that is low, the exponent means little.

    On "true orbits" any accurate model gives −2, so only the made-up histories tell of a law.
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        rows, title = self.where(metric="exponent"), "Implied force law"
        return plotting.dots(rows, "histories", hue="predictor", ax=ax, title=title, axis="exponent of r", marks=(-2,))


def _fit(position: Tensor, acceleration: Tensor, seed: int) -> dict[str, Tensor]:
    """Least squares over a grid of exponents. Logarithms would fail wherever the pull is outward."""
    bootstrap = Bootstrap(len(position), seed)
    radius = position.norm(dim=-1, keepdim=True)
    pull, shape = -(acceleration * position).sum(-1, keepdim=True) / radius, radius**_EXPONENTS
    overlap, size = bootstrap.means(pull * shape), bootstrap.means(shape**2)
    explained, best = (overlap**2 / size).max(1, keepdim=True)
    return {
        "exponent": _EXPONENTS[best[:, 0]],
        "constant": (overlap / size).gather(1, best)[:, 0],
        "explained": explained[:, 0] / bootstrap.means(acceleration.square().sum(-1)),
    }


@analysis
def force_law(model: Model, trajectories: Trajectories, *, seed: int = 0) -> ForceLaw:
    """Fit (prediction − 2·x_t + x_{t−1}) / dt² on histories that no training orbit has, as many as are given.

    The controls are the true next positions, and the untrained model.

    >>> import interp_physics as ip
    >>> reader = ip.planted("reader")
    >>> law = ip.force_law(reader, reader.world.sample(100))
    >>> round(float(law.row(histories="new radii", predictor="model", metric="exponent").value), 1)
    -2.0
    """
    one_step(model, trajectories, "last", "The law read-out")
    require(trajectories, 20, "the law read-out")
    world, untrained, rows = trajectories.world, model.untrained(seed), []
    made_up = world.made_up_histories(len(trajectories), seed)
    if not made_up:
        raise InputError(f"The {world.name} world has no made-up histories on which to read out a law.")
    for name, histories in {"true orbits": trajectories, **made_up}.items():
        previous, present, following = histories.positions[:, -3:].cpu().double().unbind(1)
        runs = [
            [replace(one, model=which).run(last=True)[0][:, -1].cpu() for which in (model, untrained)]
            for one in passes(model, histories, one_step(model, histories, "last", "The law read-out"))
        ]
        guesses = dict(zip(["model", "untrained"], map(torch.cat, zip(*runs, strict=True)), strict=True))
        far = present.norm(dim=-1) >= _NEAREST
        for predictor, guess in {**guesses, "exact physics": following}.items() if far.any() else ():
            fitted = _fit(present[far], ((guess - 2 * present + previous) / world.dt**2)[far], seed)
            rows += [{"histories": name, "predictor": predictor, "metric": m, **estimate(d)} for m, d in fitted.items()]
    return ForceLaw(pd.DataFrame(rows))
