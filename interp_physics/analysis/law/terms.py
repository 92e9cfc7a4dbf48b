"""The library of terms from which formulas are built."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, Symbol

Array = NDArray[np.float64]
Values = Mapping[Symbol, Array]

EXPONENT, SOFTENING, WAVENUMBER = (sympy.Dummy(name) for name in ("exponent", "softening", "wavenumber"))
FREQUENCY, PHASE = (sympy.Dummy(name) for name in ("frequency", "phase"))
_MOST_FREQUENCIES = 200
_EXPONENTS = (-13, -7, -4, -3, -2.5, -2, -1.5, -1, -0.5, 0, 0.5, 1.5, 2, 3, 5)
_MOST_MIXED = 3
"""With more coordinates than this, each gets only its own nonlinear terms, or the library would be too large."""


@lru_cache(maxsize=2048)
def _compiled(expression: Expr) -> tuple[list[Symbol], Callable[..., Array]]:
    symbols = sorted(expression.free_symbols, key=str)
    return symbols, sympy.lambdify(symbols, expression, "numpy", dummify=True, docstring_limit=0)


def evaluate(expression: Expr, values: Mapping[Symbol, Array | float]) -> Array:
    """NaN or infinite wherever the expression is undefined."""
    symbols, function = _compiled(expression)
    with np.errstate(all="ignore"):
        return np.asarray(function(*(values[symbol] for symbol in symbols)), dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Term:
    """An expression that a coefficient multiplies. It may hold constants of its own, such as an exponent."""

    expression: Expr
    cost: float = 1.0
    """What it adds to a formula's complexity."""
    scales: Mapping[Symbol, float] = field(default_factory=dict)
    """Its own constants, each with a sizeable change of it."""
    starts: Sequence[Sequence[float]] = ((),)
    """Values of those constants from which a search may set out."""


@dataclass(frozen=True)
class Names:
    """The symbols that a formula may hold."""

    coordinates: tuple[Symbol, ...]
    velocities: tuple[Symbol, ...]
    """Empty for a first-order law."""
    inputs: tuple[Symbol, ...]
    parameters: tuple[Symbol, ...]
    """Those that differ between trajectories. One that never does is part of a coefficient."""
    bodies: int
    angles: tuple[Symbol, ...] = ()
    """The coordinates that the world declares to be angles."""
    clock: Symbol | None = None
    """The time, in a driven world."""

    @property
    def radius(self) -> Expr:
        """The distance from the origin. It is called r, unless that name is taken."""
        taken = Symbol("r") in (*self.coordinates, *self.inputs, *self.parameters)
        return length(self.coordinates) if taken else Symbol("r")

    def by_body(self, symbols: Sequence[Symbol]) -> list[Sequence[Symbol]]:
        size = len(symbols) // self.bodies
        return [symbols[body * size : (body + 1) * size] for body in range(self.bodies)]


def length(parts: Sequence[Expr]) -> Expr:
    return sympy.Abs(parts[0]) if len(parts) == 1 else sympy.sqrt(sum(part**2 for part in parts))


def factors(parameters: Sequence[Symbol]) -> list[Term]:
    """What a term may be multiplied by, where parameters differ between trajectories."""
    found = [Term(sympy.S.One, 0.0)]
    for parameter in parameters:
        found += [Term(parameter, 0.2), Term(parameter**2, 0.3), Term(1 / parameter, 0.3)]
    if len(parameters) <= 4:
        found += [Term(one * other, 0.4) for one, other in itertools.combinations(parameters, 2)]
        found += [Term(one / other, 0.4) for one, other in itertools.permutations(parameters, 2)]
    return found


def _polynomials(coordinates: Sequence[Symbol], velocities: Sequence[Symbol], values: Values) -> Iterator[Term]:
    """Products of up to three coordinates, or of two and a velocity. Far from the origin, about the data too."""
    variants: list[tuple[Sequence[Expr], float]] = [(coordinates, 0.0)]
    far = {q: float(np.median(values[q])) for q in coordinates if abs(np.median(values[q])) > np.std(values[q])}
    if far:
        variants.append(([q - far.get(q, 0) for q in coordinates], 0.2))
    for bases, surcharge in variants:
        for degree in (1, 2, 3):
            for product in itertools.combinations_with_replacement(bases, degree):
                monomial = math.prod(product)
                if degree > 1:
                    yield Term(monomial, 1 + 0.1 * degree + surcharge)
                if degree < 3:
                    yield from (Term(monomial * v, 1.3 + 0.1 * degree + surcharge) for v in velocities)


def _sines(coordinates: Sequence[Symbol], values: Values) -> Iterator[Term]:
    for q in coordinates:
        middle = float(np.median(values[q]))
        spread = float(np.std(values[q])) or 1.0
        zero = sympy.Dummy(f"zero of the sine in {q}")
        wavenumbers = [k / spread for k in (0.3, 0.6, 1, 1.5, 2, 3, 4, 6)]
        phases = [(k, middle + quarter * math.pi / (4 * k)) for k in wavenumbers for quarter in range(4)]
        yield Term(sympy.sin(q), 1.35)
        yield Term(sympy.cos(q), 1.4)
        yield Term(sympy.sin(q) * sympy.cos(q), 1.45)
        if abs(middle) < spread:
            yield Term(sympy.sin(WAVENUMBER * q), 1.8, {WAVENUMBER: 1 / spread}, [(k,) for k in wavenumbers])
        yield Term(sympy.sin(WAVENUMBER * (q - zero)), 2.3, {WAVENUMBER: 1 / spread, zero: spread}, phases)
    yield from (Term(sympy.sin(one - other), 1.45) for one, other in itertools.combinations(coordinates, 2))


