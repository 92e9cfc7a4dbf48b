"""Pairs of histories that end alike and differ in one thing."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp_physics import seeds
from interp_physics.analysis.law import observed
from interp_physics.analysis.law.histories import Histories, Subject
from interp_physics.analysis.law.moments import Moments
from interp_physics.analysis.law.observed import next_positions, positions_of
from interp_physics.analysis.law.pasts import pasts
from interp_physics.analysis.law.trial import Trial
from interp_physics.worlds.base import World

SINCE_KICK = 4
"""By then an extrapolator of a few points has left the old path."""
_SHOTS = 4
_NOTICEABLE = 1e-3
"""The share of a move by which a parameter must change a body's next step."""


@dataclass(frozen=True)
class Contrast:
    """NaN in the rows where no fair pair was found."""

    gain: Float[Tensor, "row"]
    """The difference of the two predictions, as a fraction of the true difference."""
    miss: Float[Tensor, "row"]
    """The error of the first prediction, over the true difference."""
    control: Float[Tensor, "row"]
    """The gain of a cubic extrapolator."""


def _contrast(
    subject: Subject, moments: Moments, shown: list[Histories], truths: list[Tensor], counted: Tensor
) -> Contrast:
    first, second = map(subject, shown)
    true_change = truths[1] - truths[0]
    return Contrast(
        gain=moments.along(second - first, true_change, counted),
        miss=moments.length(first - truths[0], counted) / moments.length(true_change, counted),
        control=moments.along(shown[1].cubic() - shown[0].cubic(), true_change, counted),
    )


def _aimed(world: World, state: Tensor, target: Float[Tensor, "row coordinate"]) -> Tensor:
    """The state with the velocity that brings it to `target` in one step."""
    for _ in range(_SHOTS):
        state = observed.kicked(world, state, (target - next_positions(world, state)).nan_to_num())
    return state


def velocity(subject: Subject, moments: Moments, seed: int) -> Contrast:
    """Two smooth histories that reach the same point, one faster than the other by a kick."""
    world = moments.past.world
    own = moments.past.state[:, -1]
    presents = [own, observed.kicked(world, own, moments.kicks(seed))]
    truths = [next_positions(world, present) for present in presents]
    return _contrast(subject, moments, pasts(moments, presents, slice(None)), truths, world.free_flight(own))


def varies(moments: Moments, name: str) -> bool:
    world = moments.past.world
    values = moments.past.state[:, -1, world.state_names.index(name)]
    return bool(values.max() > values.min())


def _with_another_value(world: World, state: Tensor, name: str) -> Tensor:
    """Each row gets the value that lies half of the data's distribution away, so it is both usual and far."""
    column = world.state_names.index(name)
    order = state[:, column].argsort(stable=True)
    changed = state.clone()
    changed[order, column] = state[order.roll(len(order) // 2), column]
    return changed


def _apart(moments: Moments, first: Tensor, second: Tensor) -> Float[Tensor, "row body"]:
    return moments.by_body((second - first) / moments.unit).norm(dim=-1)


def _telling(moments: Moments, matters: Bool[Tensor, "row body"], most: int) -> tuple[Tensor, Tensor]:
    """The first rows in which the parameter matters to some body, and in each the coordinates of those bodies."""
    rows = matters.any(1).nonzero()[:most, 0]
    axes = len(moments.unit) // moments.past.world.bodies
    return rows, matters[rows].repeat_interleave(axes, 1)


def _from_one_point(
    subject: Subject, moments: Moments, presents: list[Tensor], kicks: Tensor, most: int
) -> Iterator[Contrast]:
    """`parameter` in a first-order world, where the histories share their last point alone."""
    world = moments.past.world
    for kick in (torch.zeros_like(kicks), kicks):
        moved = [observed.shifted(world, present, kick) for present in presents]
        first, second = (next_positions(world, state) for state in moved)
        matters = _apart(moments, first, second) > _NOTICEABLE * moments.move
        rows, counted = _telling(moments, matters, most)
        if not len(rows):
            return
        before = pasts(moments, [present[rows] for present in presents], rows)
        shown = [past.moved(slice(-1, None), kick[rows]) for past in before]
        yield _contrast(subject, moments, shown, [first[rows], second[rows]], counted)


def parameter(subject: Subject, moments: Moments, name: str, seed: int, most: int) -> Iterator[Contrast]:
    """Two values of a parameter, and the same last two points: first on smooth paths, then after a kick.

    A body counts only if the value changes its next step, so for elasticity only one with a bounce ahead does.
    At most `most` pairs of each kind are shown to the model. A kind with no such pair is left out.
    """
    world = moments.past.world
    own = moments.past.state[:, -1]
    other = _with_another_value(world, own, name)
    kicks = moments.kicks(seeds.derive(seed, name))
    if world.law_order == 1:
        yield from _from_one_point(subject, moments, [own, other], kicks, most)
        return
    smooth = [own, _aimed(world, other, next_positions(world, own))]
    kicked = observed.kicked(world, own, kicks)
    target = next_positions(world, kicked)
    for starts in (smooth, [kicked, _aimed(world, observed.kicked(world, smooth[1], kicks), target)]):
        paths = [world.states_from(start, 2) for start in starts]
        first, second = (positions_of(world, path) for path in paths)
        gap = _apart(moments, first[:, 1], second[:, 1])
        effect = _apart(moments, first[:, 2], second[:, 2])
        matters = (effect > _NOTICEABLE * moments.move) & (gap < 0.01 * effect)
        rows, counted = _telling(moments, matters, most)
        if not len(rows):
            return
        before = pasts(moments, [present[rows] for present in smooth], rows)
        shown = [past.extended(path[rows, 1:2]) for past, path in zip(before, paths, strict=True)]
        shown[1] = shown[1].moved(slice(-1, None), (first - second)[rows, 1])
        yield _contrast(subject, moments, shown, [first[rows, 2], second[rows, 2]], counted)


def old_path(trial: Trial) -> Contrast:
    """Some steps after a kick, how far the prediction is drawn from the new path back to the old one."""
    world = trial.world
    past = trial.moments.past
    paths = [world.states_from(past.state[:, -1], SINCE_KICK + 1), trial.path(SINCE_KICK + 1)]
    old, new = (positions_of(world, path[:, -1]) for path in paths)
    shown = [past.extended(path[:, 1:-1]) for path in paths]
    followed = _contrast(trial.subject, trial.moments, shown, [old, new], trial.counted)
    return Contrast(1 - followed.gain, followed.miss, 1 - followed.control)
