"""What does the bottleneck hold: the force, or a correction for noise?"""

import pandas as pd
from experiment import Experiment, by_run, law_by_run, summarise

from interp_physics import plotting

experiment = Experiment(__doc__)
results = experiment.sweep("bottleneck")
results["label"] = results.noise.map("σ = {:g}".format) + results.bf16.map({True: "", False: ", fp32"})
runs = by_run(results, ["label"])
contents = {metric: runs[metric] for metric in runs if not metric.startswith(("distance", "law ", "verdict "))}
table = summarise(contents | law_by_run(results, ["label"]))

# If the acceleration is spent on noise, taking the noise away in training should leave it to the force.
figure, axes = plotting.figure(2, size=(5.4, 3.8))
panels = {
    "share": "share of the acceleration's mean square",
    "cancelled": "share of a bump in the input that is cancelled",
}
for ax, (metric, axis) in zip(axes, panels.items(), strict=True):
    rows = table[table.measure.str.endswith(metric)]
    rows = pd.concat([rows[rows.measure.str.startswith(condition)] for condition in ("trained", "untrained")])
    rows = rows.assign(series=rows.measure.str.removesuffix(f" {metric}").str.replace("trained ", "trained: "))
    plotting.dots(rows, "label", hue="series", ax=ax, title="By the noise in training", axis=axis, marks=(0, 1))
experiment.answer("q4_bottleneck", figure, table)
