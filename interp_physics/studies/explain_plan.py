"""What `explain` runs, and on how many trajectories."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from interp_physics.analysis.behaviour.accuracy import evaluate
from interp_physics.analysis.behaviour.responses import behaviour
from interp_physics.analysis.circuits.attention import attention_stats
from interp_physics.analysis.circuits.attribution import AttributionPatching, attribute, attribution_patch
from interp_physics.analysis.circuits.paths import patch_paths
from interp_physics.analysis.core.result import Result, described
from interp_physics.analysis.decode.nonlinear import probe_nonlinear
from interp_physics.analysis.decode.probes import probe
from interp_physics.analysis.decode.scoring import Probes
from interp_physics.analysis.decode.similarity import similarity
from interp_physics.analysis.decode.spatial_map import spatial_map
from interp_physics.analysis.injection.bottleneck import bottleneck_content
from interp_physics.analysis.injection.gates import gate_usage
from interp_physics.analysis.intervene.ablation import ablate
from interp_physics.analysis.intervene.alignment import Alignment, align
from interp_physics.analysis.intervene.erasure import erase
from interp_physics.analysis.intervene.locate import Location, judged_concepts, locate
from interp_physics.analysis.intervene.patching import Patching, patch
from interp_physics.analysis.intervene.steering import steer
from interp_physics.analysis.law.force_law import force_law
from interp_physics.analysis.law.uses import Uses, uses
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.model import Model
from interp_physics.studies import explain_budget
from interp_physics.studies.explain_budget import Price
from interp_physics.worlds.trajectories import Trajectories

TRAJECTORIES = 4000
FEWEST = 64
_ALWAYS = ("accuracy", "force law", "uses", "linear probes")
_MOST = 8000
"""For any analysis but the linear probes, since some keep their rows in memory."""
_MOST_SITES_FOR_MLPS = 18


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
    skipped: dict[str, str] = field(default_factory=dict)
    """What would cost too much."""
    notes: list[str] = field(default_factory=list)
    """What the work was cut down to, and how to get more."""


def _align(model: Model, trajectories: Trajectories, *, sites: Sequence[str] | None, seed: int) -> Alignment:
    """Every hypothesis in the middle of the residual stream, and the force in the GNN's output too."""
    results = [align(model, trajectories, sites=sites, seed=seed)]
    if sites is None and model.gnn_sites and "force" in trajectories.world.hypotheses:
        results.append(align(model, trajectories, hypotheses="force", sites=model.gnn_sites, seed=seed))
    table = pd.concat([result.table for result in results], ignore_index=True)
    return replace(results[0], table=table, provenance={"parts": [result.provenance for result in results]})


def _probe_nonlinear(
    model: Model,
    trajectories: Trajectories,
    *,
    sites: Sequence[str] | None,
    linear: Probes | None = None,
    **options: Any,
) -> Probes:
    """An MLP costs far more than a linear probe, so a deep model gets one only where it is likely to tell most."""
    if sites is not None or linear is None or len(model.probe_sites) <= _MOST_SITES_FOR_MLPS:
        return probe_nonlinear(model, trajectories, sites=sites, **options)
    wanted = {*model.sites_of("embedding", "block output"), *linear.where(condition="trained", best=True).site}
    chosen = [site for site in model.probe_sites if site in wanted]
    found = probe_nonlinear(model, trajectories, sites=chosen, **options)
    remark = (
        f"Nonlinear probes were trained at {len(chosen)} of {len(model.probe_sites)} sites: the residual stream, and "
        "each target's best site for a linear probe. `ip.probe_nonlinear` tries all."
    )
    return replace(found, notes=(*found.notes, remark))


def _uses(model: Model, trajectories: Trajectories, **options: Any) -> Uses:
    return uses(model, trajectories, concepts=judged_concepts(trajectories), **options)


def _locate(
    model: Model, trajectories: Trajectories, *, first_used_only: bool = False, uses: Uses | None = None, **options: Any
) -> Location:
    """No site can be named for a concept that is not used, so a slow model is searched only for one that is."""
    if not first_used_only:
        return locate(model, trajectories, uses=uses, **options)
    used = [] if uses is None else uses.where(used="yes").concept.tolist()
    if not used:
        raise Unsupported("No concept was shown to be used, so none was looked for. A higher --effort looks for all.")
    return locate(model, trajectories, concepts=used[0], uses=uses, **options)


def _attribution_patch(
    model: Model, trajectories: Trajectories, *, patching: Patching | None = None, **options: Any
) -> AttributionPatching:
    """The estimates are held against the exact patches of `patching`, unless a budget gave that other trajectories."""
    if patching is None or patching.provenance["trajectories"] != described(trajectories):
        return attribution_patch(model, trajectories, **options)
    found = attribution_patch(model, trajectories, exact=False, **options)
    exact = patching.where(direction="into original").set_index(["site", "position"]).effect.rename("exact")
    table = found.table.join(exact, on=["site", "position"])
    return replace(found, table=table, provenance={**found.provenance, "exact": patching.provenance})


