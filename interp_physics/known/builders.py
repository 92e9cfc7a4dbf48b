"""Ways to make the benchmark's modules. Each gives a function of training trajectories and a seed."""

from collections.abc import Callable

from torch import Tensor, nn

from interp_physics.known import lawless, placed, trained
from interp_physics.known.cases import Make
from interp_physics.known.codes import Code
from interp_physics.known.kinds import KINDS
from interp_physics.known.parts import Force, Predictor
from interp_physics.worlds.trajectories import Trajectories

_PLAIN = Code()


def true(data: Trajectories, seed: int) -> nn.Module:
    return Force(data.world)


def force_of(kind: str) -> Make:
    """The force inside one of the `KINDS`."""
    return lambda data, seed: KINDS[kind].make(data.world, seed).get_submodule("force")


learned = force_of("learned force")


class _Coded(nn.Module):
    def __init__(self, force: nn.Module, code: Code) -> None:
        super().__init__()
        self.force = force
        self.code = code

    def forward(self, positions: Tensor, velocities: Tensor) -> Tensor:
        return self.code.encode(self.force(positions, velocities))


def coded(code: Code) -> Make:
    """The true force in a code of its own width, for a carrier."""
    return lambda data, seed: _Coded(Force(data.world), code)


def end_to_end(make: Callable[[Trajectories, int], Predictor]) -> Make:
    return lambda data, seed: trained.fitted(make(data, seed), data, trained.STEPS, seed)


def apart(code: Code, force: Make = true) -> Make:
    return lambda data, seed: placed.Apart(data, force(data, seed), code, seed)


def in_stream(code: Code = _PLAIN, force: Make = true) -> Make:
    return lambda data, seed: placed.InStream(data, force(data, seed), code, seed)


def late(force: Make = true, carried: Make | None = None, positions: Code = _PLAIN) -> Make:
    def make(data: Trajectories, seed: int) -> nn.Module:
        unread = None if carried is None else carried(data, seed)
        return placed.Late(data, force(data, seed), seed, unread, positions)

    return make


def folded(force: Make = true) -> Make:
    return lambda data, seed: placed.Folded(data, force(data, seed), seed)


def split(force: Make = true) -> Make:
    return lambda data, seed: placed.Split(data, force(data, seed))


def routes(first: float, second: float, force: Make = learned) -> Make:
    return lambda data, seed: placed.Routes(data, force(data, seed), (first, second))


def carrying(reader: Make, points: int, force: Make = true) -> Make:
    return lambda data, seed: placed.Carrying(data, force(data, seed), reader(data, seed), points, seed)


def carrying_polynomial(degree: int, force: Make = true) -> Make:
    return carrying(lambda data, seed: lawless.polynomial(data.world, degree), degree + 1, force)


def learned_code(code: Code) -> Make:
    return end_to_end(lambda data, seed: placed.LearnedCode(data, code))


learned_extrapolator = end_to_end(lambda data, seed: trained.LearnedExtrapolator(data))
learned_late = end_to_end(lambda data, seed: placed.Late(data, trained.LearnedForce(data), seed))
learned_folded = end_to_end(lambda data, seed: placed.Folded(data, trained.LearnedForce(data), seed))
