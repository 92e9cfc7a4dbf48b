import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import mean_squared_error, r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.analysis.core import activations, statistics
from interp_physics.worlds import sampling

SITES = ["blocks.0.hook_attn_out", "blocks.1.hook_resid_post"]
TARGETS = ["force_x", "semi_major_axis"]


def seen_at(model, orbits, site, steps):
    return model.run_with_cache(orbits.observations[:, :-1], names_filter=site)[1][site][:, steps].double()


def test_the_paper_protocol_agrees_with_scikit_learn(build, orbits):
    model = build()
    probes = ip.probe(model, orbits, targets=TARGETS, sites=SITES, protocol="paper")
    for row in probes.where(condition="trained").itertuples():
        x, y = seen_at(model, orbits, row.site, 98), orbits.quantities[row.target][:, 98].double()
        assert row.r2 == pytest.approx(LinearRegression().fit(x, y).score(x, y), abs=1e-4)


@pytest.mark.parametrize("steps", [[98], [10, 40, 41]])
def test_the_held_out_protocol_agrees_with_scikit_learn(build, orbits, steps):
    model, ridges = build(), [1e-4, 1e-2, 1.0]
    probes = ip.probe(model, orbits, targets=TARGETS, sites=SITES, positions=steps, ridge=ridges)
    choosing, *folds = sampling.split_rows(orbits, (1, 1, 1, 1), 0)
    for target in TARGETS:
        y, errors = orbits.quantities[target][:, steps].double(), {}
        for site in SITES:
            x = seen_at(model, orbits, site, steps)

            def guess(ridge, fitted, scored, x=x, y=y):
                rows = torch.cat(fitted)
                pipeline = make_pipeline(StandardScaler(), Ridge(ridge * len(rows) * len(steps)))
                return pipeline.fit(x[rows].flatten(0, 1), y[rows].flatten()).predict(x[scored].flatten(0, 1))

            errors[site], ridge = min(
                (mean_squared_error(y[choosing].flatten(), guess(r, folds, choosing)), r) for r in ridges
            )
            guesses = [guess(ridge, [choosing, *(f for f in folds if f is not fold)], fold) for fold in folds]
            expected = r2_score(y[torch.cat(folds)].flatten(), np.concatenate(guesses))
            assert probes.row(condition="trained", site=site, target=target).r2 == pytest.approx(expected, abs=1e-4)
        assert probes.row(condition="trained", target=target, best=True).site == min(errors, key=errors.get)


def test_delta_n_is_newton_minus_kepler(build, orbits):
    result = ip.delta_n(build(), orbits)
    best = result.probes.where(condition="trained", best=True).set_index("target").r2
    assert result.newton == pytest.approx(best[["force", "force_x", "force_y"]].mean())
    assert result.kepler == pytest.approx(best[["semi_major_axis", "semi_minor_axis", "lrl_x", "lrl_y"]].mean())
    assert result.delta_n == pytest.approx(result.newton - result.kepler)
    assert result.interval[0] < result.delta_n < result.interval[1] and result.score("permuted").kepler < 0.05


def test_a_constant_target_is_undefined_and_left_out(build, orbits):
    probes = ip.probe(build(), orbits, targets=["sun_mass", "x"])
    assert probes.where(target="sun_mass").r2.isna().all()
    assert probes.score("trained", ["sun_mass", "x"])[0] == pytest.approx(1)


@pytest.mark.parametrize("probe", [ip.probe, ip.probe_nonlinear])
def test_neighbouring_steps_do_not_leak_across_the_split(build, orbits, probe):
    labelled = orbits[:120].with_quantities(luck=torch.randn(120, generator=torch.Generator().manual_seed(0)))
    probes = probe(build(), labelled, targets="luck", sites=SITES, positions=range(70, 99), controls=False)
    assert probes.table.r2.max() < 0.1


def test_every_context_is_probed_at_the_same_step(build, orbits):
    for context in (1, 10):
        probes = ip.probe(build(context=context), orbits, targets="x", sites="hook_embed", controls=False)
        assert probes.table.r2.item() == pytest.approx(1)


