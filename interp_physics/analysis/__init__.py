"""Analyses: functions from a model and trajectories to a frozen result with a table and a plot."""
