"""The formula that a model's predictions imply, with intervals on its constants."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy
import torch
from sympy import Expr, Symbol
from torch import Tensor

from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.law import terms
from interp_physics.analysis.law.reading import Reading, Regressor
from interp_physics.analysis.law.search import Fit, Search, refined, with_constants
from interp_physics.analysis.law.stencils import FIRST_ORDER, SECOND_ORDER, Rule, Stencil, stencil
from interp_physics.analysis.law.terms import Term

_FEWEST_ROWS = 20
_ROUGH = 0.1
"""A first formula that leaves more than this share is too poor to give the path for a second."""
_NEARLY_TRUE = 0.05
_BETTER = 0.1
"""How much better a later rule for a step must score to be taken. On a linear force, all rules fit alike."""


def _with_round_exponents(fit: Fit) -> Fit:
    """An exponent next to a multiple of ½ becomes it, if the fit is as good. Where r is far from 1, the slightest
    error in an exponent would otherwise be a large one in its coefficient."""
    for index in range(len(fit.pieces)):
        piece = fit.pieces[index]
        constants = dict(zip(piece.term.scales, piece.constants, strict=True))
        exponent = constants.pop(terms.EXPONENT, None)
        if exponent is None or abs(exponent - round(2 * exponent) / 2) > 0.04:
            continue
        expression = piece.term.expression.xreplace({terms.EXPONENT: sympy.Rational(round(2 * exponent), 2)})
        term = Term(expression, piece.term.cost, {symbol: piece.term.scales[symbol] for symbol in constants})
        pieces = list(fit.pieces)
        pieces[index] = replace(piece, term=term, constants=tuple(constants.values()))
        rounded = refined(fit.problem, pieces, fit.trust)
        if rounded.loss(fit.problem.floor) < fit.loss(fit.problem.floor) + 0.2:
            fit = rounded
    return fit


def _expression(fit: Fit) -> Expr:
    total = sympy.S.Zero
    for piece, coefficient in zip(fit.pieces, fit.coefficients, strict=True):
        constants = dict(zip(piece.term.scales, map(sympy.Float, piece.constants), strict=True))
        total += sympy.Float(coefficient) * piece.expression.xreplace(constants)
    # x·(z − 26) + 2·x is plainer multiplied out, and (z − 26)³ is not.
    expanded = sympy.Add(*(sympy.expand_mul(term, deep=False) for term in sympy.Add.make_args(total)))
    return expanded if len(sympy.Add.make_args(expanded)) <= len(sympy.Add.make_args(total)) else total


@dataclass(frozen=True)
class Formula:
    reading: Reading
    read: Stencil
    fits: Sequence[Fit]

    @property
    def score(self) -> float:
        return float(np.mean([fit.score for fit in self.fits]))

    @cached_property
    def _rounded(self) -> list[Fit]:
        return [_with_round_exponents(fit) for fit in self.fits]

    @cached_property
    def expressions(self) -> dict[str, Expr]:
        pairs = zip(self.reading.names.coordinates, self._rounded, strict=True)
        return {str(coordinate): _expression(fit) for coordinate, fit in pairs}

    @property
    def is_uniform(self) -> bool:
        names = self.reading.names
        state = (*names.coordinates, *names.velocities, Symbol("r"))
        if names.clock is not None:
            state += (names.clock,)
        return not any(piece.expression.has(*state) for fit in self.fits for piece in fit.pieces)

    def field(self, positions: Tensor, velocities: Tensor, times: Tensor) -> Tensor:
        values = self.reading.values(positions, velocities, times)
        total = np.zeros(positions.shape)
        for index, fit in enumerate(self.fits):
            for piece, coefficient in zip(fit.pieces, fit.coefficients, strict=True):
                total[..., index] += coefficient * piece.at(values)
        return torch.from_numpy(total)

    @cached_property
    def residual(self) -> Tensor:
        """What the formula leaves of each row's implied acceleration."""
        return self.read.implied - self.read.mean(self.field)

    @cached_property
    def unexplained(self) -> Tensor:
        """That, as a share of the implied acceleration."""
        trial = self.reading.trial
        return trial.moments.length(self.residual, trial.counted) / self.reading.size

    def constants(self, seed: int) -> list[dict[str, Any]]:
        """Each coefficient and each constant within a term, with its interval. An exponent that the formula has
        rounded is given as it was fitted."""
        rows = []
        fits = zip(self.expressions, self.fits, self._rounded, self.reading.usable.T, strict=True)
        for coordinate, fit, rounded, usable in fits:
            count = len(fit.pieces)
            if not count:
                continue
            names = [("coefficient", piece) for piece in rounded.pieces]
            for piece, shown in zip(fit.pieces, rounded.pieces, strict=True):
                names += [(symbol.name, shown) for symbol in piece.term.scales]
            bootstrap = self.reading.trial.moments.bootstrap(usable.nonzero()[:, 0], seed)
            every_draw = [*_draws(rounded, bootstrap).T[:count], *_draws(fit, bootstrap).T[count:]]
            for (name, piece), draws in zip(names, every_draw, strict=True):
                plain = piece.expression.xreplace({symbol: Symbol(symbol.name) for symbol in piece.term.scales})
                rows.append({"metric": name, "coordinate": coordinate, "term": str(plain), **estimate(draws)})
        return rows


