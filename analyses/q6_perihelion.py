"""How much of the Kepler score comes from always starting at perihelion?"""

import pandas as pd
from experiment import Experiment, by_run, summarise

from interp_physics import plotting

experiment = Experiment(__doc__)
results = experiment.sweep("perihelion")
# The two worlds of a seed have the same ellipses, and differ only in where each orbit starts.
runs = by_run(results.assign(start=results.random_phase.map({False: "at perihelion", True: "anywhere"})), ["start"])
runs = pd.concat([runs, pd.concat({"difference": runs.loc["anywhere"] - runs.loc["at perihelion"]}, names=["start"])])

scores = {
    "trained": "trained kepler",
    "untrained": "untrained kepler",
    "raw input": "input kepler",
    "permuted targets": "permuted kepler",
}
parts = {f"{c} {t}": f"{c} {t}" for c in ("trained", "untrained") for t in ("semi_major_axis", "lrl_x", "delta_n")}
table = summarise({name: runs[metric] for name, metric in (scores | parts | {"noisy MSE": "noisy_mse"}).items()})

figure, (left, right) = plotting.figure(2, size=(5.2, 3.6))
shown = table[table.start != "difference"]
plotting.dots(shown[shown.measure.isin(scores)], "measure", hue="start", ax=left, title="By start", axis="Kepler score")
rows = shown[shown.measure.str.endswith("delta_n")].replace(" delta_n", "", regex=True)
plotting.dots(rows, "measure", hue="start", ax=right, title="By start", axis="ΔN")
experiment.answer("q6_perihelion", figure, table)
