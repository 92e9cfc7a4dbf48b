"""How ΔN moves with the sample, and how often 95% intervals cover the value of a very large sample."""

import statistics
from functools import cache

import interp_physics as ip
from interp_physics.studies import explain_plan

LARGE = 160_000
REFERENCES = {"baseline": 12, "enrichment": 2}
SEEDS = 20
SAMPLES = 100
TARGETS = ("force", "force_x", "semi_major_axis")


@cache
def references(name):
    """From plain samples, which owe nothing to the weighting. Even one of this size is noisy, so there are several."""
    model = ip.load(name)
    return [
        ip.delta_n(model, model.world.sample(LARGE, seed), controls=False)
        for seed in range(1000, 1000 + REFERENCES[name])
    ]


def _row(score, sample, large, found):
    values = [value for value, _, _ in found]
    truth = statistics.mean(large)
    return {
        "score": score,
        "sample": sample,
        "large samples": f"{truth:.4g} (s.d. {statistics.stdev(large):.1g})",
        "mean": f"{statistics.mean(values):.4g}",
        "s.d.": f"{statistics.stdev(values):.2g}",
        "median width": f"{statistics.median(high - low for _, low, high in found):.2g}",
        "covered": f"{sum(low <= truth <= high for _, low, high in found)} of {len(found)}",
    }


def _r2(result, target):
    row = result.probes.row(condition="trained", target=target, best=True)
    return row.r2, row.low, row.high


def steadiness():
    """At the defaults of `probe`, and of `explain` and `study`, which draw alike. Controls change no trained score."""
    world = ip.world("kepler")
    models = {name: ip.load(name) for name in ("baseline", "enrichment")}
    for sample, count in {"`probe`": 8000, "`explain`, `study`": explain_plan.TRAJECTORIES}.items():
        found = {name: [] for name in models}
        for seed in range(SEEDS):
            orbits = ip.weighted_sample(world, count, seed=seed)
            for name, model in models.items():
                result = ip.delta_n(model, orbits, seed=seed, controls=False)
                found[name].append((result.delta_n, *result.interval))
        for name in models:
            large = [result.delta_n for result in references(name)]
            yield _row(f"ΔN of `{name}`", f"{sample}: {count:,} weighted", large, found[name])


def coverage():
    model = ip.load("baseline")
    large = references("baseline")
    samples = {
        "4,000 weighted": lambda seed: ip.weighted_sample(model.world, 4000, seed=seed),
        "4,000 plain": lambda seed: model.world.sample(4000, seed),
        "1,000 plain": lambda seed: model.world.sample(1000, seed),
    }
    for sample, draw in samples.items():
        results = [ip.delta_n(model, draw(seed), seed=seed, controls=False) for seed in range(200, 200 + SAMPLES)]
        yield _row("ΔN of `baseline`", sample, [r.delta_n for r in large], [(r.delta_n, *r.interval) for r in results])
        for target in TARGETS:
            yield _row(
                f"R² of `{target}`", sample, [_r2(r, target)[0] for r in large], [_r2(r, target) for r in results]
            )

    def rollout_error(count, seed):
        row = ip.evaluate(model, model.world.sample(count, seed), seed=seed).row(
            predictor="model", metric="rollout_error"
        )
        return row.value, row.low, row.high

    found = [rollout_error(400, seed) for seed in range(200, 200 + SAMPLES)]
    yield _row("Rollout error", "400 plain", [rollout_error(10_000, 1000 + n)[0] for n in range(4)], found)


JOBS = [coverage, steadiness]
