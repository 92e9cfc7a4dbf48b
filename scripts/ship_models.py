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
    target = ROOT / "checkpoints" / name
    shutil.rmtree(target, ignore_errors=True)
    ip.save(model, target)
    return target


def ship_sweep(name):
    file = ROOT / f"analyses/sweeps/{name}.toml"
    runs = ip.sweep(file, ROOT / "runs/findings", progress=True, seed=0, measures=[]).runs
    # Where a sweep trains one variant for several lengths, the first is shipped.
    for run in runs.drop_duplicates([key for key in ("variant", "context") if key in runs]).to_dict("records"):
        target = ship(ip.load(run["folder"]), NAMES[name].format(**run))
        snapshots = Path(run["folder"]) / "snapshots"
        if snapshots.exists():
            shutil.copytree(snapshots, target / "snapshots")


def ship_laws():
    for field in ("two-suns", "uniform-field"):
        ship(ip.swap_law(ip.load("newtonian"), ip.world(field), progress=True), f"laws/{field}")


if __name__ == "__main__":
    known = [*NAMES, "laws"]
    chosen = sys.argv[1:] or known
    if not set(chosen) <= set(known):
        sys.exit(f"Choose from: {', '.join(known)}.")
    for name in NAMES:
        if name in chosen:
            ship_sweep(name)
    if "laws" in chosen:
        ship_laws()
