"""On models whose answer is known, how often is each method right about whether the force is used, and where?"""

import pandas as pd
from experiment import Experiment

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
METHODS = ["verdict", "probes", "ΔN", "erasure", "steering", "alignment"]
WHETHER = ["wrong", "inconclusive"]
WHERE = ["site named", "carrier named", "other site named"]


def held_out():
    models = experiment.size(None, ["late force after a log-polar carrier"])
    return ip.benchmark(METHODS, part="held-out", seeds=experiment.size([7, 8, 9], [7]), models=models).table


found = ip.Benchmark(experiment.stored("known_answers", held_out))
confusion = found.confusion.stack().rename("value").reset_index()
confusion["measure"] = "said " + confusion.answer + ", where the truth is " + confusion.truth

figure, axes = plotting.figure(2, size=(6, 4.2))
found.plot(axes[0], WHETHER, "Whether the force is used")
found.plot(axes[1], WHERE, "Where it is held")
table = pd.concat([found.scores, confusion])[["method", "measure", "value", "low", "high", "count", "runs"]]
experiment.answer("q15_known_answers", figure, table)
