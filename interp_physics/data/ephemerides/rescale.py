"""Put a real orbit in a model's units: GM = 1, in a plane, at the model's time step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from interp_physics.data.ephemerides.arcs import Arc, split_arcs
from interp_physics.data.ephemerides.ephemeris import Ephemeris
from interp_physics.data.ephemerides.kepler import Array, cross, dot, norm, propagate, unit
from interp_physics.data.ephemerides.motion import Motion, fit_motion
from interp_physics.data.ephemerides.units import AU_KM, KILOMETRES, SUN_GM, convert_gm, solar_units
from interp_physics.errors import InputError
from interp_physics.worlds.training_range import TrainingRange

_NOTICEABLE = 0.01  # of the semi-major axis, or in eccentricity
_CIRCULAR = 1e-3  # below this eccentricity, any point serves as perihelion
_AT_PERIHELION = 1e-3  # radians of mean anomaly
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class RealOrbit:
    """A real orbit as a model's input, and what the user should know about it."""

    name: str
    positions: Array
    """[step, 2] in model units: from 1 row up to the training length, as far as the table reaches."""
    velocities: Array
    """[step, 2] in model units."""
    scaled_semi_major_axis: float
    """In model units, on the arc where the steps start."""
    semi_major_axis_au: float | None
    """The median osculating value over the table; None if its length unit is unknown."""
    eccentricity: float
    """The median osculating value over the table."""
    retrograde: bool
    in_training_range: bool | None
    """Whether the eccentricity, the scaled semi-major axis and the start are ones that the model saw, if known."""
    arcs: tuple[Arc, ...]
    """One, or several if kicks change the orbit."""
    kick_rows: tuple[int, ...]
    """The last row of the table before each kick, counted from 0."""
    notes: tuple[str, ...]


