"""The page that shows how a representation drifts with context, drawn from its tables alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from interp_physics import plotting
from interp_physics.report import drift_answers as answers
from interp_physics.report.page import Section, Tables, interval_grid, panel, with_interval, write_page
from interp_physics.report.wording import named


def _curves(table: pd.DataFrame, x: str, metrics: Mapping[str, str], **axes: Any) -> dict[str, Figure]:
    """By metric, for those that the table has."""
    # The controls go last, so that a model has one colour in every figure.
    table = table.assign(control=table.series != table.variant).sort_values(["control", "series"])
    return {
        metric: panel(plotting.lines, table[table.metric == metric], x, hue="series", title=label, ylabel=label, **axes)
        for metric, label in metrics.items()
        if metric in set(table.metric)
    }


def _cka(table: pd.DataFrame) -> Figure:
    canvas, axes = plotting.figure(table.variant.nunique(), size=(5.4, 4.2))
    for ax, (variant, rows) in zip(axes, table.groupby("variant", sort=False), strict=True):
        plotting.heatmap(rows, "context", "other_context", "cka", ax=ax, title=variant, limits=(0, 1))
    return canvas


def _numbers(scores: pd.DataFrame, behaviour: pd.DataFrame) -> pd.DataFrame:
    rows = pd.concat([scores.query("metric == 'delta_n'"), behaviour.query("series == variant")], ignore_index=True)
    rows["column"] = rows.metric.map(plotting.words)
    rows.loc[rows.series != rows.variant, "column"] += " untrained"
    return interval_grid(rows, "variant", "column").reset_index()


def _opening(scores: pd.DataFrame, contrast: tuple[str, str]) -> str:
    def change(series: str) -> str:
        rows = scores[(scores.series == series) & (scores.metric == "delta_n")].sort_values("context")
        ends = rows.drop_duplicates("context").iloc[sorted({0, len(rows) - 1})]
        return " and ".join(
            f"{text} at context {context}" for text, context in zip(with_interval(ends), ends.context, strict=True)
        )

    said = [
        f"A model's context is how many steps it looks back on, and ΔN is how well a linear probe reads {contrast[0]} "
        f"out of it, minus how well one reads {contrast[1]}."
    ]
    for variant in scores.variant.unique():
        said.append(f"For {variant}, ΔN is {change(variant)}; untrained, it is {change(f'{variant}, untrained')}.")
    return " ".join([*said, "Bands and brackets are 95% intervals over trajectories."])


def _frames(tables: Tables, colours: Sequence[str]) -> dict[int, Section]:
    scores = tables["delta_n"]
    behaviour = tables["behaviour"]
    return {
        context: Section(
            f"Projections at context {context}",
            table=_numbers(scores[scores.context == context], behaviour[behaviour.context == context]),
            figures=[plotting.projections(rows.assign(model=rows.variant), colours, f"Context {context}")],
            meaning=answers.variation(rows, colours),
        )
        for context, rows in tables["projections"].groupby("context")
    }


def write_drift_page(folder: Path, tables: Tables, site: str, lag: int, contrast: tuple[str, str]) -> None:
    """`site` is in words, and `contrast` says in words what the two probes of ΔN read."""
    both = {"delta_n": "ΔN", "robust_delta_n": "robust ΔN"}
    kicks = {"kick_response": f"kick response at k = {lag}", "recovery": f"recovery at k = {lag}"}
    curves = {
        "delta_n": _curves(tables["delta_n"], "context", both, xscale="log"),
        "behaviour": _curves(tables["behaviour"], "context", kicks, xscale="log"),
        "positions": _curves(tables["positions"], "steps_seen", both, xscale="log"),
    }
    cka = _cka(tables["cka"])
    # The projections end with the two quantities that colour them.
    colours = list(tables["projections"].columns[-2:])
    frames = _frames(tables, colours)
    training = Section("Over training", "These checkpoints have no snapshots. Train with --snapshots to see this.")
    if "training" in tables:
        curves["training"] = _curves(tables["training"], "step", both, xlabel="training step")
        training = Section(
            training.title,
            "These are snapshots of the longest context. Step 0 is untrained.",
            figures=list(curves["training"].values()),
            meaning=answers.trend(tables["training"], "step", "delta_n", "ΔN", "from training step {} to {}"),
        )
    sections = [
        Section(
            "The representation at each context",
            f'Each dot is one trajectory\'s activation at the site "{site}", coloured by '
            f"{named(colours)}. PCA and UMAP are two ways to flatten the activations to a "
            "plane. Each model has its own fit, so the axes differ between models.",
            frames={f"context {context}": frame for context, frame in frames.items()},
        ),
        Section(
            "ΔN beside its untrained control",
            "The same physical step is probed at every context. Drift that the untrained model shares comes "
            "from what the window holds, and not from what was learned.",
            figures=list(curves["delta_n"].values()),
            meaning=answers.trend(tables["delta_n"], "context", "delta_n", "ΔN", "from context {} to {}"),
        ),
        Section(
            "After a kick",
            "A kick is a sudden change of velocity, and a response of 1 follows the new path. Recovery is the next "
            f"step's error over constant velocity's. At {lag} steps on, both measure how fast a model forgets, and not "
            "whether it has a law.",
            figures=list(curves["behaviour"].values()),
            meaning=answers.trend(
                tables["behaviour"], "context", "kick_response", "the response", "from context {} to {}"
            ),
        ),
        Section(
            "Similarity between contexts",
            f'CKA compares two models\' activations, here at "{site}". It is 1 if they are alike, and 0 if they are '
            "unrelated.",
            figures=[cka],
            meaning=answers.likeness(tables["cka"]),
        ),
        Section(
            "Along the positions of one model",
            "The longest context is probed after it has seen more and more steps. These are different physical "
            "steps: in the published world, the first is always the one nearest the sun.",
            figures=list(curves["positions"].values()),
            meaning=answers.trend(tables["positions"], "steps_seen", "delta_n", "ΔN", "from {} to {} steps seen"),
        ),
        training,
    ]
    saved = {"cka": cka} | {f"projections-{context}": frame.figures[0] for context, frame in frames.items()}
    for name, figures in curves.items():
        first, *others = figures
        saved |= {name: figures[first]} | {f"{name}-{metric}": figures[metric] for metric in others}
    write_page(folder, "Drift with context", _opening(tables["delta_n"], contrast), sections, tables, saved)
