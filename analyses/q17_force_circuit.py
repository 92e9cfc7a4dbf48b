"""Which circuit computes the force in `self-taught`?

The prediction is read at the first step after a kick, where only a law helps. The donor is the same history shifted
sideways: every displacement stays as it was, and the force changes.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from experiment import Experiment
from torch.nn import functional as F

import interp_physics as ip
from interp_physics import plotting, seeds
from interp_physics.analysis.circuits.contrast import halves
from interp_physics.analysis.circuits.edges import edge_search
from interp_physics.analysis.circuits.faithfulness import area_from_one
from interp_physics.analysis.circuits.ranking import patched
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.intervene.pairs import pair_up
from interp_physics.plotting.circuits import circuit
from interp_physics.plotting.planes import plane

experiment = Experiment(__doc__)
if experiment.trains:
    experiment.sweep("self_taught")
STEP = 31
SHIFT = 0.2
COLUMNS = ("measure", "at", "value", "low", "high")
# Orbits without close passes, whose few large changes would set every mean.
world = ip.world("kepler", eccentricity=(0, 0.6), semi_major_axis=(0.8, 2), random_phase=True, noise=0.0)
fitting, orbits = (world.sample(experiment.size(512, 48), seed)[:, : STEP + 2] for seed in (16, 17))
kicked = ip.twins(orbits, "kick", step=STEP - 1).twin
shift = seeds.vectors(SHIFT * kicked.stack(["radius"])[:, STEP, 0], seeds.generator(0, "shift"))[:, None].float()
donors, mirrored = (replace(kicked, observations=kicked.observations + sign * shift) for sign in (1, -1))


def share(change, whole):
    return float((change * whole).sum() / whole.square().sum())


def computed(model):
    """The mean of two opposite shifts is no shift at all, to any site that is linear in the positions."""
    x = [side.observations[:, : STEP + 1] for side in (kicked, donors, mirrored)]
    own = model(x[0])
    left, seen = model.run_with_cache(x[1], names_filter=model.term_sites)
    right, other = model.run_with_cache(x[2], names_filter=model.term_sites)
    pull = [-side[:, -1] / side[:, -1].norm(dim=-1, keepdim=True) ** 3 * world.dt**2 for side in x]
    yield "gap over the true change of force", "", share((left - own - shift)[:, -1], pull[1] - pull[0])
    for site in model.term_sites:
        mean = (seen[site] + other[site]) / 2
        averaged = model.run_with_hooks(x[0], fwd_hooks=[(site, lambda _, hook, mean=mean: mean)])
        name = f"L{model.sites[site].layer} {model.sites[site].role.removesuffix(' output')}"
        yield "computed", name, share((averaged - own)[:, -1], ((left + right) / 2 - own)[:, -1])


def edges(found):
    for condition, area in found.areas.iterrows():
        yield "area", condition, area.area, area.low, area.high
    for row in found.table.itertuples():
        yield f"faithfulness, {row.condition}", f"{100 * row.share:g}", row.faithfulness, row.low, row.high
        yield f"error, {row.condition}", f"{100 * row.share:g}", row.error
    yield "edges", "in all", len(found.ranking.table)
    yield "edges", "for a faithfulness within 0.1", found.size
    table = found.ranking.table
    layers = table.writer.str.replace(r"H\d+", " attention", regex=True)
    yield from (("carried", *total) for total in table.effect.groupby(layers, sort=False).sum().items())
    kinds = table.enters.mask(table.enters == "", table.reader.str.split().str[-1])
    yield from (("strength entering", *total) for total in table.strength.groupby(kinds).sum().items())


def least_area(model, found):
    """No ranking does better than the best circuits of one edge and of two, followed by perfect ones.

    A circuit that small does something only if it is a path from the embedding to the output, so all are tried.
    """
    _, scoring = halves(pair_up(model, kicked, donors, None, "all", 0), 0)
    table = found.ranking.table
    to_output = table.reader == "output"
    paths = [
        (table.index == first.Index) | (to_output & (table.writer == first.reader))
        for first in table[table.writer == "embedding"].itertuples()
    ]
    marks = torch.tensor(np.stack(paths))
    with edge_search(scoring) as search:
        lost = patched(scoring, search.runs(scoring), marks, lambda run, kept: search.patching(run, ~kept[None])).abs()
    counts = found.where(condition="found").edges
    best = torch.ones(len(lost), len(counts), dtype=lost.dtype)
    for column, count in enumerate(counts):
        if count <= 2:
            best[:, column] = 1 - F.pad(lost[:, marks.sum(1) <= count], (0, 1), value=1).amin(1)
    yield "area", "least possible", *estimate(area_from_one(best)).values()


def units(model):
    """The strongest head and neuron, and a dictionary for the layer of neurons that carries most."""
    ranked = ip.attribute_units(model, kicked, donors=donors, exact=0).table
    is_head = ranked.site.isin(model.sites_of("heads"))
    site = ranked[~is_head].groupby("site").effect.sum().idxmax()
    best = {"head": ranked[is_head], "neuron": ranked[~is_head]}
    best = {kind: rows.nlargest(1, "effect").iloc[0] for kind, rows in best.items()}
    rows = [("largest effect of one unit", kind, row.effect, row.low, row.high) for kind, row in best.items()]
    rows.append(("dictionary", "its layer", model.sites[site].layer))
    options = {"features": experiment.size(512, 16), "steps": experiment.size(1500, 5)}
    dictionary = ip.fit_dictionary(model, fitting, site=site, positions=range(2, STEP), **options)
    options = {"concepts": "force", "positions": range(2, STEP - 1), "donors": donors}
    bases = ip.compare_features(model, kicked, dictionary=dictionary, **options)
    rows += [(row.measure, row.basis, row.value, row.low, row.high) for row in bases.table.itertuples()]
    return [*rows, ("dictionary", "share of dead features", bases.dead)], best["neuron"]


@cache
@torch.no_grad()
def measured():
    """The scores of three runs; and of the first, which is shipped, the edges and the strongest neuron's map."""
    scores = []
    pictures = {}
    for run in experiment.checkpoints["self_taught"].head(3).itertuples():
        model = ip.load(run.folder)
        found = ip.find_circuit(model, kicked, donors=donors)
        rows, neuron = units(model)
        rows = [*edges(found), *least_area(model, found), *computed(model), *rows]
        table = pd.DataFrame([dict(zip(COLUMNS, row, strict=False)) for row in rows])
        scores.append(table.assign(run=run.label, seed=run.seed))
        if not pictures:
            top = found.kept(20)
            depths = found.ranking.depths
            pictures["edges"] = top.assign(writer_depth=top.writer.map(depths), reader_depth=top.reader.map(depths))
            options = {"site": neuron.site, "unit": int(neuron.unit), "positions": range(2, 99), "bins": 30}
            tuned = ip.tuning(model, world.sample(len(orbits)), **options)
            name = f"Neuron {neuron.unit} of layer {model.sites[neuron.site].layer} (R² {tuned.explained:.2f})"
            pictures["neuron"] = tuned.table.assign(name=name)
    return {"scores": pd.concat(scores), **pictures}


