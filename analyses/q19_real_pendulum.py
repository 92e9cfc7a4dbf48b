"""On a real pendulum, does a model with a short context find the law, and does one with a long context?

The recording is by Kaheman et al. (arXiv:2205.06231; github.com/dynamicslab/MultiArm-Pendulum, MIT licence). To train
again, give its pendulum.mat as --recording.
"""

import itertools

import numpy as np
import pandas as pd
from experiment import Experiment
from scipy.io import loadmat

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
RIG = 64.22
"""The constant of the sine, in 1/s², from the rig's published masses and lengths."""
CONTEXTS = (2, 45)
MODELS = {"moves": ("self-taught", "precise"), "angles": ("baseline", "fast")}
"""A variant and a recipe. The first reads each move too, and adds to the last angle. The second reads angles."""


def recordings():
    if experiment.quick:  # a made-up swing, so that a quick run needs no data
        time = np.arange(4000) / 1000
        return [np.pi + size * np.sin(8 * time) for size in np.linspace(0.3, 1, 6)]
    if experiment.args.recording is None:
        raise SystemExit("Give the path of pendulum.mat as --recording.")
    stored = loadmat(experiment.args.recording)
    return [piece[0] for name in ("Y_id", "Y_vad") for piece in stored[name].ravel()]


def judged(model, test, seed):
    """One model's scores, on the piece of the recording that it never saw."""
    law = ip.force_law(model, test, queries=experiment.size(1000, 150), seed=seed)
    names = {"error": "error without a kick", "inertia": "inertia", "memory": "memory"}
    rows = law.table[law.table.metric.isin(names) | (law.table.term == "sin(theta)")]
    measure = rows.metric.map(names).fillna("constant of the sine").mask(rows.predictor == "cubic", "cubic's error")
    formula = "".join(f"theta'' = {expression.evalf(4)}" for expression in law.formula.values())
    return rows[["verdict", "value", "low", "high"]].assign(measure=measure, instead=law.instead, formula=formula)


def runs():
    data = ip.from_arrays({"theta": recordings()}, coordinates=["theta"], rate=1000, dt=0.04, steps=46)
    for seed in range(experiment.size(3, 1)):
        training, test = ip.split(data, seed=seed)
        described = {"seed": seed, "held_out": int(test.origins.recording[0])}
        for (reads, (variant, recipe)), context in itertools.product(MODELS.items(), CONTEXTS):
            config = ip.variant(variant, context=context, n_layers=2, d_model=32)
            options = {"recipe": ip.recipe(recipe, steps=experiment.size(1500, 4)), "device": experiment.device}
            model = ip.train(config, world=training, seed=seed, **options).model
            yield judged(model, test, seed).assign(label=f"{reads}, context {context}", **described)
        yield judged(model.untrained(seed), test, seed).assign(label="untrained", **described)


table = experiment.stored("real_pendulum", lambda: pd.concat(runs()))
trained = table[table.label != "untrained"].assign(run=lambda rows: "seed " + rows.seed.astype(str))
figure, axes = plotting.figure(2, 2, size=(6, 3.2))
panels = {
    "error without a kick": ("Predicting the recording", "error over constant velocity's"),
    "inertia": ("Carrying a kick on (inertia)", "miss, as a share of the kick"),
    "memory": ("The same state after another past (memory)", "change, as a share of the acceleration"),
    "constant of the sine": ("The law that is read out", "constant of sin θ, in 1/s² (the line is the rig's)"),
}
for ax, (measure, (title, axis)) in zip(axes, panels.items(), strict=True):
    rows = trained[trained.measure == measure]
    marks = (RIG,) if measure == "constant of the sine" else (0,)
    if len(rows):
        plotting.dots(rows, "label", hue="run", ax=ax, title=title, axis=axis, marks=marks)
columns = ["label", "seed", "held_out", "measure", "value", "low", "high", "verdict", "instead", "formula"]
experiment.answer("q19_real_pendulum", figure, table.loc[table.measure != "constant of the sine", columns])
