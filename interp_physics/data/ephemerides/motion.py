"""From a table to two-body motion: GM, a velocity for every row, and proof that the rows follow them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from interp_physics.data.ephemerides import kepler
from interp_physics.data.ephemerides.ephemeris import Ephemeris
from interp_physics.data.ephemerides.kepler import Array, cross, dot, norm, unit
from interp_physics.errors import InputError

# Rows this many radians apart are compared, so that the path's curve stands clear of rounding.
_BASELINE = 0.4
# The share of the path's curve that gravity from the origin may leave unexplained.
_MAX_UNEXPLAINED = 0.1
_MAX_COMPARISONS = 2_000


@dataclass(frozen=True, eq=False)
class Motion:
    """A table with a velocity for every row, in the units of its positions and times."""

    table: Ephemeris
    velocities: Array
    gm: float
    stride: int
    """The number of rows that span the baseline."""
    notes: tuple[str, ...] = ()

    @cached_property
    def inverse_axes(self) -> Array:
        return kepler.inverse_axis(self.table.positions, self.velocities, self.gm)

    @cached_property
    def eccentricity_vectors(self) -> Array:
        return kepler.eccentricity_vector(self.table.positions, self.velocities, self.gm)

    @cached_property
    def angular_momenta(self) -> Array:
        return cross(self.table.positions, self.velocities)

    @cached_property
    def mean_anomalies(self) -> Array:
        return kepler.mean_anomaly(self.table.positions, self.velocities, self.gm)

    @property
    def period(self) -> float:
        return float(2 * np.pi * np.sqrt(self.elements()[0] ** 3 / self.gm))

    def elements(self, rows: slice = slice(None)) -> tuple[float, float]:
        """The median osculating semi-major axis and eccentricity."""
        return float(1 / _median(self.inverse_axes[rows])), _median(norm(self.eccentricity_vectors[rows]))

    def unexplained(self) -> float:
        """How far Kepler arcs miss the rows a stride away, over how far a straight line misses them."""
        r = self.table.positions
        v = self.velocities
        t = self.table.times
        early = np.arange(0, len(t) - self.stride, 1 + len(t) // _MAX_COMPARISONS)
        start = np.r_[early, early + self.stride]
        end = np.r_[early + self.stride, early]
        dt = t[end] - t[start]
        miss = norm(kepler.propagate(r[start], v[start], dt, self.gm)[0] - r[end])
        curve = np.minimum(norm(r[start] + v[start] * dt[:, None] - r[end]), norm(r[end]))
        return float(np.median(np.nan_to_num(miss / curve, nan=np.inf, posinf=np.inf)))


def fit_motion(table: Ephemeris) -> Motion:
    """Use the table's GM and velocities where it has them, fit the rest, and refuse what is no orbit."""
    r = table.positions
    turn = float(np.mean(np.arctan2(norm(cross(r[:-1], r[1:])), dot(r[:-1], r[1:]))))
    if not turn > 1e-9:
        raise InputError(f"{table.name} does not move around the origin. Check the x and y columns.")
    stride = max(1, min(round(_BASELINE / turn), (len(r) - 1) // 4))
    if table.velocities is None:
        motion = _from_positions(table, stride, turn)
    else:
        motion = _from_states(table, table.velocities, stride)
    if not motion.unexplained() < _MAX_UNEXPLAINED:
        raise _not_an_orbit(table)
    axis, eccentricity = motion.elements()
    if not (axis > 0 and eccentricity < 1):
        raise _unbound(table, eccentricity)
    return motion


def _from_states(table: Ephemeris, v: Array, stride: int) -> Motion:
    if table.gm is not None:
        return Motion(table, v, table.gm, stride)
    # The eccentricity vector is constant, so Δ(v x h) = GM Δr̂. Time does not enter.
    r = table.positions
    pull = cross(v, cross(r, v))
    direction = unit(r)
    turned = direction[stride:] - direction[:-stride]
    gm = _median(dot(pull[stride:] - pull[:-stride], turned) / dot(turned, turned))
    if not gm > 0:
        raise _not_an_orbit(table)
    as_given = Motion(table, v, gm, stride)
    if as_given.unexplained() < _MAX_UNEXPLAINED:
        return as_given
    factor = _clock_rate(table, v[:-stride], gm, 0, stride)
    if abs(factor - 1) < 0.02:
        return as_given
    note = (
        "The velocities are not in the table's length unit per time unit. They were multiplied by "
        f"{factor:.6g} to agree with the positions."
    )
    return Motion(table, v * factor, gm * factor**2, stride, (note,))


def _from_positions(table: Ephemeris, stride: int, turn: float) -> Motion:
    r = table.positions
    t = table.times
    before = r[: -2 * stride]
    middle = r[stride:-stride]
    after = r[2 * stride :]
    # Three points of an ellipse, taken in order within one revolution, turn the way the body does.
    normal = unit(np.nansum(unit(cross(middle - before, after - middle)), axis=0))
    gm = table.gm or _clock_rate(table, kepler.gibbs(before, middle, after), 1.0, stride, stride) ** 2
    leaving, arriving = np.full((2, *r.shape), np.nan)
    leaving[:-stride], arriving[stride:] = kepler.lambert(r[:-stride], r[stride:], t[stride:] - t[:-stride], gm, normal)
    v = np.where(np.isnan(leaving), arriving, np.where(np.isnan(arriving), leaving, (leaving + arriving) / 2))
    notes = []
    if table.gm is None and turn > 1:
        notes.append(
            "The rows are far apart and have no velocities, so the direction of motion and GM rest on the "
            "assumption that they are less than half a revolution apart."
        )
    return Motion(table, v, gm, stride, tuple(notes))


def _clock_rate(table: Ephemeris, v: Array, gm: float, first: int, stride: int) -> float:
    """Kepler's time of flight over the table's, given velocities for the rows from `first` on."""
    start = slice(first, first + len(v))
    end = slice(first + stride, first + stride + len(v))
    r = table.positions[start]
    angle = kepler.swept_angle(r, table.positions[end], cross(r, v))
    swept = (kepler.mean_anomaly(r, v, gm, angle) - kepler.mean_anomaly(r, v, gm)) % (2 * np.pi)
    flight = swept / np.sqrt(gm * kepler.inverse_axis(r, v, gm) ** 3)
    if np.mean(np.isfinite(flight)) < 0.5:
        eccentricity = norm(kepler.eccentricity_vector(r, v, gm))
        steady = np.mean(np.abs(eccentricity / _median(eccentricity) - 1) < 0.02) > 0.5
        if steady:
            raise _unbound(table, _median(eccentricity))
        raise _not_an_orbit(table)
    return _median(flight / (table.times[end] - table.times[start]))


def _median(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else float("nan")


def _unbound(table: Ephemeris, eccentricity: float) -> InputError:
    return InputError(
        f"{table.name} is unbound: its eccentricity about {table.centre or 'the origin'} is "
        f"{eccentricity:.4g}. Only an ellipse, with eccentricity below 1, can be put in a model's units."
    )


def _not_an_orbit(table: Ephemeris) -> InputError:
    causes = ["the centre is not the body that it orbits (for a planet, use the Sun)"]
    if table.velocities is None:
        causes.append("the table is too coarse (keep rows under half a revolution apart, or add velocities)")
    else:
        causes.append("the table is too coarse for so perturbed an orbit (use a shorter step)")
    if table.gm is None:
        causes.append("columns are mixed up, or rounded too heavily for so short an arc")
    if not table.positions[:, 2].any():
        causes.append("the orbit is inclined and z is missing")
    return InputError(
        f"{table.name} does not follow a Kepler orbit about {table.centre or 'the origin'}. "
        f"Either {'; or '.join(causes)}."
    )
