"""What makes a transformer find the law, does it arrive suddenly, and what foretells the error under new physics?"""

import numpy as np
import pandas as pd
from experiment import Experiment, by_run, summarise

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
SETTINGS = ["label", "training_kicks", "noise", "inputs", "enrichment"]
DEFAULTS = {"inputs": "both", "enrichment": False}
results = experiment.sweep("discovery").fillna(DEFAULTS)


def changed_physics():
    """Ten steps of rollout from step 50, over constant velocity's: the median of the ratio over the orbits."""
    count = experiment.size(300, 8)
    home = ip.world("kepler-random-start", noise=0)
    changes = {
        "three steps after a kick": ip.twins(home.sample(count, 11), step=46).twin,
        "wider ellipses": home.replace(semi_major_axis=(2.2, 2.8), eccentricity=(0, 0.3)).sample(count, 11),
        "a sun 1.5 times as heavy": home.replace(sun_mass=(1.5, 1.5)).sample(count, 11),
    }
    runs = experiment.checkpoints["discovery"].fillna(DEFAULTS)
    for run in runs.to_dict("records"):
        model = ip.load(run["folder"], experiment.device)
        for change, orbits in changes.items():
            seen = orbits.positions[:, :50]
            truth = orbits.positions[:, 50:60]
            straight = seen[:, -1:] + seen.diff(dim=1)[:, -1:] * seen.new_tensor(range(1, 11))[:, None]
            guesses = (model.rollout(seen, 10, orbits.graph[:, :60]).cpu(), straight)
            own, naive = ((guess - truth).norm(dim=-1).mean(1) for guess in guesses)
            yield {key: run[key] for key in (*SETTINGS, "seed")} | {
                "change": change,
                "value": (own / naive).median().item(),
            }


def rank_correlation(runs, predictor, change):
    """The interval resamples whole settings, since the seeds of one are alike."""
    settings = [rows.to_numpy() for _, rows in runs[[predictor, change]].rank().groupby(SETTINGS)]
    picks = np.random.default_rng(0).integers(len(settings), size=(1000, len(settings)))
    draws = [np.corrcoef(np.concatenate([settings[index] for index in pick]).T)[0, 1] for pick in picks]
    low, high = np.nanquantile(draws, [0.025, 0.975])
    value = runs[predictor].corr(runs[change], method="spearman")
    return {"measure": f"rank correlation with {predictor}", "label": change, "value": value, "low": low, "high": high}


errors = experiment.stored("changed_physics", lambda: pd.DataFrame(changed_physics()), again=experiment.trains)
errors = errors.pivot_table("value", [*SETTINGS, "seed"], "change")
by_k = results[results.metric == "law error"].pivot_table("value", [*SETTINGS, "seed"], "at")
scores = by_run(results, SETTINGS)
runs = errors.assign(
    **{"error after a kick": by_k[1], "error with no kick": by_k[0], "−ΔN": -scores["trained delta_n"]}
)
found = scores["verdict true law"]

ratios = summarise({name: runs[name] for name in runs if name != "−ΔN"}, geometric=True)
counts = found.groupby(SETTINGS).sum().rename("value").reset_index().assign(measure="seeds with the true law")
predictors = ["−ΔN", "error with no kick", "error after a kick"]
ranks = pd.DataFrame(rank_correlation(runs, predictor, change) for change in errors for predictor in predictors)
steps = results[results.metric.str.fullmatch("snapshot law error at k = [01]")].set_index(["at", "seed"])
names = {"k = 0": "in training: with no kick", "k = 1": "in training: after a kick"}
course = summarise({name: steps[steps.metric.str.endswith(k)].value for k, name in names.items()}, geometric=True)

figure, axes = plotting.figure(3, 2, size=(5.2, 4.6))
scale = "error after a kick, over constant velocity's"
kicked = ratios[ratios.measure == "error after a kick"]
crossed = kicked[kicked.label == "crossed"]
crossed = crossed.assign(
    row=crossed.training_kicks.map("{} kicks, ".format) + crossed.noise.map("noise {:g}".format),
    reads=crossed.inputs.replace("both", "differences too") + crossed.enrichment.map({True: ", GNN", False: ""}),
)
plotting.dots(crossed, "row", hue="reads", ax=axes[0], title="Crossed", axis=scale, marks=(1,)).set(xscale="log")
usual = kicked.query("label in ['crossed', 'kicks'] and noise == 0 and inputs == 'both' and not enrichment")
labels = {"ylabel": "error over constant velocity's", "yscale": "log"}
plotting.lines(usual, "training_kicks", ax=axes[1], title="After a kick", xlabel="kicks in a training orbit", **labels)
plotting.lines(course, "at", hue="measure", ax=axes[2], title="Over training", xlabel="step", **labels)
plotting.signed_log(axes[2], "x", 10).set(xlim=(0, None))
for ax, predictor in zip(axes[3:5], ("−ΔN", "error after a kick"), strict=True):
    plotting.points(runs, predictor, "three steps after a kick", ax=ax, title="Every model")
    ax.set(xlabel=predictor, ylabel="rollout error from three steps after a kick", yscale="log")
axes[4].set(xscale="log")
plotting.dots(ranks, "label", hue="measure", ax=axes[5], title="What foretells the error", axis="rank correlation")
delta_n = summarise({"ΔN": scores["trained delta_n"]})
experiment.answer("q20_discovery", figure, pd.concat([ratios, counts, delta_n, ranks, course]))
