"""Is cross-attention ignored, and why? Redundancy, a starved gate, a shortcut, or the optimiser?"""

import pandas as pd
from experiment import Experiment, by_run, law_by_run, summarise

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
fast = experiment.sweep("cross_attention")
paper = experiment.sweep("cross_attention_paper")
results = pd.concat([fast, paper.assign(label="paper recipe: " + paper.label)]).fillna({"context": 100})
setting = ["recipe", "world", "context"]
injected = results.query("variant == 'cross-attention'")
runs = by_run(injected, ["label", *setting])

# Benefit compares each run with the baseline that saw its very batches.
baselines = by_run(results.query("variant == 'baseline'"), setting)["noisy_mse"]
baseline = baselines.reindex(runs.index.droplevel("label")).to_numpy()
measures = {
    "benefit": 100 * (1 - runs["noisy_mse"] / baseline),
    "|gate|": runs.filter(like="gate blocks").abs().mean(axis=1),
    "share of the residual": runs.filter(like="share blocks").mean(axis=1),
    "noisy MSE": runs["noisy_mse"],
}
measures |= law_by_run(injected, ["label", *setting])
ablated = {name: 1 + runs[f"{name} gnn"] / runs["loss gnn"] for name in ("reliance", "reliance_control")}
table = pd.concat([summarise(measures), summarise(ablated, geometric=True)]).drop(columns=setting)

# Does a gate that starts shut keep gradient from the branch?
growth = experiment.sweep("gate_growth")
for name, metric in {"|gate|": "gate blocks", "gradient in the branch": "branch_gradient"}.items():
    rows = growth[growth.metric.str.startswith(f"snapshot {metric}")]
    sizes = rows.assign(value=rows.value.abs()).groupby(["at", "seed"], as_index=False).value.mean()
    steps = ip.over_seeds(sizes, ["at"])
    table = pd.concat(
        [table, steps.assign(measure=f"{name} in training", label=steps.pop("at").map("step {:g}".format))]
    )

figure, (left, centre, right) = plotting.figure(3, size=(4.4, 5.8))
benefit, gate = (table[table.measure == name] for name in ("benefit", "|gate|"))
plotting.dots(benefit, "label", ax=left, title="Benefit", axis="% less loss than the baseline")
reliance = table[table.measure.isin(ablated)].replace({"reliance": "resampled", "reliance_control": "control"})
plotting.dots(reliance, "label", hue="measure", ax=centre, title="Reliance", axis="loss ablated / intact", marks=(1,))
centre.set(xscale="log", xlim=(0.7, 5000), yticklabels=[])
plotting.dots(gate, "label", ax=right, title="Gate", axis="mean |tanh gate|").set(yticklabels=[])
experiment.answer("q2_cross_attention", figure, table)
