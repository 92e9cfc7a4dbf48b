"""Your own trajectories: from arrays, an `.npz` or a tidy CSV."""

import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp_physics import memory
from interp_physics.data import table
from interp_physics.data.angles import refuse_wraps, unwrap
from interp_physics.data.dates import are_dates, parse_dates
from interp_physics.errors import InputError, unknown
from interp_physics.worlds.capabilities import MAX_POINTS
from interp_physics.worlds.recorded import RecordedWorld
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.units import Units, check_resolution

_IDS = ("trajectory", "traj", "sequence", "episode", "run", "trial", "id")
_TIMES = ("time", "t", "datetime", "timestamp", "date", "step", "frame")
_NUMBER = re.compile(r"[-+−.,]*(\d|nan$|inf$)", re.IGNORECASE)
_UNEVEN = 0.05
"""Rounded times may make a step differ from the usual one by this share."""


def _numbers(name: str, given: Any) -> torch.Tensor:
    try:
        array = np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given)
        values = torch.from_numpy(array.astype(np.float64, casting="same_kind"))
    except (TypeError, ValueError):
        raise InputError(f"{name!r} must be an array of real numbers, with trajectories of one length.") from None
    if not values.isfinite().all():
        raise InputError(f"{name!r} is NaN or infinite at index {tuple((~values.isfinite()).nonzero()[0].tolist())}.")
    return values


def _names(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _split(joined: torch.Tensor, coordinates: list[str], others: Collection[str]) -> dict[str, torch.Tensor]:
    """One array [trajectory, step, coordinate] as an array for each coordinate."""
    width = joined.shape[-1] if joined.ndim == 3 else 0
    if not coordinates:
        coordinates = list("xyz"[:width]) if width <= 3 else [f"x{n}" for n in range(width)]
    if not width or len(set(coordinates)) != width or len(coordinates) != width or set(others) & set(coordinates):
        raise InputError(
            f"The observations have shape {tuple(joined.shape)}. They must be [trajectory, step, coordinate], "
            "and each coordinate needs a name that no other array has."
        )
    return dict(zip(coordinates, joined.unbind(-1), strict=True))


def _on_one_grid(arrays: dict[str, torch.Tensor], first: str) -> dict[str, torch.Tensor]:
    """Every array as [trajectory, step], like the `first`."""
    shape = tuple(arrays[first].shape)
    if len(shape) != 2 or not shape[0] or not 3 <= shape[1] <= 10_000 or shape[0] * shape[1] > MAX_POINTS:
        raise InputError(f"{first!r} has shape {shape}; it needs [trajectory, step], with 3 to 10,000 steps.")
    for name, values in arrays.items():
        if values.shape not in (shape, shape[:1]):
            raise InputError(f"{name!r} has shape {tuple(values.shape)}; it needs {shape} or {shape[:1]}.")
    return {name: values.view(shape[0], -1).expand(shape) for name, values in arrays.items()}


def from_arrays(
    columns: Mapping[str, Any] | Any,
    *,
    coordinates: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    angles: Sequence[str] = (),
    jumps: Sequence[str] = (),
    dt: float = 1.0,
) -> Trajectories:
    """Named arrays, each [trajectory, step] or [trajectory]. A model sees and predicts the `coordinates` (by default
    x, y and z), and also sees the `inputs`. Every other array is a quantity to probe for.

    One array [trajectory, step, coordinate], alone or named "observations", holds all the coordinates.

    `angles`, in radians or degrees, are unwrapped. Any other coordinate that jumps as a wrapping angle does is
    refused, unless `jumps` names it to say that its jumps are real.

    >>> import interp_physics as ip
    >>> rate = torch.rand(8)
    >>> data = ip.from_arrays({"x": (rate[:, None] * torch.arange(20)).sin(), "rate": rate}, dt=0.1)
    >>> data.observations.shape, data.world.quantities
    (torch.Size([8, 20, 1]), ('rate',))
    """
    given = columns if isinstance(columns, Mapping) else {"observations": columns}
    arrays = {name: _numbers(name, values) for name, values in given.items()}
    coordinates, inputs, angles, jumps = map(_names, (coordinates, inputs, angles, jumps))
    if (joined := arrays.pop("observations", None)) is not None:
        parts = _split(joined, coordinates, arrays)
        coordinates = list(parts)
        arrays = parts | arrays
    coordinates = coordinates or [name for name in "xyz" if name in arrays]
    seen = [*coordinates, *inputs]
    if not coordinates or len(set(seen)) < len(seen):
        raise InputError(f"Name the coordinates to predict, each once. There are: {', '.join(arrays) or 'none'}.")
    for name in (*seen, *angles, *jumps):
        if name not in arrays:
            raise unknown("column", name, arrays)
    arrays = _on_one_grid(arrays, seen[0])
    arrays |= {name: unwrap(arrays[name]) for name in angles}
    for name in coordinates:
        if name not in (*angles, *jumps):
            refuse_wraps(name, arrays[name])
    hidden = sorted(arrays.keys() - seen)
    state = torch.stack([arrays[name] for name in (*seen, *hidden)], -1)
    observations = state[..., : len(seen)]
    check_resolution(observations, seen, range(len(coordinates)))
    units = Units.of(observations, state[..., : len(coordinates)])
    names: dict[str, Any] = {"coordinates": coordinates, "inputs": inputs, "quantities": hidden}
    names |= {"angles": angles, "jumps": jumps}
    return RecordedWorld(steps=state.shape[1], dt=dt, **names, **vars(units)).trajectories(state)


def _read_npz(file: Path) -> tuple[dict[str, Any], float | None]:
    try:
        with zipfile.ZipFile(file) as archive:
            memory.require(6 * sum(entry.file_size for entry in archive.infolist()), "Reading it")
        with np.load(file, allow_pickle=False) as stored:
            arrays = {name.lower(): stored[name] for name in stored}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"It cannot be read as an .npz of plain arrays: {error}") from None
    if (dt := arrays.pop("dt", None)) is not None and np.size(dt) != 1:
        raise InputError("'dt' must be one number.")
    return arrays, None if dt is None else float(_numbers("dt", dt))