scores, top, neuron = (
    experiment.stored(f"force_circuit_{name}", lambda name=name: measured()[name], again=experiment.trains)
    for name in ("scores", "edges", "neuron")
)
runs = scores.assign(seed=scores.run + scores.seed.astype(str), at=scores["at"].fillna(""))
table = ip.over_seeds(runs[["measure", "at", "seed", "value"]], ["measure", "at"])

figure, axes = plotting.figure(3, 2, size=(5.6, 4.8))
drawn = top.fillna({"enters": ""})
depths = dict(
    sorted([*zip(top.writer, top.writer_depth, strict=True), *zip(top.reader, top.reader_depth, strict=True)])
)
circuit(drawn, depths, ax=axes[0], title=f"The shipped model's circuit of {len(drawn)} edges")
curves = table[table.measure.str.startswith("faithfulness")].replace("faithfulness, ", "", regex=True)
labels = {"xscale": "log", "xlabel": "edges kept (%)", "ylabel": "faithfulness"}
plotting.lines(curves.astype({"at": float}), "at", hue="measure", ax=axes[1], title="Faithfulness", **labels)
layers = table[table.measure.isin(["carried", "computed"]) & (table["at"] != "embedding")]
plotting.dots(layers, "at", hue="measure", ax=axes[2], title="By layer", axis="share of the change")
plane(neuron, "across", "up", "activation", ["x", "y"], ax=axes[3], title=neuron.name[0])
bases = table[table["at"].isin(["dictionary", "neurons", "principal components", "random directions"])]
bases = bases.assign(measure=bases.measure.map(plotting.words))
is_patch = bases.measure.str.startswith("effect")
for ax, title, rows in [(axes[4], "What units hold", bases[~is_patch]), (axes[5], "What they do", bases[is_patch])]:
    plotting.dots(rows, "measure", hue="at", ax=ax, title=title, axis="share (1 is all)", marks=(0, 1))
experiment.answer("q17_force_circuit", figure, table)
