"""What the page of every study has, whether it compares injections or architectures."""

from collections.abc import Mapping

import pandas as pd

from interp_physics.report import study_answers as answers
from interp_physics.report import study_figures as figures
from interp_physics.report.page import Section, Tables, interval_grid
from interp_physics.report.study_figures import SiteWords

Headings = Mapping[str, str]
"""The metrics that a study's summary shows, each with its heading. The variants are ranked by the first."""


def brackets(tables: Tables) -> str:
    seeds = tables["losses"].seed.nunique()
    spread = f"{seeds} seeds" if seeds > 1 else "test trajectories, for one seed"
    return f"Brackets hold a 95% interval over {spread}."


def summary_table(summary: pd.DataFrame, headings: Headings) -> pd.DataFrame:
    """A row of text for each variant."""
    return interval_grid(summary, "variant", "metric")[list(headings)].rename(columns=headings).reset_index()


def summary_section(summary: pd.DataFrame, headings: Headings, text: str) -> Section:
    metric, heading = next(iter(headings.items()))
    return Section(
        "Summary",
        f"{text} To see what a model uses, and where, run interp-physics explain on its folder.",
        summary_table(summary, headings),
        meaning=answers.summary(summary, metric, heading),
    )


def probe_section(probes: pd.DataFrame, sites: SiteWords, step: str = "the last step") -> Section:
    return Section(
        "What each site holds",
        f"A site is a place inside a model. A linear probe is fitted to read each target out of it at {step}, and an "
        "R² of 1 is exact. The bottom rows are the controls at their best site. Grey marks a target that never varies.",
        figures=figures.probe_maps(probes, sites),
        meaning=answers.probes(probes),
    )