# Degenerate rows turn into NaN, which the fit refuses or its medians leave out.
@np.errstate(all="ignore")
def to_model_units(
    ephemeris: Ephemeris,
    training: TrainingRange,
    *,
    semi_major_axis: float | None = None,
    from_row: int | None = None,
    mix: Sequence[TrainingRange] = (),
    trained_elsewhere: bool = False,
) -> RealOrbit:
    """Scale an orbit to `semi_major_axis` and GM = 1, and sample it as the training orbits were.

    With `from_row`, the steps are instead the table's own rows from that one on, and their spacing sets the scale.
    If the model trained on a `mix` of other worlds, an orbit is in range when it fits any one of them. If it was
    `trained_elsewhere`, `training` gives only the scale and the steps.

    >>> from interp_physics.data.ephemerides import read_orbit
    >>> mars = to_model_units(read_orbit(), TrainingRange(20 / 99, 100, (0, 0.8), (0.5, 2), True, True))
    >>> mars.positions.shape, round(mars.eccentricity, 3)
    ((100, 2), 0.093)
    """
    if semi_major_axis is None:
        semi_major_axis = training.usual_axis
    if not 1e-6 <= semi_major_axis <= 1e6:
        raise InputError(f"The semi-major axis must be positive, from 1e-6 to 1e6; got {semi_major_axis}.")
    motion = fit_motion(ephemeris)
    arcs, break_notes = split_arcs(motion)
    au, unit_notes = _length_in_au(motion)
    for arc in arcs:
        if not motion.elements(arc)[0] > 0:
            raise InputError(
                f"{ephemeris.name} is unbound from {ephemeris.labels[arc.start]} (line "
                f"{ephemeris.lines[arc.start]}) to {ephemeris.labels[arc.stop - 1]}. Leave those rows out."
            )

    perihelion = _first_perihelion(motion) if training.starts_at_perihelion else 0.0
    own_times = None if from_row is None else _own_times(ephemeris, from_row, training.steps)
    start = (perihelion or 0.0) if own_times is None else own_times[0]
    first_arc = [arc for arc in arcs if ephemeris.times[arc.start] <= start][-1]
    own_axis, _ = motion.elements(first_arc)
    if own_times is not None:
        own_step = np.diff(own_times).mean()
        semi_major_axis = own_axis / (motion.gm * (own_step / training.dt) ** 2) ** (1 / 3)
    # Kepler's third law ties the two scales: GM = 1 when time goes as √(length³ / GM).
    length = own_axis / semi_major_axis
    time = math.sqrt(length**3 / motion.gm)
    reach = (ephemeris.times[-1] - start) / (training.dt * time)
    steps = min(training.steps, 1 + int(reach * (1 + _ROUNDING)))
    times = np.minimum(start + np.arange(steps) * training.dt * time, ephemeris.times[-1])
    positions, velocities, resampling_notes = _resample(motion, times if own_times is None else own_times)

    normal = unit(np.sum(cross(positions, velocities), axis=0))
    retrograde = bool(dot(normal, np.array(ephemeris.north)) < 0)
    axes = _plane_axes(-normal if retrograde and not training.counter_clockwise else normal)
    sampled = [arc for arc in arcs if arc.start >= first_arc.start and ephemeris.times[arc.start] <= times[-1]]
    eccentricities = [motion.elements(arc)[1] for arc in sampled]
    odd_start = None
    if from_row is not None and not _at_perihelion(motion, from_row):
        odd_start = f"it starts at row {from_row}, and not at perihelion"
    elif from_row is None and perihelion is None:
        odd_start = "the table holds no perihelion, so it starts at its first row instead"
    outside = min((seen.departures(eccentricities, semi_major_axis, odd_start) for seen in mix or [training]), key=len)

    notes = [f"The orbit is outside the training range: {reason}." for reason in outside]
    if trained_elsewhere:
        notes = ["The model was not trained in this world, so it has no known training range."]
    if retrograde:
        mirrored = ", and is mirrored to run counter-clockwise" if training.counter_clockwise else ""
        notes.append(f"The orbit is retrograde{mirrored}.")
    if steps < training.steps:
        notes.append(
            f"The table gives only {steps} of the {training.steps} steps that a rollout needs. It would have "
            f"to cover {(training.steps - 1) * training.dt / (2 * math.pi * semi_major_axis**1.5):.1f} "
            f"revolutions{' after a perihelion' if training.starts_at_perihelion else ''}."
        )
    if len(sampled) > 1:
        notes.append("The steps given to the model include a kick.")
    tilt = float(np.max(np.abs(dot(positions, normal)))) / (length * semi_major_axis)
    if tilt > _NOTICEABLE:
        notes.append(f"The orbit leaves its plane by up to {tilt:.1%} of its size, which is left out.")
    notes += [*unit_notes, *break_notes, *_doubts(motion, first_arc), *resampling_notes]

    whole, *parts = (_describe(motion, rows, au) for rows in (slice(0, len(ephemeris.times)), *arcs))
    return RealOrbit(
        name=ephemeris.name,
        positions=positions @ axes.T / length,
        velocities=velocities @ axes.T * time / length,
        scaled_semi_major_axis=float(semi_major_axis),
        semi_major_axis_au=whole.semi_major_axis_au,
        eccentricity=whole.eccentricity,
        retrograde=retrograde,
        in_training_range=None if trained_elsewhere else not outside,
        arcs=tuple(parts),
        kick_rows=tuple(int(arc.start) - 1 for arc in arcs[1:]),
        notes=(*notes, *motion.notes, *ephemeris.notes),
    )


def _own_times(table: Ephemeris, first: int, count: int) -> Array:
    if not 0 <= first <= len(table.times) - 3:
        raise InputError(f"The first row must be from 0 to {len(table.times) - 3}, got {first}.")
    times = table.times[first : first + count]
    uneven = np.abs(np.diff(times) / np.median(np.diff(times)) - 1) > 1e-3
    if uneven.any():
        where = table.between(first + int(uneven.argmax()))
        raise InputError(f"A table's own step must be even, and it changes {where}. Let it be resampled.")
    return times


def _describe(motion: Motion, rows: slice, au: float | None) -> Arc:
    axis, eccentricity = motion.elements(rows)
    labels = motion.table.labels[rows]
    return Arc(labels[0], labels[-1], None if au is None else axis * au, eccentricity)


