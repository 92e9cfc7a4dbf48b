"""The page that explains one model: answers in words, its accuracy, the verdicts, and the analyses behind them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from interp_physics import files, plotting
from interp_physics.analysis.verdict import RULES
from interp_physics.report.explain_answers import opening
from interp_physics.report.page import Section, interval_grid, with_interval, write_page
from interp_physics.worlds.base import World

Results = Mapping[str, Any]
Panel = tuple[str, dict[str, Any]]
"""A result's name, and the options of its plot."""


@dataclass(frozen=True)
class _Topic:
    """A section, which is shown if any of its panels has a result."""

    title: str
    text: str
    panels: list[Panel]
    numbers: Callable[[Results], pd.DataFrame | None] = lambda results: None
    """The scores that no plot shows."""
    size: tuple[float, float] = (6.6, 4.6)


def _grid(rows: pd.DataFrame, column: str) -> pd.DataFrame | None:
    rows = rows.assign(metric=rows.metric.str.replace("_", " "))
    return interval_grid(rows, "metric", column).reset_index() if len(rows) else None


def _errors(results: Results) -> pd.DataFrame | None:
    return _grid(results["accuracy"].table, "predictor")


def _gains(results: Results) -> pd.DataFrame | None:
    return _grid(results["behaviour"].table.query("metric.str.contains('gain')"), "predictor")


def _branches(results: Results) -> pd.DataFrame | None:
    return _grid(results["gate usage"].table.query("site != 'gnn'"), "site") if "gate usage" in results else None


_ACCURACY = _Topic(
    "How well it predicts",
    "Beside rules that know no physics: copying the last position, constant velocity, and parroting, which copies "
    "what followed the most similar earlier stretch. The rollout is the second half of a trajectory, generated from "
    "a clean first half. The other errors are of the next step, with the world's noise.",
    [("accuracy", {})],
    _errors,
)


def _topics(world: World, results: Results) -> list[_Topic]:
    first, second = results["delta_n"].groups if "delta_n" in results else ("one group", "another")
    law = results["force law"].summary if "force law" in results else ""
    has_gains = "uses" in results and results["uses"].table.value.notna().any()
    return [
        _Topic(
            "Whether it follows a law",
            "A trajectory is kicked, and the model is asked for the second point after the kick (k = 1). Only a rule "
            f"from state to acceleration gets that right. {law}",
            [("force law", {}), ("force law", {"show": "error"})],
            size=(6.6, 5.2),
        ),
        _Topic(
            "What its predictions follow",
            "Two histories differ in one concept. A gain of 1 means that the prediction differs as physics says, and 0 "
            "that the concept is ignored.",
            [("uses", {})] if has_gains else [],
            size=(7.5, 3),
        ),
        _Topic(
            "Where inside",
            "Each site is changed in turn, and named if that moves the prediction as a change of the concept would.",
            [("location", {})],
            size=(11, 7),
        ),
        _Topic(
            "What can be decoded",
            "Held-out R² at the last step, by linear probes and by MLPs. The bottom rows are the controls.",
            [("linear probes", {"title": "Linear probes"}), ("nonlinear probes", {"title": "MLP probes"})],
        ),
        _Topic(
            "ΔN, and what training changed",
            f"ΔN is the probe score of {first} minus that of {second}. "
            "CKA compares each site with the untrained model's.",
            [("delta_n", {}), ("similarity", {})],
        ),
        _Topic(
            "The spatial map",
            "How well a bin's coordinate can be read from its embedding, on bins that the fit did not see.",
            [("spatial map", {})],
        ),
        _Topic(
            "Erasure and steering",
            "Erasure removes the part of a concept that recent positions do not explain. Steering pushes the concept, "
            "and compares the prediction's change with the physical one: an error of 1 is no better than no push.",
            [("erasure", {}), ("steering", {"metric": "error"})],
        ),
        _Topic(
            "Alignment search",
            "Does swapping a subspace act as swapping one variable of the state? A search finds something in almost "
            'any model, so the lower of "searched" and "natural" is what counts.',
            [("alignment", {})],
            size=(8.5, 5.5),
        ),
        _Topic(
            "After a kick",
            "A response of 1 follows the new path, and 0 stays on the old one. Even copying the last position "
            "responds. Recovery is the error over constant velocity's; after k = 1, an extrapolator recovers too.",
            [("behaviour", {"metric": "kick_response"}), ("behaviour", {"metric": "recovery"})],
        ),
        _Topic(
            "After a hidden parameter changes",
            "A model follows at once only if a GNN is told of the change. Any other must infer it from the motion.",
            [("behaviour", {"metric": f"{kind}_response"}) for kind in world.disturbances[1:3]],
            _gains,
        ),
        _Topic(
            "Where a difference travels",
            "The share of the gap to a donor's prediction that is closed by patching one site at one step, and how "
            "well a first-order estimate agrees. The donor is a twin kicked three steps before the last one shown; in "
            "a world without twins, another trajectory.",
            [("patching", {}), ("attribution patching", {})],
        ),
        _Topic(
            "Paths to the output",
            "The readers that carry the first term's effect, and what each term writes to the output directly.",
            [("path patching", {}), ("direct attribution", {})],
        ),
        _Topic(
            "Ablation",
            "The loss added when the GNN's signal is taken away; without a GNN, each layer's. Zero leaves the "
            "training distribution, so trust resampling. The control is a change as large, in an arbitrary direction.",
            [("ablation", {}), ("dose curve", {})],
        ),
        _Topic(
            "Reliance and benefit",
            "Reliance is the loss added by ablating the GNN; benefit, what the model gains over a baseline that saw "
            "the same batches. Reliance without benefit marks a redundant route.",
            [("gate usage", {}), ("bottleneck content", {})],
            _branches,
        ),
        _Topic(
            "Self-attention",
            "How far back, and how evenly, each head looks from the last step.",
            [("attention", {"metric": "distance"}), ("attention", {"metric": "entropy"})],
        ),
    ]


