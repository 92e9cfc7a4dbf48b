"""Does `any-law` find each orbit's law in its context? Where does it hold the exponent, and can that be steered?"""

from dataclasses import replace

import pandas as pd
import torch
from experiment import Experiment, law_rows, summarise

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
experiment.sweep("any_law")
COUNT, QUERIES = experiment.size((400, 1000), (60, 150))
EXPONENTS = experiment.size([-2.8, -2.4, -2, -1.6, -1.2, -0.8, -0.4, 0, 0.4, 0.8], [-2])
PUSHES = experiment.size([-0.5, 0.5], [0.5])


class Screened(type(ip.world("power-law"))):
    """Yukawa's pull, which falls off faster than any power."""

    def acceleration(self, q):
        radius = q["x"].hypot(q["y"])
        return [pull * (1 + radius / 3) * torch.exp(-radius / 3) for pull in super().acceleration(q)]


def pinned(exponent):
    return ip.world("any-law", exponent=(exponent, exponent), mass=(1, 1)).sample(COUNT, seed=11)


def laws(model):
    calm = {"noise": 0, "eccentricity": (0, 0.4)}
    worlds = {
        "its own world": ip.world("any-law"),
        "gravity, any mass": ip.world("any-law", exponent=(-2, -2)),
        "published orbits": ip.world("kepler-clean"),
        "outside: r²": ip.world("any-law", exponent=(2, 2), mass=(1, 1)),
        "outside: screened gravity": Screened(**calm),
        "outside: two suns": ip.world("two-suns", **calm),
        "outside: a uniform field too": ip.world("uniform-field", **calm),
    }
    for name, world in worlds.items():
        yield law_rows(ip.force_law(model, world.sample(COUNT, seed=11), queries=QUERIES)).assign(case=name)
    for exponent in EXPONENTS:
        yield law_rows(ip.force_law(model, pinned(exponent), queries=QUERIES)).assign(case="power", truth=exponent)


def steered(model, orbits):
    """Push the last token of a model that watches orbits of r^−1.2, and read its formula again."""
    sites = model.residual_sites[experiment.size(1, -1) :]
    directions = ip.steer(model, orbits, concepts="exponent", sites=sites).directions
    watched = pinned(-1.2)
    for site in sites:
        found = directions["exponent", site]
        shuffled = found.axes[:, torch.randperm(found.axes.shape[1], generator=torch.Generator().manual_seed(0))]
        for case, direction in {"steered": found, "control": replace(found, axes=shuffled)}.items():
            for push in PUSHES:
                with model.hooks(fwd_hooks=[(site, direction.hook(push))]):
                    law = ip.force_law(model, watched, queries=experiment.size(400, 150))
                yield law_rows(law).assign(case=case, site=site, truth=-1.2 + push)


def patched(model, orbits):
    """Two histories end at one state, under exponents 0.4 apart. Which site's last token carries the difference?"""
    world = orbits.world
    last = orbits.state[:COUNT, 60]
    last = last[last[:, -1].abs() < 2.4]
    states = [world.states_from(last + last.new_tensor([0, 0, 0, 0, 0, shift]), -40).flip(1) for shift in (0, 0.4)]
    whole = (states[0] + states[1]).isfinite().all(2).all(1)
    own, other = (world.trajectories(state[whole]).observations for state in states)
    # Both are shown the same last two points, so only the earlier ones tell them apart.
    other[:, -2:] = own[:, -2:]
    before = model(own)[:, -1]
    after, donor = model.run_with_cache(other, names_filter=model.term_sites)
    change = after[:, -1] - before
    for site in model.term_sites:
        hook = (site, lambda seen, hook: torch.cat([seen[:, :-1], donor[hook.name][:, -1:]], 1))
        moved = model.run_with_hooks(own, fwd_hooks=[hook])[:, -1] - before
        share = ((moved * change).sum(-1) / change.square().sum(-1)).nanmedian()
        yield {"measure": "share carried", "case": "patched", "site": site, "value": share.item()}


@torch.no_grad()
def measure(run):
    model = ip.load(run.folder, experiment.device)
    orbits = model.world.sample(experiment.size(3000, 200), seed=11)
    parts = [*laws(model), *steered(model, orbits), pd.DataFrame(patched(model, orbits))]
    for kind, probe in {"linear": ip.probe, "MLP": ip.probe_nonlinear}.items():
        scores = probe(model, orbits, targets=["exponent", "log_force"], sites=model.residual_sites).table.query("best")
        scores = scores.rename(columns={"r2": "value", "condition": "case"}).drop(columns="site")
        parts.append(scores.assign(measure=f"{kind} R² of " + scores.target))
    named = ip.locate(model, orbits, concepts="exponent", pairs=experiment.size(120, 30)).sites["exponent"]
    parts.append(pd.DataFrame({"measure": ["sites that `locate` names"], "case": "trained", "value": len(named)}))
    columns = ["measure", "case", "site", "truth", "value", "low", "high", "verdict", "formula"]
    return pd.concat(parts)[columns].assign(label=run.label, seed=run.seed)


def measure_all():
    return pd.concat(map(measure, experiment.checkpoints["any_law"].drop_duplicates("seed").itertuples()))


scores = experiment.stored("any_law_scores", measure_all, again=experiment.trains)
shipped = scores[scores.label == "long"]
by_seed = scores.fillna({"site": "", "truth": ""}).set_index(["case", "site", "truth", "seed"])
seeds = summarise({name: rows.value for name, rows in by_seed.groupby("measure")}).assign(label="over seeds")

figure, axes = plotting.figure(2, 2, size=(6, 4.4))
read = scores.query("measure == 'exponent' and case == 'power'")
read = read.assign(**read[["value", "low", "high"]].sub(read.truth, axis=0), seed=read.seed.map("seed {}".format))
labels = {"xlabel": "true exponent (shaded: never seen)", "ylabel": "read out − true"}
plotting.lines(read, "truth", hue="seed", ax=axes[0], title="The exponent of its formula", **labels)
plotting.mark_range(axes[0], (-2.2, -1.8))
errors = shipped.query("measure == 'error after a kick' and truth.isna()")
scale = "error after a kick, over constant velocity's"
plotting.dots(errors, "case", ax=axes[1], title="Inside and outside its family", axis=scale, marks=(1,)).set(
    xscale="log"
)
probes = seeds[seeds.measure.str.contains("R²")].replace("_", " ", regex=True)
plotting.dots(probes, "measure", hue="case", ax=axes[2], title="What is decodable", axis="R², over seeds", marks=(0, 1))
carried = seeds[seeds.measure == "share carried"]
carried = carried.assign(site=carried.site.str.replace(r"blocks\.(\d)\.hook_(\w+)_out", r"layer \1, \2", regex=True))
plotting.dots(carried, "site", ax=axes[3], title="What brings the law to the last token", axis="share, over seeds")
experiment.answer("q18_any_law", figure, pd.concat([shipped, seeds]))
