"""The benchmark's models: those on which the bars were set, and those that played no part in that."""

from typing import Literal

from interp_physics.errors import unknown
from interp_physics.known import builders as make
from interp_physics.known import worlds
from interp_physics.known.cases import Case, KnownModel
from interp_physics.known.codes import Compressed, LogAndDirection, LogPolar, Rectified, SignedRoot
from interp_physics.known.kinds import KINDS
from interp_physics.known.placed import Estimating
from interp_physics.worlds import registry
from interp_physics.worlds.base import World

Part = Literal["tuning", "held-out"]

_KEPLER, _RANDOM_START, _POWER_LAW, _TWO_SUNS, _UNIFORM_FIELD, _THREE_BODIES, _SPRING = (
    registry.world(name, noise=0.0)
    for name in ("kepler", "kepler-random-start", "power-law", "two-suns", "uniform-field", "three-bodies", "spring")
)
_PENDULUM = worlds.DampedPendulum()
_HIDDEN_PENDULUM = worlds.DampedPendulum(stiffness=(2.0, 6.0))
_SATELLITE = worlds.Satellite()
_HARDENING = worlds.HardeningSpring()
_THROWN = worlds.Thrown()
_GALAXY = worlds.HenonHeiles()
_CANTILEVER = worlds.Cantilever()
_SINKING = worlds.Sinking()
_FIXED_HARDENING = worlds.HardeningSpring(stiffness=(0.004, 0.004))

_TRUE = "true law"
_OTHER = "another law"
_NONE = "no law"
_MLP = "velocity force.mlp.0 ?force.mlp.1 ?force.mlp.3 +force"
_ONE_STEP = "velocity +force"
_APART = "state +code head"
_STREAM = "early +middle head"
_LATE = "early middle +late head"
_AFTER_CARRIER = "early !middle +late head"
_FOLDED = "+early ?middle head"
_CARRIED = "!middle head"
_SPLIT = "+magnitude +direction head"
_READER = "velocity parameter +force"
_ESTIMATING = "estimate middle +late head"


def _kind(name: str, world: World, sites: str, context: int = 8) -> Case:
    return Case(name, world, KINDS[name].verdict, sites, lambda data, seed: KINDS[name].make(world, seed), context)


_TUNING = (
    _kind("learned force", _KEPLER, _MLP),
    Case("log-polar force", _KEPLER, _TRUE, _APART, make.apart(LogPolar())),
    Case("log-polar force in a stream", _KEPLER, _TRUE, _STREAM, make.in_stream(LogPolar())),
    Case("learned asinh force in a stream", _KEPLER, _TRUE, _STREAM, make.in_stream(Compressed(), make.learned)),
    Case("late force", _KEPLER, _TRUE, _LATE, make.late()),
    Case("folded force", _KEPLER, _TRUE, _FOLDED, make.folded()),
    _kind("solver", _KEPLER, "velocity ?flight", 2),
    _kind("pull of r^-1.5", _KEPLER, _ONE_STEP),
    Case("cubic with a carrier", _KEPLER, _NONE, _CARRIED, make.carrying_polynomial(3)),
    _kind("three-point conic", _KEPLER, "velocity conic"),
    _kind("copier", _KEPLER, "earlier_move", 60),
    _kind("learned from one point", _KEPLER, "mlp.1 mlp.3 mlp"),
    _kind("long conic", _RANDOM_START, "velocity conic", 30),
    _kind("true force", _PENDULUM, _ONE_STEP),
    Case("learned force in a stream", _PENDULUM, _TRUE, _STREAM, make.in_stream(force=make.learned)),
    Case("learned force after a carrier", _PENDULUM, _TRUE, _AFTER_CARRIER, make.late(make.learned, make.true)),
    Case("learned force behind a shut gate", _PENDULUM, _NONE, "!first !second head", make.routes(0, 0)),
    _kind("learned extrapolator", _PENDULUM, "moves mlp.1 mlp"),
    _kind("parameter reader", _HIDDEN_PENDULUM, _READER, 16),
    Case("parameter in a stream", _HIDDEN_PENDULUM, _TRUE, _ESTIMATING, Estimating, 16),
    Case("learned log-and-direction force", _SATELLITE, _TRUE, _APART, make.learned_code(LogAndDirection())),
    Case("learned folded force", _SATELLITE, _TRUE, _FOLDED, make.learned_folded),
    Case("late force after a carrier", _SATELLITE, _TRUE, _AFTER_CARRIER, make.late(carried=make.true)),
    Case("late force after asinh positions", _SATELLITE, _TRUE, _LATE, make.late(positions=Compressed())),
    _kind("warped force", _SATELLITE, _ONE_STEP),
    Case("learned late force", _POWER_LAW, _TRUE, _LATE, make.learned_late),
    Case("learned carrier", _POWER_LAW, _NONE, _CARRIED, make.carrying(make.learned_extrapolator, 4)),
    Case("learned force beside a carrier", _POWER_LAW, _TRUE, "!first +second head", make.routes(0, 1)),
    Case("log-and-direction force in a stream", _TWO_SUNS, _TRUE, _STREAM, make.in_stream(LogAndDirection())),
    Case("split force", _TWO_SUNS, _TRUE, _SPLIT, make.split()),
    Case("learned asinh force", _THROWN, _TRUE, _APART, make.learned_code(Compressed())),
    Case("learned force by two routes", _THROWN, _TRUE, "+first +second head", make.routes(0.5, 0.5)),
    _kind("fitted parabola", _THROWN, "moves", 10),
    Case("parameter in a stream", _HARDENING, _TRUE, _ESTIMATING, Estimating, 16),
    Case("quintic with a carrier", _HARDENING, _NONE, _CARRIED, make.carrying_polynomial(5)),
    _kind("autoregression", _HARDENING, "moves"),
    _kind("parameter reader", worlds.MagneticField(rate=(1.0, 2.5)), _READER, 16),
    _kind("parameter reader", _CANTILEVER, _READER, 16),
    Case("parameter in a stream", _CANTILEVER, _TRUE, _ESTIMATING, Estimating, 16),
    Case("linear force in a stream", worlds.MagneticField(), _TRUE, _STREAM, make.in_stream()),
)

