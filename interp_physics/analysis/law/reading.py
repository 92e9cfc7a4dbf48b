"""A trial's predictions as a problem of regression, in the world's own names."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd
import sympy
import torch
from sympy import Expr, Symbol
from torch import Tensor

from interp_physics.analysis.law.search import FLOOR, Problem
from interp_physics.analysis.law.stencils import Rule, Stencil, stencil
from interp_physics.analysis.law.terms import Array, Names, Term
from interp_physics.analysis.law.trial import Trial
from interp_physics.errors import InputError

Regressor = Callable[[pd.DataFrame, Array], Expr | str]
"""From a table of the variables and one coordinate's implied acceleration to a formula for it."""


def _hidden(trial: Trial) -> dict[Symbol, Array]:
    """The parameters that differ between rows. In a recording, they are the quantities that never change along one."""
    world = trial.world
    measured = world.measure(trial.kicked.state, torch.float64)
    if trial.has_truth:
        names = list(world.parameters)
    else:
        unseen = [name for name in measured if name not in world.columns]
        names = [name for name in unseen if (measured[name] == measured[name][:, -1:]).all()]
    values = {Symbol(name): measured[name][:, -1].numpy() for name in names}
    return {symbol: value for symbol, value in values.items() if np.nanmax(value) > np.nanmin(value)}


class Reading:
    def __init__(self, trial: Trial, order: int) -> None:
        world = trial.world
        self.trial = trial
        self.order = order
        seen = world.observe(trial.kicked.state[:, -1]).numpy()
        others = [index for index in range(world.d_observation) if index not in world.position_columns]
        inputs = {Symbol(world.columns[index]): seen[:, index] for index in others if not trial.has_truth}
        hidden = _hidden(trial)
        self.fixed = inputs | hidden
        coordinates = tuple(map(Symbol, world.position_names))
        velocities = tuple(Symbol(f"velocity_{q}") for q in coordinates if order == 2)
        angles = tuple(Symbol(world.columns[index]) for index in world.angle_columns)
        clock = None
        if world.time_column is not None:
            clock = Symbol(world.columns[world.time_column])
            self.fixed[clock] = seen[:, world.time_column]
        self.names = Names(coordinates, velocities, tuple(inputs), tuple(hidden), world.bodies, angles, clock)
        self.usable = trial.counted & (trial.prediction + trial.yardstick[:, None]).isfinite()

        implied = trial.bend if order == trial.order else trial.prediction - trial.kicked.positions[:, -1]
        usual = trial.yardstick if order == trial.order else trial.moments.move.norm(dim=-1)
        # Dividing by the model's own acceleration would favour the rows that noise has made small.
        level = (trial.moments.length(implied, trial.counted) / usual).nanmedian().clamp_min(1e-6)
        self.size = level * usual / world.dt**order
        """The length, in the moments' units, by which each row's error is divided."""

    def values(self, positions: Tensor, velocities: Tensor, times: Tensor) -> dict[Symbol, Array]:
        values = dict(zip(self.names.coordinates, positions.movedim(-1, 0).numpy(), strict=True))
        values |= zip(self.names.velocities, velocities.movedim(-1, 0).numpy(), strict=False)
        values = {Symbol("r"): positions.norm(dim=-1).numpy(), **values, **self.fixed}
        if self.names.clock is not None:
            values[self.names.clock] = values[self.names.clock] + times.numpy() * self.trial.world.dt
        return values

    def problem(self, read: Stencil, index: int, floor: float = FLOOR) -> Problem:
        rows = self.usable[:, index].numpy()
        every_row = self.values(read.positions, read.velocities, read.times)
        values = {symbol: value[..., rows] for symbol, value in every_row.items()}
        scale = (self.size * self.trial.moments.unit[index]).numpy()[rows]
        implied = read.implied[:, index] * self.trial.moments.moving[index]
        target = implied.numpy()[rows] / scale
        return Problem(values, read.weights.numpy(), target, scale, max(FLOOR, floor))

    @cached_property
    def centres(self) -> list[Array]:
        """Guesses at a centre of force: the middle of the data, points near it, and where the lines of force meet."""
        rows = self.usable.all(1)
        if not rows.any():
            return []
        positions = self.trial.kicked.positions[rows, -1].numpy()
        middle = np.median(positions, 0)
        steps = 0.3 * np.diag(positions.std(0))
        directions = torch.nn.functional.normalize(self.trial.bend[rows], dim=-1, eps=1e-300).numpy()
        across = np.eye(len(middle)) - directions[:, :, None] * directions[:, None]
        meeting = np.linalg.lstsq(across.sum(0), np.einsum("rij,rj->i", across, positions - middle))[0]
        return [middle + meeting, *(middle + steps), *(middle - steps)]

    def parsed(self, given: Expr | str, guesses: Mapping[str, float]) -> Term:
        """A user's term. Symbols go by their names, whatever was assumed of them."""
        names = self.names
        known = {str(s): s for s in (*names.coordinates, *names.velocities, *self.fixed, Symbol("r"))}
        known |= {name: Symbol(name) for name in guesses}
        try:
            expression = sympy.sympify(given, locals=known)
        except (sympy.SympifyError, TypeError) as error:
            raise InputError(f"Cannot read the term {given!r} as a formula: {error}") from error
        if not isinstance(expression, Expr):
            raise InputError(f"The term {given!r} is not a formula.")
        used = [*expression.free_symbols, *(call.func for call in expression.atoms(sympy.core.function.AppliedUndef))]
        if strange := sorted({str(symbol) for symbol in used} - set(known)):
            raise InputError(
                f"The term {given} holds {', '.join(strange)}. A formula may hold {', '.join(known)}, and any "
                "constant that `guesses` gives a first value."
            )
        expression = expression.xreplace({symbol: known[str(symbol)] for symbol in expression.free_symbols})
        own = {Symbol(name): value for name, value in guesses.items() if expression.has(Symbol(name))}
        scales = {symbol: abs(value) or 1.0 for symbol, value in own.items()}
        return Term(expression, 0.8 + 0.3 * len(own), scales, [tuple(own.values())])

    def proposed(self, regressor: Regressor, index: int) -> list[Term]:
        """The terms of the formula that a user's regressor gives. Their coefficients are then fitted afresh."""
        rule: Rule = "central" if self.order == 2 else "forward"
        problem = self.problem(stencil(rule, self.trial.points, self.trial.world.dt), index)
        table = pd.DataFrame({str(symbol): value.ravel() for symbol, value in problem.values.items()})
        formula = self.parsed(regressor(table, problem.target * problem.scale), {}).expression
        return [Term(term.as_coeff_Mul()[1]) for term in sympy.Add.make_args(formula)]