def test_intervals_cover_the_truth():
    rng = torch.Generator().manual_seed(0)
    found = statistics.estimate(statistics.Bootstrap(200, 0).means(torch.randn(200, 400, generator=rng)))
    assert 0.91 < np.mean((np.array(found["low"]) < 0) & (np.array(found["high"]) > 0)) < 0.98
    values = torch.randn(101, generator=rng).double()
    bootstrap = statistics.Bootstrap(101, 0)
    resampled = [values.repeat_interleave(row.long()).median() for row in bootstrap.multiples(slice(None))]
    assert_close(bootstrap.medians(values), torch.stack(resampled))


def test_mlp_probes_find_what_linear_ones_cannot(build, orbits):
    options = {"targets": "radius_squared", "sites": "hook_embed"}
    assert ip.probe(build(), orbits, **options).row(condition="trained").r2 < 0.1
    row = ip.probe_nonlinear(build(), orbits, **options).row(condition="trained")
    assert row.r2 > 0.98 and row.selectivity > 0.9


def test_any_scikit_learn_regressor(build, orbits):
    model, x, y = build(), seen_at(build(), orbits, SITES[0], 98), orbits.quantities["radius"][:, 98]
    probes = ip.probe_nonlinear(model, orbits, targets="radius", sites=SITES[0], regressor=KNeighborsRegressor())
    folds = sampling.split_rows(orbits, (1, 1, 1, 1), 0)[1:]
    rows, fold_of = torch.cat(folds), np.repeat(range(3), 100)
    pipeline = make_pipeline(StandardScaler(), KNeighborsRegressor())
    expected = cross_val_predict(pipeline, x[rows].detach().numpy(), y[rows].numpy(), cv=PredefinedSplit(fold_of))
    assert probes.row(condition="trained").r2 == pytest.approx(r2_score(y[rows], expected), abs=1e-3)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_cache_stands_in_for_its_model(everything, orbits, tmp_path, on_disk):
    options = {"sites": SITES, "positions": [20, 30]}
    cached = ip.cache(everything, orbits, path=tmp_path / "c" if on_disk else None, **options)
    cached = ip.open_cache(tmp_path / "c") if on_disk else cached
    assert_close(cached[SITES[1]], seen_at(everything, orbits, SITES[1], [20, 30]).float(), atol=1e-4, rtol=0)
    direct = ip.probe(everything, orbits, targets=TARGETS, **options)
    assert ip.probe(cached, orbits, targets=TARGETS).table.r2.tolist() == pytest.approx(
        direct.table.r2.tolist(), abs=1e-4
    )
    assert ip.similarity(
        cached, orbits, other=everything, sites=SITES[0], positions=30
    ).table.cka.item() == pytest.approx(1)
    with pytest.raises(ip.InputError, match="not the trajectories that the cache was made from"):
        ip.probe(cached, orbits.noisy())


def test_a_cache_past_the_limit_is_refused(build, orbits, monkeypatch):
    monkeypatch.setattr(activations, "MAX_BYTES_IN_MEMORY", 10**6)
    with pytest.raises(ip.InputError, match="Give a `path`"):
        ip.cache(build(), orbits, positions="all")


def test_cka_of_known_features(build, orbits):
    model, site = build(), "blocks.0.mlp.hook_post"
    cached, rng = ip.cache(model, orbits, sites=site), torch.Generator().manual_seed(0)

    def cka(first, second):
        sides = [type(cached)(**{**vars(cached), "store": {site: x[:, None]}}) for x in (first, second)]
        return ip.similarity(sides[0], orbits, other=sides[1]).table.iloc[0]

    a, b, c = torch.randn(3, 400, 128, generator=rng)
    assert cka(a, 3 * a @ torch.linalg.qr(b[:128]).Q + 1).cka == pytest.approx(1)
    unrelated = cka(a, b)
    assert abs(unrelated.cka) < 0.04 and unrelated.null < 0.05  # the biased form gives 0.24 or more
    half = cka(torch.cat([a[:, :4], b[:, :4]], 1), torch.cat([a[:, :4], c[:, :4]], 1))
    assert half.cka == pytest.approx(0.5, abs=0.06) and half.low > half.null