_HELD_OUT = (
    _kind("learned force", _GALAXY, _MLP),
    Case("learned log-polar force", _GALAXY, _TRUE, _APART, make.apart(LogPolar(), make.learned)),
    Case("log-polar force in a stream", _GALAXY, _TRUE, _STREAM, make.in_stream(LogPolar())),
    Case("learned folded force", _GALAXY, _TRUE, _FOLDED, make.learned_folded),
    Case("cubic with a carrier", _GALAXY, _NONE, _CARRIED, make.carrying_polynomial(3)),
    Case("reversed force, late", _GALAXY, _OTHER, _LATE, make.late(make.force_of("reversed force"))),
    Case("learned split force", _UNIFORM_FIELD, _TRUE, _SPLIT, make.split(make.learned)),
    Case("rectified force in a stream", _UNIFORM_FIELD, _TRUE, _STREAM, make.in_stream(Rectified())),
    Case(
        "late force after a log-polar carrier",
        _SATELLITE,
        _TRUE,
        _AFTER_CARRIER,
        make.late(carried=make.coded(LogPolar())),
    ),
    Case("learned force by unequal routes", _SATELLITE, _TRUE, "+first +second head", make.routes(0.3, 0.7)),
    Case("learned force on a quadratic", _SATELLITE, _NONE, _CARRIED, make.carrying_polynomial(2, make.learned)),
    Case("pull of r^-1.5, folded", _RANDOM_START, _OTHER, _FOLDED, make.folded(make.force_of("pull of r^-1.5"))),
    _kind("three-point conic", _RANDOM_START, "velocity conic"),
    _kind("copier", _FIXED_HARDENING, "earlier_move", 45),
    Case("learned signed-root force", _FIXED_HARDENING, _TRUE, _APART, make.apart(SignedRoot(), make.learned)),
    Case("learned force after a carrier", _FIXED_HARDENING, _TRUE, _AFTER_CARRIER, make.late(make.learned, make.true)),
    Case("late force after signed-root positions", _THROWN, _TRUE, _LATE, make.late(positions=SignedRoot())),
    Case("learned carrier", _THROWN, _NONE, _CARRIED, make.carrying(make.learned_extrapolator, 4)),
    Case("asinh force in a stream", _THREE_BODIES, _TRUE, _STREAM, make.in_stream(Compressed())),
    Case("force behind a shut gate", _THREE_BODIES, _NONE, "!first !second head", make.routes(0, 0, make.true)),
    _kind("parameter reader", _SINKING, _READER, 16),
    Case("parameter in a stream", _SINKING, _TRUE, _ESTIMATING, Estimating, 16),
    _kind("learned extrapolator", _CANTILEVER, "moves mlp.1 mlp"),
    Case("linear force in a stream", _SPRING, _TRUE, _STREAM, make.in_stream()),
)
CASES: dict[Part, tuple[Case, ...]] = {"tuning": _TUNING, "held-out": _HELD_OUT}


def cases_of(part: Part) -> tuple[Case, ...]:
    if part not in CASES:
        raise unknown("part", part, CASES)
    return CASES[part]


def known_models(part: Part = "held-out", seed: int = 0) -> list[KnownModel]:
    """The models of one part of the benchmark, "tuning" or "held-out". Making them takes about 20 seconds."""
    return [case.build(seed) for case in cases_of(part)]
