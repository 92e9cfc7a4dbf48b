"""Figures from tidy tables. Nothing here knows of models."""

from interp_physics.plotting.charts import dots, heatmap, lines, log_x, mark_range, paths, points, ratio_map, signed_log
from interp_physics.plotting.fields import field
from interp_physics.plotting.projections import projections
from interp_physics.plotting.style import FORMATS, figure, fit_rows, save
from interp_physics.plotting.together import together
from interp_physics.plotting.words import words

__all__ = [
    "FORMATS",
    "dots",
    "field",
    "figure",
    "fit_rows",
    "heatmap",
    "lines",
    "log_x",
    "mark_range",
    "paths",
    "points",
    "projections",
    "ratio_map",
    "save",
    "signed_log",
    "together",
    "words",
]
