"""Which models go by a law, judged by the first step after a kick, and what do the others do instead?"""

import pandas as pd
from experiment import Experiment

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
SHIPPED = ["newtonian", "baseline", "enrichment", "cross-attention", "bottleneck", "kepler-best"]
SHIPPED += ["tokenised", "self-taught", "any-law", "balls-best"]
PRETRAINED = {"amazon/chronos-bolt-tiny": 1000, "distilbert/distilgpt2": 300}
"""Each with the number of predictions that it is asked for."""


def judged(label, model, queries):
    """The errors by k and the formula's constants, each row with the verdict."""
    law = ip.force_law(model, model.world.sample(experiment.size(400, 40), seed=11), queries=queries)
    errors = law.where(metric="error")
    formula = "; ".join(f"{name}'' = {expression.evalf(4)}" for name, expression in law.formula.items())
    constants = law.table.dropna(subset="term")
    rows = pd.concat([errors.assign(measure="error"), constants.assign(measure="constant")])
    return rows.assign(label=label, instead=law.instead, formula=formula)


def shipped():
    queries = experiment.size(2000, 150)
    names = experiment.size(SHIPPED, SHIPPED[:2])
    return pd.concat(judged(name, ip.load(name, experiment.device), queries) for name in names)


def pretrained():
    for name, queries in PRETRAINED.items():
        yield judged(name.split("/")[1], ip.load(f"hf:{name}", experiment.device, world=ip.world("kepler")), queries)


def fields():
    orbits = ip.world("kepler").sample(experiment.size(400, 40), seed=11)
    laws = {name: ip.force_law(ip.load(name, experiment.device), orbits, queries=600) for name in SHIPPED[:2]}
    return pd.concat(law.accelerations.assign(label=name) for name, law in laws.items())


table = experiment.stored("law_verdicts", shipped)
if not experiment.quick:  # which downloads nothing
    table = pd.concat([table, experiment.stored("law_verdicts_pretrained", lambda: pd.concat(pretrained()))])
errors = table[table.measure == "error"]
cubic = errors.query("label == 'newtonian' and predictor == 'cubic'").assign(label="a cubic extrapolator")
curves = pd.concat([errors.query("predictor == 'model' and label in ['newtonian', 'baseline', 'kepler-best']"), cubic])
first_step = errors.query("predictor == 'model' and k == 1")

figure, axes = plotting.figure(2, 2, size=(6, 4.4))
scale = "error over constant velocity's"
named = first_step.assign(label=first_step.label + ": " + first_step.verdict)
plotting.dots(named, "label", ax=axes[0], title="The first step after a kick", axis=scale, marks=(1,)).set(xscale="log")
labels = {"xlabel": "k, steps since the kick (0: no kick)", "ylabel": scale, "yscale": "log"}
plotting.lines(curves, "k", hue="label", ax=axes[1], title="Only k = 1 tells a law from a curve", **labels)
for ax, (label, rows) in zip(axes[2:], experiment.stored("law_fields", fields).groupby("label"), strict=True):
    plotting.field(rows, ax=ax, title=f"The acceleration that {label} implies")
columns = ["label", "measure", "metric", "coordinate", "value", "low", "high", "verdict", "instead", "formula"]
experiment.answer("q14_law_verdicts", figure, pd.concat([first_step, table[table.measure == "constant"]])[columns])
