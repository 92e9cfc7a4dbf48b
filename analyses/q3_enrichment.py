"""Why does enrichment shift ΔN, and is the force that it brings used?"""

import pandas as pd
from experiment import Experiment, by_run, law_by_run, summarise

from interp_physics import plotting

experiment = Experiment(__doc__)
results = experiment.sweep("enrichment")
results["label"] += results.enrichment_width.map(" to {:g}".format, na_action="ignore").fillna("")
runs = by_run(results, ["label"])
baseline = runs.loc["baseline"]
middle = "blocks.1.hook_resid_pre"
after_kick = by_run(results[results["at"] == 3].assign(at=None), ["label"])

# What passes straight through is there before training, and before the first layer.
shift = {
    "trained": runs["trained delta_n"],
    "untrained": runs["untrained delta_n"],
    "trained, GNN ablated": runs["ablated trained delta_n"],
    "untrained, GNN ablated": runs["ablated untrained delta_n"],
    "trained, MLP probes": runs["nonlinear trained delta_n"],
}
parts = {
    "shift in ΔN": runs["trained delta_n"] - baseline["trained delta_n"],
    "shift in ΔN, untrained": runs["untrained delta_n"] - baseline["untrained delta_n"],
    "shift in ΔN, MLP probes": runs["nonlinear trained delta_n"] - baseline["nonlinear trained delta_n"],
    "shift in robust ΔN": runs["trained robust_delta_n"] - baseline["trained robust_delta_n"],
    "Newton score": runs["trained newton"],
    "Newton score before the layers": runs["trained newton before the layers"],
    "benefit, % of the baseline's loss": 100 * (1 - runs["noisy_mse"] / baseline["noisy_mse"]),
}
use = {
    "kick response, k = 3": after_kick["model kick_response"],
    "recovery, k = 3": after_kick["model recovery"],
    "steering gain, GNN": runs["steer gain gnn trained"],
    "steering gain, GNN, random directions": runs["steer gain gnn random directions"],
    "steering error, GNN": runs["steer error gnn trained"],
    "steering error, residual": runs[f"steer error {middle} trained"],
}
for site, name in {"gnn": "GNN", middle: "residual"}.items():
    for erased, what in {"concept": "force", "other function": "another function"}.items():
        parts[f"loss added by erasing {what}, {name}"] = runs[f"erase {site} {erased} loss_added"]
paths = {name: runs[name] for name in runs.filter(regex="^path ")}
table = pd.concat(map(summarise, (shift, parts, use, paths, law_by_run(results, ["label"]))))

figure, (left, centre, right) = plotting.figure(3, size=(5.2, 5))
plotting.dots(summarise(shift), "label", hue="measure", ax=left, title="What is decodable", axis="ΔN")
plotting.dots(summarise(use), "measure", hue="label", ax=centre, title="What is used", axis="score", marks=(0, 1))
routes = summarise(paths).query("label == 'force GNN'").replace("^path ", "", regex=True)
plotting.dots(routes, "measure", ax=right, title="Where the added term acts", axis="share of a kick's effect")
experiment.answer("q3_enrichment", figure, table)