def _length_in_au(motion: Motion) -> tuple[float | None, list[str]]:
    """The table's length unit in AU, stated or inferred, with notes on the unit and the centre."""
    table = motion.table
    notes = []
    length_unit = table.length_unit
    time_unit = table.time_unit
    solar = solar_units(motion.gm, length_unit, time_unit)
    if length_unit is None:
        if solar is None:
            note = (
                "The length unit is unknown, since the fitted GM is not the Sun's in any common units. For "
                "the semi-major axis in AU, give the unit, as in a column named x_km."
            )
            return None, [note]
        length_unit = solar[0]
        notes.append(f"Lengths are taken to be in {length_unit}, in which the fitted GM is the Sun's.")
    elif table.centre not in (None, "Sun"):
        notes.append(f"The centre is not the Sun but {table.centre}; the elements are about that centre.")
    elif solar is None and time_unit is not None:
        ratio = motion.gm / convert_gm(SUN_GM, length_unit, time_unit)
        notes.append(f"The centre is not the Sun, or a unit is wrong: it weighs {ratio:.3g} solar masses.")
    elif solar is None:
        notes.append(f"The centre may not be the Sun: its GM is not the Sun's with lengths in {length_unit}.")
    return KILOMETRES[length_unit] / AU_KM, notes


def _at_perihelion(motion: Motion, row: int) -> bool:
    anomaly = motion.mean_anomalies[row]
    return bool(motion.elements()[1] < _CIRCULAR or abs(anomaly) < _AT_PERIHELION)


def _first_perihelion(motion: Motion) -> float | None:
    t = motion.table.times
    anomaly = motion.mean_anomalies
    if motion.elements()[1] < _CIRCULAR or 0 <= anomaly[0] < _AT_PERIHELION:
        return 0.0
    due = t + -anomaly % (2 * np.pi) / np.sqrt(motion.gm * motion.inverse_axes**3)
    # Under perturbation, one row may put the perihelion just after the next, and that one just before.
    passed = (anomaly[:-1] < 0) & (anomaly[1:] >= 0) & (np.diff(anomaly) < np.pi)
    rows = np.flatnonzero((due[:-1] <= t[1:]) | passed)
    return float(min(due[rows[0]], t[rows[0] + 1])) if len(rows) else None


def _resample(motion: Motion, times: Array) -> tuple[Array, Array, list[str]]:
    """Blend the Kepler arcs from the rows on both sides. Their disagreement bounds the error."""
    table = motion.table
    t = table.times
    row = np.clip(np.searchsorted(t, times, side="right") - 1, 0, len(t) - 2)
    r0, v0 = propagate(table.positions[row], motion.velocities[row], times - t[row], motion.gm)
    r1, v1 = propagate(table.positions[row + 1], motion.velocities[row + 1], times - t[row + 1], motion.gm)
    weight = ((times - t[row]) / (t[row + 1] - t[row]))[:, None]
    doubt = norm(np.minimum(weight, 1 - weight) * (r1 - r0)) / motion.elements()[0]
    worst = int(np.argmax(doubt))
    where = table.between(row[worst])
    if not np.isfinite(doubt + norm(v1 - v0)).all():
        raise InputError(f"No orbit joins the rows {where}. Correct or delete the wrong row.")
    notes = []
    if doubt[worst] > _NOTICEABLE / 10:
        notes.append(
            f"The table is too coarse or too noisy to resample accurately: positions may be off by "
            f"{doubt[worst]:.1%} of the orbit's size, at worst {where}."
        )
    return r0 + weight * (r1 - r0), v0 + weight * (v1 - v0), notes


def _plane_axes(normal: Array) -> Array:
    """[2, 3]: the file's x axis projected on the plane (y, if x is near the normal), then a quarter turn."""
    axis = np.eye(3)[int(abs(normal[0]) > 0.9)]
    first = unit(axis - dot(axis, normal) * normal)
    return np.stack([first, cross(normal, first)])


def _doubts(motion: Motion, rows: slice) -> list[str]:
    """Reasons to take the elements as rough."""
    table = motion.table
    notes = []
    low, high = np.nanpercentile(norm(motion.eccentricity_vectors[rows]), [10, 90])
    if high - low > _NOTICEABLE:
        notes.append(f"The path is not one ellipse: its eccentricity wanders from {low:.3f} to {high:.3f}.")
        if not table.positions[:, 2].any():
            notes.append("If the orbit is inclined, these elements are wrong until the table has a z column.")
    covered = table.times[-1] / motion.period
    if table.gm is None and covered < 0.25:
        notes.append(f"GM is fitted to only {covered:.2g} of a revolution, so the elements may be rough.")
    return notes
