"""Where and when does the model infer gravity and elasticity, and does it use what it infers?"""

import pandas as pd
from experiment import Experiment

import interp_physics as ip
from interp_physics import plotting

experiment = Experiment(__doc__)
model = ip.load("balls-best", experiment.device)
HIDDEN = ["gravity", "elasticity"]
SITES = [f"blocks.{site}" for site in ("1.hook_resid_pre", "2.hook_resid_pre", "2.hook_attn_out", "3.hook_resid_pre")]
SITES.append("blocks.3.hook_attn_out")


def probes():
    test = model.world.sample(experiment.size(4000, 40), seed=11)
    steps = experiment.size([0, 1, 2, 3, 4, 6, 10, 20, 40], [1, 4])
    tables = [
        ip.probe(model, test, targets=HIDDEN, sites=SITES, positions=step).table.assign(frames=step + 1)
        for step in steps
    ]
    return pd.concat(tables).query("condition == 'trained' or best").drop(columns="selectivity")


def patches():
    """Give a sequence another one's estimate at frame 10, in the one direction that a search finds for it."""
    test = model.world.sample(experiment.size(2400, 60), seed=11)
    sites = SITES[experiment.size(0, -1) :]
    return ip.align(model, test, hypotheses="hidden parameters", sites=sites, positions=experiment.size(10, 2)).table


def pushes():
    """The same without a search: along the direction in which the activations move with the true value."""
    test = model.world.sample(experiment.size(2400, 40), seed=11)
    return ip.steer(model, test, concepts=HIDDEN, sites=SITES, positions=10).table


decoded, patched, pushed = (experiment.stored(f"balls_{job.__name__}", job) for job in (probes, patches, pushes))
decoded["label"] = decoded.site.where(decoded.condition == "trained", "control: " + decoded.condition)
patched = patched[~patched.condition.isin(["searched", "natural"])]
gains = patched.assign(value=patched.gain, low=patched.gain_low, high=patched.gain_high, measure="patch gain")
parts = [
    decoded.assign(measure="R²", variable=decoded.target, value=decoded.r2),
    gains,
    patched.assign(measure="patch score", value=patched.score),
    pushed.assign(measure="steering gain", variable=pushed.concept, value=pushed.gain),
    pushed.assign(
        measure="steering error",
        variable=pushed.concept,
        value=pushed.error,
        low=pushed.error_low,
        high=pushed.error_high,
    ),
]

figure, axes = plotting.figure(2, 2, size=(6.2, 4.3))
for name, top, bottom in zip(HIDDEN, axes[:2], axes[2:], strict=True):
    labels = {"xscale": "log", "xlabel": "frames seen", "ylim": (-0.1, 1.03)}
    plotting.lines(decoded[decoded.target == name], "frames", "r2", "label", ax=top, title=f"Decoding {name}", **labels)
    labels = {
        "title": f"Patching {name} from another sequence",
        "axis": "gain (1 is what physics says)",
        "marks": (0, 1),
    }
    plotting.dots(gains[gains.variable == name], "site", hue="condition", ax=bottom, **labels)
table = pd.concat(parts)[["measure", "variable", "site", "condition", "frames", "value", "low", "high"]]
experiment.answer("q13_balls_hidden", figure, table)
