"""Which ingredients of the newtonian model matter? Each is left out in turn, at a sixth of the budget."""

from experiment import Experiment, summarise

from interp_physics import plotting

experiment = Experiment(__doc__)
results = experiment.sweep("ingredients").fillna({"at": -1})
MEASURES = {
    "rollout error": ("rollout_error", -1),
    "recovery at k = 3": ("model recovery", 3),
    "force gain's error": ("model force_gain_error", 0),
    "error with two suns": ("two-suns swapped GNN rollout_error", -1),
    "error in a uniform field": ("uniform-field swapped GNN rollout_error", -1),
    "noisy MSE": ("noisy_mse", -1),
}
runs = {
    name: results[(results.metric == metric) & (results["at"] == at)].set_index(["label", "seed"]).value
    for name, (metric, at) in MEASURES.items()
}
table = summarise(runs, geometric=True)

figure, axes = plotting.figure(4, size=(3.4, 5.4))
for ax, name, target in zip(axes, MEASURES, (0.02, 0.25, 0.25, 0.05), strict=False):
    plotting.dots(table[table.measure == name], "label", ax=ax, axis=f"{name} (line: target)", marks=(target,))
    ax.set(xscale="log", **({} if ax is axes[0] else {"yticklabels": []}))
experiment.answer("q8_ingredients", figure, table)
