"""Do the six published claims hold, under both recipes and both probe protocols?"""

import pandas as pd
from experiment import Experiment, by_run, law_by_run, summarise

from interp_physics import plotting

experiment = Experiment(__doc__)
tables = []
for recipe in ("fast", "paper"):
    results = experiment.sweep(f"claims_{recipe}")
    results.loc[results.label == "fp32", "variant"] = "baseline in fp32"
    runs = by_run(results, ["variant"])
    # Variants of one seed saw the same batches, so they are compared seed by seed.
    baseline = runs.loc["baseline"]
    wide = runs.loc["enrichment"]
    for protocol, prefix in {"held-out": "", "in-sample": "paper "}.items():
        delta_n = f"{prefix}trained delta_n"
        measures = {
            "ΔN": runs[delta_n],
            "ΔN untrained": runs[f"{prefix}untrained delta_n"],
            "robust ΔN": runs[f"{prefix}trained robust_delta_n"],
            "Fx": runs[f"{prefix}trained force_x"],
            "Fy": runs[f"{prefix}trained force_y"],
            "share nearer zero": 1 - (runs[delta_n] / baseline[delta_n]).abs(),
            "ΔN − wide enrichment's": runs[delta_n] - wide[delta_n],
            "noisy MSE": runs["noisy_mse"],
            "noisy MSE / baseline's": runs["noisy_mse"] / baseline["noisy_mse"],
            "rollout error": runs["rollout_error"],
            "|gate|": runs.filter(like="gate blocks").abs().mean(axis=1),
        }
        ablated = summarise({"loss ablated / intact": 1 + runs["reliance gnn"] / runs["loss gnn"]}, geometric=True)
        tables.append(pd.concat([summarise(measures), ablated]).assign(recipe=recipe, protocol=protocol))
    tables.append(summarise(law_by_run(results, ["variant"])).assign(recipe=recipe, protocol="held-out"))
table = pd.concat(tables)

figure, axes = plotting.figure(2, size=(5.6, 4.4))
for ax, (protocol, rows) in zip(axes, table.groupby("protocol"), strict=True):
    rows = rows[rows.measure.isin(["ΔN", "ΔN untrained"])]
    rows = rows.assign(series=rows.recipe + " recipe").query("measure == 'ΔN' or recipe == 'fast'")
    rows.loc[rows.measure == "ΔN untrained", "series"] = "untrained"
    plotting.dots(rows, "variant", hue="series", ax=ax, title=f"{protocol.capitalize()} probes", axis="ΔN")
    ax.plot([-0.273, -0.115], [0, 1], "k|", markersize=22)
figure.suptitle("Black bars are the reported values", fontsize=10)
experiment.answer("q1_published_claims", figure, table)
