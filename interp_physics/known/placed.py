"""Models that keep the force in a known place, or carry it where nothing reads it."""

import torch
from torch import Tensor, nn

from interp_physics.known.codes import Code, LogAndDirection, Stream
from interp_physics.known.lawful import ParameterEstimate
from interp_physics.known.parts import Force, Predictor, delayed
from interp_physics.known.trained import Scales, network
from interp_physics.worlds.trajectories import Trajectories


class Staged(Predictor):
    """Works on points in units of their spread, and on bends in units of a typical one. `head` is the prediction."""

    def __init__(self, data: Trajectories, force: nn.Module) -> None:
        super().__init__(data.world)
        self.scales = Scales(data)
        self.size = len(self.scales.spread)
        self.force = force
        self.head = nn.Identity()

    def bend(self, now: Tensor, before: Tensor, *parameter: Tensor, by: nn.Module | None = None) -> Tensor:
        scales = self.scales
        velocity = (now - before) * scales.spread / self.world.dt
        force = (by or self.force)(scales.centre + now * scales.spread, velocity, *parameter)
        return force * self.world.dt**2 / scales.bend

    def stepped(self, now: Tensor, before: Tensor, bend: Tensor) -> Tensor:
        return 2 * now - before + bend * self.scales.bend / self.scales.spread

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        raise NotImplementedError

    def move(self, positions: Tensor) -> Tensor:
        now = (positions - self.scales.centre) / self.scales.spread
        return (self.head(self.following(now, delayed(now))) - now) * self.scales.spread


class Apart(Staged):
    """`state` feeds only the force, and `code` holds only the force."""

    def __init__(self, data: Trajectories, force: nn.Module, code: Code, seed: int) -> None:
        super().__init__(data, force)
        self.coding = code
        self.state = Stream([self.size] * 2, seed, "state")
        self.code = nn.Identity()

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        code = self.code(self.coding.encode(self.bend(*self.state.carry(now, before))))
        return self.stepped(now, before, self.coding.decode(code))


class LearnedCode(Staged):
    """An MLP of the state that can be right only by giving the force in this code."""

    def __init__(self, data: Trajectories, code: Code) -> None:
        super().__init__(data, nn.Identity())
        self.coding = code
        self.state = nn.Identity()
        self.code = network(2 * self.size, code.width(self.size))

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        move = (now - before) * self.scales.spread / self.scales.move
        code = self.code(self.state(torch.cat([2 * now, move / 4], -1)))
        return self.stepped(now, before, self.coding.decode(code))


class Split(Staged):
    """One site has the force's `magnitude`, and another its `direction`."""

    def __init__(self, data: Trajectories, force: nn.Module) -> None:
        super().__init__(data, force)
        self.magnitude = nn.Identity()
        self.direction = nn.Identity()

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        coding = LogAndDirection()
        code = coding.encode(self.bend(now, before))
        parts = [self.magnitude(code[..., :1]), self.direction(code[..., 1:])]
        return self.stepped(now, before, coding.decode(torch.cat(parts, -1)))


class Routes(Staged):
    """The force reaches the prediction by a `first` and a `second` route, each with its share. A share may be 0."""

    def __init__(self, data: Trajectories, force: nn.Module, shares: tuple[float, float]) -> None:
        super().__init__(data, force)
        self.shares = shares
        self.first = nn.Identity()
        self.second = nn.Identity()

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        bend = self.bend(now, before)
        return self.stepped(now, before, self.shares[0] * self.first(bend) + self.shares[1] * self.second(bend))


class InStream(Staged):
    """`early` has the last two points, and `middle` has the force's code beside them."""

    def __init__(self, data: Trajectories, force: nn.Module, code: Code, seed: int) -> None:
        super().__init__(data, force)
        self.coding = code
        self.early = Stream([self.size] * 2, seed, "early")
        self.middle = Stream([self.size, self.size, code.width(self.size)], seed, "middle")

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        now, before = self.early.carry(now, before)
        now, before, code = self.middle.carry(now, before, self.coding.encode(self.bend(now, before)))
        return self.stepped(now, before, self.coding.decode(code))


class Late(Staged):
    """Only `late` has the force. `early` has the points in `code`, and `middle` may carry a force that is dropped."""

    def __init__(
        self,
        data: Trajectories,
        force: nn.Module,
        seed: int,
        carried: nn.Module | None = None,
        code: Code | None = None,
    ) -> None:
        super().__init__(data, force)
        self.carried = carried
        self.coding = code or Code()
        self.early = Stream([self.size] * 2, seed, "early")
        self.middle = Stream([self.size] * 3, seed, "middle")
        self.late = Stream([self.size] * 3, seed, "late")

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        now, before = map(self.coding.decode, self.early.carry(*map(self.coding.encode, (now, before))))
        unread = torch.zeros_like(now) if self.carried is None else self.bend(now, before, by=self.carried)
        now, before, _ = self.middle.carry(now, before, unread)
        return self.stepped(*self.late.carry(now, before, self.bend(now, before)))


class Folded(Staged):
    """`early` has the force, and `middle` has only the position and the velocity that the force has changed."""

    def __init__(self, data: Trajectories, force: nn.Module, seed: int) -> None:
        super().__init__(data, force)
        self.early = Stream([self.size] * 3, seed, "early")
        self.middle = Stream([self.size] * 2, seed, "middle")

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        now, before, bend = self.early.carry(now, before, self.bend(now, before))
        now, move = self.middle.carry(now, self.stepped(now, before, bend) - now)
        return now + move


class Estimating(Staged):
    """`middle` has the hidden parameter, read from the history, and `late` has the force that it gives."""

    def __init__(self, data: Trajectories, seed: int) -> None:
        super().__init__(data, Force(data.world))
        self.usual = float(data.stack(data.world.parameters[:1]).mean())
        self.estimate = ParameterEstimate(data.world)
        self.middle = Stream([self.size, self.size, 1], seed, "middle")
        self.late = Stream([self.size] * 3, seed, "late")

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        estimate = self.estimate(self.scales.centre + now * self.scales.spread) / self.usual
        now, before, estimate = self.middle.carry(now, before, estimate)
        return self.stepped(*self.late.carry(now, before, self.bend(now, before, self.usual * estimate[..., 0])))


class Carrying(Staged):
    """`middle` has the last `points` points and the force. A lawless model reads the points, and nothing the force."""

    def __init__(self, data: Trajectories, force: nn.Module, reader: nn.Module, points: int, seed: int) -> None:
        super().__init__(data, force)
        self.reader = reader
        self.points = points
        self.middle = Stream([self.size] * (points + 1), seed, "middle")

    def following(self, now: Tensor, before: Tensor) -> Tensor:
        points = [delayed(now, back) for back in range(self.points)]
        *points, _ = self.middle.carry(*points, self.bend(now, before))
        histories = torch.stack(points[::-1], 2).flatten(0, 1) * self.scales.spread
        return self.reader(histories)[:, -1].view_as(now) / self.scales.spread
