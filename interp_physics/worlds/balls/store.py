"""Many sequences of balls: simulated in parallel, and kept on disk in chunks."""

import hashlib
import io
import os
import zipfile
from functools import partial
from pathlib import Path

import loky
import numpy as np
import platformdirs
import pymunk
from filelock import FileLock
from numpy.typing import NDArray

from interp_physics import files
from interp_physics.errors import InputError
from interp_physics.worlds.balls import box

CHUNK = 100
_VERSION = 1
Chunk = tuple[NDArray[np.float32], NDArray[np.float32]]
"""What moves, [sequence, frame, moving], and what is fixed, [sequence, fixed]."""
Setup = tuple[box.Layout, box.Ranges, int, float, int]
"""The layout, the ranges, the frames, the time between them, and the seed. Its `repr` names the cache's folder."""


def _folder(setup: Setup) -> Path:
    root = os.environ.get("INTERP_PHYSICS_CACHE") or platformdirs.user_cache_dir("interp-physics")
    identity = repr((setup, _VERSION, pymunk.version)).encode()
    return Path(root) / "balls" / hashlib.blake2b(identity, digest_size=10).hexdigest()


def _simulate(setup: Setup, numbers: range) -> Chunk:
    """A sequence depends on the seed and its own number alone, and so not on who simulates it."""
    layout, ranges, frames, dt, seed = setup
    firsts = np.stack([box.first_frame(layout, ranges, np.random.default_rng([seed, n])) for n in numbers])
    # The run starts from exactly what is stored.
    stored = firsts.astype(np.float32)
    moving = box.run_all(stored.astype(np.float64), layout, frames, dt)
    return moving.astype(np.float32), stored[:, len(layout.moving) :]


def _store(setup: Setup, path: Path) -> None:
    # Runs that want the same data wait for each other's chunks instead of making them twice.
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            first = int(path.stem)
            buffer = io.BytesIO()
            np.savez(buffer, *_simulate(setup, range(first, first + CHUNK)))
            files.write(path, buffer.getvalue())


def _read(path: Path) -> Chunk:
    try:
        with np.load(path) as stored:
            return stored["arr_0"], stored["arr_1"]
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged. Delete it, and it will be simulated again.") from None


def sequences(setup: Setup, count: int, workers: int | None = None) -> Chunk:
    """The first `count` sequences of a setup. Whole chunks are cached, in $INTERP_PHYSICS_CACHE if that is set."""
    whole = count - count % CHUNK
    paths = [_folder(setup) / f"{first}.npz" for first in range(0, whole, CHUNK)]
    missing = [path for path in paths if not path.exists()]
    if missing:
        missing[0].parent.mkdir(parents=True, exist_ok=True)
        workers = min(workers or loky.cpu_count(), len(missing) // 2)
        if workers > 1:
            with loky.ProcessPoolExecutor(workers, env={"OMP_NUM_THREADS": "1"}) as pool:
                list(pool.map(partial(_store, setup), missing))
        else:
            for path in missing:
                _store(setup, path)
    chunks = [_read(path) for path in paths]
    if count > whole:
        chunks.append(_simulate(setup, range(whole, count)))
    return np.concatenate([moving for moving, _ in chunks]), np.concatenate([fixed for _, fixed in chunks])
