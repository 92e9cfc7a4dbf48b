"""The page that shows how a representation drifts with context, drawn from its tables alone."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from interp_physics import plotting
from interp_physics.report.page import Section, interval_grid, listed, with_interval, write_page

Tables = Mapping[str, pd.DataFrame]


def _curves(table: pd.DataFrame, x: str, metrics: dict[str, str], **axes: str) -> Figure:
    metrics = {metric: label for metric, label in metrics.items() if metric in set(table.metric)}
    canvas, panels = plotting.figure(len(metrics), size=(6.2, 4.2))
    # The controls go last, so that a model has one colour in every figure.
    table = table.assign(control=table.series != table.variant).sort_values(["control", "series"])
    for ax, (metric, label) in zip(panels, metrics.items(), strict=True):
        plotting.lines(table[table.metric == metric], x, hue="series", ax=ax, title=label, ylabel=label, **axes)
    return canvas


def _cka(table: pd.DataFrame) -> Figure:
    canvas, axes = plotting.figure(table.variant.nunique(), size=(5.4, 4.2))
    for ax, (variant, rows) in zip(axes, table.groupby("variant", sort=False), strict=True):
        plotting.heatmap(rows, "context", "other_context", "cka", ax=ax, title=variant, limits=(0, 1))
    return canvas


def _projections(table: pd.DataFrame, context: int) -> Figure:
    """The last two columns give the colours."""
    groups = table.groupby(["variant", "method"], sort=False)
    canvas, axes = plotting.figure(4, table.variant.nunique(), size=(3.4, 2.9))
    panels = [(key, rows, colour) for key, rows in groups for colour in table.columns[-2:]]
    for ax, ((variant, method), rows, colour) in zip(axes, panels, strict=True):
        plotting.points(rows, "x", "y", colour, ax=ax, title=f"{variant}, {method}")
        ax.set(xticks=[], yticks=[], xlabel=f"{method} 1", ylabel=f"{method} 2")
    canvas.suptitle(f"Context {context}. Each model has its own fit, so the axes differ between models.", fontsize=11)
    return canvas


def _numbers(scores: pd.DataFrame, behaviour: pd.DataFrame) -> pd.DataFrame:
    rows = pd.concat([scores.query("metric == 'delta_n'"), behaviour.query("series == variant")], ignore_index=True)
    names = {"delta_n": "ΔN", "kick_response": "kick response", "recovery": "recovery"}
    rows["column"] = rows.metric.map(names) + rows.series.str.endswith(", untrained").map(
        {True: " untrained", False: ""}
    )
    return interval_grid(rows, "variant", "column").reset_index()


def _opening(scores: pd.DataFrame, contrast: tuple[str, str]) -> str:
    def change(series: str) -> str:
        rows = scores[(scores.series == series) & (scores.metric == "delta_n")].sort_values("context")
        ends = rows.drop_duplicates("context").iloc[sorted({0, len(rows) - 1})]
        return " and ".join(
            f"{text} at context {context}" for text, context in zip(with_interval(ends), ends.context, strict=True)
        )

    sentences = [
        f"A model's context is how many steps it looks back on, and ΔN is how well a linear probe reads {contrast[0]} "
        f"out of it, minus how well one reads {contrast[1]}."
    ]
    for variant in scores.variant.unique():
        sentences.append(f"For {variant}, ΔN is {change(variant)}; untrained, it is {change(f'{variant}, untrained')}.")
    return " ".join([*sentences, "Bands and brackets are 95% intervals over trajectories."])


def write_drift_page(folder: Path, tables: Tables, site: str, lag: int, contrast: tuple[str, str]) -> None:
    """`contrast` says in words what the two probes of ΔN read."""
    colours = listed(tables["projections"].columns[-2:])
    scores, behaviour = tables["delta_n"], tables["behaviour"]
    both = {"delta_n": "ΔN", "robust_delta_n": "robust ΔN"}
    kicks = {"kick_response": f"kick response at k = {lag}", "recovery": f"recovery at k = {lag}"}
    figures = {
        "delta_n": _curves(scores, "context", both, xscale="log"),
        "behaviour": _curves(behaviour, "context", kicks, xscale="log"),
        "cka": _cka(tables["cka"]),
        "positions": _curves(tables["positions"], "steps_seen", both, xscale="log"),
    }
    frames = {}
    for context, rows in tables["projections"].groupby("context"):
        figure = figures[f"projections-{context}"] = _projections(rows, context)
        numbers = _numbers(scores[scores.context == context], behaviour[behaviour.context == context])
        frames[f"context {context}"] = Section(f"Projections at context {context}", table=numbers, figure=figure)
    training = Section("Over training", "These checkpoints have no snapshots. Train with --snapshots to see this.")
    if "training" in tables:
        figures["training"] = _curves(tables["training"], "step", both)
        training = Section(
            training.title, "Snapshots of the longest context. Step 0 is untrained.", figure=figures["training"]
        )
    sections = [
        Section(
            "The representation at each context",
            f"Each dot is one trajectory's activation at {site}, coloured by {colours}. "
            "Each model has its own fit, so the axes differ between models.",
            frames=frames,
        ),
        Section(
            "ΔN beside its untrained control",
            "The same physical step is probed at every context. Drift that the untrained model shares comes "
            "from what the window holds, and not from what was learned.",
            figure=figures["delta_n"],
        ),
        Section(
            "After a kick",
            "A response of 1 follows the new path. Recovery is the next-step error over constant velocity's. "
            "This many steps on, both measure how fast a model forgets, and not whether it has a law.",
            figure=figures["behaviour"],
        ),
        Section(
            "Similarity between contexts",
            f"Debiased CKA at {site}. With trajectories permuted it is at most {tables['cka'].null.max():.3f}.",
            figure=figures["cka"],
        ),
        Section(
            "Along the positions of one model",
            "The longest context, probed after it has seen more and more steps. These are different physical "
            "steps: in the published world, the first is always perihelion.",
            figure=figures["positions"],
        ),
        training,
    ]
    write_page(folder, "Drift with context", _opening(scores, contrast), sections, tables, figures)
