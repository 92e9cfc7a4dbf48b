"""Reading a large table, beside pandas alone; and how often an interval over windows of recordings covers the truth."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from timing import timed

import interp_physics as ip
from interp_physics.analysis.core.statistics import Bootstrap, estimate

TRACKS = 5000
FRAMES = 1000
TRIALS = 400


def write_tracks(file):
    """As a tracker saves them: frame by frame, on a rounded clock, with one row in a thousand dropped."""
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.02, 0.1, TRACKS)
    phases = rng.uniform(0, 6, TRACKS)
    with file.open("w") as stream:
        stream.write("particle,time (s),x,y\n")
        for frame in range(FRAMES + 1):
            found = np.sort(rng.permutation(TRACKS)[5:])
            angles = phases[found] + rates[found] * frame
            rows = zip(found.tolist(), np.cos(angles).tolist(), np.sin(angles).tolist(), strict=True)
            stream.writelines(f"{track},{frame / 60:.3f},{x:.6f},{y:.6f}\n" for track, x, y in rows)


def measured(job):
    start = time.process_time()
    found = timed(job, repeats=1)
    return {"s": found.seconds, "CPU s": time.process_time() - start, "peak GB": found.gigabytes}


def large_table():
    """Medians of five turns each. The peak is that of the whole process, with torch loaded."""
    read = ip.read_trajectories
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        file = Path(folder) / "tracks.csv"
        write_tracks(file)
        turns = [(measured(lambda: len(pd.read_csv(file))), measured(lambda: len(read(file)))) for _ in range(5)]
        theirs, ours = (pd.DataFrame(rows).median().to_dict() for rows in zip(*turns, strict=True))
        job = f"5 million rows, {file.stat().st_size / 1e6:.0f} MB"
    for reader, row in {"pandas.read_csv": theirs, "ip.read_trajectories": ours}.items():
        ratios = {"times pandas": row["s"] / theirs["s"], "by CPU time": row["CPU s"] / theirs["CPU s"]}
        yield {"job": job, "reader": reader, **row, **ratios}


def window_coverage():
    """The true mean is 0. A recording remembers its past for 5 windows, and each of several has its own offset."""
    for recordings in (1, 2, 3, 4, 5, 10, 40):
        covered = []
        for seed in range(TRIALS):
            rng = np.random.default_rng([recordings, seed])
            x = lfilter([0.1], [1, -0.95], rng.normal(size=(recordings, 2400 // recordings)))
            offsets = rng.normal(size=(recordings, 1)) * (recordings > 1)
            data = ip.from_arrays({"x": x + offsets}, steps=4, jumps="x")
            means = data.state[..., 0].mean(1)
            intervals = [estimate(Bootstrap(units, 0).means(means)) for units in (data, len(data))]
            covered.append([interval["low"] < 0 < interval["high"] for interval in intervals])
        ours, naive = np.mean(covered, 0)
        yield {"recordings": str(recordings), "covered": f"{ours:.0%}", "if windows were independent": f"{naive:.0%}"}


JOBS = [large_table, window_coverage]
