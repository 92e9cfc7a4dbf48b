"""Can a transformer find Newton's law from positions alone, whatever its seed?"""

import pandas as pd
from experiment import Experiment, law_rows

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
experiment.sweep("self_taught")
orbits = ip.world("kepler-clean").sample(experiment.size(2000, 40), seed=11)


def measured(model):
    rollout = ip.evaluate(model, orbits).where(predictor="model", metric="rollout_error")
    mars = ip.predict(model)
    real = {"Mars: rollout error": mars.rollout_error}
    real["Mars: next step over constant velocity's"] = mars.next_step_error / mars.constant_velocity_error
    rows = [rollout.assign(measure="rollout error"), pd.DataFrame({"measure": list(real), "value": real.values()})]
    return pd.concat([*rows, law_rows(ip.force_law(model, orbits, queries=experiment.size(4000, 150)))])


def measure():
    runs = experiment.checkpoints["self_taught"].itertuples()
    models = {f"seed {run.seed}, {run.label}": ip.load(run.folder, experiment.device) for run in runs}
    models |= {name: ip.load(name, experiment.device) for name in ("any-law", "newtonian", "baseline")}
    models["untrained"] = ip.load("self-taught", experiment.device).untrained()
    table = pd.concat(measured(model).assign(label=label) for label, model in models.items())
    return table[["label", "measure", "value", "low", "high", "verdict"]]


table = experiment.stored("self_taught_scores", measure, again=experiment.trains)
figure, axes = plotting.figure(3, size=(4.2, 4))
panels = {"rollout error": "distance", "error after a kick": "over constant velocity's", "exponent": "of the pull"}
for ax, (name, unit) in zip(axes, panels.items(), strict=True):
    marks = (-2,) if name == "exponent" else ()
    plotting.dots(table[table.measure == name], "label", ax=ax, title=name.capitalize(), axis=unit, marks=marks)
    ax.set(xscale="linear" if name == "exponent" else "log")
experiment.answer("q16_self_taught", figure, table)
