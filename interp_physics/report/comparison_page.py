"""The page that compares architectures in one world, drawn from its tables alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from interp_physics import plotting
from interp_physics.report.page import Section, listed, with_interval, write_page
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


def _opening(summary: pd.DataFrame, models: Sequence[str]) -> str:
    rows = summary[summary.metric == "ratio"].set_index("variant").loc[list(models)].sort_values("value")
    best, second = rows.index[:2]
    errors = listed([f"{text} for the {name}" for name, text in with_interval(rows).items()])
    if rows.high[best] < rows.low[second]:
        ranking = f"The {best} predicts best."
    else:
        ranking = f"This run does not tell the {best} from the {second}."
    return (
        "A transformer and two recurrent networks, an RNN and an LSTM, learn to predict the next step. "
        f"As a multiple of constant velocity's, the error is {errors}. {ranking}"
    )


def write_comparison_page(
    folder: Path, name: str, world: World, tables: Mapping[str, pd.DataFrame], gif: bytes
) -> None:
    seeds = tables["losses"].seed.nunique()
    spread = f"{seeds} seeds" if seeds > 1 else "test trajectories, for one seed"
    sections = [
        Section(
            "Summary",
            f"The mean distance from the true next position, from step {world.steps // 5} on. Brackets hold a 95% "
            f'interval over {spread}. "copy" repeats the previous frame, and "parroting" what followed the '
            "most similar earlier stretch. To see what a model has inferred and what "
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
        folder, f"In context: {name}", _opening(tables["summary"], tables["losses"].variant.unique()), sections, tables
    )
