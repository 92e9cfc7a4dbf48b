"""Bouncing balls: is the transformer better in context, robust to unseen speed and gravity, and fragile in noise?"""

import pandas as pd
from experiment import Experiment, with_baselines

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
runs = with_baselines(experiment.sweep("balls"))
later = (
    runs[(runs.measure == "distance") & (runs["at"] >= 10)].groupby(["world", "label", "seed"], sort=False).value.mean()
)
runs = pd.concat([runs, later.reset_index().assign(measure="distance after frame 10")])
table = ip.over_seeds(runs[~runs.measure.str.endswith("ratio")], ["measure", "world", "label", "at"])

# As in the source, speed, gravity and elasticity are shifted for the models that saw one value of each.
PANELS = [
    ("training loss", "balls", "training step"),
    ("training loss", "balls-varied", "training step"),
    ("distance", "balls", "last frame seen"),
    ("distance", "balls-varied", "last frame seen"),
    ("noise distance", "balls-varied", "input noise"),
    *((f"{option} distance", "balls", option) for option in ("speed", "gravity", "elasticity")),
]
figure, axes = plotting.figure(2, 4, size=(6.2, 3.7))
for ax, (measure, world, x) in zip(axes, PANELS, strict=True):
    rows = table[(table.measure == measure) & (table.world == world)]
    plotting.lines(rows, "at", hue="label", ax=ax, title=world, xlabel=x, ylabel="mean distance", yscale="log")
    if " distance" in measure:
        plotting.mark_range(ax, getattr(ip.world(world), measure.split()[0]))
experiment.answer("q11_balls_claims", figure, table)
