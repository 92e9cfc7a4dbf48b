"""Train the shipped models, unless runs/findings has them, and replace checkpoints/ with them."""

import shutil
from pathlib import Path

import interp_physics as ip

ROOT = Path(__file__).parents[1]
NAMES = {"shipped": "{variant}", "context": "context/{variant}-{context}"}

if __name__ == "__main__":
    for name, pattern in NAMES.items():
        sweep = ip.sweep(
            ROOT / f"analyses/sweeps/{name}.toml", ROOT / "runs/findings", progress=True, seed=0, measures=[]
        )
        for run in sweep.runs.to_dict("records"):
            model, target = ip.load(run["folder"]), ROOT / "checkpoints" / pattern.format(**run)
            shutil.rmtree(target, ignore_errors=True)
            ip.save(model, target)
            if (snapshots := Path(run["folder"]) / "snapshots").exists():
                shutil.copytree(snapshots, target / "snapshots")
