"""Whole commands from a cold start: wall time, and the peak memory of all their processes together."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

PROBE_MANY = "import interp_physics as ip; m = ip.load('enrichment'); ip.probe(m, m.world.sample(100_000))"
LARGE = (
    "import interp_physics as ip; w = ip.world(steps=1000); c = ip.variant('baseline', context=1000, d_model=256);"
    "ip.delta_n(ip.train(c, world=w, recipe=ip.recipe('fast', steps=5)).model, w.sample(400))"
)


def measured(name, *arguments, folder=None):
    start = time.perf_counter()
    peak = 0
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryFile() as log:
        cold = os.environ | {"INTERP_PHYSICS_CACHE": (folder := folder or own)}
        process = psutil.Popen(
            [sys.executable, *arguments], cwd=folder, env=cold, stdout=subprocess.DEVNULL, stderr=log
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        log.seek(0)
        if process.wait():
            raise SystemExit(f"{name} failed:\n{log.read().decode()}")
    return {"command": name, "seconds": time.perf_counter() - start, "peak GB": peak / 1e9}


def _command(line, folder=None):
    return measured(f"`interp-physics {line}`", "-m", "interp_physics", *line.split(), folder=folder)


def quick_commands():
    yield from map(_command, ["--help", "probe baseline", "predict baseline"])


def study():
    yield _command("study")


def balls():
    with tempfile.TemporaryDirectory() as folder:
        yield _command("study --world balls", folder)
        for run in sorted(Path(folder).glob("runs/study/runs/*")):
            Path(folder, name := "./" + run.name.partition("-")[0].replace("baseline", "transformer")).symlink_to(run)
            yield from (_command(f"{command} {name}", folder) for command in ("probe", "explain"))


def discovery():
    yield _command("train self-taught --out model")


def explain():
    yield from (_command(f"explain {name}") for name in ("baseline", "enrichment", "cross-attention", "newtonian"))


def explain_largest():
    yield from (_command(f"explain {name}") for name in ("tokenised", "kepler-best", "balls-best"))


def explain_forecaster():
    yield _command("explain hf:amazon/chronos-bolt-tiny --world kepler")


def explain_language_model():
    yield _command("explain hf:HuggingFaceTB/SmolLM2-135M-Instruct --world kepler")


def drift():
    yield _command("drift")


def many_trajectories():
    yield measured("`ip.probe` of enrichment on 100,000 orbits", "-c", PROBE_MANY)


def large_model():
    yield measured("Context 1,000 and width 256: train 5 steps, and probe 400 orbits", "-c", LARGE)


JOBS = [
    quick_commands,
    study,
    balls,
    discovery,
    explain,
    explain_largest,
    explain_forecaster,
    explain_language_model,
    drift,
    many_trajectories,
    large_model,
]