def _pick(titles: list[str], names: Sequence[str]) -> int | None:
    """The first column with one of the names, which a unit or "id" may follow."""
    bare = [re.sub(r"[ _]*(\(.*\)|\[.*\]|(?<=.)id)$", "", title.lower()) for title in titles]
    return next((bare.index(name) for name in names if name in bare), None)


def _header(lines: list[str]) -> tuple[int, str, list[str], int, int]:
    def fits(titles: list[str]) -> bool:
        return None not in (_pick(titles, _IDS), _pick(titles, _TIMES))

    # A title may use the same words, but no row of numbers as wide as itself follows it.
    found = [
        (len(below) != len(titles) or not any(map(_NUMBER.match, below)), line, delimiter, titles)
        for line, delimiter, titles, below in table.possible_headers(lines, fits)
    ]
    if not found:
        raise InputError(
            f"No header names both a trajectory column ({', '.join(_IDS)}) and a time column ({', '.join(_TIMES)})."
        )
    _, line, delimiter, titles = min(found)
    which, when = _pick(titles, _IDS), _pick(titles, _TIMES)
    assert which is not None and when is not None
    return line, delimiter, [title.lower() for title in titles], which, when


def _check_times(rows: pd.DataFrame) -> float:
    """The step, given rows in order with their `id`, `time` and `line`."""
    gaps, before = rows.groupby("id", sort=False).time.diff(), rows.line.shift(fill_value=0)
    for at in rows.index[gaps == 0][:1]:
        raise InputError(f"Repeated time: lines {before[at]} and {rows.line[at]} have the same trajectory and time.")
    for at in rows.index[(gaps / gaps.median() - 1).abs() > _UNEVEN][:1]:
        raise InputError(
            f"There is a gap of {gaps[at]:g} between lines {before[at]} and {rows.line[at]}, where the usual step is "
            f"{gaps.median():g}. Steps must be even."
        )
    lengths = rows.groupby("id", sort=False).line.agg(["size", "last"])
    for name, (size, line) in lengths[lengths["size"] != (usual := lengths["size"].mode().max())][:1].iterrows():
        raise InputError(f"Trajectory {name} ends on line {line} after {size} steps, and the others have {usual}.")
    return float(f"{gaps.mean():.6g}")


def _read_csv(file: Path) -> tuple[dict[str, Any], float]:
    lines = table.read_lines(file, "Save the arrays as an .npz.")
    header, delimiter, titles, which, when = _header(lines)
    for title in (title for title, count in Counter(titles).items() if title and count > 1):
        raise InputError(f"The header on line {header} has two columns named {title!r}.")
    if not (records := table.read_records(lines, header, delimiter, titles)):
        raise InputError(f"There are no rows under the header on line {header}.")
    cells = {place: [row[place] for row in records.values()] for place, title in enumerate(titles) if title}
    ids, dated = pd.Series(cells.pop(which)), are_dates(cells[when])
    for line in (line for line, name in zip(records, ids, strict=True) if not name):
        raise InputError(f"On line {line}, {titles[which]} is empty. Every row needs its trajectory.")
    times = parse_dates(cells.pop(when), list(records)) if dated else None
    for place in [p for p, column in cells.items() if p != when and all(c and not _NUMBER.match(c) for c in column)]:
        warnings.warn(f"{file}: the column {titles[place]!r} holds text, and was not read.", stacklevel=3)
        del cells[place]
    mark = table.decimal_mark(records, list(cells))
    values = {
        place: np.array(
            [table.parse_number(c, titles[place], line, mark) for line, c in zip(records, column, strict=True)]
        )
        for place, column in cells.items()
    }
    numbers = pd.to_numeric(ids.str.replace(mark, "."), errors="coerce")
    rows = pd.DataFrame({"id": ids, "time": times or values.pop(when), "line": list(records)})
    rows = rows.assign(rank=numbers).sort_values(["rank", "id", "time", "line"])
    dt = _check_times(rows)
    return {titles[place]: column[rows.index].reshape(ids.nunique(), -1) for place, column in values.items()}, dt


def read_trajectories(
    path: str | Path,
    *,
    coordinates: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    angles: Sequence[str] = (),
    jumps: Sequence[str] = (),
) -> Trajectories:
    """Read an `.npz` of the arrays that `from_arrays` takes, with `dt` among them; or a CSV with a row for each
    trajectory and time. Names are read in lower case. The options are those of `from_arrays`."""
    file = Path(path)
    options = {"coordinates": coordinates, "inputs": inputs, "angles": angles, "jumps": jumps}
    lowered = {key: [name.lower() for name in _names(names)] for key, names in options.items()}
    try:
        arrays, dt = _read_npz(file) if file.suffix.lower() == ".npz" else _read_csv(file)
        return from_arrays(arrays, dt=1.0 if dt is None else dt, **lowered)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
