"""How does the representation drift with context, along the positions of one model, and over training?"""

import tempfile

import pandas as pd
from experiment import Experiment, by_run, law_by_run, summarise

import interp_physics as ip
from interp_physics import plotting
from interp_physics.studies.drift import cka_between_contexts

experiment = Experiment(__doc__)
results = experiment.sweep("context")


def cka_by_seed():
    orbits = ip.world("kepler").sample(experiment.size(2000, 200))
    tables = []
    for (variant, seed), runs in experiment.checkpoints["context"].groupby(["variant", "seed"]):
        caches = {
            (variant, run.context): ip.cache(ip.load(run.folder), orbits, sites="blocks.1.hook_resid_mid")
            for run in runs.itertuples()
        }
        tables.append(cka_between_contexts(caches, orbits).assign(seed=seed))
    return pd.concat(tables)[["variant", "seed", "context", "other_context", "cka", "null"]]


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
    experiment.stored("context_cka", cka_by_seed, experiment.trains),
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
    points = experiment.stored("context_projections", projections, experiment.trains)
    points["model"] = points.variant + " at " + points.context.astype(str)
    figure = plotting.projections(points, ["log_force", "eccentricity"], "Seed 0, at contexts 2 and 100")
    plotting.save(figure, experiment.root / "docs" / "figures" / "q5_projections.png")
