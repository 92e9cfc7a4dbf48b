"""Recordings as trackers, phones and laboratories save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import interp_physics as ip
from interp_physics.data import table_file

SHARED = Path(__file__).parents[2] / "shared" / "recordings"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAMES = np.arange(12)
PATHS = np.stack([np.c_[np.sin(FRAMES / 3 + n), 2 + np.cos(FRAMES / 3 + n)] for n in range(3)]).round(4)
"""[track, frame, coordinate]"""
TIDY = pd.DataFrame({"track": np.arange(3).repeat(12), "frame": np.tile(FRAMES, 3)})
TIDY[["x", "y"]] = PATHS.reshape(-1, 2)


@pytest.fixture
def read(tmp_path):
    def saved(text, encoding="utf-8", **options):
        (tmp_path / "mine.csv").write_text(text, encoding=encoding)
        return ip.read_trajectories(tmp_path / "mine.csv", **options)

    return saved


@pytest.fixture
def stored(tmp_path):
    def saved(options=None, **arrays):
        np.savez(tmp_path / "mine.npz", **arrays)
        return ip.read_trajectories(tmp_path / "mine.npz", **options or {})

    return saved


def paths(data):
    return data.state[..., : len(data.world.coordinates)].numpy()


def says(data, text):
    return any(text in note for note in data.notes)


def lines(header, *columns, separator=","):
    rows = pd.DataFrame(dict(enumerate(columns))).to_csv(sep=separator, header=False, index=False)
    return f"{header}\n{rows}"


def shared(name, **options):
    if not SHARED.is_dir():
        pytest.skip("the recordings are not beside the project")
    return ip.read_trajectories(SHARED / name, **options)


def test_the_video_trackers_file():
    data = shared("video-tracker.txt")
    assert data.state.shape == (1, 60, 2) and data.world.dt == pytest.approx(1 / 30, rel=3e-5)
    assert_allclose(data.state[0, :, 0], np.sin(np.arange(60) / 3), atol=1e-4)


def test_the_phones_file():
    with pytest.raises(ip.InputError, match=r"gyroscope x \(rad/s\).*coordinates="):
        shared("phone.csv")
    data = shared("phone.csv", coordinates=["Gyroscope x (rad/s)", "gyroscope_y"])
    assert data.state.shape == (1, 120, 2) and data.world.dt == pytest.approx(0.01002, rel=1e-4)


def test_the_particle_trackers_files():
    data = shared("particles.csv")
    assert data.world.dt == 1 and data.origins.recording.tolist() == [0, 0, 1, 1, 2, 3]
    assert (data.origins.start * data.steps).tolist() == [0, 5, 0, 7, 0, 0]
    assert says(data, "1 gap, first after line 19") and says(data, "7 of 37 steps")
    spots = shared("spots.csv")
    assert spots.world.dt == 1 and spots.world.coordinates == ("x", "y")
    assert_allclose(paths(spots)[..., 0], np.sin(np.arange(8) / 3 + np.arange(3)[:, None]), atol=1e-4)


TRACKMATE = "LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME,MANUAL_SPOT_COLOR"
NAMES = "Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame,Spot color"
UNITS = ",,,(quality),(µm),(µm),(µm),(sec),,"
TRACKER = "#multi:\n,mass A,,mass B,,mass C,,\nt,x,y,x,y,x,y,"
LOGGER_PRO = ",".join(f'"Run {n}: {name}"' for n in (1, 2, 3) for name in ("Time (s)", "X (m)", "Y (m)"))
MIXED = TIDY.sample(frac=1, random_state=0)
SPOTS = ("ID" + MIXED.index.astype(str), MIXED.index, MIXED.track, 1.5, MIXED.x, MIXED.y, 0, MIXED.frame / 4)
SPOTS = [np.asarray(column) if np.ndim(column) else column for column in (*SPOTS, MIXED.frame, None)]
SIDE_BY_SIDE = PATHS.transpose(0, 2, 1).reshape(6, 12)
RUNS = [column for path in PATHS for column in (FRAMES / 4, *path.T)]
DAYS = pd.Timestamp("2024-02-25") + pd.to_timedelta(TIDY.frame, "D")
MOMENTS = pd.Timestamp("2024-02-03 23:59:59") + pd.to_timedelta(TIDY.frame / 4, "s")
CLEAN = TIDY.to_csv(index=False)
BODY = CLEAN.partition("\n")[2]


def dated(moments, form):
    return lines("id,time,x,y", TIDY.track, moments.dt.strftime(form), TIDY.x, TIDY.y)


LAYOUTS = {
    "TrackMate, 4 rows": (lines("\n".join([TRACKMATE, NAMES, NAMES, UNITS]), *SPOTS), 0.25),
    "TrackMate, 3 rows": (lines("\n".join([TRACKMATE, NAMES, UNITS]), *SPOTS), 0.25),
    "TrackMate, a spot in no track": (lines(TRACKMATE, *SPOTS) + "ID99,99,,1,5,5,0,0,0,\n", 0.25),
    "trackpy": (TIDY.sort_values("frame")[["y", "x", "frame", "track"]].to_csv().replace("track", "particle"), 1),
    "Tracker, three masses": (lines(TRACKER, FRAMES / 4, *SIDE_BY_SIDE, None), 0.25),
    "Tracker, a clock each": (lines("\tA\t\t\tB\t\t\tC\nt\tx\ty\tt\tx\ty\tt\tx\ty", *RUNS, separator="\t"), 0.25),
    "Logger Pro": (lines(LOGGER_PRO, *RUNS), 0.25),
    "LAMMPS": (lines("timestep,id,type,xu,yu", 100 * TIDY.frame, TIDY.track + 1, 1, TIDY.x, TIDY.y), 100),
    "units in the names": ("Particle ID,time_s,x_mm,Y [mm]\n" + BODY, 1),
    "a row of units": ("run,t,x,y\n,s,m,m\n" + BODY, 1),
    "settings above": ("Camera 2,,,\nfps,30,,\ngain,offset,,\n1,2,,\n\n" + CLEAN, 1),
    "a title of the same words": ("y, x, frame, track\n" + CLEAN, 1),
    "decimal commas": ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), 1),
    "quoted decimal commas": (TIDY.to_csv(index=False, decimal=","), 1),
    "spaces": ("# " + CLEAN.replace(",", "   "), 1),
    "comments": (CLEAN.replace("\n1,0,", '\n# the "next, 2nd, one\n1,0,'), 1),
    "a row that is commented out": (TIDY[["frame", "track", "x", "y"]].to_csv(index=False) + "#3,0,9,9\n", 1),
    "files joined": ("".join(rows.to_csv(index=False) for _, rows in TIDY.groupby("track")), 1),
    "a last row cut off": (CLEAN + "2,12,0.", 1),
    "ids that start with #": (TIDY.assign(track=["#1"] * 12 + ["#2"] * 12 + ["b"] * 12).to_csv(index=False), 1),
    "any id": (TIDY.assign(track=np.repeat(list("abc"), 12)).to_csv(index=False).replace("track", "ball"), 1),
    "two ids": (TIDY.assign(run=TIDY.track % 2, track=TIDY.track // 2).to_csv(index=False), 1),
    "unused columns": (TIDY.assign(date="2024-01-02", remark=[None] * 35 + ['a "b",\nc'], v=TIDY.x.diff()).to_csv(), 1),
    "t beside T": (TIDY.assign(T=300 + TIDY.x).to_csv(index=False).replace("frame", "t"), 1),
    "dates": (dated(DAYS, "%d/%m/%Y"), 1),
    "moments": (dated(MOMENTS, "%Y-%m-%dT%H:%M:%S.%f+01:00"), 0.25 / 86_400),
    "date and time": (
        dated(MOMENTS, "%d.%m.%Y,%H:%M:%S.%f").replace("time", "date,time").replace('"', ""),
        0.25 / 86_400,
    ),
    "times of day": (dated(MOMENTS, "%H:%M:%S.%f"), 0.25),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_same_three_tracks(layout, read):
    text, dt = LAYOUTS[layout]
    data = read(text, encoding="cp1252" if "µ" in text else "utf-8-sig")
    assert_array_equal(paths(data), PATHS)
    assert data.world.dt == pytest.approx(dt, rel=1e-5) and data.world.coordinates == ("x", "y")


def test_a_file_read_in_many_blocks_keeps_its_values_and_lines(read, monkeypatch):
    monkeypatch.setattr(table_file, "_CHARACTERS_AT_ONCE", 60)
    assert_array_equal(paths(read(LAYOUTS["ids that start with #"][0].replace("\nb,3", "\n\n,,,\nb,3"))), PATHS)
    with pytest.raises(ip.InputError, match="On line 37, y is 'high'"):
        read(CLEAN.rpartition(",")[0] + ",high")


def test_a_table_above_the_one_that_is_read_is_not_lost_in_silence(read):
    assert says(read("gain,offset\n1,2\n3,4\n5,6\n" + CLEAN), "numbers above the header on line 5")


def test_bodies_side_by_side_may_move_together(read):
    data = read(LAYOUTS["Tracker, three masses"][0], coordinates=["mass_a_x", "mass C y"])
    assert_array_equal(paths(data)[0], np.c_[PATHS[0, :, 0], PATHS[2, :, 1]])


def test_deeplabcut_gives_one_animal_from_its_csv_and_its_frame(read):
    levels = [["net"], ["mouse"], ["nose", "tail"], ["x", "y", "likelihood"]]
    columns = pd.MultiIndex.from_product(levels, names=["scorer", "individuals", "bodyparts", "coords"])
    frame = pd.DataFrame(np.c_[PATHS[0], np.ones(12), PATHS[1], np.ones(12)], columns=columns)
    for data in (read(frame.to_csv(), rate=30), ip.read_trajectories(frame, rate=30)):
        assert data.world.coordinates == ("mouse_nose_x", "mouse_nose_y", "mouse_tail_x", "mouse_tail_y")
        assert_array_equal(paths(data)[0], np.c_[PATHS[0], PATHS[1]])
        assert data.world.dt == pytest.approx(1 / 30)


def test_a_dataframe_with_its_index():
    for frame in (TIDY, TIDY.set_index(["track", "frame"]), TIDY.set_index("frame", drop=False)):
        assert_array_equal(paths(ip.read_trajectories(frame)), PATHS)
    hourly = pd.DataFrame({"x": PATHS[0, :, 0]}, pd.date_range("2024-01-01", periods=12, freq="6h"))
    assert ip.read_trajectories(hourly).world.dt == 0.25


@pytest.mark.parametrize(
    ("text", "option", "options", "dt"),
    [
        ("n,frame,x,y\n" + BODY, "id=", {"id": "N"}, 1),
        ("track,Zeit,x,y\n" + BODY, "time=", {"time": "zeit"}, 1),
        ("track,frame,a,b\n" + BODY, "coordinates=", {"coordinates": ["a", "b"]}, 1),
        (TIDY.drop(columns="frame").to_csv(index=False), "dt=", {"dt": 0.5}, 0.5),
        (TIDY.assign(t_s=TIDY.frame, t_ms=1000 * TIDY.frame).to_csv(), "time=", {"time": "t_ms"}, 1000),
        (dated(DAYS + pd.Timedelta(days=5), "%d/%m/%Y"), "day_first=", {"day_first": True}, 1),
    ],
    ids=range(6),
)
def test_an_ambiguous_file_names_the_option_that_reads_it(text, option, options, dt, read):
    with pytest.raises(ip.InputError, match=option):
        read(text)
    data = read(text, **options)
    assert_array_equal(paths(data), PATHS)
    assert data.world.dt == dt


def test_a_comma_before_three_digits_may_be_either_mark(read):
    text = "t;x\n0;1,250\n1;2,500\n2;4,125\n"
    with pytest.raises(ip.InputError, match="decimal="):
        read(text)
    assert [read(text, decimal=mark).state[0, 0, 0] for mark in ",."] == [1.25, 1250]


@pytest.mark.parametrize(("rate", "decimals"), [(60, 3), (240, 3), (30, 2), (29.97, 3)])
def test_a_rounded_clock_gives_the_true_step(rate, decimals):
    frames = np.delete(np.arange(600), [200, 401, 402])
    data = ip.from_arrays({"x": frames, "t": (frames / rate).round(decimals)})
    assert data.world.dt == pytest.approx(1 / rate, rel=1e-4) and (data.state.diff(dim=1) == 1).all()


@pytest.mark.parametrize("adds_up", [False, True])
def test_a_clock_that_jitters(adds_up):
    errors = np.random.default_rng(0).uniform(-0.15, 0.15, 3000)
    data = ip.from_arrays({"x": np.arange(3000), "t": np.arange(3000) + (errors.cumsum() if adds_up else errors)})
    assert data.state.shape == (30, 100, 1) and data.world.dt == pytest.approx(1, rel=5e-3)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([np.geomspace(1, 100, 50)], "uneven"),
        ([np.sort(np.random.default_rng(0).uniform(size=50))], "uneven"),
        ([np.r_[np.arange(200), 200 + 1.2 * np.arange(200)]], "uneven"),
        ([np.arange(50) / 24, np.arange(50) / 30], "one rate"),
        ([np.arange(50) / 30, np.arange(90) / 60], "one rate"),
    ],
)
def test_a_clock_with_no_one_step_is_refused(times, message):
    with pytest.raises(ip.InputError, match=message):
        ip.from_arrays({"x": [np.sin(own) for own in times], "time": times})


@pytest.mark.parametrize("seed", range(12))
def test_every_window_is_consecutive_rows_of_one_recording(seed):
    """x gives away each row's recording and frame, whatever is dropped, shuffled or thinned."""
    rng = np.random.default_rng(seed)
    stride, steps = int(rng.integers(1, 4)), int(rng.integers(3, 8))
    rows = [(n, frame) for n in range(rng.integers(1, 8)) for frame in range(7, 7 + rng.integers(60, 150))]
    table = pd.DataFrame(rows, columns=["particle", "frame"]).eval("x = 1000.0 * particle + frame")
    table = table.assign(x=table.x.mask(rng.random(len(table)) < 0.02)).sample(frac=0.97, random_state=seed)
    data = ip.read_trajectories(table, rate=50, dt=stride / 50, steps=steps)
    x = data.state[..., 0]
    assert data.world.dt == pytest.approx(stride / 50) and (x.diff() == stride).all()
    assert torch.equal(x[:, 0] // 1000, data.origins.recording.double())
    assert len(x.unique()) == x.numel() > 0.6 * len(table) / stride


def test_what_is_left_out_is_said_in_a_warning(read):
    text = lines("x,v", [*range(10), "NaN", *range(11, 23)], [*range(10), "NaN", *range(11, 22), ""])
    with pytest.warns(UserWarning, match="lack of 'x': 1 row, first on line 12.*1 gap.*2 of 22 steps"):
        data = read(text, dt=1)
    assert data.state[..., 0].tolist() == [list(range(10)), list(range(11, 21))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": 0.04}, "counts frames: give .* rate="),
        ({"dt": 2.5}, "nearest are 2 and 3"),
        ({"steps": 13}, "no recording has more than 12"),
        ({"steps": 2.5}, "3 to 10,000 steps"),
        ({"dt": float("nan")}, "one positive number"),
        ({"id": "trak"}, "Unknown column 'trak'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ip.InputError, match=message):
        ip.read_trajectories(TIDY, **options)


def test_a_wheel_is_unwrapped_before_it_is_thinned_and_its_windows_stay_near_zero():
    data = ip.from_arrays({"x": 50.0 * np.arange(2000) % 360}, angles="x", rate=1, dt=5, steps=20)
    assert (data.state.diff(dim=1) == 250).all() and data.state[:, 0].abs().max() <= 360


@pytest.mark.parametrize(
    "angle",
    [4.5 * np.cos(0.1 * np.arange(2000)), 4.5 * np.cos(0.9 * np.arange(2000)), 0.7 * np.arange(2000)],
    ids=["a small swing in degrees", "the same in long steps", "a wheel in radians that was unwrapped already"],
)
def test_an_angle_that_never_wraps_stays_as_it_is(angle):
    plain = ip.from_arrays({"x": angle}, steps=20)
    assert torch.equal(ip.from_arrays({"x": angle}, angles="x", steps=20).state, plain.state)


def test_an_npz_takes_dt_from_its_clock(stored):
    x = PATHS[..., 0]
    for clock in ({"t": FRAMES / 4}, {"Time": np.tile(FRAMES / 4, (3, 1))}, {"frame": FRAMES, "dt": 0.25}):
        assert stored(x=x, **clock).world.dt == 0.25
    assert stored({"dt": 0.5}, x=x, dt=0.25).steps == 6
    with pytest.raises(ip.InputError, match="uneven"):
        stored(x=x, t=FRAMES**2)
    with pytest.raises(ip.InputError, match=r"'dt' is 1, and the steps of 't' are 0\.25"):
        stored(x=x, t=FRAMES / 4, dt=1)


def test_no_array_is_lost_or_mistaken(stored):
    data = stored(x=PATHS[..., 0], m=[1, 2, 3], M=[4, 5, 6])
    assert data.stack(["m", "M"])[0, 0].tolist() == [1, 4]
    for features, coordinates in [(PATHS[..., 0], ("x",)), (PATHS, ("x0", "x1"))]:
        world = stored(X=features, y=[0, 1, 0]).world
        assert (world.columns, world.quantities) == (coordinates, ("y",))
    world = stored(x=PATHS[..., 0], velocity=PATHS).world
    assert (world.columns, world.quantities) == (("x",), ("velocity_0", "velocity_1"))
    with pytest.raises(ip.InputError, match="coordinates="):
        stored(X=PATHS[..., 0], y=PATHS[..., 1])


def test_masked_values_are_never_read():
    hidden = np.where(FRAMES == 5, 999, PATHS[..., 0])
    for x in (np.ma.masked_equal(hidden, 999), list(np.ma.masked_equal(hidden, 999))):
        assert ip.from_arrays({"x": x}).state.max() <= 1


def test_lists_of_unequal_arrays():
    pieces = [PATHS[0], PATHS[1, :8], PATHS[2, :4]]
    data = ip.from_arrays({"observations": pieces, "mass": [1, 2, 3]})
    assert_array_equal(paths(data), np.concatenate(pieces).reshape(6, 4, 2))
    assert data.quantities["mass"][:, 0].tolist() == [1, 1, 1, 2, 2, 3]


def test_swapped_axes_are_asked_about():
    swapped = np.random.default_rng(0).normal(size=(26, 4, 2667))
    for given in (swapped, list(swapped), swapped[0]):
        with pytest.raises(ip.InputError, match="right axes"):
            ip.from_arrays(given)


def test_an_npy_is_read_and_other_formats_are_shown_the_way(tmp_path):
    for given, expected in [(PATHS, PATHS), (PATHS[0], PATHS[:1])]:
        np.save(tmp_path / "mine.npy", given)
        assert_array_equal(paths(ip.read_trajectories(tmp_path / "mine.npy", dt=0.1)), expected)
    for suffix in ("mat", "h5", "parquet"):
        (tmp_path / f"mine.{suffix}").write_bytes(bytes(10))
        with pytest.raises(ip.InputError, match="from_arrays"):
            ip.read_trajectories(tmp_path / f"mine.{suffix}")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(table_file.MAX_BYTES + 1)
    with pytest.raises(ip.InputError, match="limit of 2 GB"):
        ip.read_trajectories(tmp_path / "huge.csv")
