"""Figures from tidy tables. Nothing here knows of models."""

from interp_physics.plotting.charts import dots, heatmap, lines, paths, points
from interp_physics.plotting.style import figure, save

__all__ = ["dots", "figure", "heatmap", "lines", "paths", "points", "save"]
