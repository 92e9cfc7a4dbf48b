"""Each job beside the usual way to do it, on the same inputs. A job reports how well the two agree."""

import warnings

import numpy as np
import torch
from himalaya.ridge import RidgeCV as HimalayaRidgeCV
from scipy.integrate import solve_ivp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from timing import row, timed

import interp_physics as ip

WORLD = ip.world("kepler")
SEED = 11


def orbits():
    def motion(_, state):
        x, y, vx, vy = state
        cube = (x * x + y * y) ** 1.5
        return vx, vy, -x / cube, -y / cube

    def integrate():
        times = np.linspace(0, 20, 100)
        starts = made.state[:100, 0, :4].numpy()
        return np.stack([solve_ivp(motion, (0, 20), s, t_eval=times, rtol=1e-8, atol=1e-8).y[:2].T for s in starts])

    ours = timed(lambda: WORLD.sample(10_000, SEED), 7)
    made = ours.result
    theirs = timed(integrate)
    theirs, gap = (
        theirs._replace(seconds=100 * theirs.seconds),
        np.abs(theirs.result - made.observations[:100].numpy()).max(),
    )
    yield row("10,000 orbits", "`solve_ivp`, rtol 1e-8 (100 orbits × 100)", theirs, ours, f"within {gap:.0e}")


def linear_probes():
    model = ip.load("baseline")
    data = WORLD.sample(1000, SEED)
    names = WORLD.group("published")

    def one_fit_each():
        cache = model.run_with_cache(data.observations[:, :-1], names_filter=model.probe_sites)[1]
        scores = []
        for steps in (slice(None), slice(-1, None)):
            values = data[:, :-1].stack(names)[:, steps].flatten(0, 1).numpy()
            for x in (cache[site][:, steps].flatten(0, 1).numpy() for site in model.probe_sites):
                scores += [LinearRegression().fit(x, y).score(x, y) for y in values.T]
        return scores

    def together():
        return [ip.probe(model, data, positions=at, protocol="paper", controls=False) for at in ("all", "last")]

    theirs = timed(one_fit_each, 1)
    ours = timed(together, 5)
    gap = np.median(np.abs(np.concatenate([probes.table.r2 for probes in ours.result]) - theirs.result))
    job = f"Probe {len(names)} targets at 13 sites, all and last positions"
    yield row(job, "a scikit-learn fit for each pair", theirs, ours, f"median R² gap {gap:.0e}")


def ridge_probes():
    """From one cache, each target choosing among 6 strengths. The peers score on the last quarter, as we do."""
    model = ip.load("baseline")
    strengths = np.array([1e-10, 1e-8, 1e-6, 1e-4, 1e-2, 1.0])
    for count in (4000, 40_000):
        data = WORLD.sample(count, SEED)
        split = 3 * count // 4
        cached = ip.cache(model, data)
        y = data[:, 98].stack(WORLD.group("published"))[:, 0].double().numpy()

        def each_site(ridge, cached=cached, y=y, split=split):
            inputs = (StandardScaler().fit_transform(cached[site][:, 0].double().numpy()) for site in model.probe_sites)
            return np.mean([r2_score(y[split:], ridge.fit(x[:split], y[:split]).predict(x[split:])) for x in inputs])

        ours = timed(lambda c=cached, d=data: ip.probe(c, d, ridge=list(strengths), controls=False).table.r2.mean(), 5)
        held_out = [(np.arange(count // 2), np.arange(count // 2, split))]
        peers = {
            "scikit-learn's `RidgeCV`": RidgeCV(strengths * split, alpha_per_target=True),
            "himalaya's `RidgeCV`, on our split": HimalayaRidgeCV(strengths * split, fit_intercept=True, cv=held_out),
        }
        for peer, ridge in peers.items():
            theirs = timed(lambda ridge=ridge: each_site(ridge), 3 if count < 10_000 else 1)
            agreement = f"mean R² {ours.result:.3f} against {theirs.result:.3f}"
            yield row(f"Ridge probes, 27 targets at 13 sites, {count:,} orbits", peer, theirs, ours, agreement)


def fields():
    def motion(_, state):
        offsets = np.array(world.suns) - state[:2]
        return *state[2:], *((offsets**2).sum(1) ** -1.5 / 2 @ offsets)

    def integrate():
        options = {"t_eval": np.linspace(0, 20, 100), "rtol": 1e-8, "atol": 1e-8}
        starts = ours.result.state[:50, 0, :4].numpy()
        return np.stack([solve_ivp(motion, (0, 20), s, "DOP853", **options).y[:2].T for s in starts])

    world = ip.world("two-suns")
    ours = timed(lambda: world.sample(10_000, SEED))
    theirs = timed(integrate, 1)
    theirs, gap = (
        theirs._replace(seconds=200 * theirs.seconds),
        np.abs(theirs.result - ours.result.observations[:50].numpy()).max(),
    )
    yield row(
        "10,000 orbits about two suns", "`solve_ivp`, DOP853 (50 orbits × 200)", theirs, ours, f"within {gap:.0e}"
    )


def rollouts():
    model = ip.load("baseline")
    given = WORLD.sample(500, SEED).observations[:, :50]

    def recompute(x=given):
        for _ in range(50):
            x = torch.cat([x, model(x)[:, -1:]], 1)
        return x[:, 50:]

    theirs = timed(recompute)
    ours = timed(lambda: model.rollout(given, 50), 7)
    yield row(
        "Roll out 500 orbits",
        "recomputing the prefix",
        theirs,
        ours,
        f"within {(ours.result - theirs.result).abs().max():.0e}",
    )


def mlp_probes():
    """The peer fits all of a site's targets in one network, as we do, from the same cache and splits."""
    model = ip.load("baseline")
    data = WORLD.sample(4000, SEED)
    cached = ip.cache(model, data)
    names = (*WORLD.group("newton"), *WORLD.group("kepler"))

    def one_site_at_a_time():
        scores = []
        y = StandardScaler().fit_transform(data[:, 98].stack(names)[:, 0])
        for site in model.probe_sites:
            x = StandardScaler().fit_transform(cached[site][:, 0].numpy())
            mlp = MLPRegressor(
                hidden_layer_sizes=64, early_stopping=True, validation_fraction=1 / 3, max_iter=1000, random_state=0
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                scores.append(r2_score(y[3000:], mlp.fit(x[:3000], y[:3000]).predict(x[3000:])))
        return np.mean(scores)

    theirs = timed(one_site_at_a_time, 1)
    ours = timed(lambda: ip.probe_nonlinear(cached, data, controls=False), 5)
    agreement = f"mean R² {ours.result.table.r2.mean():.3f} against {theirs.result:.3f}"
    yield row("MLP probes, 7 targets at 13 sites", "`MLPRegressor`", theirs, ours, agreement)


JOBS = [orbits, fields, linear_probes, ridge_probes, mlp_probes, rollouts]
