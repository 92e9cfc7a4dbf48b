"""A sparse, robust fit of one coordinate's acceleration by a sum of terms, whose own constants are fitted too."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.optimize
from sklearn.linear_model import orthogonal_mp
from sympy import Expr

from interp_physics.analysis.law.terms import Array, Term, Values, evaluate

MOST_TERMS = 6
FLOOR = 0.004
"""A relative error that is too small for any term to be added on its account."""
_PRICE = 0.2
"""A term of cost 1 must cut the logarithm of the typical error by this much, and by more in a small sample."""
_PLAINER = 0.008
"""A relative error that is worth putting up with, for a plainer term in another's place."""
_TRIED = 3
_NEGLIGIBLE = 1e-5


@dataclass(frozen=True)
class Piece:
    """A term with values for its own constants, times a factor in the parameters."""

    term: Term
    factor: Term
    constants: tuple[float, ...]

    @property
    def expression(self) -> Expr:
        return self.term.expression * self.factor.expression

    def at(self, values: Values) -> Array:
        constants = dict(zip(self.term.scales, self.constants, strict=True))
        return evaluate(self.term.expression, {**values, **constants}) * evaluate(self.factor.expression, values)


@dataclass(frozen=True)
class Problem:
    """Fit `target` · `scale` by the `weights`' mean of a formula over the points of a stencil."""

    values: Values
    """Each [point, row], or [row]."""
    weights: Array
    target: Array
    scale: Array
    """What each row is divided by, so that errors are relative."""
    floor: float = FLOOR

    def column(self, piece: Piece) -> Array:
        """Zero, and so never chosen, if the piece is undefined anywhere."""
        shape = (len(self.weights), len(self.target))
        with np.errstate(all="ignore"):
            column = self.weights @ np.broadcast_to(piece.at(self.values), shape) / self.scale
        return column if np.isfinite(column).all() else np.zeros_like(column)

    def columns(self, pieces: Sequence[Piece]) -> Array:
        return np.array([self.column(piece) for piece in pieces]).reshape(len(pieces), len(self.target)).T


def _normalised(columns: Array) -> tuple[Array, Array]:
    sizes = np.abs(columns).max(0, initial=0)
    sizes[sizes < 1e-250] = np.inf
    return columns / sizes, sizes


def least_squares(columns: Array, target: Array, trust: Array) -> Array:
    scaled, sizes = _normalised(columns * trust[:, None])
    return np.linalg.lstsq(scaled, target * trust, rcond=1e-12)[0] / sizes


def with_constants(pieces: Sequence[Piece], offsets: Array) -> list[Piece]:
    """The pieces with their own constants moved by `offsets` times their scales."""
    remaining = iter(offsets)
    moved = []
    for piece in pieces:
        pairs = zip(piece.constants, piece.term.scales.values(), strict=True)
        moved.append(replace(piece, constants=tuple(value + scale * next(remaining) for value, scale in pairs)))
    return moved


@dataclass(frozen=True, eq=False)
class Fit:
    problem: Problem
    pieces: Sequence[Piece]
    coefficients: Array
    residual: Array
    cancellation: float
    """How many times more the pieces vary than their sum does."""

    @cached_property
    def trust(self) -> Array:
        """Roots of Cauchy's weights, which keep the rows that the formula does not cover from bending it."""
        reach = 3 * max(float(np.median(np.abs(self.residual))), _NEGLIGIBLE)
        return 1 / np.hypot(1, self.residual / reach)

    def loss(self, floor: float) -> float:
        """The logarithm of the typical error."""
        return float(np.log(np.hypot(self.residual, floor)).mean())

    @cached_property
    def score(self) -> float:
        """Errors below the floor count a little, to choose between formulas that are alike in cost. Large
        pieces that nearly cancel can imitate anything, and are charged for it."""
        cost = sum(piece.term.cost + piece.factor.cost for piece in self.pieces)
        cost += 2 * np.log(max(1, self.cancellation / 3))
        price = _PRICE + 8 / len(self.residual)
        return self.loss(self.problem.floor) + 0.05 * self.loss(_NEGLIGIBLE) + price * cost


def _linear(problem: Problem, pieces: Sequence[Piece], trust: Array) -> Fit:
    columns = problem.columns(pieces)
    coefficients = least_squares(columns, problem.target, trust)
    parts = columns * coefficients
    absolute = parts * problem.scale[:, None]
    variation = np.abs((absolute - np.median(absolute, 0)) / problem.scale[:, None]).mean(0).sum()
    cancellation = variation / max(np.abs(problem.target).mean(), _NEGLIGIBLE)
    return Fit(problem, pieces, coefficients, problem.target - parts.sum(1), cancellation)


def refined(problem: Problem, pieces: Sequence[Piece], trust: Array, rounds: int = 2) -> Fit:
    """Levenberg and Marquardt's method moves the pieces' own constants, and the coefficients follow by projection."""
    count = sum(len(piece.constants) for piece in pieces)
    for _ in range(rounds):
        if count:

            def residual(offsets: Array, pieces: Sequence[Piece] = pieces, trust: Array = trust) -> Array:
                columns = problem.columns(with_constants(pieces, offsets - 1))
                return (problem.target - columns @ least_squares(columns, problem.target, trust)) * trust

            # The offsets start at 1, since the method's first step and its differences go by their size.
            found = scipy.optimize.leastsq(
                residual, np.ones(count), full_output=True, ftol=1e-3, maxfev=8 * (count + 1), factor=0.5, epsfcn=1e-12
            )
            pieces = with_constants(pieces, found[0] - 1)
        fit = _linear(problem, pieces, trust)
        trust = fit.trust
    return fit


