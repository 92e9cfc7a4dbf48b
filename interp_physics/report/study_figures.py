"""The figures of a study's page, one chart each."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from interp_physics import plotting
from interp_physics.analysis.core.result import in_words
from interp_physics.analysis.decode.scoring import sites_and_controls
from interp_physics.report.page import PANEL, panel

SiteWords = Mapping[str, Mapping[str, str]]
"""By variant, the words for its sites."""
_MOST_COORDINATES = 3


def losses(table: pd.DataFrame, floor: pd.Series | None = None) -> Figure:
    """A band spans the seeds."""
    canvas, (ax,) = plotting.figure(size=PANEL)
    curves = table.groupby(["variant", "step"], sort=False).loss.agg(loss="mean", low="min", high="max").reset_index()
    if floor is not None:
        ax.axhspan(floor.low, floor.high, color="0.75", label="Bayes floor")
    plotting.lines(curves, "step", "loss", "variant", ax=ax, title="Training", yscale="log", xlabel="training step")
    if floor is not None:
        ax.set_ylim(floor.low / 1.3, max(0.03, 2 * curves.groupby("variant").loss.min().max()))
    return canvas


def paths(table: pd.DataFrame) -> list[Figure]:
    """Two variants to a figure, of seed 0."""
    groups = list(table[table.seed == 0].groupby("variant", sort=False))
    figures = []
    for start in range(0, len(groups), 2):
        canvas, axes = plotting.figure(2, size=(2.95, 3.2))
        for ax, (variant, rows) in zip(axes, groups[start : start + 2], strict=True):
            plotting.paths(rows, ax=ax, title=str(variant), legend=False)
        canvas.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        figures.append(canvas)
    return figures


def probe_maps(probes: pd.DataFrame, sites: SiteWords) -> list[Figure]:
    means = sites_and_controls(probes).groupby(["variant", "site", "target"], sort=False).r2.mean().reset_index()
    return [
        panel(plotting.heatmap, in_words(rows, sites[variant]), "site", "target", "r2", title=variant, limits=(0, 1))
        for variant, rows in means.groupby("variant", sort=False)
    ]


def rollouts(table: pd.DataFrame) -> list[Figure]:
    shown = table[(table.seed == 0) & table.coordinate.isin(table.coordinate.unique()[:_MOST_COORDINATES])]
    first = shown.variant.iloc[0]
    shown = shown[(shown.path != "true") | (shown.variant == first)]
    shown = shown.assign(series=shown.variant.where(shown.path != "true", "true"))
    # The true path goes last, so that a variant has one colour in every figure.
    groups = shown.sort_values("path", kind="stable").groupby("coordinate", sort=False)
    return [panel(plotting.lines, rows, "step", hue="series", ylabel=plotting.words(name)) for name, rows in groups]


def delta_n(scores: pd.DataFrame) -> list[Figure]:
    scores = scores[scores.condition != "trained − untrained"]
    titles = {
        ("held-out", "delta_n"): "Held-out",
        ("paper", "delta_n"): "The paper's protocol (in-sample)",
        ("held-out", "robust_delta_n"): "Held-out, robust",
    }
    figures = []
    for (protocol, metric), title in titles.items():
        rows = scores[(scores.protocol == protocol) & (scores.metric == metric)]
        if len(rows):
            figures.append(panel(plotting.dots, rows, "variant", hue="condition", title=title, axis="ΔN"))
    return figures
