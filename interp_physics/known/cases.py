"""The benchmark's models, each with the right answers about its force."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import nn

from interp_physics import seeds
from interp_physics.analysis.law.uses import USED_BY_VERDICT
from interp_physics.errors import unknown
from interp_physics.known import lawless, placed, trained
from interp_physics.known.codes import Code, Compressed, LogAndDirection, LogPolar
from interp_physics.known.kinds import KINDS
from interp_physics.known.parts import Force, Predictor
from interp_physics.known.worlds import DampedPendulum, HardeningSpring, MagneticField, Satellite, Thrown
from interp_physics.models.adapters.wrapped import wrap
from interp_physics.models.model import Model
from interp_physics.worlds import registry
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

Half = Literal["tuning", "held-out"]
Make = Callable[[Trajectories, int], nn.Module]
"""From training trajectories and a seed to a module."""

TRAJECTORIES = 400
_TRAINING_SET, _TRAINING_STEPS = 300, 1000
_HOLDS, _CARRIES, _EITHER = "+", "!", "?"


@dataclass(frozen=True)
class KnownModel:
    """A model, trajectories to judge it on, and the right answers. A site in none of the lists is open to dispute."""

    name: str
    model: Model
    trajectories: Trajectories
    law: str
    """What `force_law` should say."""
    sites: tuple[str, ...]
    """Where the force is held, and read."""
    carriers: tuple[str, ...]
    """Where it is held, and never read."""
    others: tuple[str, ...]
    """Sites that have only positions, a hidden parameter, the prediction, or a lawless model's workings."""
    trained: bool

    @property
    def used(self) -> str:
        return USED_BY_VERDICT[self.law]


@dataclass(frozen=True)
class Case:
    name: str
    world: World
    law: str
    marked_sites: str
    """In order. "+" marks one that holds the force, "!" an unread carrier, and "?" one that is open to dispute."""
    make: Make
    context: int = 8

    @property
    def trained(self) -> bool:
        return self.name.startswith("learned")

    def build(self, seed: int) -> KnownModel:
        data = self.world.sample(_TRAINING_SET, seeds.derive(seed, "known training"))
        with seeds.isolated(seeds.derive(seed, "known weights")):
            module = self.make(data, seed)
        marks = {site.lstrip(_HOLDS + _CARRIES + _EITHER): site[0] for site in self.marked_sites.split()}
        model = wrap(module, self.world, list(marks), context=self.context)
        if not self.trained:
            # It has no weights to draw afresh, so its untrained control would be the model itself.
            model.declared -= {"re-initialisable"}
        return KnownModel(
            name=self.name,
            model=model,
            trajectories=self.world.sample(TRAJECTORIES, seeds.derive(seed, "known test")),
            law=self.law,
            sites=tuple(site for site, mark in marks.items() if mark == _HOLDS),
            carriers=tuple(site for site, mark in marks.items() if mark == _CARRIES),
            others=tuple(site for site, mark in marks.items() if mark.isalpha()),
            trained=self.trained,
        )


def _kind(name: str, world: World, sites: str, context: int = 8) -> Case:
    return Case(name, world, KINDS[name].verdict, sites, lambda data, seed: KINDS[name].make(world, seed), context)


def _true(data: Trajectories) -> nn.Module:
    return Force(data.world)


def _learned(data: Trajectories, seed: int) -> nn.Module:
    """A trained MLP that gives the force."""
    return KINDS["learned force"].make(data.world, seed).get_submodule("force")


def _end_to_end(make: Callable[[Trajectories, int], Predictor]) -> Make:
    return lambda data, seed: trained.fitted(make(data, seed), data, _TRAINING_STEPS, seed)


def _in_stream(code: Code) -> Make:
    return lambda data, seed: placed.InStream(data, _true(data), code, seed)


def _learned_in_stream(code: Code) -> Make:
    return lambda data, seed: placed.InStream(data, _learned(data, seed), code, seed)


def _learned_code(code: Code) -> Make:
    return _end_to_end(lambda data, _: placed.LearnedCode(data, code))


def _learned_routes(first: float, second: float) -> Make:
    return lambda data, seed: placed.Routes(data, _learned(data, seed), (first, second))


def _carrying_polynomial(degree: int) -> Make:
    def make(data: Trajectories, seed: int) -> nn.Module:
        return placed.Carrying(data, _true(data), lawless.polynomial(data.world, degree), degree + 1, seed)

    return make


def _carrying_learned_extrapolator(data: Trajectories, seed: int) -> nn.Module:
    reader = trained.fitted(trained.LearnedExtrapolator(data), data, _TRAINING_STEPS, seed)
    return placed.Carrying(data, _true(data), reader, 4, seed)


def _log_polar(data: Trajectories, seed: int) -> nn.Module:
    return placed.Apart(data, _true(data), LogPolar(), seed)


def _late(data: Trajectories, seed: int) -> nn.Module:
    return placed.Late(data, _true(data), seed)


def _late_after_carrier(data: Trajectories, seed: int) -> nn.Module:
    return placed.Late(data, _true(data), seed, carried=_true(data))


def _learned_late_after_carrier(data: Trajectories, seed: int) -> nn.Module:
    return placed.Late(data, _learned(data, seed), seed, carried=_true(data))


def _late_after_compression(data: Trajectories, seed: int) -> nn.Module:
    return placed.Late(data, _true(data), seed, code=Compressed())


def _folded(data: Trajectories, seed: int) -> nn.Module:
    return placed.Folded(data, _true(data), seed)


