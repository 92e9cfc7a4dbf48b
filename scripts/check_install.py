"""Use the installed package as a newcomer would: load, train, probe and explain. `make bounds` runs this."""

import math
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import torch

import interp_physics as ip

print(f"Python {sys.version.split()[0]}, torch {version('torch')}, transformer-lens {version('transformer-lens')}")

# Each name is imported on first use, and a dependency may fail only then.
assert all(getattr(ip, name) is not None for name in ip.__all__)

model = ip.load("enrichment")
orbits = model.world.sample(400, seed=0)
prediction, cache = model.run_with_cache(orbits.observations[:4, :-1])
torch.testing.assert_close(cache.decompose_resid().sum(0), cache["resid_post", -1])
assert ip.predict(model).rollout_error < 0.1
assert math.isfinite(ip.delta_n(model, orbits).delta_n)
print("A shipped GNN model loads, predicts Mars and is probed.")

with tempfile.TemporaryDirectory() as folder:
    config = ip.variant("enrichment", context=20, gnn=ip.GraphConfig(steps=30, d_hidden=16))
    recipe = ip.recipe("fast", steps=100, batch=4, trajectories=200, warmup=10)
    for compiled in (False, True):
        out = Path(folder) / f"compiled-{compiled}"
        ip.train(config, recipe=recipe, out=out, compile=compiled)
        assert ip.evaluate(ip.load(out), orbits).noisy_mse < 0.3
    print("Training works, with and without compilation.")

    found = ip.explain("enrichment", 100, out=Path(folder) / "explained")
    assert len(found.verdicts) == 2 and found.page.exists()
    print("explain writes its page.")
