"""Each job beside the usual way to do it, on the same inputs. A job reports how well the two agree."""

import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.integrate import solve_ivp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from transformer_lens import patching

import interp_physics as ip

WORLD, SEED = ip.world("kepler"), 11


def timed(job, repeats=3):
    """The median time, and the result."""
    times = []
    for _ in range(repeats):
        start, result = time.perf_counter(), job()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def row(job, peer, theirs, ours, agreement):
    return {"job": job, "peer": peer, "peer s": theirs, "ours s": ours, "ratio": theirs / ours, "agreement": agreement}


def orbits():
    def motion(_, state):
        x, y, vx, vy = state
        cube = (x * x + y * y) ** 1.5
        return vx, vy, -x / cube, -y / cube

    def integrate():
        times, starts = np.linspace(0, 20, 100), made.state[:100, 0, :4].numpy()
        return np.stack([solve_ivp(motion, (0, 20), s, t_eval=times, rtol=1e-8, atol=1e-8).y[:2].T for s in starts])

    ours, made = timed(lambda: WORLD.sample(10_000, SEED), 7)
    theirs, paths = timed(integrate)
    gap = np.abs(paths - made.observations[:100].numpy()).max()
    yield row("10,000 orbits", "`solve_ivp`, rtol 1e-8 (100 orbits × 100)", 100 * theirs, ours, f"within {gap:.0e}")


def training():
    """The shortest fast recipe at which three seeds all match the paper recipe's held-out loss."""
    results = pd.read_csv(Path(__file__).parents[1] / "analyses" / "results" / "claims_paper.csv")
    target = results.query("label == 'fp32' and metric == 'noisy_mse'").value.mean()
    held_out, paper = WORLD.sample(20_000)[:2000], ip.recipe("paper")
    short, long = (timed(lambda n=n: ip.train(recipe=paper.replace(steps=n)), 1)[0] for n in (20, 170))
    theirs = (long - short) / 150 * paper.steps
    for steps in (1000, 1500, 2000, 3000, 5000):
        times, losses = [], []
        for seed in range(3):
            took, trained = timed(lambda n=steps, s=seed: ip.train(recipe=ip.recipe("fast", steps=n), seed=s), 1)
            times, losses = [*times, took], [*losses, ip.evaluate(trained.model, held_out).noisy_mse]
            if losses[-1] > target:
                break
        else:
            reached = f"MSE ≤ {max(losses):.5f} in {steps:,} steps, against {target:.5f}"
            peer = "paper recipe, eager fp32 (step time × steps)"
            yield row("Train to the paper's loss", peer, theirs, statistics.median(times), reached)
            return
    raise SystemExit(f"The fast recipe did not reach {target:.5f}.")


def linear_probes():
    model, data = ip.load("baseline"), WORLD.sample(1000, SEED)
    names = WORLD.group("published")

    def one_fit_each():
        cache, scores = model.run_with_cache(data.observations[:, :-1], names_filter=model.probe_sites)[1], []
        for steps in (slice(None), slice(-1, None)):
            values = data[:, :-1].stack(names)[:, steps].flatten(0, 1).numpy()
            for x in (cache[site][:, steps].flatten(0, 1).numpy() for site in model.probe_sites):
                scores += [LinearRegression().fit(x, y).score(x, y) for y in values.T]
        return scores

    def together():
        return [ip.probe(model, data, positions=at, protocol="paper", controls=False) for at in ("all", "last")]

    (theirs, expected), (ours, found) = timed(one_fit_each, 1), timed(together, 5)
    gap = np.median(np.abs(np.concatenate([probes.table.r2 for probes in found]) - expected))
    job = f"Probe {len(names)} targets at 13 sites, all and last positions"
    yield row(job, "a scikit-learn fit for each pair", theirs, ours, f"median R² gap {gap:.0e}")


def rollouts():
    model, given = ip.load("baseline"), WORLD.sample(500, SEED).observations[:, :50]

    def recompute(x=given):
        for _ in range(50):
            x = torch.cat([x, model(x)[:, -1:]], 1)
        return x[:, 50:]

    (theirs, expected), (ours, found) = timed(recompute), timed(lambda: model.rollout(given, 50), 7)
    yield row(
        "Roll out 500 orbits", "recomputing the prefix", theirs, ours, f"within {(found - expected).abs().max():.0e}"
    )


def patches():
    """The donors are other orbits, so every position differs and no patch can be skipped."""
    model, both = ip.load("baseline"), WORLD.sample(128, SEED)
    original, donor, kinds = both[:64], both[64:], ["resid_pre", "attn_out", "mlp_out"]
    options = {"donors": donor, "sites": [f"blocks.{layer}.hook_{kind}" for kind in kinds for layer in range(2)]}

    def generic():
        x, (theirs, cache) = original.observations[:, :-1], model.run_with_cache(donor.observations[:, :-1])
        own, index = model(x)[:, -1], model.position_index(x)
        gap = theirs[:, -1] - own

        def metric(y):
            return ((y[:, -1] - own) * gap).sum() / gap.square().sum()

        setter = patching.layer_pos_patch_setter
        return torch.cat(
            [patching.generic_activation_patch(model, x, cache, metric, setter, k, index_df=index) for k in kinds]
        )

    (theirs, expected), peer = timed(generic), "`generic_activation_patch`"
    ours, exact = timed(lambda: ip.patch(model, original, directions="into original", **options))
    gap = np.abs(exact.table.effect - expected.numpy()).max()
    yield row("Patch 6 sites × 99 positions, 64 orbits", peer, theirs, ours, f"within {gap:.0e}")
    ours, estimated = timed(lambda: ip.attribution_patch(model, original, exact=False, **options), 7)
    correlation = np.corrcoef(estimated.table.effect, expected)[0, 1]
    yield row("The same by attribution", peer, theirs, ours, f"correlation {correlation:.2f}")


def mlp_probes():
    """The peer fits all of a site's targets in one network, as we do, from the same cache and splits."""
    model, data = ip.load("baseline"), WORLD.sample(4000, SEED)
    cached, names = ip.cache(model, data), (*WORLD.group("newton"), *WORLD.group("kepler"))

    def one_site_at_a_time():
        scores, y = [], StandardScaler().fit_transform(data[:, 98].stack(names)[:, 0])
        for site in model.probe_sites:
            x = StandardScaler().fit_transform(cached[site][:, 0].numpy())
            mlp = MLPRegressor(
                hidden_layer_sizes=64, early_stopping=True, validation_fraction=1 / 3, max_iter=1000, random_state=0
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                scores.append(r2_score(y[3000:], mlp.fit(x[:3000], y[:3000]).predict(x[3000:])))
        return np.mean(scores)

    theirs, expected = timed(one_site_at_a_time, 1)
    ours, found = timed(lambda: ip.probe_nonlinear(cached, data, controls=False), 5)
    agreement = f"mean R² {found.table.r2.mean():.3f} against {expected:.3f}"
    yield row("MLP probes, 7 targets at 13 sites", "`MLPRegressor`", theirs, ours, agreement)


JOBS = [orbits, training, linear_probes, rollouts, patches, mlp_probes]
