"""The page that compares architectures in one world, drawn from its tables alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from interp_physics import plotting
from interp_physics.report import study_answers as answers
from interp_physics.report import study_figures as figures
from interp_physics.report.page import Section, Tables, panel, with_interval, write_page
from interp_physics.report.study_figures import SiteWords
from interp_physics.report.study_sections import brackets, probe_section, summary_section
from interp_physics.report.wording import listed, number
from interp_physics.worlds.base import World
from interp_physics.worlds.twins import parting_step

HEADINGS = {"distance": "distance", "ratio": "over constant velocity's"}
_DISTANCE: dict[str, Any] = {"hue": "variant", "ylabel": "mean distance", "yscale": "log"}


def _shifts(table: pd.DataFrame, world: World) -> list[Figure]:
    panels = []
    for option, rows in table.query("metric == 'distance'").groupby("option", sort=False):
        figure = panel(plotting.lines, rows, "at", xlabel=plotting.words(option), **_DISTANCE)
        plotting.mark_range(figure.axes[0], getattr(world, option))
        panels.append(figure)
    return panels


def _opening(summary: pd.DataFrame, models: Sequence[str]) -> str:
    rows = summary[summary.metric == "ratio"].set_index("variant").loc[list(models)].sort_values("value")
    best, second = rows.index[:2]
    errors = listed([f"{text} for the {name}" for name, text in with_interval(rows).items()])
    if rows.high[best] < rows.low[second]:
        ranking = f"Of the three, the {best} predicts best."
    else:
        ranking = f"This run does not tell the {best} from the {second}."
    return (
        "A transformer and two recurrent networks, an RNN and an LSTM, learn to predict the next step. "
        f"As a multiple of constant velocity's, the error is {errors}. {ranking}"
    )


def write_comparison_page(folder: Path, name: str, world: World, tables: Tables, sites: SiteWords, gif: bytes) -> None:
    models = list(tables["losses"].variant.unique())
    along = {"title": "Along a trajectory", "xlabel": "last step seen", **_DISTANCE}
    sections = [
        summary_section(
            tables["summary"],
            HEADINGS,
            f"This is the mean distance from the true next position, from step {world.steps // 5} on. "
            f'{brackets(tables)} "copy" repeats the previous frame, and "parroting" repeats what followed the most '
            "similar earlier stretch.",
        ),
        Section(
            "Learning, and learning in context",
            "All models see the same batches. An error that falls along a trajectory may show learning from the "
            "context. But the motion can get easier too, so compare the naive predictors.",
            figures=[
                figures.losses(tables["losses"]),
                panel(plotting.lines, tables["by_step"], "step", **along),
            ],
            meaning=answers.in_context(tables["by_step"], models),
        ),
        Section(
            "Outside the training range",
            "One option of the world is changed at a time. The grey band is what the models trained on.",
            figures=_shifts(tables["shifts"], world),
            meaning=answers.shifts(tables["shifts"], models),
        ),
        probe_section(tables["probes"], sites, f"step {parting_step(world.steps)}"),
    ]
    if gif:
        text = (
            "This is the transformer of seed 0 on the first test sequence. Each ring is predicted from the frames "
            "before. A ring that stays on its disc is right."
        )
        ratio = tables["summary"].query("variant == 'transformer' and metric == 'ratio'").iloc[0]
        meaning = (
            f"Over all test sequences, the transformer misses by {number(ratio)} times what constant velocity does."
        )
        sections.append(Section("Predicted against true motion", text, gif=gif, meaning=meaning))
    write_page(folder, f"In context: {name}", _opening(tables["summary"], models), sections, tables)
