"""Train the shipped models, unless runs/findings has them, and replace checkpoints/ with them.

Name sweeps to ship only theirs; "laws" is the newtonian model with its swapped GNNs.
"""

import shutil
import sys
from pathlib import Path

import interp_physics as ip

ROOT = Path(__file__).parents[1]
NAMES = {
    "shipped": "{variant}",
    "shipped_context": "context/{variant}-{context}",
    "best": "{variant}",
    "newtonian": "{variant}",
    "tokenised": "{variant}",
    "self_taught": "{variant}",
    "any_law": "{variant}",
}


def ship(model, name):
    shutil.rmtree(target := ROOT / "checkpoints" / name, ignore_errors=True)
    ip.save(model, target)
    return target


if __name__ == "__main__":
    chosen = sys.argv[1:] or [*NAMES, "laws"]
    for name in (name for name in NAMES if name in chosen):
        file = ROOT / f"analyses/sweeps/{name}.toml"
        runs = ip.sweep(file, ROOT / "runs/findings", progress=True, seed=0, measures=[]).runs
        # Where a sweep trains one variant for several lengths, the first is shipped.
        for run in runs.drop_duplicates([key for key in ("variant", "context") if key in runs]).to_dict("records"):
            target = ship(ip.load(run["folder"]), NAMES[name].format(**run))
            if (snapshots := Path(run["folder"]) / "snapshots").exists():
                shutil.copytree(snapshots, target / "snapshots")
    for field in ("two-suns", "uniform-field") if "laws" in chosen else ():
        ship(ip.swap_law(ip.load("newtonian"), ip.world(field), progress=True), f"laws/{field}")
