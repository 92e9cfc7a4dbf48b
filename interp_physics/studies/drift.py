"""How a representation drifts with context length, along positions, and over training."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from tqdm.auto import tqdm

from interp_physics import files
from interp_physics.analysis.behaviour.responses import behaviour
from interp_physics.analysis.core.activations import cache
from interp_physics.analysis.core.window import require
from interp_physics.analysis.decode.delta_n import delta_n
from interp_physics.analysis.decode.features import Source
from interp_physics.analysis.decode.projection import Points, project
from interp_physics.analysis.decode.scoring import contrasted
from interp_physics.analysis.decode.similarity import similarity
from interp_physics.analysis.decode.weighted import weighted_sample
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.native.network import Network
from interp_physics.models.site_words import site_words
from interp_physics.report.drift_page import write_drift_page
from interp_physics.report.page import PAGE
from interp_physics.report.wording import named
from interp_physics.studies.measures import probed_steps
from interp_physics.studies.workers import leaving_a_core, new_worker
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.twins import parting_step

_LAG = 3
_POINTS = 600
_ORBIT_COLOURS = ("log_force", "eccentricity")
Key = tuple[str, int]
"""A variant and a context."""


@dataclass(frozen=True)
class Drift:
    tables: dict[str, pd.DataFrame]
    page: Path


def _load(
    names: Sequence[str | Path], device: str | torch.device, world: World | str | None
) -> dict[Key, tuple[Network, Path]]:
    found: dict[Key, tuple[Network, Path]] = {}
    for name in names:
        model = checkpoint.load(name, device, world=world)
        folder = checkpoint.locate(name)
        config = model.config
        width = f" (width {config.enrichment_width})" if config.enrichment_width else ""
        key = config.kind.replace("_", "-") + width, config.context
        if key in found:
            raise InputError(f"{found[key][1]} and {folder} are both {key[0]} at context {key[1]}. Give one of each.")
        found[key] = model, folder
    if len({(model.world, model.config.n_layers) for model, _ in found.values()}) > 1:
        raise InputError("Drift compares models of one world and one depth, and these differ.")
    model.world.require("simulate", "twins")
    return dict(sorted(found.items()))


def _coloured_by(trajectories: Trajectories) -> list[str]:
    """A quantity of each of the groups that ΔN contrasts."""
    if set(_ORBIT_COLOURS) <= trajectories.quantities.keys():
        return list(_ORBIT_COLOURS)
    first, second, *_ = contrasted(trajectories.world).values()
    return [first[0], second[0]]


def _contrast_in_words(world: World) -> tuple[str, str]:
    groups = contrasted(world)
    if list(groups)[:2] == ["newton", "kepler"]:
        return "the force", "the ellipse"
    first, second, *_ = map(named, groups.values())
    return first, second


def _scores(model: Network, variant: str, orbits: Trajectories, step: int = -1, controls: bool = True) -> pd.DataFrame:
    table = delta_n(model, orbits, positions=step, controls=controls).table
    series = table.condition.map({"trained": variant, "untrained": f"{variant}, untrained"})
    return table.assign(variant=variant, series=series).dropna(subset="series").drop(columns="condition")


def _lag(orbits: Trajectories) -> int:
    """The steps after a kick at which a model is scored. Short trajectories leave fewer."""
    return min(_LAG, orbits.steps - 2 - parting_step(orbits.steps))


def _kick_scores(model: Network, variant: str, orbits: Trajectories) -> pd.DataFrame:
    table = behaviour(model, orbits).table
    table = table[table.metric.isin(["kick_response", "recovery"]) & (table.k == _lag(orbits))]
    return table.assign(variant=variant, series=table.predictor.replace("model", variant)).drop(columns="predictor")


def _curves(
    models: dict[Key, tuple[Network, Path]], orbits: Trajectories, seed: int, progress: bool
) -> dict[str, pd.DataFrame]:
    parts = defaultdict(list)
    last = orbits.steps - 2
    steps = probed_steps(orbits.world)
    weighted = {step: weighted_sample(orbits.world, len(orbits), step=step, seed=seed) for step in {*steps, last}}
    for (variant, context), (model, folder) in tqdm(models.items(), desc="drift", disable=not progress):
        parts["delta_n"].append(_scores(model, variant, weighted[last]).assign(context=context))
        parts["behaviour"].append(_kick_scores(model, variant, orbits[:300]).assign(context=context))
        if context < max(other for kind, other in models if kind == variant):
            continue
        for step in steps:
            parts["positions"].append(_scores(model, variant, weighted[step], step).assign(steps_seen=step + 1))
        if (folder / checkpoint.SNAPSHOTS).is_dir():
            for step, snapshot in checkpoint.snapshots(folder, model.device, world=model.world).items():
                parts["training"].append(_scores(snapshot, variant, weighted[last], controls=False).assign(step=step))
    tables = {name: pd.concat(part, ignore_index=True) for name, part in parts.items()}
    tables["behaviour"] = tables["behaviour"].drop_duplicates(["series", "context", "metric"])
    return tables


def cka_between_contexts(caches: Mapping[Key, Source], trajectories: Trajectories) -> pd.DataFrame:
    """For each pair of contexts of one variant, at the one site that the caches hold."""
    tables = []
    for (variant, context), (other_variant, other_context) in itertools.product(caches, repeat=2):
        if variant == other_variant:
            found = similarity(caches[variant, context], trajectories, other=caches[variant, other_context])
            tables.append(found.table.assign(variant=variant, context=context, other_context=other_context))
    return pd.concat(tables, ignore_index=True).drop(columns=["site", "other_site"])


def _points(projected: Mapping[Key, Mapping[str, Points]], trajectories: Trajectories) -> pd.DataFrame:
    """A row for each model, method and trajectory. The last two columns are the quantities that colour the dots."""
    colours = pd.DataFrame({name: trajectories.quantities[name][:, -2].numpy() for name in _coloured_by(trajectories)})
    tables = []
    for (variant, context), methods in projected.items():
        for method, xy in methods.items():
            dots = pd.DataFrame(
                {"variant": variant, "context": context, "method": method, "x": xy[:, 0], "y": xy[:, 1]}
            )
            # A quantity may be called x or y too.
            tables.append(dots.join(colours, rsuffix="_true"))
    return pd.concat(tables, ignore_index=True)


def drift(
    checkpoints: Sequence[str | Path] = (),
    *,
    world: World | str | None = None,
    out: str | Path | None = None,
    trajectories: int = 3000,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Drift:
    """Draw the drift figures and their page from checkpoints of several contexts; by default, the shipped ones.

    `world` is as for `ip.load`: checkpoints of your own world need its "file.py:Class".
    """
    folder = Path(out).expanduser() if out else files.unused(Path("runs") / "drift")
    files.require_empty(folder)
    given = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    models = _load(given or [name for name in checkpoint.shipped_names() if name.startswith("context/")], device, world)
    first = next(iter(models.values()))[0]
    orbits = first.world.sample(trajectories, seed)
    site = first.residual_sites[-1]
    require(orbits, 100, "drift")
    contrast = _contrast_in_words(first.world)
    few = orbits[:_POINTS]
    caches = {key: cache(model, few, sites=site) for key, (model, _) in models.items()}

    # UMAP spends most of its time compiling, so it does that on another core while the probes run.
    with files.new_folder(folder) as draft, new_worker() as worker, leaving_a_core():
        projected = worker.submit(project, [cached[site][:, 0].numpy() for cached in caches.values()], seed)
        tables = _curves(models, orbits, seed, progress)
        tables["cka"] = cka_between_contexts(caches, few)
        tables["projections"] = _points(dict(zip(caches, projected.result(), strict=True)), few)
        made = {
            "models": [model.describe() for model, _ in models.values()],
            "trajectories": trajectories,
            "seed": seed,
        }
        files.write(draft / "provenance.json", json.dumps({**made, "versions": checkpoint.versions()}, indent=2))
        write_drift_page(draft, tables, site_words(first.sites)[site], _lag(orbits), contrast)
    return Drift(tables, folder / PAGE)