def _everything(total: int, targets: Sequence[str], sites: Sequence[str] | None) -> dict[str, Step]:
    """The probes get `total` trajectories, and the other analyses their share of that."""

    def step(run: Callable[..., Result], share: float, weighted: bool = False, **given: str) -> Step:
        count = total if share == 1 else min(max(FEWEST, round(share * total)), _MOST)
        return Step(run, count, weighted, given)

    nonlinear = partial(_probe_nonlinear, targets=targets, sites=sites)
    return {
        "accuracy": step(evaluate, 0.1),
        "linear probes": step(partial(probe, targets=targets, sites=sites), 1, weighted=True),
        "nonlinear probes": step(nonlinear, 0.4, weighted=True, linear="linear probes"),
        "similarity": step(partial(similarity, sites=sites), 0.08),
        "spatial map": step(spatial_map, 0.25),
        "erasure": step(partial(erase, sites=sites), 0.12),
        "steering": step(partial(steer, sites=sites), 0.15),
        "alignment": step(partial(_align, sites=sites), 0.12),
        "behaviour": step(behaviour, 0.08),
        "force law": step(force_law, 0.08),
        "uses": step(_uses, 0.08, law="force law"),
        "location": step(partial(_locate, sites=sites), 0.2, uses="uses"),
        "patching": step(partial(patch, sites=sites), 0.02),
        "attribution patching": step(partial(_attribution_patch, sites=sites), 0.02, patching="patching"),
        "path patching": step(patch_paths, 0.03),
        "direct attribution": step(attribute, 0.05),
        "ablation": step(partial(ablate, sites=sites), 0.04),
        "dose curve": step(partial(ablate, sites=sites, methods=["resample"], doses=[0.1, 0.25, 0.5, 1.0]), 0.04),
        "gate usage": step(gate_usage, 0.05),
        "bottleneck content": step(bottleneck_content, 0.15),
        "attention": step(attention_stats, 0.03),
    }


def _narrowed(step: Step, price: Price, units: int) -> Step:
    if price.unit == "trajectories":
        return replace(step, run=partial(step.run, **price.options), trajectories=units)
    return replace(step, run=partial(step.run, **price.options, **{price.unit: units}))


def _size_of(price: Price, units: int) -> str:
    size = f"{units:,} {price.unit}"
    if sites := price.options.get("sites"):
        size += f" at {len(sites)} site{'s' * (len(sites) > 1)}"
    if "rollouts" in price.options:
        size += f" and {price.options['rollouts'] or 'no'} rollouts"
    if price.options.get("first_used_only"):
        size += ", for the first concept that is used"
    return size


def _within(passes: float, full: dict[str, Step], prices: dict[str, Price], model: Model, effort: float) -> Plan:
    """Each analysis takes its share of the passes. One whose fewest units are more than is left is not run."""
    assert prices.keys() == full.keys(), "Every analysis needs a price."
    steps: dict[str, Step] = {}
    skipped = {}
    sizes = []
    left = passes
    for key, price in prices.items():
        if price.needs and price.needs not in model.capabilities:
            steps[key] = replace(full[key], trajectories=FEWEST)
            continue
        most = price.most or full[key].trajectories
        affordable = int(min(price.share * passes, left) / max(1, price.each))
        units = min(most, max(price.fewest, affordable))
        if price.passes(units) > left and key not in _ALWAYS:
            skipped[key] = f"It needs about {price.passes(units):,.0f} passes, and so a higher --effort."
            continue
        left -= price.passes(units)
        steps[key] = _narrowed(full[key], price, units)
        sizes.append(f"{key}, {_size_of(price, units)}")
    notes = [
        f"This model is large, so the work was cut down to a plan of {round(passes - left, -2):,.0f} passes, each "
        "over one window of one trajectory. Fewer trajectories widen the intervals, and a site that is not shown was "
        "not tried. What was left out is listed at the end.",
        f"For four times the work, give --effort {4 * effort:g} (in Python, effort={4 * effort:g}); inf runs "
        "everything at full size. --sites chooses where to look. Each analysis can also be called alone, at any size.",
        f"Planned sizes: {'; '.join(sizes)}.",
    ]
    in_order = {key: steps[key] for key in full if key in steps}
    return Plan(in_order, skipped, notes)


def plan(model: Model, count: int | None, targets: Sequence[str], sites: Sequence[str] | None, effort: float) -> Plan:
    """No analysis gets more than `count` trajectories. A small model gets everything, whatever the `effort`."""
    if not isinstance(effort, int | float) or not effort > 0:
        raise InputError(f"The effort must be a number above 0, got {effort!r}.")
    full = _everything(TRAJECTORIES if count is None else count, targets, sites)
    passes = explain_budget.budget(model, effort)
    if passes == math.inf:
        return Plan(full)
    return _within(passes, full, explain_budget.prices(model, passes, sites), model, effort)