class Search:
    """Orthogonal matching pursuit proposes terms; then they are added and exchanged one at a time."""

    def __init__(self, problem: Problem, terms: Sequence[Term], factors: Sequence[Term]) -> None:
        self.problem = problem
        plain = [Piece(term, factors[0], tuple(start)) for term in terms for start in term.starts]
        columns = _normalised(problem.columns(plain))[0]
        blocks = []
        for factor in factors:
            multiple = np.broadcast_to(evaluate(factor.expression, problem.values), problem.target.shape)
            blocks.append(columns * np.where(np.isfinite(multiple).all(), multiple, 0)[:, None])
        self.candidates = [replace(piece, factor=factor) for factor in factors for piece in plain]
        self.dictionary = _normalised(np.hstack(blocks))[0]
        self.costs = np.array([piece.term.cost + piece.factor.cost for piece in self.candidates])

    def _unexplained(self, pieces: Sequence[Piece], trust: Array) -> tuple[Array, Array]:
        """The candidates, at unit length, and the target, each without what the pieces explain of it."""
        basis = np.linalg.qr(_normalised(self.problem.columns(pieces) * trust[:, None])[0])[0]
        both = np.column_stack([self.dictionary, self.problem.target]) * trust[:, None]
        both -= basis @ (basis.T @ both)
        lengths = np.linalg.norm(both[:, :-1], axis=0)
        return both[:, :-1] / np.where(lengths > 1e-11, lengths, np.inf), both[:, -1]

    def _best_addition(self, pieces: Sequence[Piece], trust: Array, problem: Problem) -> Fit:
        """Terms with constants of their own are ranked apart, since they gain from being refined."""
        candidates, target = self._unexplained(pieces, trust)
        left = np.maximum(target @ target - (target @ candidates) ** 2, 0) / len(target)
        ranking = np.argsort(np.log(left + _NEGLIGIBLE**2) / 2 + _PRICE * self.costs, kind="stable")
        fixed: dict[Term, Piece] = {}
        free: dict[Term, Piece] = {}
        for index in ranking:
            piece = self.candidates[index]
            its_kind = free if piece.constants else fixed
            its_kind.setdefault(piece.term, piece)
            if len(free) >= _TRIED and len(fixed) >= _TRIED:
                break
        tried = [*list(fixed.values())[: _TRIED - 1], *list(free.values())[:_TRIED]]
        return min((refined(problem, [*pieces, piece], trust) for piece in tried), key=lambda fit: fit.score)

    def _exchanged(self, fit: Fit, count: int) -> Fit:
        """Each of the first `count` pieces in turn gives way to a better one, if there is one."""
        for _ in range(count):
            other = self._best_addition(fit.pieces[1:], fit.trust, fit.problem)
            if other.score < fit.score:
                fit = other
            else:
                fit = replace(fit, pieces=[*fit.pieces[1:], fit.pieces[0]], coefficients=np.roll(fit.coefficients, -1))
        return fit

    def _pruned(self, fit: Fit) -> Fit:
        for index in range(len(fit.pieces)):
            shorter = refined(self.problem, [*fit.pieces[:index], *fit.pieces[index + 1 :]], fit.trust)
            if shorter.score < fit.score:
                return self._pruned(shorter)
        return fit

    def _merged(self, fit: Fit) -> Fit:
        """Two pieces give way to one, as x and x³ may to a sine."""
        for pair in itertools.combinations(fit.pieces, 2):
            others = [piece for piece in fit.pieces if piece not in pair]
            shorter = self._best_addition(others, fit.trust, fit.problem)
            is_new = all(shorter.pieces[-1].term is not piece.term for piece in pair)
            if is_new and shorter.score < fit.score:
                return self._merged(shorter)
        return fit

    def _pursued(self, count: int, trust: Array) -> Fit:
        candidates, target = self._unexplained([], trust)
        chosen = np.flatnonzero(orthogonal_mp(candidates, target, n_nonzero_coefs=count))
        return refined(self.problem, [self.candidates[index] for index in chosen], trust)

    def run(self) -> Fit:
        current = _linear(self.problem, [], np.ones_like(self.problem.target))
        best = current
        floor = self.problem.floor
        most = min(MOST_TERMS, len(self.candidates))
        idle = 0
        while len(current.pieces) < most and idle < 2 and current.loss(floor) > np.log(floor) + _PRICE:
            options = [self._best_addition(current.pieces, current.trust, self.problem)]
            if current.pieces:
                options.append(self._pursued(len(current.pieces) + 1, current.trust))
            longer = self._exchanged(min(options, key=lambda fit: fit.score), len(current.pieces))
            if longer.loss(floor) > current.loss(floor) - _PRICE / 2 or len(longer.pieces) <= len(current.pieces):
                idle += 1
            current = longer
            best = min(best, current, key=lambda fit: fit.score)
        best = self._pruned(best)
        lenient = replace(best, problem=replace(self.problem, floor=max(floor, _PLAINER)))
        merged = self._merged(lenient)
        plainest = self._merged(self._exchanged(merged, len(merged.pieces)))
        best = self._pruned(replace(plainest, problem=self.problem))
        return refined(self.problem, best.pieces, best.trust, rounds=3)
