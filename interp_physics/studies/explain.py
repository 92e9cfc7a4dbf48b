"""Every causal analysis of one model, on one page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from tqdm.auto import tqdm

from interp_physics import files
from interp_physics.analysis.behaviour.responses import behaviour
from interp_physics.analysis.circuits.attention import attention_stats
from interp_physics.analysis.circuits.attribution import attribute, attribution_patch
from interp_physics.analysis.circuits.paths import patch_paths
from interp_physics.analysis.core.result import Result
from interp_physics.analysis.core.window import check_subjects, require
from interp_physics.analysis.decode.delta_n import delta_n
from interp_physics.analysis.decode.nonlinear import probe_nonlinear
from interp_physics.analysis.decode.probes import probe
from interp_physics.analysis.decode.scoring import Groups, contrasted
from interp_physics.analysis.decode.similarity import similarity
from interp_physics.analysis.injection.bottleneck import bottleneck_content
from interp_physics.analysis.injection.gates import gate_usage
from interp_physics.analysis.intervene.ablation import ablate
from interp_physics.analysis.intervene.alignment import Alignment, align
from interp_physics.analysis.intervene.erasure import erase
from interp_physics.analysis.intervene.patching import patch
from interp_physics.analysis.intervene.steering import steer
from interp_physics.analysis.law.force_law import force_law
from interp_physics.analysis.verdict import verdicts
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.model import Model
from interp_physics.report.explain_page import write_explain_page
from interp_physics.report.page import PAGE
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

TRAJECTORIES, _FEWEST = 4000, 64


@dataclass(frozen=True)
class Explanation:
    verdicts: pd.DataFrame
    results: dict[str, Result]
    skipped: dict[str, str]
    """What the model or its world does not allow, and why."""
    page: Path


def _align(model: Model, trajectories: Trajectories, seed: int) -> Alignment:
    """Every hypothesis in the middle of the residual stream, and the force in the GNN's output too."""
    results = [align(model, trajectories, seed=seed)]
    if model.gnn_sites and "force" in trajectories.world.hypotheses:
        results.append(align(model, trajectories, hypotheses="force", sites=model.gnn_sites, seed=seed))
    table = pd.concat([result.table for result in results], ignore_index=True)
    return Alignment(table, provenance={"parts": [result.provenance for result in results]})


def _analyses(world: World, groups: Groups) -> dict[str, tuple[Callable[..., Result], float]]:
    """Each analysis, and the share of the trajectories that it gets."""
    return {
        "delta_n": (partial(delta_n, groups=groups, targets=list(world.concepts.values())), 1),
        "nonlinear probes": (probe_nonlinear, 0.4),
        "similarity": (similarity, 0.08),
        "erasure": (erase, 0.12),
        "steering": (steer, 0.15),
        "alignment": (_align, 0.12),
        "behaviour": (behaviour, 0.08),
        "force law": (force_law, 0.08),
        "patching": (patch, 0.02),
        "attribution patching": (attribution_patch, 0.02),
        "path patching": (patch_paths, 0.03),
        "direct attribution": (attribute, 0.05),
        "ablation": (ablate, 0.04),
        "dose curve": (partial(ablate, methods=["resample"], doses=[0.1, 0.25, 0.5, 1.0]), 0.04),
        "gate usage": (gate_usage, 0.05),
        "bottleneck content": (bottleneck_content, 0.15),
        "attention": (attention_stats, 0.03),
    }


def explain(
    model: Model | str | Path,
    trajectories: Trajectories | int = TRAJECTORIES,
    *,
    out: str | Path | None = None,
    groups: Groups = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Explanation:
    """Run all that the model and its world allow, and write the page and its tables to a new folder.

    `model` may be a name or a folder, which is loaded on `device`; `trajectories` may be a number to sample.
    `groups` are the two that ΔN contrasts.
    """
    name = "the model" if isinstance(model, Model) else checkpoint.locate(model).resolve().name
    folder = Path(out) if out else files.unused(Path("runs") / f"explain-{name.replace(' ', '-')}")
    files.require_empty(folder)
    model = model if isinstance(model, Model) else checkpoint.load(model, device)
    orbits = model.world.sample(trajectories, seed) if isinstance(trajectories, int) else trajectories
    check_subjects(model, orbits)
    require(orbits, _FEWEST, "an explanation")
    if groups is not None:
        contrasted(orbits.world, groups)
    results: dict[str, Any] = {}
    skipped = {}
    with files.new_folder(folder) as draft:
        bar = tqdm(_analyses(orbits.world, groups).items(), desc="explain", disable=not progress)
        for key, (analysis, share) in bar:
            bar.set_postfix_str(key)
            try:
                results[key] = analysis(model, orbits[: max(_FEWEST, round(share * len(orbits)))], seed=seed)
            except InputError as error:
                skipped[key] = str(error)
        results["linear probes"] = (
            results["delta_n"].probes if "delta_n" in results else probe(model, orbits, seed=seed)
        )
        found = verdicts(
            orbits.world, results["linear probes"], *map(results.get, ["erasure", "steering", "alignment"])
        )
        write_explain_page(draft, name, orbits.world, found, results, skipped)
    return Explanation(found, results, skipped, folder / PAGE)
