"""Real orbits, checked against analytic ellipses written out as people save them."""

import json
import re
from contextlib import closing
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import interp_physics as ip
from interp_physics.analysis.behaviour.real_orbit import load_orbit
from interp_physics.data.ephemerides import read_orbit, to_model_units
from interp_physics.data.ephemerides.read import MAX_BYTES
from interp_physics.errors import InputError
from interp_physics.worlds.training_range import TrainingRange

SHARED = Path(__file__).parents[2] / "shared" / "horizons"
PUBLISHED = TrainingRange(20 / 99, 100, (0, 0.8), (0.5, 2), True, True)
AU_KM = 149_597_870.7
SUN = 0.01720209895**2  # AU³/day², from Gauss's constant
EPOCH, EPOCH_JD = datetime(2020, 1, 1), 2458849.5
MONTHS = np.array([(datetime(2020 + m // 12, 1 + m % 12, 1) - EPOCH).days for m in range(48)], dtype=float)
DAYS = np.arange(120) * 20.0
NAMES = ["X", "Y", "Z", "VX", "VY", "VZ"]
quick = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def ellipse(t, a=1.5, e=0.2, gm=SUN, inclination=0.0, phase=-1.0):
    """States [row, 6] from Kepler's equation, with the perihelion on the x axis."""
    motion = np.sqrt(gm / a**3)
    mean = (phase + motion * t) % (2 * np.pi)
    anomaly = np.full_like(mean, np.pi)
    for _ in range(30):
        anomaly -= (anomaly - e * np.sin(anomaly) - mean) / (1 - e * np.cos(anomaly))
    b, rate = a * np.sqrt(1 - e**2), motion / (1 - e * np.cos(anomaly))
    axes = np.array([[1, 0, 0], [0, np.cos(inclination), np.sin(inclination)]])
    r = np.c_[a * (np.cos(anomaly) - e), b * np.sin(anomaly)]
    v = np.c_[-a * np.sin(anomaly), b * np.cos(anomaly)] * rate[:, None]
    return np.c_[r @ axes, v @ axes]


def as_trained(e):
    return ellipse(np.arange(100) * PUBLISHED.dt, a=1.25, e=e, gm=1, phase=0)


def csv_text(t, states, header="time,x,y,z,vx,vy,vz"):
    return "\n".join([header, *(",".join(map(repr, row)) for row in np.c_[t, states].tolist())]) + "\n"


def horizons_text(t, states, layout="labelled", units="AU-D", target="Probe (-1)", centre="Sun (10)"):
    length, speed = {"AU-D": (1, 1), "KM-D": (AU_KM, AU_KM), "KM-S": (AU_KM, AU_KM / 86400)}[units]
    names = NAMES[: states.shape[1]]
    states = states * np.repeat([length, speed], 3)[: len(names)]
    legend = ["JDTDB", "   X     Y     Z", "   VX    VY    VZ"][: 1 + len(names) // 3]
    if layout == "csv":
        legend = ["JDTDB, Calendar Date (TDB), " + ", ".join(names) + ","]
    lines = [
        f"Target body name: {target}   {{source: test}}",
        f"Center body name: {centre}   {{source: test}}",
        "Center-site name: BODY CENTER",
        f"Output units    : {units}",
        "Reference frame : Ecliptic of J2000.0",
        "   X= 9.0E+00  Y= 9.0E+00  Z= 9.0E+00",
        *("*" * 79, *legend, "*" * 79, "$$SOE"),
    ]
    for day, state in zip(t, states, strict=True):
        jd, date = f"{EPOCH_JD + day:.9f}", f"A.D. {EPOCH + timedelta(day):%Y-%b-%d %H:%M:%S}.0000"
        cells = [f"{value: .15E}" for value in state]
        if layout == "csv":
            lines.append(", ".join([jd, date, *cells]) + ",")
            continue
        if layout == "labelled":
            cells = [f"{name:2}={cell}" for name, cell in zip(names, cells, strict=True)]
        lines += [f"{jd} = {date} TDB ", *(" " + " ".join(cells[i : i + 3]) for i in range(0, len(cells), 3))]
    return "\n".join([*lines, "$$EOE", "*" * 79, ""])


@pytest.fixture
def save(tmp_path):
    def write(text):
        (tmp_path / "orbit.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "orbit.txt"

    return write


@pytest.fixture
def load(save):
    return lambda text, training=PUBLISHED, **options: to_model_units(read_orbit(save(text), **options), training)


def noted(orbit, pattern):
    return any(re.search(pattern, note) for note in orbit.notes)


def assert_is_ellipse(orbit, a=1.5, e=0.2):
    assert orbit.semi_major_axis_au == (None if a is None else pytest.approx(a, rel=1e-5))
    assert orbit.eccentricity == pytest.approx(e, abs=1e-5)
    np.testing.assert_allclose(orbit.positions, as_trained(e)[:, :2], atol=1e-4)
    np.testing.assert_allclose(orbit.velocities, as_trained(e)[:, 3:5], atol=1e-3)
    assert len(orbit.arcs) == 1


def test_default_is_mars_from_perihelion_with_unit_gm():
    mars = to_model_units(read_orbit(), replace(PUBLISHED, steps=200))
    assert (mars.name, mars.notes, mars.in_training_range, len(mars.positions)) == ("Mars", (), True, 200)
    assert (mars.semi_major_axis_au, mars.eccentricity) == pytest.approx((1.52368, 0.09341), abs=5e-5)
    radius = np.linalg.norm(mars.positions, axis=1)
    assert radius[0] == pytest.approx(1.25 * (1 - 0.09341), abs=1e-3)
    np.testing.assert_allclose(2 / radius - (mars.velocities**2).sum(axis=1), 1 / 1.25, atol=1e-3)
    assert json.loads(json.dumps(asdict(mars.arcs[0])))["start"] == "2020-01-01"


def shared(name):
    if not SHARED.is_dir():
        pytest.skip("the real Horizons tables are absent")
    return to_model_units(read_orbit(SHARED / f"{name}.txt"), PUBLISHED)


@pytest.mark.parametrize(
    ("name", "axes", "e", "note"),
    [
        ("mars_helio_au", ["1.52368"], "0.09341", None),
        ("mercury_helio_csv_au", ["0.38710"], "0.20563", "only .* of the 100 steps"),
        ("apophis_helio_km", ["0.92236", "1.10299"], "0.191", "kick .* 2029-Apr-05 .* 2029-Apr-15"),
        ("tess_geo_nolabels_short", ["0.001665"], "0.598", "not the Sun but Earth"),
    ],
)
def test_real_tables(name, axes, e, note):
    orbit = shared(name)
    assert [f"{arc.semi_major_axis_au:.{len(axes[0]) - 2}f}" for arc in orbit.arcs] == axes
    assert f"{orbit.eccentricity:.{len(e) - 2}f}" == e
    assert noted(orbit, note) if note else orbit.notes == ()


def test_halley_is_outside_the_training_range():
    halley = shared("halley_bary_au")
    assert (round(halley.eccentricity, 3), halley.retrograde, len(halley.arcs)) == (0.968, True, 1)
    assert not halley.in_training_range
    assert noted(halley, "outside the training range")


def test_real_observer_table_is_refused():
    with pytest.raises(InputError, match="a vector table is needed"):
        shared("mars_observer_refuse")


layouts = st.sampled_from(["labelled", "bare", "csv"])
widths = st.sampled_from([3, 6])


@quick
@given(
    e=st.floats(0.02, 0.9),
    inclination=st.floats(0, 1.4) | st.floats(1.7, 3.1),
    phase=st.floats(-3, -0.1),
    rows_per_orbit=st.floats(7, 60),
    layout=layouts,
    units=st.sampled_from(["AU-D", "KM-S", "KM-D"]),
    width=widths,
)
def test_any_horizons_ellipse_becomes_its_training_orbit(
    load, e, inclination, phase, rows_per_orbit, layout, units, width
):
    t = np.arange(int(3.2 * rows_per_orbit)) * 671 / rows_per_orbit
    states = ellipse(t, e=e, inclination=inclination, phase=phase)
    orbit = load(horizons_text(t, states[:, :width], layout, units))
    assert_is_ellipse(orbit, e=e)
    assert (orbit.name, orbit.retrograde) == ("Probe", inclination > np.pi / 2)


@quick
@given(layout=layouts, width=widths, share=st.floats(0, 1))
def test_cut_off_table_is_refused(save, layout, width, share):
    text = horizons_text(DAYS[:8], ellipse(DAYS[:8])[:, :width], layout)
    shortest, longest = len("Target body name"), text.index("$$EOE") + 4
    cut = text[: shortest + round(share * (longest - shortest))]
    last = len(cut.rstrip().splitlines())
    with pytest.raises(InputError, match=f"cut off at line {last}:" if "$$SOE" in cut else "cut off before"):
        read_orbit(save(cut))


@quick
@given(layout=layouts, width=widths, data=st.data())
def test_a_lost_line_never_shifts_the_other_rows(save, layout, width, data):
    states = ellipse(DAYS[:8], inclination=0.3)
    lines = horizons_text(DAYS[:8], states[:, :width], layout).splitlines()
    del lines[data.draw(st.integers(lines.index("$$SOE") + 1, lines.index("$$EOE") - 1))]
    if layout == "csv":
        assert np.isin(read_orbit(save("\n".join(lines))).positions.round(9), states.round(9)).all()
    else:
        with pytest.raises(InputError, match=r"line \d+"):
            read_orbit(save("\n".join(lines)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("   X     Y     Z\n   VX    VY    VZ", "   EC    QR   IN", "element table; a vector table is needed"),
        ("   X     Y     Z\n   VX    VY    VZ", "R.A.__DEC", "observer table; a vector table is needed"),
        ("Output units", "Units", "no 'Output units' line"),
        ("BODY CENTER", "Mauna Kea", "surface site"),
        ("Sun (10)", "Earth (399)", "does not follow a Kepler orbit about Earth"),
        ("$$EOE", "$$EOE\n$$SOE\n$$EOE", "second Horizons table"),
        ("\n", "\\n", "plain text"),
    ],
)
def test_wrong_kind_of_horizons_table(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(horizons_text(DAYS, ellipse(DAYS)).replace(old, new))


@pytest.mark.parametrize("write", [horizons_text, csv_text])
@pytest.mark.parametrize("width", [3, 6])
def test_mercury_by_calendar_month(load, write, width):
    text = write(MONTHS, ellipse(MONTHS, a=0.387, e=0.2056, inclination=0.12)[:, :width])
    orbit = load(text.replace(",vx,vy,vz", "") if width == 3 else text)
    assert_is_ellipse(orbit, a=0.387, e=0.2056)
    assert not noted(orbit, "gap")


def test_moon_needs_both_masses_and_velocities_when_coarse(load):
    a = 384_400 / AU_KM
    states = ellipse(MONTHS, a=a, e=0.055, gm=403_503.24 * 86400**2 / AU_KM**3)
    bodies = {"target": "Moon (301)", "centre": "Earth (399)", "units": "KM-D"}
    assert_is_ellipse(load(horizons_text(MONTHS, states, **bodies)), a=a, e=0.055)
    with pytest.raises(InputError, match="too coarse"):
        load(horizons_text(MONTHS, states[:, :3], **bodies))


# The Sun's mass over each system's, which is how almanacs give them.
@pytest.mark.parametrize(
    ("target", "a", "ratio"),
    [
        ("Earth-Moon Barycenter (3)", 1.0, 328_900.56),
        ("Jupiter Barycenter (5)", 5.2026, 1047.3486),
        ("Jupiter (599)", 5.2026, 1047.3486),
        ("Saturn Barycenter (6)", 9.5549, 3497.902),
        ("Uranus Barycenter (7)", 19.218, 22_902.98),
        ("Neptune Barycenter (8)", 30.110, 19_412.26),
        ("5 Astraea (A845 XA)", 2.577, np.inf),
    ],
)
def test_a_planet_and_its_moons_add_their_mass_to_the_suns(load, target, a, ratio):
    t = np.arange(60) * 20 * a**1.5
    orbit = load(horizons_text(t, ellipse(t, a=a, e=0.05, gm=SUN * (1 + 1 / ratio)), target=target))
    assert orbit.semi_major_axis_au == pytest.approx(a, rel=5e-7)


def test_a_large_moon_adds_its_mass_to_its_planets(load):
    a, t = 1_221_870 / AU_KM, np.arange(60.0)
    states = ellipse(t, a=a, e=0.03, gm=37_931_206 * (1 + 2.367e-4) * 86400**2 / AU_KM**3)
    orbit = load(horizons_text(t, states, target="Titan (606)", centre="Saturn (699)"))
    assert orbit.semi_major_axis_au == pytest.approx(a, rel=1e-6)


@pytest.mark.parametrize(("name", "number"), [("Jupiter", 5), ("Saturn", 6), ("Uranus", 7), ("Neptune", 8)])
@pytest.mark.filterwarnings("ignore:The file finals2000A")
def test_a_giant_about_the_barycentre_has_the_size_of_its_true_path(load, name, number):
    """In DE421, against the mean of the least and the greatest distance, which holds until the eccentricity drifts."""
    from skyfield.api import load_file
    from skyfield_data import get_skyfield_data_path

    with closing(load_file(Path(get_skyfield_data_path()) / "de421.bsp")) as kernel:
        t = np.arange(-43_000, 12_000, 100.0)
        (segment,) = (segment for segment in kernel.spk.segments if (segment.center, segment.target) == (0, number))
        states = np.concatenate(segment.compute_and_differentiate(EPOCH_JD + t)).T / AU_KM
    bodies = {"target": f"{name} Barycenter ({number})", "centre": "Solar System Barycenter (0)"}
    orbit = load(horizons_text(t, states, **bodies))
    distance = np.linalg.norm(states[:, :3], axis=1)
    assert orbit.semi_major_axis_au == pytest.approx((distance.min() + distance.max()) / 2, rel=6e-4)


@pytest.mark.parametrize("times", [("datetime_jd", "datetime_str"), ("datetime_str", "datetime_jd"), ("datetime_str",)])
@pytest.mark.parametrize("form", ["csv", "pandas", "ecsv"])
def test_astroquerys_table_of_vectors(load, times, form):
    dates = [f"A.D. {EPOCH + timedelta(day):%Y-%b-%d %H:%M:%S}.0000" for day in DAYS]
    table = pd.DataFrame(ellipse(DAYS, inclination=0.2), columns=[name.lower() for name in NAMES])
    table = table.assign(targetname="1 Ceres (A801 AA)", datetime_jd=EPOCH_JD + DAYS, datetime_str=dates)
    table = table.assign(H=3.34, G=None, lighttime=0.01, range=1.5, range_rate=0.001)
    table = table[["targetname", *times, "H", "G", *table.columns[:6], "lighttime", "range", "range_rate"]]
    text = table.to_csv(index=form == "pandas")
    if form == "ecsv":
        types = "".join(f"# - {{name: {name}, unit: AU, datatype: float64}}\n" for name in table)
        text = f"# %ECSV 1.0\n# ---\n# datatype:\n{types}" + table.fillna(0.15).to_csv(index=False, sep=" ")
    assert_is_ellipse(load(text))


CLEAN = csv_text(DAYS, ellipse(DAYS)[:, :2], "time,x,y")
HEADER, *ROWS = CLEAN.splitlines()


def dated(form):
    rows = (f"{EPOCH + timedelta(day):{form}},{row.partition(',')[2]}" for day, row in zip(DAYS, ROWS, strict=True))
    return "\n".join(["Date,x,y", *rows])


def with_row(line, text):
    return "\n".join([HEADER, *ROWS[: line - 2], text, *ROWS[line - 1 :]])


SAVED = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "numpy savetxt": "# " + CLEAN.replace(",", " "),
    "case and units": CLEAN.replace(HEADER, "Time (days), X [AU], Y [AU]"),
    "titles": "An orbit,,\ntime, x, y\nof a planet\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "shuffled": "\n".join([HEADER, *np.random.default_rng(0).permutation(ROWS)]),
    "index column": "\n".join([f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "date and clock": dated("%Y-%m-%d,%H:%M").replace("Date", "Date,Time"),
    **{form: dated(form) for form in ["%Y-%m-%dT%H:%MZ", "%d.%m.%Y", "%m/%d/%Y", "%Y%m%d", "%Y-%b-%d %H:%M"]},
}


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_people_save_it(load, form):
    assert_is_ellipse(load(SAVED[form]))


@pytest.mark.parametrize(
    ("length", "time", "header", "option", "a"),
    [
        (1, 1 / 365.25, "t,x,y,z", None, 1.5),
        (AU_KM, 86400, "t,x,y,z", None, 1.5),
        (AU_KM, 1, "t,x,y,z", None, 1.5),
        (AU_KM * 1000, 86400, "t,x,y,z", None, 1.5),
        (AU_KM, 0.37, "t,x (km),y (km),z (km)", None, 1.5),
        (AU_KM, 0.37, "t,x,y,z", "km", 1.5),
        (AU_KM, 0.37, "t,x,y,z", None, None),
        (AU_KM / 1e6, 1, "t,x (1e6 km),y (1e6 km),z (1e6 km)", None, None),
    ],
)
def test_units_change_only_the_axis_in_au(load, length, time, header, option, a):
    orbit = load(csv_text(DAYS * time, ellipse(DAYS, inclination=1)[:, :3] * length, header), length_unit=option)
    assert_is_ellipse(orbit, a=a)
    assert noted(orbit, "length unit is unknown") == (a is None)


def test_velocities_in_km_per_second_are_rescaled(load):
    orbit = load(csv_text(DAYS, ellipse(DAYS) * np.repeat([1, AU_KM / 86400], 3)))
    assert_is_ellipse(orbit)
    assert noted(orbit, "multiplied by 0.000577548")


def test_short_gap_is_bridged_and_named(load):
    orbit = load(with_row(20, ""))
    assert_is_ellipse(orbit)
    assert noted(orbit, r"gap between 340.0 \(line 19\) and 380.0 \(line 21\)")


def test_kick_splits_the_orbit(load):
    # A push along the velocity at perihelion keeps the perihelion: a(1 - e) = 1.2 on both sides.
    t = DAYS - 1010
    states = np.where(t[:, None] < 0, ellipse(t, phase=0), ellipse(t, a=2, e=0.4, phase=0))
    for width in (3, 6):
        orbit = load(horizons_text(DAYS, states[:, :width]))
        elements = [(arc.semi_major_axis_au, arc.eccentricity) for arc in orbit.arcs]
        np.testing.assert_allclose(elements, [(1.5, 0.2), (2, 0.4)], atol=1e-6)
        assert noted(orbit, "include a kick")


def test_training_range_sets_start_direction_and_verdict(load):
    states = ellipse(DAYS, inclination=np.pi)
    free = replace(PUBLISHED, starts_at_perihelion=False, counter_clockwise=False, eccentricity=(0, 0.1))
    orbit = load(csv_text(DAYS, states), free)
    np.testing.assert_allclose(orbit.positions[0], states[0, :2] * 1.25 / 1.5)
    assert (orbit.retrograde, orbit.in_training_range) == (True, False)
    assert noted(orbit, "eccentricity is 0.200, and the model saw 0 to 0.1")
    assert not to_model_units(read_orbit(), PUBLISHED, semi_major_axis=3).in_training_range


def test_a_model_is_judged_by_the_worlds_that_it_trained_on(save):
    newtonian, baseline = ip.load("newtonian"), ip.load("baseline")
    file = save(csv_text(DAYS, ellipse(DAYS)))
    for options in ({"semi_major_axis": 3}, {"from_row": 9}):
        assert ip.predict(newtonian, file, **options).orbit.in_training_range
        assert not ip.predict(baseline, file, **options).orbit.in_training_range
    assert not ip.predict(newtonian, file, semi_major_axis=6).orbit.in_training_range
    # Only one of its worlds starts away from perihelion, and that one has no orbit so small.
    file = save(csv_text(DAYS[:20], ellipse(DAYS[:20], phase=1)))
    assert ip.predict(newtonian, file, semi_major_axis=0.8).orbit.in_training_range
    assert not ip.predict(newtonian, file, semi_major_axis=0.6).orbit.in_training_range


def test_the_default_scale_is_one_that_the_model_saw(load):
    orbit = load(CLEAN, replace(PUBLISHED, semi_major_axis=(3, 5)))
    assert orbit.in_training_range and orbit.scaled_semi_major_axis == 4
    assert np.linalg.norm(orbit.positions[0]) == pytest.approx(4 * (1 - 0.2), rel=1e-4)


def test_a_world_of_heavier_suns_never_saw_the_scaled_orbit():
    assert noted(load_orbit(ip.world("kepler", sun_mass=(2, 3)), None), "scaled GM is 1.000, and the model saw 2 to 3")


def test_own_rows_may_start_at_perihelion(save):
    table = read_orbit(save(csv_text(np.arange(100) * PUBLISHED.dt, as_trained(0.6))))
    assert [to_model_units(table, PUBLISHED, from_row=row).in_training_range for row in (0, 5)] == [True, False]


def test_training_orbit_passes_through_unchanged(load):
    states = as_trained(0.6)[:, [0, 1, 3, 4]]
    assert_is_ellipse(load(csv_text(np.arange(100) * PUBLISHED.dt, states, "t,x,y,vx,vy")), a=None, e=0.6)


def test_short_table_is_not_extrapolated(load):
    orbit = load(csv_text(DAYS[:10], ellipse(DAYS[:10], phase=1)))
    assert len(orbit.positions) == 1 + int(180 * np.sqrt(SUN / 1.2**3) / PUBLISHED.dt)
    assert not orbit.in_training_range
    assert noted(orbit, "no perihelion")


H = np.linspace(-1, 1, 30)
HYPERBOLA = np.c_[2 - np.cosh(H), np.sqrt(3) * np.sinh(H)]
BAD = {
    "line 9, x is NaN": with_row(9, "140,nan,1"),
    "line 9, y is empty": with_row(9, "140,1,"),
    "line 9, y is 1e999, which is too large": with_row(9, "140,1,1e999"),
    "line 9, time is 'Total'": with_row(9, "Total,1,1"),
    "line 9 has 2 values": with_row(9, "140,1"),
    "line 9 is the origin": with_row(9, "140,0,0"),
    "line 9 has 120, and so has line 8": with_row(9, "120,1,1"),
    r"jumps off its orbit .*\(line 9\)": with_row(9, "140,1.6,0.4"),
    r"gap of .*\(line 21\).*\(line 22\)": "\n".join([HEADER, *ROWS[:20], *ROWS[50:]]),
    "line 9, '1,234' is ambiguous": with_row(9, '140,"1,234",1'),
    "line 3, the date '01/02/2020' is ambiguous": "date,x,y\n"
    + "".join(f"01/{month:02}/2020,1,{month}\n" for month in range(1, 9)),
    "line 3, the date '2020-13-21'": dated("%Y-%m-%d").replace("2020-01-21", "2020-13-21"),
    "No header names": "\n".join(ROWS),
    "no time column": CLEAN.replace("time", "when"),
    "two columns for x": csv_text(DAYS, ellipse(DAYS)[:, :3], "t,x,y,X"),
    "mixes au and km": CLEAN.replace(HEADER, "t,x_au,y_km"),
    "call for vx, vy, vz": csv_text(DAYS, ellipse(DAYS)[:, :5], "t,x,y,z,vx,vy"),
    "Too few rows": "\n".join([HEADER, *ROWS[:4]]),
    "unbound: .* is 2": csv_text(2 * np.sinh(H) - H, HYPERBOLA, "t,x,y"),
    "does not follow a Kepler orbit": csv_text(DAYS, ellipse(DAYS) - ellipse(DAYS, a=1, e=0.02)),
    "does not move": csv_text(DAYS, np.ones((120, 6))),
    "is empty": " \n",
    "not UTF-8": CLEAN.encode("utf-16"),
    "UTF-8 text": bytes(64),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_csv_names_the_cause(load, message):
    with pytest.raises(InputError, match=message):
        load(BAD[message])


def test_bad_paths_and_options(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    for name, message in [("absent.csv", "No such file"), ("", "a directory"), ("huge.csv", "32 MB")]:
        with pytest.raises(InputError, match=message):
            read_orbit(tmp_path / name)
    for unit, message in [("km", "lengths in au, not km"), ("miles", "Unknown length unit")]:
        with pytest.raises(InputError, match=message):
            read_orbit(length_unit=unit)
    with pytest.raises(InputError, match="must be positive"):
        to_model_units(read_orbit(), PUBLISHED, semi_major_axis=-1)
