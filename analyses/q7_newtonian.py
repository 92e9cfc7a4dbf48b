"""Can a long-context model both predict well and compute with the force that its GNN gives it?"""

import pandas as pd
from experiment import Experiment, summarise

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
TARGETS = {"rollout_error": None, "model recovery": 3, "model force_gain": 0, "model force_gain_error": 0}


def shipped():
    world = ip.world("kepler")
    parts = []
    few = world.sample(experiment.size(2000, 40), seed=11)
    weighted = ip.weighted_sample(world, experiment.size(8000, 200), seed=11)
    for name in ("baseline", "enrichment", "kepler-best", "newtonian"):
        model = ip.load(name, experiment.device)
        scores = ip.behaviour(model, few).where(predictor="model").query("k == 3 or metric.str.contains('gain')")
        law = ip.force_law(model, few, queries=experiment.size(2000, 150)).where(metric="error", predictor="model", k=1)
        probes = ip.delta_n(model, weighted).table.query("metric.str.contains('delta_n')")
        tables = [
            ip.evaluate(model, few).where(predictor="model"),
            scores,
            law.assign(metric="error after a kick"),
            probes.assign(metric=probes.condition + " " + probes.metric),
        ]
        parts += [table.assign(label=name) for table in tables]
    for field in ("two-suns", "uniform-field"):
        swapped = ip.load(f"laws/{field}", experiment.device)
        table = ip.law_transfer(model, swapped.world.sample(len(few), seed=11), swapped=swapped).table
        parts.append(table.assign(label=table.predictor, metric=f"{field} " + table.metric))
    return pd.concat(parts).rename(columns={"metric": "measure"})[["measure", "label", "value", "low", "high"]]


def against_bayes():
    orbits = ip.world("kepler").sample(experiment.size(2000, 4), seed=11)
    best = ip.error_by_step(ip.load("kepler-best"), orbits, bayes=True).where(metric="mse")
    published = ip.error_by_step(ip.load("baseline"), orbits).where(metric="mse", predictor="model")
    return pd.concat([best.replace("model", "kepler-best"), published.replace("model", "baseline")])


table = experiment.stored("shipped_newtonian", shipped)
by_step = experiment.stored("bayes", against_bayes)
floor = by_step.groupby("predictor").value.mean().rename_axis("label").reset_index().assign(measure="mean MSE by step")
runs = experiment.sweep("newtonian").fillna({"at": -1}).assign(label="newtonian, over seeds")
runs = runs.set_index(["metric", "at", "label", "seed"]).value.sort_index()
over_seeds = summarise({metric: runs[metric, -1 if at is None else at] for metric, at in TARGETS.items()})

figure, axes = plotting.figure(2, 2, size=(6, 3.7))
scores = table[table.measure.isin(["rollout_error", "recovery", "force_gain_error"])].replace("_", " ", regex=True)
plotting.dots(scores, "measure", hue="label", ax=axes[0], title="Less is better", axis="error", marks=()).set(
    xscale="log"
)
laws = table[table.measure == "error after a kick"]
title = "The first step after a kick"
scale = "error over constant velocity's"
plotting.dots(laws, "label", ax=axes[1], title=title, axis=scale, marks=(1,)).set(xscale="log")
swaps = table[table.measure.str.endswith(" rollout_error")].replace(" rollout_error", "", regex=True)
plotting.dots(swaps, "measure", hue="label", ax=axes[2], title="A swapped law", axis="20-step rollout error", marks=())
axes[2].set(xscale="log")
curves = by_step[~by_step.predictor.isin(["copy", "constant velocity", "parroting"])]
plotting.lines(curves, "step", hue="predictor", ax=axes[3], title="The floor", ylabel="noisy MSE", yscale="log")
experiment.answer("q7_newtonian", figure, pd.concat([table, floor, over_seeds]))
