"""How does the representation drift with context, along the positions of one model, and over training?"""

import itertools
import tempfile

import pandas as pd
from experiment import Experiment, by_run, law_by_run, summarise

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
results = experiment.sweep("context")


def cka_between_contexts():
    orbits, rows = ip.world("kepler").sample(200 if experiment.quick else 2000), []
    for (variant, seed), runs in experiment.checkpoints["context"].groupby(["variant", "seed"]):
        caches = {
            r.context: ip.cache(ip.load(r.folder), orbits, sites="blocks.1.hook_resid_mid") for r in runs.itertuples()
        }
        for a, b in itertools.product(caches, repeat=2):
            found = ip.similarity(caches[a], orbits, other=caches[b]).table.iloc[0]
            rows.append((variant, seed, a, b, found.cka, found.null))
    return pd.DataFrame(rows, columns=["variant", "seed", "context", "other_context", "cka", "null"])


def projections():
    runs = experiment.checkpoints["context"].query("seed == 0 and context in (2, 100)")
    with tempfile.TemporaryDirectory() as folder:
        return ip.drift(list(runs.folder), out=folder, trajectories=600).tables["projections"]


runs = by_run(results, ["variant", "context"])
after_kick = by_run(results[results["at"] == 3].assign(at=None), ["variant", "context"])
measures = {
    name: runs[name] for name in runs.filter(regex="^(paper )?(un)?trained (delta_n|robust_delta_n|newton|kepler)$")
}
measures |= {name: runs[name] for name in ("trained − untrained delta_n", "rollout_error", "last_step_mse")}
change = {f"2 to 100: {name}": v.xs(100, level="context") - v.xs(2, level="context") for name, v in measures.items()}
table = summarise(
    measures
    | law_by_run(results, ["variant", "context"])
    | {
        name: after_kick[name]
        for name in after_kick.filter(regex="^(model|copy|constant velocity) (kick_response|recovery)")
    }
)
along = results[results.metric.str.match("(position|snapshot) (un)?trained delta_n")].rename(
    columns={"metric": "measure"}
)
table = pd.concat(
    [table, summarise(change), ip.over_seeds(along, ["measure", "variant", "context", "at"])], ignore_index=True
)
cka = ip.over_seeds(
    experiment.stored("context_cka", cka_between_contexts, experiment.trains),
    ["variant", "context", "other_context"],
    "cka",
)

figure, axes = plotting.figure(4, 2, size=(4.4, 4))
panels = [
    ("Held-out ΔN", "(un)?trained delta_n", "context", "ΔN"),
    ("Robust ΔN", "(un)?trained robust_delta_n", "context", "robust ΔN"),
    ("Three steps after a kick", ".* kick_response", "context", "kick response"),
    ("The first step after a kick", "error after a kick", "context", "error over constant velocity's"),
    ("Along one model's positions", "position .*", "at", "ΔN"),
    ("Over training", "snapshot .*", "at", "ΔN"),
]
for ax, (title, pattern, x, y) in zip(axes, panels, strict=False):
    rows = table[table.measure.str.fullmatch(pattern)]
    series = rows.variant + rows.measure.str.contains("untrained").map({True: ", untrained", False: ""})
    series = rows.measure.str.extract("^(copy|constant velocity|parroting)", expand=False).fillna(series)
    rows = rows.assign(series=series, control=series != rows.variant).drop_duplicates(["series", x])
    rows = rows.sort_values(["control", "series"])
    scale, label = ("linear", "step") if title == "Over training" else ("log", "steps seen" if x == "at" else x)
    plotting.lines(rows, x, hue="series", ax=ax, title=title, xlabel=label, ylabel=y, xscale=scale)
for ax, (variant, rows) in zip(axes[6:], cka.groupby("variant"), strict=True):
    plotting.heatmap(rows, "context", "other_context", "cka", ax=ax, title=f"CKA, {variant}", limits=(0, 1))
experiment.answer("q5_context", figure, pd.concat([table, cka.rename(columns={"cka": "value"}).assign(measure="cka")]))

if not experiment.quick:  # UMAP takes a minute to compile
    groups = experiment.stored("context_projections", projections, experiment.trains).groupby(
        ["method", "variant", "context"]
    )
    figure, axes = plotting.figure(4, 4, size=(3.3, 2.7))
    for ax, (colour, (key, rows)) in zip(axes, itertools.product(["log_force", "eccentricity"], groups), strict=True):
        plotting.points(rows, "x", "y", colour, ax=ax, title="{1}, context {2}".format(*key))
        ax.set(xticks=[], yticks=[], xlabel=f"{key[0]} 1", ylabel=f"{key[0]} 2")
    figure.suptitle("Seed 0. Each model has its own fit, so the axes differ between models.", fontsize=11)
    plotting.save(figure, experiment.root / "docs" / "figures" / "q5_projections.png")
