"""What `explain` runs, and on how many trajectories."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pandas as pd

from interp_physics.analysis.behaviour.accuracy import evaluate
from interp_physics.analysis.behaviour.responses import behaviour
from interp_physics.analysis.circuits.attention import attention_stats
from interp_physics.analysis.circuits.attribution import attribute, attribution_patch
from interp_physics.analysis.circuits.paths import patch_paths
from interp_physics.analysis.core.result import Result
from interp_physics.analysis.decode.nonlinear import probe_nonlinear
from interp_physics.analysis.decode.probes import probe
from interp_physics.analysis.decode.similarity import similarity
from interp_physics.analysis.injection.bottleneck import bottleneck_content
from interp_physics.analysis.injection.gates import gate_usage
from interp_physics.analysis.intervene.ablation import ablate
from interp_physics.analysis.intervene.alignment import Alignment, align
from interp_physics.analysis.intervene.erasure import erase
from interp_physics.analysis.intervene.patching import patch
from interp_physics.analysis.intervene.steering import steer
from interp_physics.analysis.law.force_law import force_law
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories

TRAJECTORIES = 4000
FEWEST = 64
_MOST = 8000
"""For any analysis but the linear probes, since some keep their rows in memory."""
_FULL_SIZE_COST = 5e7
"""A model whose weights × tokens in a window are at most this gets all of `TRAJECTORIES`."""


@dataclass(frozen=True)
class Step:
    run: Callable[..., Result]
    """Takes the model, trajectories and `seed=`."""
    trajectories: int
    weighted: bool = False
    """Whether it probes, and so gets the weighted sample where the trajectories are drawn here."""
    given: Mapping[str, str] = field(default_factory=dict)
    """By keyword, the earlier step whose result it takes, if that step was run."""


@dataclass(frozen=True)
class Plan:
    steps: dict[str, Step]
    skipped: dict[str, str]
    """What would cost too much, and how to get it."""


def _align(model: Model, trajectories: Trajectories, *, sites: Sequence[str] | None, seed: int) -> Alignment:
    """Every hypothesis in the middle of the residual stream, and the force in the GNN's output too."""
    results = [align(model, trajectories, sites=sites, seed=seed)]
    if sites is None and model.gnn_sites and "force" in trajectories.world.hypotheses:
        results.append(align(model, trajectories, hypotheses="force", sites=model.gnn_sites, seed=seed))
    table = pd.concat([result.table for result in results], ignore_index=True)
    return Alignment(table, provenance={"parts": [result.provenance for result in results]}, notes=results[0].notes)


def affordable(model: Model) -> int:
    """How many trajectories the probes get by default. The other analyses get their share of that."""
    cost = sum(weight.numel() for weight in model.parameters()) * model.window * model.size.tokens_a_step
    return max(FEWEST, round(TRAJECTORIES * min(1, _FULL_SIZE_COST / max(1, cost))))


def plan(model: Model, count: int | None, targets: Sequence[str], sites: Sequence[str] | None) -> Plan:
    """With a `count` of trajectories, everything is run. Without one, the work is sized to the model."""
    total = affordable(model) if count is None else count

    def step(run: Callable[..., Result], share: float, weighted: bool = False) -> Step:
        if share == 1:
            return Step(run, total, weighted)
        return Step(run, min(max(FEWEST, round(share * total)), _MOST), weighted)

    steps = {
        "accuracy": step(evaluate, 0.1),
        "linear probes": step(partial(probe, targets=targets, sites=sites), 1, weighted=True),
        "nonlinear probes": step(partial(probe_nonlinear, targets=targets, sites=sites), 0.4, weighted=True),
        "similarity": step(partial(similarity, sites=sites), 0.08),
        "erasure": step(partial(erase, sites=sites), 0.12),
        "steering": step(partial(steer, sites=sites), 0.15),
        "alignment": step(partial(_align, sites=sites), 0.12),
        "behaviour": step(behaviour, 0.08),
        "force law": step(force_law, 0.08),
        "patching": step(partial(patch, sites=sites), 0.02),
        "attribution patching": step(partial(attribution_patch, sites=sites), 0.02),
        "path patching": step(patch_paths, 0.03),
        "direct attribution": step(attribute, 0.05),
        "ablation": step(partial(ablate, sites=sites), 0.04),
        "dose curve": step(partial(ablate, sites=sites, methods=["resample"], doses=[0.1, 0.25, 0.5, 1.0]), 0.04),
        "gate usage": step(gate_usage, 0.05),
        "bottleneck content": step(bottleneck_content, 0.15),
        "attention": step(attention_stats, 0.03),
    }
    return Plan(steps, {})
