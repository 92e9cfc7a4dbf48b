"""Training and analysis on a GPU."""

import torch
from timing import row, timed

import interp_physics as ip


def _on_gpu(job):
    torch.cuda.reset_peak_memory_stats()
    found = timed(lambda: (job(), torch.cuda.synchronize())[0], 1)
    return found._replace(gigabytes=torch.cuda.max_memory_allocated() / 1e9)


def gpu_seeds():
    """Whole calls of the fast recipe, with building the models and making their data, after a short first call."""
    held_out = ip.world("kepler").sample(1000)

    def train(count, steps=2000, **options):
        recipe = ip.recipe("fast", steps=steps)
        return _on_gpu(lambda: ip.train_seeds(seeds=range(count), recipe=recipe, device="cuda", **options))

    for compile in (False, True):
        first = [train(count, 10, compile=compile).seconds for count in (1, 32)]
        one, many = (train(count, compile=compile) for count in (1, 32))
        losses = torch.tensor([ip.evaluate(run.model, held_out).noisy_mse for run in many.result[:8]])
        notes = f"MSE {losses.mean():.5f}, s.d. {losses.std():.5f}; first calls {first[0]:.0f} and {first[1]:.0f} s"
        yield row(f"Train 32 seeds{', compiled' * compile}", "one seed", one, many, notes)
        if not compile:
            on_cpu = timed(lambda: ip.train().model, 1)
            notes = f"MSE {ip.evaluate(on_cpu.result, held_out).noisy_mse:.5f} on the CPU"
            yield row("Train one seed", "that machine's CPU", on_cpu, one, notes)


def gpu_analyses():
    orbits = ip.world("kepler").sample(8000, 11)
    models = [ip.load("enrichment", at) for at in ("cpu", "cuda")]
    jobs = {
        "`delta_n`, 8,000 orbits": lambda model: ip.delta_n(model, orbits).table.value,
        "`patch`, 300 orbits": lambda model: ip.patch(model, orbits[:300]).table.effect,
        "`evaluate`, 3,000 orbits": lambda model: ip.evaluate(model, orbits[:3000]).table.value,
    }
    for name, job in jobs.items():
        job(models[1])
        theirs = timed(lambda j=job: j(models[0]), 1)
        ours = _on_gpu(lambda j=job: j(models[1]))
        yield row(name, "that machine's CPU", theirs, ours, f"within {(ours.result - theirs.result).abs().max():.0e}")


JOBS = [gpu_seeds, gpu_analyses]
