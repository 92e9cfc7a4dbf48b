"""`force_law` on hand-built models in first-order, driven and turning worlds that did not shape its rules."""

from collections import Counter

import sympy
import torch
from torch import nn

import interp_physics as ip
from interp_physics.known.parts import delayed


class VanDerPol(ip.Flow):
    coordinates = ("x", "y")

    def start(self, draw):
        return {"x": draw(-2, 2), "y": draw(-2, 2)}

    def velocity(self, q):
        return [q["y"], 1.5 * (1 - q["x"] ** 2) * q["y"] - q["x"]]


class HaresAndLynx(ip.Flow):
    coordinates = ("hares", "lynx")

    def start(self, draw):
        return {"hares": draw(2e4, 6e4), "lynx": draw(10, 40)}

    def velocity(self, q):
        return [q["hares"] * (1.1 - 0.04 * q["lynx"]), q["lynx"] * (2e-5 * q["hares"] - 0.8)]


class DrivenCapacitor(ip.Flow):
    coordinates = ("charge",)
    driven = True
    dt: float = 1e-4

    def start(self, draw):
        return {"charge": draw(-1e-6, 1e-6), "time": draw(0, 3e-3)}

    def velocity(self, q):
        return [1e-3 * (2100 * q["time"]).sin() - 500 * q["charge"]]


class TwoPhases(ip.Flow):
    coordinates = angles = ("first", "second")

    def start(self, draw):
        return {"first": draw(-3, 3), "second": draw(-3, 3)}

    def velocity(self, q):
        pull = (q["second"] - q["first"]).sin()
        return [3 + 0.8 * pull, 1 - 0.8 * pull]


class Duffing(ip.System):
    coordinates = ("x",)
    driven = True

    def start(self, draw):
        return {"x": draw(-1, 1), "velocity_x": draw(-1, 1)}

    def acceleration(self, q):
        return [q["x"] - q["x"] ** 3 - 0.3 * q["velocity_x"] + 0.5 * (1.2 * q["time"]).cos()]


class DrivenPendulum(ip.System):
    coordinates = angles = ("theta",)
    driven = True

    def start(self, draw):
        return {"theta": draw(-3, 3), "velocity_theta": draw(-2, 2), "time": draw(0, 9)}

    def acceleration(self, q):
        return [-q["theta"].sin() - 0.5 * q["velocity_theta"] + 1.2 * (2 / 3 * q["time"]).cos()]


class Rule(nn.Module):
    """Predicts by a function of the positions, of the law's share of a step, and of what it is added to."""

    def __init__(self, world, rule):
        super().__init__()
        self.world = world
        self.rule = rule
        self.weight = nn.Parameter(torch.ones(()))
        self.site = nn.Identity()

    def forward(self, seen):
        world = self.world
        x = world.positions(self.site(seen))
        time = seen[..., x.shape[-1] :]
        if world.law_order == 1:
            return self.rule(x, world.dt * world.law_at(torch.cat([x, time], -1)), x)
        move = x - delayed(x)
        return self.rule(x, world.dt**2 * world.law_at(torch.cat([x, move / world.dt, time], -1)), x + move)


def carried(order):
    """It adds the last difference that was complete before the kick."""
    if order == 1:
        return lambda x, law, coasting: coasting + delayed(x) - delayed(x, 2)
    return lambda x, law, coasting: coasting + delayed(x) - 2 * delayed(x, 2) + delayed(x, 3)


def rules(world):
    middle = world.positions(torch.tensor(world.units().centre))
    return [
        ("true law", lambda x, law, coasting: coasting + law),
        ("another law", lambda x, law, coasting: coasting + 1.3 * law),
        ("another law", lambda x, law, coasting: coasting - law),
        ("no law", lambda x, law, coasting: x),
        ("no law", lambda x, law, coasting: 0.01 * x + middle),
        ("no law", lambda x, law, coasting: 2 * x - delayed(x)),
        ("no law", lambda x, law, coasting: 4 * x - 6 * delayed(x) + 4 * delayed(x, 2) - delayed(x, 3)),
        ("no law", carried(world.law_order)),
    ]


def verdicts_in_own_worlds():
    for kind in (VanDerPol, HaresAndLynx, DrivenCapacitor, TwoPhases, Duffing, DrivenPendulum):
        world = kind(steps=50)
        data = world.sample(100, seed=1)
        laws = [(ip.force_law(ip.wrap(Rule(world, rule), world, ["site"]), data), true) for true, rule in rules(world)]
        outcomes = Counter(
            "right" if law.verdict == true else "inconclusive" if law.verdict == "inconclusive" else "wrong"
            for law, true in laws
        )
        formula = ", ".join(str(sympy.nfloat(part, 3)) for part in laws[0][0].formula.values())
        counts = {outcome: str(outcomes[outcome]) for outcome in ("right", "inconclusive", "wrong")}
        yield {"world": world.name, **counts, "formula of the true law": formula}


JOBS = [verdicts_in_own_worlds]
