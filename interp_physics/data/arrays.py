"""Recordings from named arrays, or from the `.npz` or `.npy` that holds them."""

import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from interp_physics import memory
from interp_physics.data import names
from interp_physics.data.recordings import Array, Clock, Indices, Options, Recordings, no_coordinates
from interp_physics.errors import InputError

Pieces = Array | list[Array]
"""One array, or a list with one for each recording."""
_WIDEST = 32
"""More coordinates than this, and than there are steps, suggest that the axes are swapped."""


def _floats(name: str, given: Any) -> Array:
    """What is masked becomes NaN, and dates become days."""
    try:
        array = np.ma.asarray(given.detach().cpu().double() if isinstance(given, torch.Tensor) else given)
        if array.dtype.kind in "Mm":
            array = np.ma.asarray((array.data - array.data.min()) / np.timedelta64(1, "D"))
        values = np.ma.filled(array.astype(np.float64, casting="same_kind"), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"{name!r} must be an array of real numbers, or a list of such arrays.") from None
    if np.isinf(values).any():
        raise InputError(f"{name!r} is infinite at index {tuple(np.argwhere(np.isinf(values))[0].tolist())}.")
    return np.asarray(values)


def _pieces(name: str, given: Any) -> Pieces:
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = list(given.ravel())  # as MATLAB's cell arrays come
    if not isinstance(given, list | tuple) or not given or not np.ndim(given[0]):
        return _floats(name, given)
    pieces = [_floats(name, piece) for piece in given]
    if len({piece.shape[1:] for piece in pieces}) > 1 or not all(piece.ndim for piece in pieces):
        shapes = names.listed([str(piece.shape) for piece in pieces], 3)
        raise InputError(f"The arrays in {name!r} have the shapes {shapes}. Only their first axis, time, may differ.")
    return pieces


def _shape(pieces: Pieces) -> tuple[int, ...]:
    """Of a list, as if all its arrays were as long as the longest."""
    if isinstance(pieces, list):
        return (len(pieces), max(map(len, pieces)), *pieces[0].shape[1:])
    return pieces.shape


def _split(joined: Pieces, coordinates: list[str], others: Collection[str]) -> dict[str, Pieces]:
    """One array of all the coordinates as an array for each."""
    shape = _shape(joined)
    width = shape[-1] if shape else 0
    one_recording = len(shape) == 2 and not isinstance(joined, list) and (width <= 3 or width == len(coordinates))
    if len(shape) == 1 or (len(shape) == 2 and not one_recording and (isinstance(joined, list) or coordinates)):
        width = 1
    elif not (one_recording or len(shape) == 3) or (not coordinates and width > max(_WIDEST, shape[-2])):
        raise InputError(
            f"The observations have shape {shape}. Are those the right axes? They must be [trajectory, step, "
            "coordinate], or [step, coordinate] for one recording. If not, move them with `np.moveaxis`. If so, name "
            "each coordinate with coordinates= (--coordinates); one name stands for [trajectory, step]."
        )
    if not coordinates:
        coordinates = list(names.AXES[:width])
        if width > len(names.AXES) or set(coordinates) & {name.lower() for name in others}:
            coordinates = [f"x{number}" for number in range(width)]
    if len(set(coordinates)) != width or len(coordinates) != width or set(others) & set(coordinates):
        raise InputError(
            f"The observations have shape {shape}. They must be [trajectory, step, coordinate], "
            "and each coordinate needs a name that no other array has."
        )
    if len(shape) < 3 and not one_recording:
        return {coordinates[0]: joined}
    if isinstance(joined, list):
        return {name: [piece[:, place] for piece in joined] for place, name in enumerate(coordinates)}
    return {name: joined[..., place] for place, name in enumerate(coordinates)}


def _joined_name(arrays: Mapping[str, Pieces], options: Options) -> str | None:
    """The array that holds all the coordinates: "observations", or the only one with three axes."""
    for name in arrays:
        if name.lower() == "observations":
            return name
    deep = [name for name, pieces in arrays.items() if len(_shape(pieces)) == 3]
    wanted = [name.lower() for name in options.coordinates] or names.AXES
    named = [name for name in arrays if name.lower() in wanted and len(_shape(arrays[name])) > 1]
    if named:
        deep = [name for name in deep if name in named]
    return deep[0] if len(deep) == 1 else None


def _by_component(arrays: Mapping[str, Pieces]) -> dict[str, Pieces]:
    """Any other array of vectors, such as `velocity`, becomes `velocity_0`, `velocity_1` and so on."""
    found: dict[str, Pieces] = {}
    for name, pieces in arrays.items():
        shape = _shape(pieces)
        if len(shape) == 3 and shape[-1] <= _WIDEST:
            found |= _split(pieces, [f"{name}_{number}" for number in range(shape[-1])], arrays)
        else:
            found[name] = pieces
    return found


def _default_coordinates(arrays: Mapping[str, Pieces]) -> list[str]:
    """x, y and z. Beside X, y is a label, as scikit-learn has it, unless it may as well be a coordinate."""
    axes = sorted((name for name in arrays if name.lower() in names.AXES), key=str.lower)
    depth = max((len(_shape(arrays[name])) for name in axes), default=0)
    axes = [name for name in axes if len(_shape(arrays[name])) == depth]
    if len({name.islower() for name in axes}) != 1:
        raise no_coordinates(list(arrays))
    return axes


