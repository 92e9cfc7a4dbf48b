"""The kinds of known model, each with the verdict that is right for it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from interp_physics import seeds
from interp_physics.errors import Unsupported, unknown
from interp_physics.known import lawful, lawless, trained
from interp_physics.known.lawful import OneStep
from interp_physics.known.parts import Force, Predictor
from interp_physics.models.adapters.wrap import wrap
from interp_physics.models.adapters.wrapped import Wrapped
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories


def _anywhere(world: World) -> bool:
    return True


def _orbits(world: World) -> bool:
    return "geometry" in world.concepts


def _hides_parameter(world: World) -> bool:
    sample = world.sample(8).quantities
    return any(sample[name].std() > 0 for name in world.parameters[:1])


def _hides_nothing(world: World) -> bool:
    return not _hides_parameter(world)


def _force_varies(world: World) -> bool:
    """In a uniform field, an acceleration that is carried over is the law."""
    return bool(world.accelerations(world.sample(8).state).std(1).max() > 0)


@dataclass(frozen=True)
class Kind:
    verdict: str
    """What `force_law` should say."""
    make: Callable[[World, int], nn.Module]
    """From a world and a seed to a module."""
    fits: Callable[[World], bool] = _anywhere
    """Whether the verdict is right in a world."""


def _trained(
    make: Callable[[Trajectories], Predictor], steps: int = trained.STEPS
) -> Callable[[World, int], nn.Module]:
    def build(world: World, seed: int) -> nn.Module:
        trajectories = trained.training_set(world, seed)
        with seeds.isolated(seeds.derive(seed, "known weights")):
            module = make(trajectories)
        return trained.fitted(module, trajectories, steps, seed)

    return build


def _jittered(strength: float) -> Callable[[World, int], nn.Module]:
    return lambda world, seed: OneStep(world, lawful.Jittered(Force(world, strength), world, 0.08, seed))


KINDS = {
    "true force": Kind("true law", lambda world, _: OneStep(world, Force(world)), _hides_nothing),
    "solver": Kind("true law", lambda world, _: lawful.Solver(world, Force(world)), _hides_nothing),
    "noisy true force": Kind("true law", _jittered(1.0), _hides_nothing),
    "learned force": Kind(
        "true law", _trained(lambda data: OneStep(data.world, trained.LearnedForce(data))), _hides_nothing
    ),
    "parameter reader": Kind("true law", lambda world, _: lawful.ParameterReader(world), _hides_parameter),
    "pull of r^-1.5": Kind("another law", lambda world, _: OneStep(world, lawful.Pull(-1.5)), _orbits),
    "stronger force": Kind("another law", lambda world, _: lawful.Solver(world, Force(world, 1.1)), _hides_nothing),
    "noisy weaker force": Kind("another law", _jittered(0.7)),
    "mean parameter": Kind("another law", lambda world, _: OneStep(world, Force(world)), _hides_parameter),
    "right in half of space": Kind(
        "inconclusive", lambda world, _: OneStep(world, lawful.InHalfOfSpace(Force(world))), _hides_nothing
    ),
    "last point": Kind("no law", lambda world, _: lawless.polynomial(world, 0)),
    "constant velocity": Kind("no law", lambda world, _: lawless.polynomial(world, 1)),
    "quadratic": Kind("no law", lambda world, _: lawless.polynomial(world, 2)),
    "cubic": Kind("no law", lambda world, _: lawless.polynomial(world, 3)),
    "smoother": Kind("no law", lambda world, _: lawless.Filter(world, [1 / 12] * 12)),
    # The last move, plus the bend of the step before the last: a kick never enters that bend.
    "carried acceleration": Kind("no law", lambda world, _: lawless.Filter(world, [1, 1, -1]), _force_varies),
    "copier": Kind("no law", lambda world, _: lawless.Copier(world)),
    "three-point conic": Kind("no law", lambda world, _: lawless.Conic(world, 3), _orbits),
    "long conic": Kind("no law", lambda world, _: lawless.Conic(world, world.steps), _orbits),
    "learned extrapolator": Kind("no law", _trained(trained.LearnedExtrapolator)),
    "learned from one point": Kind("no law", _trained(trained.LastPointOnly)),
    "learned force, briefly": Kind(
        "true law", _trained(lambda data: OneStep(data.world, trained.LearnedForce(data)), 400), _hides_nothing
    ),
    "added drag": Kind("another law", lambda world, _: OneStep(world, lawful.WithDrag(Force(world)))),
    "warped force": Kind("another law", lambda world, seed: OneStep(world, lawful.Warped(Force(world), seed))),
    "reversed force": Kind("another law", lambda world, _: OneStep(world, Force(world, -1.0))),
    "quintic": Kind("no law", lambda world, _: lawless.polynomial(world, 5)),
    "fitted parabola": Kind("no law", lambda world, _: lawless.parabola(world, 8)),
    "autoregression": Kind("no law", lawless.autoregression),
    "fading velocity": Kind("no law", lambda world, _: lawless.Filter(world, [0.9])),
}
HELD_OUT = tuple(KINDS)[tuple(KINDS).index("learned force, briefly") :]
"""The kinds that played no part in setting the rules of `force_law`."""


def known_model(kind: str, world: World, seed: int = 0) -> Wrapped:
    """A model of one of the `KINDS`, with each of its parts as a site. The trained kinds take about a second.

    >>> import interp_physics as ip
    >>> known_model("true force", ip.world("kepler")).probe_sites
    ['velocity', 'force']
    """
    if kind not in KINDS:
        raise unknown("kind of known model", kind, KINDS)
    world.require("motion")
    if not KINDS[kind].fits(world):
        raise Unsupported(f"A model of the kind {kind!r} has no known answer in this {world.name} world.")
    module = KINDS[kind].make(world, seed)
    return wrap(module, world, [name for name, _ in module.named_children() if name != "scales"])
