"""Your own recordings as trajectories: from a table, a DataFrame, arrays, or a file of arrays."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp_physics.data import arrays, names, tidy
from interp_physics.data.angles import refuse_wraps, unwrap
from interp_physics.data.recordings import Options, Recordings, as_names, as_positive
from interp_physics.data.table import from_frame
from interp_physics.data.table_file import check_file, read_table
from interp_physics.data.windows import Windows, cut
from interp_physics.errors import InputError
from interp_physics.worlds.capabilities import MAX_POINTS
from interp_physics.worlds.origins import Origins
from interp_physics.worlds.recorded import ReadingOptions, RecordedWorld
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.units import Units, check_resolution

_MEASURED = 250_000
"""So many steps tell the sizes of a recording's numbers. A model measures all that it trains on for itself."""
_THROUGH_ARRAYS = 'and give its arrays to `ip.from_arrays({"x": [one, another]}, dt=...)`'
_THROUGH_FRAME = "and give the DataFrame to `ip.read_trajectories`"
_OTHER_FORMATS = {
    ".mat": f"`scipy.io.loadmat`, {_THROUGH_ARRAYS}",
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], f"`h5py.File`, {_THROUGH_ARRAYS}"),
    ".parquet": f"`pandas.read_parquet`, {_THROUGH_FRAME}, or its columns to `ip.from_arrays`",
    **dict.fromkeys([".xlsx", ".xls", ".ods"], f"`pandas.read_excel`, {_THROUGH_FRAME}"),
}


