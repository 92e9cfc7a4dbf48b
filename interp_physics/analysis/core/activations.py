"""Caching: chosen sites and steps of many trajectories, in memory or on disk."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import files, plotting
from interp_physics.analysis.core.passes import passes, read_all
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.window import Positions, Sites, Window, window_at
from interp_physics.errors import InputError, Unsupported, unknown
from interp_physics.models import checkpoint
from interp_physics.models.forecasts import Forecast
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Model
from interp_physics.models.pass_size import Size
from interp_physics.models.sites import SiteSpec
from interp_physics.worlds.trajectories import Trajectories

MAX_BYTES_IN_MEMORY = 4 * 2**30
FORMAT_VERSION = 1
_INDEX = "cache.json"
_MODEL = "model"


class _Absent(Model):
    size = Size(tokens_a_step=1, bytes_a_step=1)

    def forecast(self, inputs: Inputs) -> Forecast:
        raise Unsupported("This cache holds no model. Give `open_cache` the model that made it.")


@dataclass(frozen=True, eq=False, repr=False)
class Activations(Result):
    """`activations[site]` is [trajectory, step, ...]. The table lists each site's shape and size."""

    model: Model | None
    """None for a cache on disk whose model could not be stored with it."""
    window: Window
    fingerprint: str
    """Of the inputs, so that the cache is never paired with other trajectories."""
    store: Mapping[str, Tensor | Path]

    def read(self, site: str, rows: slice | np.ndarray = slice(None)) -> Tensor:
        if site not in self.store:
            raise unknown("cached site", site, self.store)
        stored = self.store[site]
        if isinstance(stored, Tensor):
            return stored[rows]
        # The file is mapped afresh for each read, so that the pages already read do not stay resident.
        return torch.from_numpy(np.array(np.load(stored, mmap_mode="r")[rows]))

    def __getitem__(self, site: str) -> Tensor:
        return self.read(site)

    def subject(self, trajectories: Trajectories | int) -> Model:
        """The model, or else a stand-in for it that has these sites and cannot run."""
        if self.model is not None:
            return self.model
        if not isinstance(trajectories, Trajectories):
            raise InputError("This cache holds no model, so it needs the trajectories that it was made from.")
        sites = dict.fromkeys(self.store, SiteSpec())
        return _Absent(trajectories.world, self.window.stop - self.window.start, sites, ["causal"])

    def plot(self, ax: Axes | None = None) -> Axes:
        return plotting.dots(self.in_words(), "site", "megabytes", ax=ax, title="Size of the cache")


def _sizes(shapes: Mapping[str, tuple[int, ...]]) -> pd.DataFrame:
    rows = [(site, str(tuple(shape)), 4 * np.prod(shape) / 1e6) for site, shape in shapes.items()]
    return pd.DataFrame(rows, columns=["site", "shape", "megabytes"])


@analysis
def cache(
    model: Model,
    trajectories: Trajectories,
    *,
    sites: Sites = None,
    positions: Positions = "last",
    path: str | Path | None = None,
) -> Activations:
    """Run the model in batches and keep the activations. Give the result to `probe` or `similarity` as a model.

    With `path`, they go to a new folder as one `.npy` file a site, and memory stays flat.

    >>> import interp_physics as ip
    >>> orbits = ip.world("kepler").sample(50)
    >>> ip.cache(ip.load("baseline"), orbits, sites="hook_embed", positions=[10, 20])["hook_embed"].shape
    torch.Size([50, 2, 32])
    """
    window = window_at(model, trajectories, positions)
    names = model.site_names(model.probe_sites if sites is None else sites)
    first = read_all(model, trajectories[:1], window, names)
    shapes = {name: (len(trajectories), *seen.shape[1:]) for name, seen in first.items()}
    sizes = _sizes(shapes)
    size = sizes.megabytes.sum() * 1e6
    if path is not None:
        with files.new_folder(Path(path).expanduser()) as draft:
            if size > (free := shutil.disk_usage(draft).free):
                raise InputError(f"The cache needs {size / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} free.")
            _write(model, trajectories, window, shapes, draft)
        return open_cache(path, model=model)
    if size > MAX_BYTES_IN_MEMORY:
        raise InputError(
            f"The cache needs {size / 2**30:.1f} GiB, past the limit of {MAX_BYTES_IN_MEMORY >> 30} GiB in "
            "memory. Give a `path`, or fewer sites, positions or trajectories."
        )
    store = {name: torch.empty(shape) for name, shape in shapes.items()}
    for one in passes(model, trajectories, window, names):
        for name, seen in one.read(names).items():
            store[name][one.rows] = seen
    return Activations(sizes, model, window, trajectories.fingerprint(), store)


def _write(model: Model, trajectories: Trajectories, window: Window, shapes: Mapping[str, tuple], folder: Path) -> None:
    if "storable" in model.capabilities:
        checkpoint.write_into(model, folder / _MODEL)
    with ExitStack() as stack:
        opened = {name: stack.enter_context((folder / f"{name}.npy").open("wb")) for name in shapes}
        for name, file in opened.items():
            header = {"descr": "<f4", "fortran_order": False, "shape": shapes[name]}
            np.lib.format.write_array_header_1_0(file, header)
        for one in passes(model, trajectories, window, list(shapes)):
            for name, seen in one.read(list(shapes)).items():
                opened[name].write(seen.float().cpu().numpy().tobytes())
    index = {"format_version": FORMAT_VERSION, "sites": list(shapes), "start": window.start, "steps": window.steps}
    digests = {"fingerprint": trajectories.fingerprint(), "weights": _digest(model)}
    files.write(folder / _INDEX, json.dumps(index | digests))


def _digest(model: Model) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for weight in model.parameters():
        digest.update(weight.detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def open_cache(path: str | Path, device: str | torch.device = "cpu", *, model: Model | None = None) -> Activations:
    """Open a cache that `cache(..., path=...)` wrote.

    The untrained control needs the model. A cache holds a copy of one that can be stored; give any other as `model`.
    """
    folder = Path(path).expanduser()
    index = files.read_versioned(folder / _INDEX, FORMAT_VERSION)
    try:
        store = {site: folder / f"{site}.npy" for site in index["sites"]}
        shapes = {site: np.load(file, mmap_mode="r").shape for site, file in store.items()}
        window = Window(index["start"], tuple(index["steps"]))
        fingerprint = index["fingerprint"]
    except (OSError, ValueError, EOFError, KeyError) as error:
        raise InputError(f"The cache in {folder} is incomplete or damaged: {error}.") from None
    if model is not None and index.get("weights") not in (None, _digest(model)):
        raise InputError(f"The cache in {folder} was made by a model with other weights.")
    if model is None and (folder / _MODEL).exists():
        model = checkpoint.load(folder / _MODEL, device)
    return Activations(_sizes(shapes), model, window, fingerprint, store)
