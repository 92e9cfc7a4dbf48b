"""What does the bottleneck hold: the force, or a correction for noise?"""

import pandas as pd
from experiment import Experiment, by_run, summarise

from interp_physics import plotting

experiment = Experiment(__doc__)
runs = by_run(experiment.sweep("bottleneck"), ["noise"])
table = summarise({metric: runs[metric] for metric in runs})

# If the acceleration is spent on noise, taking the noise away in training should leave it to the force.
figure, axes = plotting.figure(2, size=(5.4, 3.8))
shown = table.assign(label=table.noise.map("σ = {:g}".format))
panels = {
    "share": "share of the acceleration's mean square",
    "cancelled": "share of a bump in the input that is cancelled",
}
for ax, (metric, axis) in zip(axes, panels.items(), strict=True):
    rows = shown[shown.measure.str.endswith(metric)]
    rows = pd.concat([rows[rows.measure.str.startswith(condition)] for condition in ("trained", "untrained")])
    rows = rows.assign(series=rows.measure.str.removesuffix(f" {metric}").str.replace("trained ", "trained: "))
    plotting.dots(rows, "label", hue="series", ax=ax, title="By the noise in training", axis=axis, marks=(0, 1))
experiment.answer("q4_bottleneck", figure, table)