def _windowed(recordings: Recordings, windows: Windows, angles: list[str]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each column as [window, step], and notes on the quantities that are missing somewhere."""
    rows = windows.rows[windows.picks].astype(np.intp)
    found = {}
    blank = []
    for name, column in recordings.columns.items():
        values = column[rows]
        if np.isnan(values).any():
            blank.append(name)
        elif name in angles:
            filled = pd.Series(column[windows.rows]).ffill().bfill().to_numpy()
            found[name] = unwrap(filled, recordings.recording[windows.rows], windows.picks)
        else:
            found[name] = values
    if not blank:
        return found, []
    return found, [f"Left out for their blank cells: the columns {names.listed(blank)}."]


def _trajectories(recordings: Recordings, options: Options, source: str = "") -> Trajectories:
    known = list(recordings.columns)
    angles = [known[names.find(name, known)] for name in options.angles]
    jumps = [known[names.find(name, known)] for name in options.jumps]
    windows = cut(recordings, options)
    if windows.picks.size > MAX_POINTS:
        raise InputError(f"The limit is {MAX_POINTS:,} steps in all. Thin the recordings with a longer dt.")
    columns, blank = _windowed(recordings, windows, angles)
    coordinates = recordings.coordinates
    for name in coordinates:
        if name not in (*angles, *jumps):
            refuse_wraps(name, columns[name])
    seen = [*coordinates, *recordings.inputs]
    hidden = sorted(columns.keys() - seen)
    state = torch.from_numpy(np.stack([columns.pop(name) for name in (*seen, *hidden)], -1))
    observations = state[:: 1 + windows.picks.size // _MEASURED, :, : len(seen)]
    check_resolution(observations, seen, range(len(coordinates)))

    origins = Origins(torch.from_numpy(windows.recording), torch.from_numpy(windows.start))
    steps = state.shape[1]
    as_read = {key: getattr(options, key) for key in ReadingOptions.model_fields}
    as_read["steps"] = steps if origins.cut else None
    world = RecordedWorld(
        steps=steps,
        dt=windows.dt,
        coordinates=tuple(coordinates),
        inputs=tuple(recordings.inputs),
        quantities=tuple(hidden),
        angles=tuple(angles),
        jumps=tuple(jumps),
        read_with=ReadingOptions(**as_read),
        **vars(Units.of(observations, observations[..., : len(coordinates)])),
    )
    left_out = [*recordings.left_out, *blank, *windows.left_out]
    if left_out:
        warnings.warn(source + " ".join(left_out), stacklevel=3)
    whole = replace(world.trajectories(state), origins=origins)
    notes = (*recordings.remarks, *windows.remarks, *left_out)
    return replace(whole, origins=replace(origins, source=whole), notes=notes)


def _options(
    coordinates: Any, inputs: Any, angles: Any, jumps: Any, id: Any, dt: Any, rate: Any, **rest: Any
) -> Options:
    columns = {"coordinates": coordinates, "inputs": inputs, "angles": angles, "jumps": jumps, "id": id}
    given: dict[str, Any] = {key: as_names(value) for key, value in columns.items()}
    return Options(**given, dt=as_positive("dt", dt), rate=as_positive("rate", rate), **rest)


def from_arrays(
    columns: Mapping[str, Any] | Any,
    *,
    coordinates: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    angles: Sequence[str] = (),
    jumps: Sequence[str] = (),
    time: str | None = None,
    dt: float | None = None,
    rate: float | None = None,
    steps: int | None = None,
) -> Trajectories:
    """Trajectories from named arrays. Each is [trajectory, step], a list with one array for each recording, or one
    value for each. One array [trajectory, step, coordinate], alone or named "observations", holds all the coordinates.

    `dt` is the time between steps: by default that of an array `t` or `time`, or else 1. To thin the recordings, give
    their own `rate` or name their clock as `time`; `dt` is then the step to keep. NaNs and masked values are dropped
    frames. The other options are those of `read_trajectories`.

    >>> import interp_physics as ip
    >>> rate = torch.rand(8)
    >>> data = ip.from_arrays({"x": (rate[:, None] * torch.arange(20)).sin(), "rate": rate}, dt=0.1)
    >>> data.observations.shape, data.world.quantities
    (torch.Size([8, 20, 1]), ('rate',))
    >>> ip.from_arrays({"x": [torch.arange(400.0), torch.arange(600.0)]}, rate=100, dt=0.1, steps=20).notes[-1]
    '2 recordings gave 5 windows of 20 steps, 0.1 apart.'
    """
    options = _options(coordinates, inputs, angles, jumps, None, dt, rate, time=time, steps=steps)
    if isinstance(columns, pd.DataFrame):
        return _trajectories(tidy.recordings_in(from_frame(columns), options), options)
    given = columns if isinstance(columns, Mapping) else {"observations": columns}
    return _trajectories(arrays.recordings_in(given, options, finds_clock=dt is None, lower=False), options)


def _stored_arrays(file: Path, options: Options) -> Recordings:
    """An array `dt` gives the time between steps, or between frames."""
    stored, notes = arrays.read_arrays(file)
    steps = [stored.pop(name) for name in list(stored) if name.lower() == "dt"]
    recordings = arrays.recordings_in(stored, options, finds_clock=True, lower=True)
    recordings = replace(recordings, left_out=notes)
    step = as_positive("'dt'", next(iter(steps), None))
    if step is None or options.time is not None:
        return recordings
    clock = recordings.clock
    if clock is None or clock.counts_frames:
        return replace(recordings, step=step)
    own = np.nanmedian(np.diff(clock.times))
    if not np.isclose(own, step, rtol=0.05, atol=0):
        raise InputError(f"'dt' is {step:g}, and the steps of {clock.name!r} are {own:g}. Drop one, or give time=.")
    return recordings


def _recordings(file: Path, options: Options) -> Recordings:
    check_file(file)
    suffix = file.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(f"This is not a text table. Load it with {_OTHER_FORMATS[suffix]}.")
    if suffix not in (".npz", ".npy"):
        return tidy.recordings_in(read_table(file, names.role, decimal=options.decimal), options)
    if options.id:
        raise InputError("Arrays have an axis for their trajectories, and so no id. For rows with one, use a table.")
    return _stored_arrays(file, options)


def read_trajectories(
    path: str | Path | pd.DataFrame,
    *,
    id: str | Sequence[str] | None = None,
    time: str | None = None,
    coordinates: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    angles: Sequence[str] = (),
    jumps: Sequence[str] = (),
    dt: float | None = None,
    rate: float | None = None,
    steps: int | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> Trajectories:
    """Read recordings from a text table, a DataFrame, an `.npz` or an `.npy`, and cut them into windows.

    No option is needed unless the file is ambiguous, and the error then names it. The result's `notes` say how the
    file was read, and a warning says what was left out. Names are read in lower case.

    - `id` and `time`: the column or columns that tell recordings apart, and the clock.
    - `coordinates`: what a model sees and predicts, by default x, y and z. It also sees the `inputs`. Every other
      column is a quantity to probe for.
    - `angles`, in radians or degrees, are unwrapped. Any other coordinate that jumps as a wrapping angle does is
      refused, unless `jumps` names it to say that its jumps are real.
    - `dt`: the time step to thin to. With no clock and no `rate`, it is the time between rows.
    - `rate`: the frames, rows or ticks of the clock in one unit of time, such as 30 for a video's frames.
    - `steps`: the length of a window.
    - `decimal` ("." or ",") and `day_first` settle numbers like 1,234 and dates like 01/02/2024.

    >>> import interp_physics as ip
    >>> table = pd.DataFrame({"Time (s)": np.arange(600) / 100, "X (m)": np.sin(np.arange(600) / 30)})
    >>> data = ip.read_trajectories(table, dt=0.05, steps=20)
    >>> data.observations.shape, data.world.dt
    (torch.Size([6, 20, 1]), 0.05)
    """
    marks = {"decimal": decimal, "day_first": day_first}
    options = _options(coordinates, inputs, angles, jumps, id, dt, rate, time=time, steps=steps, **marks)
    if isinstance(path, pd.DataFrame):
        table = replace(from_frame(path), decimal=decimal or ".", decimal_is_given=decimal is not None)
        return _trajectories(tidy.recordings_in(table, options), options)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give a file or a DataFrame, got {type(path).__name__}. For arrays, use `ip.from_arrays`.")
    try:
        return _trajectories(_recordings(Path(path).expanduser(), options), options, f"{path}: ")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
