"""The formula that a model's predictions imply, with intervals on its constants."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from interp_physics.analysis.law.search import Fit, Search, with_constants
from interp_physics.analysis.law.stencils import FIRST_ORDER, SECOND_ORDER, Stencil, stencil
from interp_physics.analysis.law.terms import Term

_FEWEST_ROWS = 20
_BETTER = 0.1
"""How much better a later rule for a step must score to be taken. On a linear force, all rules fit alike."""


def _expression(fit: Fit) -> Expr:
    total = sympy.S.Zero
    for piece, coefficient in zip(fit.pieces, fit.coefficients, strict=True):
        constants = dict(zip(piece.term.scales, map(sympy.Float, piece.constants), strict=True))
        total += sympy.Float(coefficient) * piece.expression.xreplace(constants)
    return total


@dataclass(frozen=True)
class Formula:
    reading: Reading
    read: Stencil
    fits: Sequence[Fit]

    @property
    def score(self) -> float:
        return float(np.mean([fit.score for fit in self.fits]))

    @cached_property
    def expressions(self) -> dict[str, Expr]:
        pairs = zip(self.reading.names.coordinates, self.fits, strict=True)
        return {str(coordinate): _expression(fit) for coordinate, fit in pairs}

    @property
    def has_velocity(self) -> bool:
        velocities = self.reading.names.velocities
        return any(piece.expression.has(*velocities) for fit in self.fits for piece in fit.pieces)

    @property
    def is_uniform(self) -> bool:
        names = self.reading.names
        state = (*names.coordinates, *names.velocities, Symbol("r"))
        return not any(piece.expression.has(*state) for fit in self.fits for piece in fit.pieces)

    def field(self, positions: Tensor, velocities: Tensor) -> Tensor:
        values = self.reading.values(positions, velocities)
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
        """Each coefficient and each constant within a term, with its interval."""
        rows = []
        for coordinate, fit in zip(self.expressions, self.fits, strict=True):
            names = [("coefficient", piece) for piece in fit.pieces]
            names += [(symbol.name, piece) for piece in fit.pieces for symbol in piece.term.scales]
            for (name, piece), draws in zip(names, _draws(fit, seed).T, strict=True):
                plain = piece.expression.xreplace({symbol: Symbol(symbol.name) for symbol in piece.term.scales})
                rows.append({"metric": name, "coordinate": coordinate, "term": str(plain), **estimate(draws)})
        return rows


def _draws(fit: Fit, seed: int) -> Tensor:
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
    shifts = Bootstrap(len(weights), seed).means(torch.from_numpy(influence))
    values = [*fit.coefficients, *(value for piece in fit.pieces for value in piece.constants)]
    return torch.tensor(values, dtype=torch.float64) + shifts - shifts[0]


def _searched(reading: Reading, read: Stencil, libraries: Sequence[Sequence[Term]]) -> Formula:
    factors = terms.factors(reading.names.parameters)
    fits = [Search(reading.problem(read, index), library, factors).run() for index, library in enumerate(libraries)]
    return Formula(reading, read, fits)


def find_formula(reading: Reading, extra: Sequence[Term], regressor: Regressor | None) -> Formula | None:
    """The best formula under any rule for a step, or None if some coordinate has too few rows."""
    trial = reading.trial
    if reading.usable.sum(0).min() < _FEWEST_ROWS:
        return None
    rules = FIRST_ORDER if reading.order == 1 else SECOND_ORDER
    if trial.has_truth and trial.relative(trial.miss).nanmedian() < 0.1:
        rules = tuple(trial.misses)
    reads = [stencil(rule, trial.points, trial.world.dt) for rule in rules]
    libraries = []
    for index in range(len(reading.names.coordinates)):
        if regressor is None:
            values = reading.problem(reads[0], index).values
            libraries.append([*extra, *terms.library(reading.names, index, values, reading.centres)])
        else:
            libraries.append([*extra, *reading.proposed(regressor, index)])
    best = None
    for read in reads:
        formula = _searched(reading, read, libraries)
        if read.rule == "exact" and formula.has_velocity:
            formula = _searched(reading, stencil("exact", trial.points, trial.world.dt, formula.field), libraries)
        if best is None or formula.score < best.score - _BETTER:
            best = formula
    return best
