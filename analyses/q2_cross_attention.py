"""Is cross-attention ignored, and why? Redundancy, a starved gate, a shortcut, or the optimiser?"""

import pandas as pd
from experiment import Experiment, by_run, summarise

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
results = experiment.sweep("cross_attention").fillna({"context": 100})
runs = by_run(results.query("variant == 'cross-attention'"), ["label", "world", "context"])

# Benefit compares each run with the baseline that saw its very batches.
baselines = by_run(results.query("variant == 'baseline'"), ["world", "context"])["noisy_mse"]
baseline = baselines.reindex(runs.index.droplevel("label")).to_numpy()
measures = {
    "benefit, % of the baseline's loss": 100 * (1 - runs["noisy_mse"] / baseline),
    "reliance, multiples of the loss": runs["reliance gnn"] / runs["noisy_mse"],
    "|gate|": runs.filter(like="gate blocks").abs().mean(axis=1),
    "share of the residual": runs.filter(like="share blocks").mean(axis=1),
    "reliance control, multiples of the loss": runs["reliance_control gnn"] / runs["noisy_mse"],
    "noisy MSE": runs["noisy_mse"],
}
table = summarise(measures).drop(columns=["world", "context"])

# Does a gate that starts shut keep gradient from the branch?
growth = experiment.sweep("gate_growth")
for name, metric in {"|gate|": "gate blocks", "gradient in the branch": "branch_gradient"}.items():
    rows = growth[growth.metric.str.startswith(f"snapshot {metric}")]
    sizes = rows.assign(value=rows.value.abs()).groupby(["at", "seed"], as_index=False).value.mean()
    steps = ip.over_seeds(sizes, ["at"])
    table = pd.concat(
        [table, steps.assign(measure=f"{name} in training", label=steps.pop("at").map("step {:g}".format))]
    )

figure, axes = plotting.figure(3, size=(4.1, 5))
for ax, measure in zip(axes, measures, strict=False):
    plotting.dots(
        table[table.measure == measure], "label", ax=ax, title=measure.split(",")[0].capitalize(), axis=measure
    )
    ax.tick_params(labelleft=ax is axes[0])
experiment.answer("q2_cross_attention", figure, table)
