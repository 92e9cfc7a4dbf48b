"""What the command line gains by keeping freed memory. Each side runs in a process of its own, on one thread."""

import json
import os
import subprocess
import sys
import time

import torch

import interp_physics as ip
from interp_physics.housekeeping import keep_freed_memory


def cpu_seconds():
    model = ip.load("baseline")
    x = ip.world("kepler").sample(1000).observations[:, :-1]
    recipe = ip.recipe("fast", steps=100, trajectories=500)
    jobs = {
        "Forward pass, batch 1,000": lambda: model(x),
        "Cache every site, batch 64": lambda: model.run_with_cache(x[:64])[0],
        "Train 100 steps": lambda: ip.train(model.untrained(), recipe=recipe),
    }
    found = {}
    for name, job in jobs.items():
        times = []
        for _ in range(5):
            start = time.process_time()
            job()
            times.append(time.process_time() - start)
        found[name] = sorted(times)[2]
    return found


def allocator():
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")}
    plain, kept = (
        json.loads(subprocess.check_output([sys.executable, __file__, side], env=environment))
        for side in ("plain", "kept")
    )
    for job in plain:
        yield {"job": job, "plain CPU s": plain[job], "kept CPU s": kept[job], "ratio": plain[job] / kept[job]}


JOBS = [allocator]

if __name__ == "__main__":
    if sys.argv[1] == "kept":
        keep_freed_memory()
    torch.set_num_threads(1)
    with torch.no_grad():
        print(json.dumps(cpu_seconds()))
