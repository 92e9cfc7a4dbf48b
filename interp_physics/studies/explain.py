"""Every analysis of one model, on one page."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from tqdm.auto import tqdm

from interp_physics import files
from interp_physics.analysis.core.result import Result
from interp_physics.analysis.core.window import check_subjects, require
from interp_physics.analysis.decode.delta_n import DeltaN
from interp_physics.analysis.decode.scoring import Groups, contrasted, target_names
from interp_physics.analysis.decode.weighted import weighted_sample
from interp_physics.analysis.intervene.locate import judged_concepts
from interp_physics.analysis.verdict import verdicts
from interp_physics.errors import Unsupported
from interp_physics.models import checkpoint, loading
from interp_physics.models.model import Model
from interp_physics.report.explain_page import write_explain_page
from interp_physics.report.page import PAGE
from interp_physics.studies import explain_plan
from interp_physics.studies.explain_plan import Plan
from interp_physics.worlds import sampling
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

_FEWEST_GIVEN = 2


@dataclass(frozen=True)
class Explanation:
    verdicts: pd.DataFrame
    results: dict[str, Result]
    skipped: dict[str, str]
    """What the model or its world does not allow, and why."""
    page: Path


def model_name(model: Model | str | Path) -> str:
    if isinstance(model, Model):
        return "the model"
    if str(model).startswith("hf:"):
        return str(model).rstrip("/").rpartition("/")[2].removeprefix("hf:")
    return checkpoint.locate(model).resolve().name


def _contrast(world: World, groups: Groups) -> dict[str, list[str]]:
    """The groups that ΔN contrasts, or none in a world that has no two."""
    return {} if groups is None and len(world.groups) < 2 else contrasted(world, groups)


def _targets(examples: Trajectories, contrast: dict[str, list[str]]) -> list[str]:
    """What to probe for: each concept that gets a verdict, and the groups that ΔN contrasts."""
    world = examples.world
    parameters = [
        name for name in judged_concepts(examples) if name not in world.concepts and name in examples.quantities
    ]
    wanted = [*world.concepts.values(), *parameters, *itertools.chain(*contrast.values())]
    return target_names(world, wanted or list(world.groups) or list(examples.quantities))


def _drawn(world: World, plan: Plan, groups: Groups, seed: int) -> tuple[Trajectories, Trajectories]:
    """A plain sample, and one for the probes."""

    def most(weighted: bool) -> int:
        return max((step.trajectories for step in plan.steps.values() if step.weighted == weighted), default=1)

    plain = world.sample(most(weighted=False), seed)
    if not _contrast(world, groups):
        return plain, world.sample(most(weighted=True), seed)
    return plain, weighted_sample(world, most(weighted=True), groups=groups, seed=seed)


def explain(
    model: Model | str | Path,
    trajectories: Trajectories | int | None = None,
    *,
    out: str | Path | None = None,
    name: str | None = None,
    groups: Groups = None,
    sites: str | Sequence[str] | None = None,
    effort: float = 1.0,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Explanation:
    """Run all that the model and its world allow, and write the page and its tables to a new folder.

    `model` may be a name or a folder, which is loaded on `device`. `trajectories` may be a number to sample, by
    default 4,000. For a large model the work is cut down, as the page then says, and `effort` multiplies it.
    `groups` are the two that ΔN contrasts. `sites` are where to probe and intervene, in place of each analysis's
    own choice. `name` is the page's title.
    """
    name = name or model_name(model)
    folder = Path(out).expanduser() if out else files.unused(Path("runs") / f"explain-{re.sub(r'[ :]', '-', name)}")
    files.require_empty(folder)
    given = None if trajectories is None or isinstance(trajectories, int) else trajectories
    if not isinstance(model, Model):
        model = loading.load(model, device)
    if given is not None:
        check_subjects(model, given)
    world = model.world if given is None else given.world
    contrast = _contrast(world, groups)
    targets = _targets(world.sample(explain_plan.FEWEST, seed) if given is None else given, contrast)
    count = len(trajectories) if isinstance(trajectories, Trajectories) else trajectories
    plan = explain_plan.plan(model, count, targets, None if sites is None else model.site_names(sites), effort)
    plain, weighted = _drawn(world, plan, groups, seed) if given is None else (given, given)
    # More can always be drawn, but a recording is as large as it is, and gets whichever analyses it suffices for.
    require(weighted, explain_plan.FEWEST if given is None else _FEWEST_GIVEN, "an explanation")

    results: dict[str, Any] = {}
    skipped = dict(plan.skipped)
    with files.new_folder(folder) as draft:
        bar = tqdm(plan.steps.items(), desc="explain", disable=not progress)
        for key, step in bar:
            bar.set_postfix_str(key)
            sample = sampling.subsample(weighted if step.weighted else plain, step.trajectories, seed)
            try:
                earlier = {option: results[source] for option, source in step.given.items() if source in results}
                results[key] = step.run(model, sample, seed=seed, **earlier)
            except Unsupported as error:
                skipped[key] = str(error)
        probes = results.get("linear probes")
        if probes is None:
            skipped["delta_n"] = "It needs the linear probes."
        elif contrast:
            results["delta_n"] = replace(DeltaN.of(probes, world, groups), provenance=probes.provenance)
        else:
            skipped["delta_n"] = "A contrast needs two groups of quantities. Name them with `groups=`."
        interventions = map(results.get, ["erasure", "steering", "alignment"])
        evidence = {"law": results.get("force law"), "uses": results.get("uses"), "location": results.get("location")}
        found = verdicts(world, probes, *interventions, **evidence)
        write_explain_page(draft, name, world, found, results, skipped, [*model.remarks, *plan.notes])
    return Explanation(found, results, skipped, folder / PAGE)
