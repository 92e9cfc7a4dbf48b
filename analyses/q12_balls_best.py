"""How far does a better model of bouncing balls reach, and what do a GNN and rendered frames change?"""

import pandas as pd
from experiment import Experiment, summarise, with_baselines

import interp_physics as ip
from interp_physics import files, plotting

experiment = Experiment(__doc__)
model = ip.load("balls-best", experiment.device)
after_10 = range(10, 49)
GRID = {"speed": [5, 15, 25, 35, 45], "gravity": [0, 5, 10, 20, 40], "elasticity": [0.3, 0.75, 1]}


def targets():
    """With one option changed, and the others drawn from the training ranges."""
    test = model.world.sample(experiment.size(2000, 4), seed=11)
    parts = []
    for label, grid in {"set 2": {"noise": [0]}, "speed 45": {"speed": [45]}, "gravity 20": {"gravity": [20]}}.items():
        table = ip.error_map(model, test, grid=grid, positions=after_10, seed=11).table
        parts.append(table.assign(measure=f"{label}, " + table.metric, label=table.predictor))
    return pd.concat(parts)[["measure", "label", "value", "low", "high"]]


def error_map():
    grid = {option: values[:: experiment.size(1, 2)] for option, values in GRID.items()}
    test = model.world.sample(experiment.size(200, 2))
    return ip.error_map(model, test, grid=grid, positions=after_10, seed=11).where(predictor="model", metric="ratio")


cells = experiment.stored("balls_map", error_map)
runs = experiment.sweep("balls_inputs")
runs = with_baselines(runs.assign(label=runs.label.replace("", None).fillna(runs.variant))).query("at >= 10")
inputs = summarise({"distance after frame 10": runs.groupby(["label", "seed"], sort=False).value.mean()})

figure, axes = plotting.figure(2, 2, size=(5.8, 4.1))
for ax, (elasticity, rows) in zip(axes, cells.groupby("elasticity"), strict=False):
    labels = {"label": "error over constant velocity's", "title": f"Elasticity {elasticity:g} (outlined: trained on)"}
    plotting.ratio_map(rows, "speed", "gravity", inside="trained", ax=ax, **labels)
plotting.dots(inputs, "label", ax=axes[3], title="Other inputs, on set 2", axis="mean distance after frame 10")
experiment.answer("q12_balls_best", figure, pd.concat([experiment.stored("balls_best", targets), inputs]))
if experiment.trains:
    sequence = model.world.sample(1, seed=11)[:, : experiment.size(30, 3)]
    files.write(experiment.root / "docs" / "figures" / "balls.gif", ip.animate(model, sequence))