def _turns(angles: Sequence[Symbol]) -> Iterator[Term]:
    """An angle's sine costs less than the angle, which a small swing would otherwise make it pass for."""
    for angle in angles:
        yield Term(sympy.sin(angle), 0.9)
        yield Term(sympy.cos(angle), 1.1)
    yield from (Term(sympy.sin(one - other), 1.1) for one, other in itertools.combinations(angles, 2))


def _drives(names: Names, own: Symbol, values: Values, dt: float) -> Iterator[Term]:
    """A ramp, and waves of up to a quarter of a turn in a step, alone and times the coordinate."""
    time = names.clock
    if time is None:
        return
    middle = float(np.median(values[time]))
    span = float(np.ptp(values[time])) or dt
    reach = max(span, float(np.abs(values[time]).max()))
    count = min(_MOST_FREQUENCIES, math.ceil(reach / dt))
    frequencies = np.linspace(0, math.pi / (2 * dt), count + 1)[1:].tolist()
    yield Term(time, 1.1)
    yield Term(own * time, 1.4)
    for wave in (sympy.cos, sympy.sin):
        yield from (Term(wave(parameter * time), 1.3) for parameter in names.parameters)
        for factor, cost in ((sympy.S.One, 1.6), (own, 1.9)):
            yield Term(factor * wave(FREQUENCY * time), cost, {FREQUENCY: 1 / reach}, [(one,) for one in frequencies])
    phased = sympy.sin(FREQUENCY * (time - middle) + PHASE)
    starts = [(one, quarter * math.pi / 4) for one in frequencies for quarter in range(4)]
    yield Term(phased, 2.1, {FREQUENCY: 1 / span, PHASE: 1.0}, starts)


def _pulls(names: Names, own: Symbol, values: Values, centres: Sequence[Array]) -> Iterator[Term]:
    """distance^exponent, away from the origin or from a centre that is fitted too."""
    yield Term(own * names.radius ** (EXPONENT - 1), 1.5, {EXPONENT: 1.0}, [(n,) for n in _EXPONENTS])
    yield from (Term(own * names.radius ** (parameter - 1), 1.5) for parameter in names.parameters)
    centre = {q: sympy.Dummy(f"centre in {q}") for q in names.coordinates}
    spread = float(np.std(values[own])) or 1.0
    yield Term(own - centre[own], 1.7, {centre[own]: spread}, [(float(np.median(values[own])),)])
    distance = length([q - centre[q] for q in names.coordinates])
    scales = {EXPONENT: 1.0} | {centre[q]: float(np.std(values[q])) or 1.0 for q in names.coordinates}
    starts = [(n, *point) for point in centres for n in (-2, -1, 0.5, 2, 3)]
    yield Term((own - centre[own]) * distance ** (EXPONENT - 1), 2 + 0.3 * len(centre), scales, starts)


def _pair_forces(names: Names, own: Symbol, values: Values) -> Iterator[Term]:
    """distance^exponent towards each other body, plain and softened."""
    bodies = names.by_body(names.coordinates)
    body = next(body for body in bodies if own in body)
    for other in bodies:
        if other is body:
            continue
        towards = other[body.index(own)] - own
        squared = sum((there - here) ** 2 for here, there in zip(body, other, strict=True))
        usual = float(np.median(evaluate(squared, values))) ** 0.5
        yield Term(towards, 1.0)
        yield Term(towards * squared ** ((EXPONENT - 1) / 2), 1.3, {EXPONENT: 1.0}, [(n,) for n in _EXPONENTS])
        softened = towards * (squared + SOFTENING**2) ** ((EXPONENT - 1) / 2)
        starts = [(n, share * usual) for n in (-3, -2, -1) for share in (0.1, 0.3)]
        yield Term(softened, 1.6, {EXPONENT: 1.0, SOFTENING: 0.1 * usual}, starts)


def _drags(names: Names, index: int) -> Iterator[Term]:
    own = names.velocities[index]
    speed = length(next(body for body in names.by_body(names.velocities) if own in body))
    yield Term(own * speed, 1.3)
    yield Term(own / speed, 1.3)
    yield Term(own * speed ** (EXPONENT - 1), 1.8, {EXPONENT: 1.0}, [(n,) for n in (0.5, 1.5, 3)])


def library(names: Names, index: int, values: Values, centres: Sequence[Array], dt: float) -> list[Term]:
    """The terms for one coordinate. `centres` are guesses at a point that the force is directed to."""
    own = names.coordinates[index]
    terms = [Term(sympy.S.One), *map(Term, (*names.coordinates, *names.velocities, *names.inputs))]
    terms += [*_turns(names.angles), *_drives(names, own, values, dt)]
    if names.velocities:
        terms += _drags(names, index)
    if names.bodies > 1:
        return [*terms, *_pair_forces(names, own, values)]
    if len(names.coordinates) > _MOST_MIXED:
        return [*terms, *_polynomials([own], names.velocities[index : index + 1], values), *_sines([own], values)]
    terms += _polynomials(names.coordinates, names.velocities, values)
    terms += _sines(names.coordinates, values)
    return terms if names.angles else [*terms, *_pulls(names, own, values, centres)]
