"""The page that explains one model: the verdicts, then every analysis behind them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from interp_physics import files, plotting
from interp_physics.analysis.core.result import Result
from interp_physics.analysis.verdict import RULES
from interp_physics.report.page import Section, interval_grid, with_interval, write_page
from interp_physics.worlds.base import World

Panel = tuple[str, dict[str, Any]]
"""A result's name, and the options of its plot."""

_SECTIONS: list[tuple[str, str, list[Panel]]] = [
    (
        "How well it predicts",
        "Beside predictors that know no physics. The first three errors are of the next step, with the world's "
        "noise; the rollout is the second half of a trajectory, generated from a clean first half.",
        [("accuracy", {})],
    ),
    (
        "What can be decoded",
        "Held-out R² at the last step, by linear probes and by MLPs. The bottom rows are the controls.",
        [("linear probes", {"title": "Linear probes"}), ("nonlinear probes", {"title": "MLP probes"})],
    ),
    (
        "ΔN, and what training changed",
        "ΔN is the probe score of {0} minus that of {1}. CKA compares each site with the untrained model's.",
        [("delta_n", {}), ("similarity", {})],
    ),
    (
        "Erasure and steering",
        "Erasure removes the part of a concept that recent positions do not explain. Steering pushes the concept, "
        "and compares the prediction's change with the physical one: an error of 1 is no better than no push.",
        [("erasure", {}), ("steering", {"metric": "error"})],
    ),
    (
        "Alignment search",
        "Does swapping a subspace act as swapping one variable of the state? A search finds something in almost "
        'any model, so the lower of "searched" and "natural" is what counts.',
        [("alignment", {})],
    ),
    (
        "After a kick",
        "A response of 1 follows the new path, and 0 stays on the old one. Even copying the last position "
        "responds. Recovery well below 1, constant velocity's error, takes both the new velocity and the force.",
        [("behaviour", {"metric": "kick_response"}), ("behaviour", {"metric": "recovery"})],
    ),
    (
        "After a hidden parameter changes",
        "A model follows at once only if a GNN is told of the change. Any other must infer it from the motion.",
        [],
    ),
    (
        "The force law",
        "On true orbits any accurate model implies an exponent of −2, so only the made-up histories tell of a law.",
        [("force law", {})],
    ),
    (
        "Where a difference travels",
        "The share of the gap to a donor's prediction that is closed by patching one site at one step, and how well "
        "a first-order estimate agrees. The donor is a twin kicked three steps before the last one shown; in a world "
        "without twins, another trajectory.",
        [("patching", {}), ("attribution patching", {})],
    ),
    (
        "Paths to the output",
        "The readers that carry the first term's effect, and what each term writes to the output directly.",
        [("path patching", {}), ("direct attribution", {})],
    ),
    (
        "Ablation",
        "The loss added when the GNN's signal is taken away; without a GNN, each layer's. Zero leaves the "
        "training distribution, so trust resampling. The control is a change as large, in an arbitrary direction.",
        [("ablation", {}), ("dose curve", {})],
    ),
    (
        "Reliance and benefit",
        "Reliance is the loss added by ablating the GNN; benefit, what the model gains over a baseline that saw "
        "the same batches. Reliance without benefit marks a redundant route.",
        [("gate usage", {}), ("bottleneck content", {})],
    ),
    (
        "Self-attention",
        "How far back, and how evenly, each head looks from the last step.",
        [("attention", {"metric": "distance"}), ("attention", {"metric": "entropy"})],
    ),
]


def verdict_table(verdicts: pd.DataFrame) -> pd.DataFrame:
    return verdicts.drop(columns=["r2", "low", "high"]).assign(**{"probe R²": with_interval(verdicts, "r2")})


def _numbers(title: str, results: Mapping[str, Result]) -> pd.DataFrame | None:
    """The scores that no plot shows."""
    if title == "After a hidden parameter changes" and "behaviour" in results:
        rows, key = results["behaviour"].table.query("metric.str.contains('gain')"), "predictor"
    elif title == "Reliance and benefit" and "gate usage" in results:
        rows, key = results["gate usage"].table.query("site != 'gnn'"), "site"
    else:
        return None
    rows = rows.assign(metric=rows.metric.str.replace("_", " "))
    return interval_grid(rows, "metric", key).reset_index() if len(rows) else None


def write_explain_page(
    folder: Path,
    name: str,
    world: World,
    verdicts: pd.DataFrame,
    results: Mapping[str, Result],
    skipped: Mapping[str, str],
) -> None:
    rules = [f"{question.capitalize()}: {rule}" for question, rule in RULES.items()]
    text = 'Each answer needs the whole 95% interval on one side of its bar; otherwise it is "inconclusive".'
    sections = [Section("Verdicts", text, verdict_table(verdicts), notes=rules)]
    groups = getattr(results.get("delta_n"), "groups", ("one group", "another"))
    responses: list[Panel] = [("behaviour", {"metric": f"{kind}_response"}) for kind in world.disturbances[1:3]]
    for title, text, panels in _SECTIONS:
        if drawn := [(results[key], options) for key, options in panels or responses if key in results]:
            canvas, axes = plotting.figure(len(drawn), size=(8.5, 5.5) if title == "Alignment search" else (6.6, 4.6))
            for ax, (result, options) in zip(axes, drawn, strict=True):
                result.plot(ax, **options)
            sections.append(Section(title, text.format(*groups), _numbers(title, results), canvas))
    left_out = list(dict.fromkeys(text for result in results.values() for text in result.notes))
    left_out += [f"{key.capitalize()}: {why}" for key, why in skipped.items()]
    if left_out:
        sections.append(Section("Not run", notes=left_out))
    tables = {"verdicts": verdicts} | {key.replace(" ", "_"): result.table for key, result in results.items()}
    lead = "What can be decoded from this model, and what it uses. Intervals are 95%, over trajectories."
    files.write(folder / "provenance.json", json.dumps({key: r.provenance for key, r in results.items()}, indent=2))
    write_page(folder, f"Inside {name}", lead, sections, tables)
