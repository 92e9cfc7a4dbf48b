"""Whole commands from a cold start: wall time, and the peak memory of all their processes together."""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil

PROBE_MANY = "import interp_physics as ip; m = ip.load('enrichment'); ip.probe(m, m.world.sample(100_000))"


def measured(name, *arguments):
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        process = psutil.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        log.seek(0)
        if process.wait():
            raise SystemExit(f"{name} failed:\n{log.read().decode()}")
    return {"command": name, "seconds": time.perf_counter() - start, "peak GB": peak / 1e9}


def _command(line):
    return measured(f"`interp-physics {line}`", "-m", "interp_physics", *line.split())


def quick_commands():
    yield from map(_command, ["--help", "probe baseline", "predict baseline"])


def study():
    yield _command("study")


def explain():
    yield from (_command(f"explain {name}") for name in ("baseline", "enrichment", "cross-attention", "bottleneck"))


def drift():
    yield _command("drift")


def many_trajectories():
    yield measured("`ip.probe` of enrichment on 100,000 orbits", "-c", PROBE_MANY)


JOBS = [quick_commands, study, explain, drift, many_trajectories]
