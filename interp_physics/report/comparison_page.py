"""The page that compares architectures in one world, drawn from its tables alone."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from interp_physics import plotting
from interp_physics.report.page import Section, write_page
from interp_physics.report.study_page import probe_maps, summary_table
from interp_physics.worlds.base import World
from interp_physics.worlds.twins import parting_step


def _curves(tables: Mapping[str, pd.DataFrame]) -> Figure:
    canvas, (left, right) = plotting.figure(2)
    losses = tables["losses"].groupby(["variant", "step"], sort=False).loss.agg(loss="mean", low="min", high="max")
    plotting.lines(losses.reset_index(), "step", "loss", "variant", ax=left, title="Training", yscale="log")
    axes = {"xlabel": "last step seen", "ylabel": "mean distance", "yscale": "log"}
    plotting.lines(tables["by_step"], "step", hue="variant", ax=right, title="Along a trajectory", **axes)
    return canvas


def _shifts(table: pd.DataFrame, world: World) -> Figure:
    groups = table.query("metric == 'distance'").groupby("option", sort=False)
    canvas, axes = plotting.figure(min(2, len(groups)), -(-len(groups) // 2))
    for ax, (option, rows) in zip(axes, groups, strict=False):
        plotting.lines(rows, "at", hue="variant", ax=ax, xlabel=option, ylabel="mean distance", yscale="log")
        plotting.mark_range(ax, getattr(world, option))
    return canvas


def write_comparison_page(
    folder: Path, name: str, world: World, tables: Mapping[str, pd.DataFrame], gif: bytes
) -> None:
    seeds = tables["losses"].seed.nunique()
    spread = f"{seeds} seeds" if seeds > 1 else "test trajectories, for one seed"
    sections = [
        Section(
            "Summary",
            f"The mean distance from the true next position, from step {world.steps // 5} on. Brackets hold a 95% "
            f'interval over {spread}. "copy" repeats the previous frame. To see what a model has inferred and what '
            "it uses, run interp-physics explain on its folder.",
            summary_table(tables["summary"]),
        ),
        Section("Learning, and learning in context", "All models see the same batches.", figure=_curves(tables)),
        Section(
            "Outside the training range",
            "One option of the world is changed at a time. The grey band is what the models trained on.",
            figure=_shifts(tables["shifts"], world),
        ),
        Section(
            "What each site holds",
            f"Held-out R² of a linear probe at step {parting_step(world.steps)}. The bottom rows are the controls at "
            "their best site, and grey marks a target that never varies.",
            figure=probe_maps(tables["probes"]),
        ),
    ]
    if gif:
        text = "The transformer of seed 0 on the first test sequence. Rings are predicted from the frames before."
        sections.append(Section("Predicted against true motion", text, gif=gif))
    write_page(
        folder, f"In context: {name}", "A transformer, an RNN and an LSTM predict the next step.", sections, tables
    )
