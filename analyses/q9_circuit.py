"""The newtonian model's circuit: which heads estimate velocity, and where does the force enter?"""

import itertools

import pandas as pd
import torch
from experiment import Experiment

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
model = ip.load("newtonian")
# Orbits without close passes, whose few large changes would set every mean.
world = ip.world("kepler", eccentricity=(0, 0.6), semi_major_axis=(0.8, 2), noise=0.01)
orbits = world.sample(experiment.size(400, 40), seed=11)


def heads():
    """What passes through each head: a kick one step before, or the difference between two draws of noise."""
    runs = {"kick": (orbits, ip.twins(orbits, "kick")), "noise": (orbits.noisy(1), orbits.noisy(2))}
    for name, (original, donors) in runs.items():
        options = {"read_at": 61, "by_head": True, "together": True, "directions": "into original"}
        table = ip.patch(model, original, donors=donors, **options).table
        label = "L" + table.site.str.split(".").str[1] + "H" + table["head"].astype(str)
        yield table.assign(measure=f"through a head: {name}", label=label, value=table.effect)

    cache = model.run_with_cache(orbits.observations[:, :62], names_filter=lambda name: "hook_pattern" in name)[1]
    for layer, head in itertools.product(range(model.cfg.n_layers), range(model.cfg.n_heads)):
        by_lag = cache["pattern", layer][:, head, -1].flip(-1).mean(0).tensor_split([1, 2, 6])
        names = [f"attention: {lags} back" for lags in ("0", "1", "2 to 5", "over 5")]
        yield pd.DataFrame({"measure": names, "label": f"L{layer}H{head}", "value": [float(p.sum()) for p in by_lag]})


def paths():
    """A kick first shows in the next displacement, and a new mass at once in the force, and in nothing else."""
    for name, kind, site, step in [("displacement", "kick", "hook_embed", 61), ("force", "mass", "hook_enrich", 60)]:
        table = ip.patch_paths(model, orbits, donors=kind, sites=site, read_at=step).table
        yield table.assign(measure=f"first reader: {name}", label=table.path, value=table.effect)


with torch.no_grad():
    columns = ["measure", "label", "value", "low", "high"]
    table = experiment.stored("circuit", lambda: pd.concat([*heads(), *paths()])[columns])

figure, axes = plotting.figure(3, size=(4.6, 4.8))
PANELS = {
    "attention": ("Where each head looks", "share of its attention"),
    "through a head": ("What passes through it", "share of the change in the prediction"),
    "first reader": ("Who reads a token first", "share of the change in the prediction"),
}
for ax, (kind, (title, axis)) in zip(axes, PANELS.items(), strict=True):
    rows = table[table.measure.str.startswith(kind)].replace(f"{kind}: ", "", regex=True)
    plotting.dots(rows, "label", hue="measure", ax=ax, title=title, axis=axis, marks=(0, 1))
experiment.answer("q9_circuit", figure, table)
