"""Which models follow a real kick: the Earth's pull on Apophis on 2029-04-13?

To measure it again, give --orbit a Horizons vector table of Apophis about the Sun, at a 10-day step.
"""

import numpy as np
import pandas as pd
from experiment import Experiment

import interp_physics as ip
from interp_physics import files, plotting

experiment = Experiment(__doc__)
BEFORE = 60


def made_up_table():
    """For the quick run, which has no real table: a simulated orbit with a kick."""
    twin = ip.twins(ip.world("kepler", eccentricity=(0.2, 0.2), semi_major_axis=(1, 1)).sample(1), step=65).twin
    columns = dict(zip(["x", "y", "vx", "vy"], twin.state[0].T.numpy(), strict=False))
    files.write_table(
        file := experiment.runs / "kicked.csv", pd.DataFrame({"t": np.arange(100) * twin.world.dt, **columns})
    )
    return file


def measure():
    file = made_up_table() if experiment.quick else experiment.args.orbit
    paths = []
    for name in ("baseline", "kepler-best", "newtonian", "self-taught", "any-law"):
        model = ip.load(name)
        last_row_before = ip.predict(model, file).orbit.kick_rows[0]
        table = ip.predict(model, file, from_row=last_row_before - BEFORE).table
        paths.append(table[table.path == "next step"].assign(path=name))
    true = table[table.path == "true"].set_index("step")[["x", "y"]]
    paths.append((2 * true.shift(1) - true.shift(2)).dropna().reset_index().assign(path="constant velocity"))
    errors = pd.concat(paths, ignore_index=True)
    errors["error"] = np.hypot(*(errors[["x", "y"]].to_numpy() - true.loc[errors.step].to_numpy()).T)
    # k counts from the last row before the fly-by to the last row that a prediction has seen.
    return errors.assign(k=errors.step - 1 - BEFORE)[["path", "k", "error"]]


errors = experiment.stored("apophis", measure, again=experiment.quick or experiment.args.orbit is not None)
after = errors[errors.k.between(3, 10)].pivot(index="k", columns="path", values="error")
measures = {
    "mean error at k = 3 to 10": after.mean(),
    "over constant velocity's": after.mean() / after["constant velocity"].mean(),
    "the worst step's ratio": after.div(after["constant velocity"], axis=0).max(),
}
figure, (ax,) = plotting.figure(size=(9, 4.2))
labels = {"xlabel": "k, steps of 10 days since the fly-by", "ylabel": "next-step error", "yscale": "log"}
plotting.lines(errors[errors.k.between(-30, 30)], "k", "error", "path", ax=ax, title="Apophis", **labels)
plotting.mark_range(ax, (3, 10))
experiment.answer("q10_apophis", figure, pd.concat(measures, names=["measure"]).rename("value").reset_index())