def _draws(fit: Fit, bootstrap: Bootstrap) -> Tensor:
    """The constants under resampling, to first order: each row's influence on them, averaged over a resample."""
    problem = fit.problem
    scales = np.array([scale for piece in fit.pieces for scale in piece.term.scales.values()])
    columns = problem.columns(fit.pieces)
    slopes = []
    for offsets, scale in zip(1e-6 * np.eye(len(scales)), scales, strict=True):
        change = problem.columns(with_constants(fit.pieces, offsets)) - columns
        slopes.append(change @ fit.coefficients / (1e-6 * scale))
    jacobian = np.column_stack([columns, *slopes])
    sizes = np.abs(jacobian).max(0, initial=1e-300)
    jacobian = jacobian / sizes
    # Cauchy's loss has the slope trust² · residual, and the curvature trust² · (2·trust² − 1).
    weights = fit.trust**2
    curvature = jacobian.T @ (jacobian * (weights * (2 * weights - 1))[:, None]) / len(weights)
    influence = (jacobian * (weights * fit.residual)[:, None]) @ np.linalg.pinv(curvature, rcond=1e-14) / sizes
    shifts = bootstrap.means(torch.from_numpy(influence))
    values = [*fit.coefficients, *(value for piece in fit.pieces for value in piece.constants)]
    return torch.tensor(values, dtype=torch.float64) + shifts - shifts[0]


def _searched(reading: Reading, read: Stencil, libraries: Sequence[Sequence[Term]], floor: float = 0) -> Formula:
    factors = terms.factors(reading.names.parameters)
    problems = [reading.problem(read, index, floor) for index in range(len(libraries))]
    return Formula(reading, read, [Search(*pair, factors).run() for pair in zip(problems, libraries, strict=True)])


def _under(rule: Rule, reading: Reading, libraries: Sequence[Sequence[Term]]) -> Formula:
    """Under an exact rule, a first formula gives the path along which a second is fitted."""
    trial = reading.trial
    read = stencil(rule, trial.points, trial.world.dt)
    if rule not in (SECOND_ORDER[0], FIRST_ORDER[0]):
        return _searched(reading, read, libraries)
    first = _searched(reading, read, libraries, trial.unresolved(with_field=False))
    if not first.unexplained.nanmedian() < _ROUGH:
        return first
    read = stencil(rule, trial.points, trial.world.dt, first.field)
    return _searched(reading, read, libraries, trial.unresolved(with_field=True))


def _rules(reading: Reading) -> Sequence[Rule]:
    """A model near the true law shows its rule for a step by which one brings it nearest."""
    trial = reading.trial
    if not trial.has_truth or not trial.relative(trial.miss).nanmedian() < _NEARLY_TRUE:
        return SECOND_ORDER if reading.order == 2 else FIRST_ORDER
    errors = {rule: trial.relative(miss).nanmedian() for rule, miss in trial.misses.items()}
    return [rule for rule, error in errors.items() if error <= 3 * min(errors.values())]


def find_formula(reading: Reading, extra: Sequence[Term], regressor: Regressor | None) -> Formula | None:
    """The best formula under any rule for a step, or None if some coordinate has too few rows."""
    trial = reading.trial
    if reading.usable.sum(0).min() < _FEWEST_ROWS:
        return None
    at_last_point = stencil("central", trial.points, trial.world.dt)
    libraries = []
    for index in range(len(reading.names.coordinates)):
        if regressor is None:
            values = reading.problem(at_last_point, index).values
            libraries.append([*extra, *terms.library(reading.names, index, values, reading.centres, trial.world.dt)])
        else:
            libraries.append([*extra, *reading.proposed(regressor, index)])
    best, *others = (_under(rule, reading, libraries) for rule in _rules(reading))
    for formula in others:
        if formula.score < best.score - _BETTER:
            best = formula
    return best
