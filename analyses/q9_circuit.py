"""The newtonian model's circuit: which heads estimate velocity, and where does the force enter?"""

import itertools

import pandas as pd
import torch
from experiment import Experiment

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)


def measure():
    model, count = ip.load("newtonian"), experiment.size(600, 40)
    # No perihelion is so close that a step's chord says little of the velocity.
    world = ip.world("kepler", eccentricity=(0, 0.6), semi_major_axis=(0.8, 2), noise=0.01)
    orbits, rows = world.sample(count, seed=11)[:, :65], []
    x = orbits.noisy().observations[:, :-1]
    cache = model.run_with_cache(x[:100], names_filter=lambda name: name.endswith(("hook_z", "hook_pattern")))[1]

    # The token holds the last displacement. What it lacks of the true velocity is what must be estimated.
    def with_lack(data):
        lack = data.stack(("velocity_x", "velocity_y")) - world.moves(data.observations) / world.dt
        return data.with_quantities(lack_x=lack[..., 0], lack_y=lack[..., 1])

    def note(measure, label, row, value="value"):
        rows.append({"measure": measure, "label": label, "value": row[value], "low": row.low, "high": row.high})

    for layer, head in [(None, None), *itertools.product(range(model.cfg.n_layers), range(model.cfg.n_heads))]:
        label, hooks = "none" if layer is None else f"L{layer}H{head}", []
        if layer is not None:
            mean = cache["z", layer][:, :, head].mean((0, 1))
            hooks = [
                (
                    f"blocks.{layer}.attn.hook_z",
                    lambda z, hook, h=head, m=mean: z.select_scatter(m.expand_as(z[:, :, h]), 2, h),
                )
            ]
            weights = cache["pattern", layer][:, head, -1].flip(-1).mean(0).tensor_split([1, 2, 6])
            for lags, part in zip(["0", "1", "2 to 5", "over 5"], weights, strict=True):
                rows.append({"measure": f"attention at lag {lags}", "label": label, "value": float(part.sum())})
        with model.hooks(hooks):
            for name, data in {"clean": orbits, "noisy": orbits.noisy()}.items():
                probes = ip.probe(
                    model, with_lack(data), targets="lack_x", sites=model.probe_sites[-1], positions=range(54, 64)
                )
                note(f"velocity R², {name}", label, probes.row(condition="trained"), "r2")
                if layer is None:
                    note(f"velocity R², {name}", "none, untrained", probes.row(condition="untrained"), "r2")
                errors = ip.error_by_step(
                    model, data if name == "noisy" else world.replace(noise=0).trajectories(data.state)
                )
                note(f"error, {name}", label, errors.row(predictor="model", metric="distance", step=63))
            scores = ip.behaviour(model, world.sample(count // 3 + 40, seed=11))
            note("force gain", label, scores.row(predictor="model", metric="force_gain"))

    # Only the force differs between a mass twin and its original at the step where they part.
    pair = ip.twins(world.sample(count // 2, seed=11), "mass")
    for _, row in ip.patch_paths(model, pair.original, donors=pair, read_at=pair.step).table.iterrows():
        note("path of a new force", row.path, row, "effect")
    return pd.DataFrame(rows)


with torch.no_grad():
    table = experiment.stored("circuit", measure)
figure, axes = plotting.figure(2, 2, size=(6, 4))
panels = [
    ("attention at", "Where each head looks", "share of attention"),
    ("velocity", "With a head mean-ablated", "R² of what the token lacks of the velocity"),
    ("force gain", "With a head mean-ablated", "force gain"),
    ("path of", "The first reader of a new force", "share of its effect"),
]
for ax, (start, title, axis) in zip(axes, panels, strict=True):
    rows = table[table.measure.str.startswith(start)]
    plotting.dots(
        rows,
        "label",
        hue="measure" if rows.measure.nunique() > 1 else None,
        ax=ax,
        title=title,
        axis=axis,
        marks=(0, 1),
    )
experiment.answer("q9_circuit", figure, table)
