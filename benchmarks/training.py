"""Training beside the paper's recipe, and the share of the machine's matrix throughput that it reaches."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from timing import in_a_fresh_process, in_turns, row, timed

import interp_physics as ip
from interp_physics.training.optimizer import has_native_bf16


def _for_steps(job, steps, few=20, more=170):
    """Two short runs give the time of a step, without that of setting up."""
    short = timed(lambda: job(few), 1)
    long = timed(lambda: job(more), 1)
    return long._replace(seconds=(long.seconds - short.seconds) / (more - few) * steps)


def _paper_loss():
    results = pd.read_csv(Path(__file__).parents[1] / "analyses" / "results" / "claims_paper.csv")
    return results.query("label == 'fp32' and metric == 'noisy_mse'").value.mean()


def _compiling_seconds():
    """What compiling adds to a new process's training: with an empty compiler cache, and then with that cache."""
    script = "import interp_physics as ip; ip.train(recipe=ip.recipe('fast', steps=2), compile={})"
    with tempfile.TemporaryDirectory() as cache:
        settings = {"env": os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}, "check": True}
        eager, first, later = (
            timed(lambda on=on: subprocess.run([sys.executable, "-c", script.format(on)], **settings), 1).seconds
            for on in (False, True, True)
        )
    return first - eager, later - eager


def _paper_seconds():
    paper = ip.recipe("paper")
    return _for_steps(lambda steps: ip.train(recipe=paper.replace(steps=steps)), paper.steps, 5, 55)


def _tracing_seconds():
    """What each call of `train` takes to find its compiled code again."""
    jobs = [partial(ip.train, recipe=ip.recipe("fast", steps=2), compile=compile) for compile in (False, True)]
    eager, compiled = in_turns(jobs, 3)
    return compiled.seconds - eager.seconds


def _median(runs):
    return runs[0]._replace(seconds=statistics.median(run.seconds for run in runs))


def _three_seeds(steps, compile, target):
    """The paper recipe's median time, theirs, and their worst loss; or None as soon as one misses the target.

    The machine's speed drifts, so the paper recipe is timed again after each seed.
    """
    held_out = ip.world("kepler").sample(20_000)[:2000]
    recipe = ip.recipe("fast", steps=steps)
    theirs = []
    ours = []
    worst = 0
    for seed in range(3):
        ours.append(timed(partial(ip.train, recipe=recipe, seed=seed, compile=compile), 1))
        worst = max(worst, ip.evaluate(ours[-1].result.model, held_out).noisy_mse)
        if worst > target:
            return None
        theirs.append(_paper_seconds())
    return _median(theirs), _median(ours), worst


def _to_the_papers_loss():
    rows = []
    target = _paper_loss()
    ip.train(recipe=ip.recipe("paper", steps=2))
    for compile in (False, True):
        ip.train(recipe=ip.recipe("fast", steps=2), compile=compile)
        tries = ((steps, _three_seeds(steps, compile, target)) for steps in (1250, 1500, 1750, 2000, 3000, 5000))
        steps, (theirs, ours, worst) = next(found for found in tries if found[1])
        job = "Train to the paper's loss" + ", compiled" * compile
        peer = "paper recipe, eager fp32 (step time × steps)"
        rows.append(row(job, peer, theirs, ours, f"MSE ≤ {worst:.5f} in {steps:,} steps, against {target:.5f}"))
        if compile:
            training_only = ours._replace(seconds=ours.seconds - _tracing_seconds())
            first, later = _compiling_seconds()
            waits = f"in a new process, compiling adds {first:.0f} s the first time, and {later:.1f} s later"
            rows.append(row("The same, without the time to compile", peer, theirs, training_only, waits))
    return rows


def training():
    """The shortest fast recipe at which three seeds all match the paper recipe's held-out loss."""
    return in_a_fresh_process(_to_the_papers_loss)


def steps():
    recipe = ip.recipe("fast", steps=100, trajectories=200)
    models = map(ip.load, ["baseline", "enrichment"])
    plain, enriched = in_turns([lambda m=model: ip.train(m.untrained(), recipe=recipe) for model in models], 5)
    square = torch.randn(2048, 2048).to(torch.bfloat16 if has_native_bf16(torch.device("cpu")) else torch.float32)
    peak = 2 * 2048**3 / timed(lambda: square @ square, 15).seconds
    # Forward and backward, each weight of the blocks costs 6 operations a token, and attention 12 · width a key.
    reached = 100 * 32 * 99 * 2 * (6 * 12 * 32**2 + 12 * 32 * 99) / plain.seconds
    share = f"the baseline reaches {reached / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s: {reached / peak:.0%}"
    yield row("100 steps of enrichment", "100 of the baseline", plain, enriched, share)


def newtonian():
    config = ip.variant("newtonian")
    recipe = ip.recipe("newtonian")
    gnn = ip.load("newtonian").gnn
    pretraining = _for_steps(lambda n: ip.pretrain_gnn(config.gnn.replace(steps=n)), config.gnn.steps, 20, 1020)
    ours = _for_steps(lambda n: ip.train(config, gnn=gnn, recipe=recipe.replace(steps=n)), recipe.steps, 20, 320)
    ours = ours._replace(seconds=ours.seconds + pretraining.seconds)
    yield row("Train `newtonian` and its GNN (step time × steps)", "2 hours", ours._replace(seconds=7200.0), ours)


def workers():
    def sweep(count):
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder) / "grid.toml").write_text(
                f'seed = {list(range(8))}\nsteps = 1000\nmeasures = ["accuracy"]'
            )
            return ip.sweep(file, Path(folder) / "out", workers=count).table.value

    one, two = (timed(lambda count=count: sweep(count), 1)._replace(gigabytes="") for count in (1, 2))
    yield row("Sweep 8 runs on 2 workers", "1 worker", one, two, f"within {(one.result - two.result).abs().max():.0e}")


JOBS = [training, steps, newtonian, workers]