def _sections(topics: list[_Topic], results: Results) -> list[Section]:
    sections = []
    for topic in topics:
        drawn = [(results[key], options) for key, options in topic.panels if key in results and len(results[key].table)]
        if not drawn:
            continue
        canvas, axes = plotting.figure(len(drawn), size=topic.size)
        for ax, (result, options) in zip(axes, drawn, strict=True):
            result.plot(ax, **options)
        sections.append(Section(topic.title, topic.text, topic.numbers(results), canvas))
    return sections


def verdict_table(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The answers as text. `sites` counts those that were found, or says whether any was looked for."""
    found = verdicts.sites.map(lambda sites: f"{len(sites)} found").where(verdicts.located == "found", verdicts.located)
    r2 = with_interval(verdicts, "r2").where(verdicts.decodable != "not run", "not run")
    table = verdicts.assign(**{"sites": found, "probe R²": r2})
    return table[
        [
            "concept",
            "decodable",
            "above control",
            "used",
            "law",
            "sites",
            "erasure",
            "steering",
            "alignment",
            "probe R²",
        ]
    ]


def named_sites(verdicts: pd.DataFrame) -> list[str]:
    return [f"Sites of {row.concept}: {', '.join(row.sites)}" for row in verdicts.itertuples() if row.sites]


def write_explain_page(
    folder: Path,
    name: str,
    world: World,
    verdicts: pd.DataFrame,
    results: Results,
    skipped: Mapping[str, str],
    remarks: Sequence[str],
) -> None:
    reasons = [f"{row.concept.replace('_', ' ').capitalize()}: {row.reason}" for row in verdicts.itertuples()]
    rules = [f"{question.capitalize()}: {rule}" for question, rule in RULES.items()]
    sections = [
        *_sections([_ACCURACY], results),
        Section(
            "Verdicts",
            "A concept is decodable if a probe can read it out of the model, and used if the predictions depend on it. "
            "A site is a place inside the model.",
            verdict_table(verdicts),
            notes=[*reasons, *named_sites(verdicts)],
        ),
        *[Section("How this model was run", notes=remarks)] * bool(remarks),
        *_sections(_topics(world, results), results),
        Section(
            "The verdicts' rules",
            'Each answer needs the whole 95% interval on one side of its bar; otherwise it is "inconclusive".',
            notes=rules,
        ),
    ]
    left_out = list(dict.fromkeys(text for result in results.values() for text in result.notes))
    left_out += [f"{key.capitalize()}: {why}" for key, why in skipped.items()]
    if left_out:
        sections.append(Section("Not run", notes=left_out))
    tables = {"verdicts": verdicts.assign(sites=verdicts.sites.map(", ".join))}
    tables |= {key.replace(" ", "_"): result.table for key, result in results.items()}
    files.write(folder / "provenance.json", json.dumps({key: r.provenance for key, r in results.items()}, indent=2))
    write_page(folder, f"Inside {name}", opening(verdicts, results), sections, tables)