_KEPLER, _RANDOM_START, _POWER_LAW, _TWO_SUNS = (
    registry.world(name, noise=0.0) for name in ("kepler", "kepler-random-start", "power-law", "two-suns")
)
_PENDULUM, _HIDDEN_PENDULUM = DampedPendulum(), DampedPendulum(stiffness=(2.0, 6.0))
_MAGNETIC, _HIDDEN_MAGNETIC = MagneticField(), MagneticField(rate=(1.0, 2.5))
_SATELLITE, _SPRING, _THROWN = Satellite(), HardeningSpring(), Thrown()
_TRUE, _NONE = "true law", "no law"
_MLP = "velocity force.mlp.0 ?force.mlp.1 ?force.mlp.3 +force"
_STREAM, _LATE, _AFTER_CARRIER = "early +middle head", "early middle +late head", "early !middle +late head"
_learned_late = _end_to_end(lambda data, seed: placed.Late(data, trained.LearnedForce(data), seed))
_learned_folded = _end_to_end(lambda data, seed: placed.Folded(data, trained.LearnedForce(data), seed))

CASES: dict[Half, tuple[Case, ...]] = {
    "tuning": (
        _kind("learned force", _KEPLER, _MLP),
        Case("log-polar force", _KEPLER, _TRUE, "state +code head", _log_polar),
        Case("log-polar force in a stream", _KEPLER, _TRUE, _STREAM, _in_stream(LogPolar())),
        Case("learned compressed force in a stream", _KEPLER, _TRUE, _STREAM, _learned_in_stream(Compressed())),
        Case("late force", _KEPLER, _TRUE, _LATE, _late),
        Case("folded force", _KEPLER, _TRUE, "+early ?middle head", _folded),
        _kind("solver", _KEPLER, "velocity ?flight", 2),
        _kind("pull of r^-1.5", _KEPLER, "velocity +force"),
        Case("cubic with a carrier", _KEPLER, _NONE, "!middle head", _carrying_polynomial(3)),
        _kind("three-point conic", _KEPLER, "velocity conic"),
        _kind("copier", _KEPLER, "earlier_move", 60),
        _kind("learned from one point", _KEPLER, "mlp.1 mlp.3 mlp"),
        _kind("true force", _PENDULUM, "velocity +force"),
        Case("learned force in a stream", _PENDULUM, _TRUE, _STREAM, _learned_in_stream(Code())),
        Case("learned late force after a carrier", _PENDULUM, _TRUE, _AFTER_CARRIER, _learned_late_after_carrier),
        Case("learned force behind a shut gate", _PENDULUM, _NONE, "!first !second head", _learned_routes(0, 0)),
        _kind("learned extrapolator", _PENDULUM, "moves mlp.1 mlp"),
        _kind("parameter reader", _HIDDEN_PENDULUM, "velocity parameter +force", 16),
        Case("parameter in a stream", _HIDDEN_PENDULUM, _TRUE, "middle +late head", placed.Estimating, 16),
    ),
    "held-out": (
        Case(
            "learned log-and-direction force", _SATELLITE, _TRUE, "state +code head", _learned_code(LogAndDirection())
        ),
        Case("learned folded force", _SATELLITE, _TRUE, "+early ?middle head", _learned_folded),
        Case("late force after a carrier", _SATELLITE, _TRUE, _AFTER_CARRIER, _late_after_carrier),
        Case("late force after compressed positions", _SATELLITE, _TRUE, _LATE, _late_after_compression),
        _kind("warped force", _SATELLITE, "velocity +force"),
        Case("learned late force", _POWER_LAW, _TRUE, _LATE, _learned_late),
        Case("learned extrapolator with a carrier", _POWER_LAW, _NONE, "!middle head", _carrying_learned_extrapolator),
        Case("learned force beside a carrier", _POWER_LAW, _TRUE, "!first +second head", _learned_routes(0, 1)),
        Case("log-and-direction force in a stream", _TWO_SUNS, _TRUE, _STREAM, _in_stream(LogAndDirection())),
        Case(
            "split force",
            _TWO_SUNS,
            _TRUE,
            "+magnitude +direction head",
            lambda data, _: placed.Split(data, _true(data)),
        ),
        _kind("long conic", _RANDOM_START, "velocity conic", 30),
        Case("learned compressed force", _THROWN, _TRUE, "state +code head", _learned_code(Compressed())),
        Case("learned force by two routes", _THROWN, _TRUE, "+first +second head", _learned_routes(0.5, 0.5)),
        _kind("fitted parabola", _THROWN, "moves", 10),
        Case("parameter in a stream", _SPRING, _TRUE, "middle +late head", placed.Estimating, 16),
        Case("quintic with a carrier", _SPRING, _NONE, "!middle head", _carrying_polynomial(5)),
        _kind("autoregression", _SPRING, "moves"),
        _kind("parameter reader", _HIDDEN_MAGNETIC, "velocity parameter +force", 16),
        Case("linear force in a stream", _MAGNETIC, _TRUE, _STREAM, _in_stream(Code())),
    ),
}


def cases_of(half: Half) -> tuple[Case, ...]:
    if half not in CASES:
        raise unknown("half", half, CASES)
    return CASES[half]


def known_models(half: Half = "held-out", seed: int = 0) -> list[KnownModel]:
    """The models of one half of the benchmark, "tuning" or "held-out". Training them takes about ten seconds."""
    return [case.build(seed) for case in cases_of(half)]