def _lengths(name: str, pieces: Pieces) -> Indices:
    shape = _shape(pieces)
    if len(shape) not in (1, 2) or not all(shape):
        raise InputError(f"{name!r} has shape {shape}; it needs [trajectory, step], or [step] for one recording.")
    if isinstance(pieces, list):
        return np.array([len(piece) for piece in pieces])
    return np.full(shape[:-1] or 1, shape[-1])


def _by_step(pieces: Pieces, lengths: Indices) -> Array | None:
    """A value for each step of each recording, in one row, if that is what the array has."""
    if isinstance(pieces, list):
        fits = [piece.shape for piece in pieces] == [(length,) for length in lengths]
        return np.concatenate(pieces) if fits else None
    shapes = [(len(lengths), lengths[0]), *([(lengths[0],)] if len(lengths) == 1 else [])]
    return pieces.ravel() if pieces.shape in shapes and not np.ptp(lengths) else None


def _column(name: str, pieces: Pieces, lengths: Indices) -> Array:
    values = _by_step(pieces, lengths)
    if values is not None:
        return values
    if not isinstance(pieces, list) and pieces.shape in [(), (len(lengths),)]:
        return np.broadcast_to(pieces, len(lengths)).repeat(lengths)
    by_step = "the coordinates' lengths" if np.ptp(lengths) else str((len(lengths), int(lengths[0])))
    raise InputError(f"{name!r} has shape {_shape(pieces)}; it needs {by_step} or {(len(lengths),)}.")


def _times(pieces: Pieces, lengths: Indices) -> Array | None:
    """Recordings of one length may share one clock."""
    if not isinstance(pieces, list) and pieces.shape == (lengths[0],) and not np.ptp(lengths):
        return np.tile(pieces, len(lengths))
    return _by_step(pieces, lengths)


def _clock(arrays: Mapping[str, Pieces], lengths: Indices, time: str | None) -> Clock | None:
    """The array that `time` names, or else one that has a clock's name and never runs backwards."""
    keys = list(arrays)
    if time is not None:
        name = keys[names.find(time, keys)]
        times = _times(arrays[name], lengths)
        if times is None:
            raise InputError(f"{name!r} has shape {_shape(arrays[name])}; a clock needs a time for each step.")
        return Clock(name, times, names.meaning(name) in names.COUNTERS)
    named = [key for word in (*names.TIMES, *names.COUNTERS) for key in keys if names.meaning(key) == word]
    for name in named:
        times = _times(arrays[name], lengths)
        if times is None:
            continue
        gaps = np.delete(np.diff(times), lengths.cumsum()[:-1] - 1)
        if (gaps > 0).any() and not (gaps < 0).any():
            return Clock(name, times, names.meaning(name) in names.COUNTERS)
    return None


def recordings_in(given: Mapping[str, Any], options: Options, *, finds_clock: bool, lower: bool) -> Recordings:
    arrays = {str(name): _pieces(name, values) for name, values in given.items()}
    wanted = options.coordinates
    joined = _joined_name(arrays, options)
    if joined is not None:
        parts = _split(arrays.pop(joined), [] if names.lowered(wanted) == [joined.lower()] else wanted, arrays)
        wanted = list(parts)
        arrays = parts | arrays
    arrays = _by_component(arrays)
    keys = list(arrays)
    coordinates = [keys[names.find(name, keys)] for name in wanted] or _default_coordinates(arrays)
    inputs = [keys[names.find(name, keys)] for name in options.inputs]
    seen = [*coordinates, *inputs]
    if len(set(seen)) < len(seen):
        raise no_coordinates(keys)
    lengths = _lengths(seen[0], arrays[seen[0]])
    clock = None
    if finds_clock or options.time is not None:
        clock = _clock({key: arrays[key] for key in keys if key not in coordinates}, lengths, options.time)
    columns = {}
    for key in keys:
        if clock is None or key != clock.name:
            columns[key] = _column(key, arrays[key], lengths)
        elif key in seen or len(_shape(arrays[key])) == 2:
            columns[key] = clock.times
    renamed = dict(zip(keys, names.lowered(keys) if lower else keys, strict=True))
    recording = np.arange(len(lengths)).repeat(lengths)
    firsts = lengths.cumsum() - lengths
    return Recordings(
        {renamed[key]: values for key, values in columns.items()},
        [renamed[key] for key in coordinates],
        [renamed[key] for key in inputs],
        recording,
        clock,
        lambda row: f"step {row - firsts[recording[row]]} of trajectory {recording[row]}",
        [] if clock is None else [f"The clock is {clock.name!r}."],
        if_repeated="Name another clock with time= (--time).",
    )


def read_arrays(file: Path) -> tuple[dict[str, Any], list[str]]:
    """The arrays of numbers, and notes on the rest. Nothing is ever unpickled."""
    try:
        if file.suffix.lower() == ".npy":
            memory.require(6 * file.stat().st_size, "Reading it")
            return {"observations": np.load(file, allow_pickle=False)}, []
        with zipfile.ZipFile(file) as archive:
            memory.require(6 * sum(entry.file_size for entry in archive.infolist()), "Reading it")
        with np.load(file, allow_pickle=False) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"It cannot be read as an {file.suffix.lower()} of plain arrays: {error}") from None
    texts = [name for name, values in arrays.items() if values.dtype.kind in "SU"]
    notes = [f"The array {name!r} holds text, and was not read." for name in texts]
    return {name: values for name, values in arrays.items() if name not in texts}, notes
