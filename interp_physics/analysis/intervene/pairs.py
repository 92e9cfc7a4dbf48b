"""What every kind of patching shares: runs paired with donors, and the effect of a patch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.passes import Pass, passes
from interp_physics.analysis.core.statistics import Bootstrap
from interp_physics.analysis.core.window import Positions, Window, check_subjects, is_all, one_step, require, window_at
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.twins import Twins, twins

Donors = str | Twins | Trajectories | None
"""A kind of twin, twins made beforehand, or any trajectories of the same shape. None is the world's first kind of
twin, a kick; or, in a world without twins, another of the trajectories."""

_READ_AFTER = 3
"""Steps after twins part."""


@dataclass(frozen=True)
class Pairs:
    model: Model
    original: Trajectories
    donor: Trajectories
    window: Window
    """It ends at the step whose prediction is read."""
    steps: tuple[int, ...]
    """The steps to patch."""
    bootstrap: Bootstrap

    @property
    def positions(self) -> list[int]:
        return [step - self.window.start for step in self.steps]

    def spans(self, one: Pass, site: str) -> list[range]:
        """The tokens of each step to patch."""
        return [one.spans(site).of_step[position] for position in self.positions]

    def passes(self, sites: Sequence[str]) -> Iterator[tuple[Pass, Pass]]:
        runs = (passes(self.model, side, self.window, sites) for side in (self.original, self.donor))
        return zip(*runs, strict=True)


def pair_up(
    model: Model, trajectories: Trajectories, donors: Donors, read_at: int | None, positions: Positions, seed: int
) -> Pairs:
    check_subjects(model, trajectories)
    require(trajectories, 4, "patching")
    if donors is None or isinstance(donors, str):
        trajectories = sampling.shuffled(trajectories, seed)
    if donors is None:
        kinds = trajectories.world.twin_kinds
        donors = next(iter(kinds)) if kinds else trajectories[torch.arange(len(trajectories)).roll(-1)]
    if isinstance(donors, str):
        donors = twins(trajectories, donors, seed=seed)
    donor = donors.twin if isinstance(donors, Twins) else donors
    if not isinstance(donor, Trajectories):
        raise InputError(f"Donors must be a kind of twin, twins or trajectories, got {type(donor).__name__}.")
    if donor.observations.shape != trajectories.observations.shape:
        shapes = [tuple(side.observations.shape) for side in (donor, trajectories)]
        raise InputError(f"The donors have shape {shapes[0]}, and must have the trajectories' shape, {shapes[1]}.")
    if isinstance(donors, Twins):
        trajectories = donors.original
        if read_at is None:
            read_at = min(donors.step + _READ_AFTER, trajectories.steps - 2)
    window = one_step(model, trajectories, -1 if read_at is None else read_at, "`read_at`")
    steps = tuple(range(window.start, window.stop))
    if not is_all(positions):
        steps = window_at(model, trajectories[:, : window.stop + 1], positions).steps
    if steps[0] < window.start:
        raise InputError(f"Step {steps[0]} is outside the window of steps {window.start} to {window.stop - 1}.")
    order = sampling.random_order(trajectories, seed)
    original = trajectories[order]
    return Pairs(model, original, donor[order], window, steps, Bootstrap(original, seed))


def shuffled(change: Tensor) -> Tensor:
    """The control for a patch: the change that belongs to another trajectory."""
    return change.roll(1, 0)


def effects(
    along: Float[Tensor, "trajectory patch"], gaps: Float[Tensor, "trajectory coordinate"], bootstrap: Bootstrap
) -> Float[Tensor, "draw patch"]:
    """The share of the gap between the two runs' predictions that each patch closes.

    `along` is each patch's change in the prediction, dotted with the gap. Runs with no gap give NaN.
    """
    size = bootstrap.means(gaps.square().sum(-1, keepdim=True))
    return torch.where(size > 0, bootstrap.means(along) / size, torch.nan)
