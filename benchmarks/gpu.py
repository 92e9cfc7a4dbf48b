"""Training and analysis on a GPU. Without one, these jobs print nothing."""

import time

import torch
from peers import timed

import interp_physics as ip


def _waited(job):
    return lambda: (job(), torch.cuda.synchronize())[0]


def _row(job, beside, theirs, ours, agreement=""):
    peak = torch.cuda.max_memory_allocated() / 1e9
    torch.cuda.reset_peak_memory_stats()
    times = {"beside s": theirs, "s": ours, "ratio": ours / theirs}
    return {"job": job, "beside": beside, **times, "peak GPU GB": peak, "agreement": agreement}


def gpu_seeds():
    """Whole calls of the fast recipe, with building the models and making their data."""
    held_out, short = ip.world("kepler").sample(2000), ip.recipe("fast", steps=10)
    for variant in ("baseline", "enrichment"):
        for count in (1, 32):
            ip.train_seeds(variant, seeds=range(count), recipe=short, device="cuda")
        (one, _), (many, runs) = (
            timed(_waited(lambda n=count, v=variant: ip.train_seeds(v, seeds=range(n), device="cuda")), 1)
            for count in (1, 32)
        )
        losses = torch.tensor([ip.evaluate(run.model, held_out).noisy_mse for run in runs[:8]])
        spread = f"MSE {losses.mean():.5f} ± {losses.std():.5f} (8 seeds)"
        yield _row(f"Train 32 seeds of {variant}", "one seed", one, many, spread)
        if variant == "baseline":
            start, on_cpu = time.perf_counter(), ip.train(variant)
            took, loss = time.perf_counter() - start, ip.evaluate(on_cpu.model, held_out).noisy_mse
            yield _row("Train one seed", "that machine's CPU", took, one, f"MSE {loss:.5f} on the CPU")


def gpu_analyses():
    orbits, models = ip.world("kepler").sample(20_000, 11), [ip.load("enrichment", at) for at in ("cpu", "cuda")]
    jobs = {
        "`delta_n`, 20,000 orbits": lambda model: ip.delta_n(model, orbits).table.value,
        "`patch`, 500 orbits": lambda model: ip.patch(model, orbits[:500]).table.effect,
        "`evaluate`, 5,000 orbits": lambda model: ip.evaluate(model, orbits[:5000]).table.value,
    }
    for name, job in jobs.items():
        job(models[1])
        (theirs, expected), (ours, found) = (timed(_waited(lambda m=model, j=job: j(m)), 1) for model in models)
        yield _row(name, "that machine's CPU", theirs, ours, f"within {(found - expected).abs().max():.0e}")


JOBS = [gpu_seeds, gpu_analyses] if torch.cuda.is_available() else []
