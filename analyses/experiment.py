"""What the question scripts share: where their tables come from, and where their answers go."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import interp_physics as ip
from interp_physics import files, plotting

HERE = Path(__file__).parent
QUICK = {"seed": 0, "steps": 4, "batch": 2, "trajectories": 16, "test_trajectories": 200, "compile": False}
QUICK |= {"snapshots": [0, 2], "gnn_steps": 4, "gnn_d_hidden": 8, "d_model": 8}


class Experiment:
    """By default the committed tables are read, and the figure and the answer's table are redrawn."""

    def __init__(self, question):
        parser = argparse.ArgumentParser(description=question)
        mode = parser.add_mutually_exclusive_group()
        mode.add_argument("--retrain", action="store_true", help="run the sweeps, and replace the committed tables")
        mode.add_argument("--remeasure", action="store_true", help="replace only the tables that need no sweep")
        mode.add_argument("--quick", action="store_true", help="a tiny, meaningless run that writes only to --runs")
        parser.add_argument("--runs", type=Path, help="for the models (default: runs/findings, or runs/quick)")
        parser.add_argument("--workers", type=int)
        parser.add_argument("--device", default="cpu")
        parser.add_argument("--orbit", type=Path, help="a real table, for the question that needs one")
        parser.add_argument("--recording", type=Path, help="pendulum.mat, for the question that needs it")
        self.args = parser.parse_args()
        self.device = self.args.device
        self.quick = self.args.quick
        self.trains = self.args.quick or self.args.retrain
        self.runs = self.args.runs or HERE.parent / "runs" / ("quick" if self.quick else "findings")
        self.root = self.runs if self.quick else HERE.parent
        self.checkpoints = {}

    def size(self, full, quick):
        return quick if self.quick else full

    def sweep(self, name):
        """The table of sweeps/NAME.toml: a row for each run and metric."""

        def run():
            options = {"workers": self.args.workers, "device": self.args.device, **(QUICK if self.quick else {})}
            folder = self.runs / "sweeps" if self.quick else self.runs
            sweep = ip.sweep(HERE / "sweeps" / f"{name}.toml", folder, progress=True, **options)
            if errors := [error for error in sweep.runs.error if error]:
                raise SystemExit("\n".join(errors))
            self.checkpoints[name] = sweep.runs
            return sweep.table.drop(columns="run")

        return self.stored(name, run, again=self.trains)

    def stored(self, name, compute, again=None):
        path = self.root / "analyses" / "results" / f"{name}.csv"
        if again is None:
            again = self.trains or self.args.remeasure
        if again:
            files.write_table(path, compute())
        return pd.read_csv(path)

    def answer(self, name, figure, table):
        plotting.save(figure, self.root / "docs" / "figures" / f"{name}.png")
        files.write_table(self.root / "analyses" / "answers" / f"{name}.csv", table)
        print(table.to_string(index=False, float_format="{:.4g}".format))


def by_run(table, keys):
    """A row for each run, and a column for each metric."""
    rows = table[table["at"].isna()]
    return rows.pivot_table("value", [*keys, "seed"], "metric", sort=False)


def law_by_run(table, keys):
    """What the sweep measure `law` found of each run that has it."""
    first_step = table[(table.metric == "law error") & (table["at"] == 1)]
    no_law = table[table.metric == "verdict no law"]
    index = [*keys, "seed"]
    return {"error after a kick": first_step.set_index(index).value, "no law": no_law.set_index(index).value}


def with_baselines(table):
    """Each "[option] predictor metric" as a `measure`, with the naive predictors labelled as runs of their own."""
    parts = table.metric.str.extract(r"^(\w+ )?(model|copy|constant velocity|parroting) (\w+)$")
    naive = parts[1].isin(["copy", "constant velocity", "parroting"])
    table = table.assign(measure=(parts[0].fillna("") + parts[2]).fillna(table.metric), naive=naive)
    table["label"] = table.label.mask(naive, parts[1].replace("copy", "previous frame"))
    return table.drop_duplicates(["world", "label", "seed", "measure", "at"]).sort_values("naive", kind="stable")


def summarise(columns, geometric=False):
    """From a value for each run of each measure, the mean over seeds with its 95% interval.

    The geometric mean suits ratios, which are skewed.
    """
    runs = pd.concat(columns, names=["measure"]).rename("value").reset_index().dropna(subset="value")
    runs["value"] = np.log(runs.value) if geometric else runs.value
    table = ip.over_seeds(runs, [key for key in runs if key not in ("seed", "value")])
    return table.assign(**np.exp(table[["value", "low", "high"]])) if geometric else table


def law_rows(law):
    """Of a law of attraction to the origin: the error after a kick and, if a formula was read, its two constants."""
    rows = [law.where(metric="error", predictor="model", k=1).assign(measure="error after a kick")]
    constants = law.table[law.table.coordinate == "x"]
    if list(constants.metric) == ["coefficient", "exponent"]:
        factor = constants.iloc[:1]
        rows.append(factor.assign(measure="GM", value=-factor.value, low=-factor.high, high=-factor.low))
        rows.append(constants.iloc[1:].assign(measure="exponent"))
    return pd.concat(rows).assign(formula=str(law.formula["x"].evalf(3)) if law.formula else "")
