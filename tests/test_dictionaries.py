"""Dictionaries on planted features, and their features as a site."""

import dataclasses
import socket

import foreign
import pytest
import torch
from conftest import _build
from tables import assert_sound_intervals
from torch.nn import functional as F
from torch.testing import assert_close

import interp_physics as ip
from interp_physics import plotting
from interp_physics.analysis.features import fitting

SITE = "hook_hidden"
WORLD = ip.world(steps=10)


def axes():
    return plotting.figure()[1][0]


@pytest.fixture(scope="module")
def planted():
    return ip.planted_features("stripes", seed=9)


@pytest.fixture(scope="module")
def fitted(planted):
    return ip.fit_dictionary(planted, planted.world.sample(400), site=SITE, active=4, steps=700)


def arbitrary(site, width):
    rng = torch.Generator().manual_seed(0)
    directions = F.normalize(torch.randn(12, width, generator=rng), dim=1)
    return ip.Dictionary(site, torch.zeros(width), directions.T, torch.ones(12), directions, 5)


def test_a_dictionary_recovers_planted_features_and_the_other_bases_do_not(planted, fitted):
    assert planted.recovered(fitted.directions) > 0.85 and planted.recovered(torch.eye(24)) == 0
    orbits = planted.world.sample(128, seed=1)
    orbits = orbits.with_quantities(stripe=planted.features(orbits.observations)[..., 0])
    found = ip.compare_features(planted, orbits, dictionary=fitted, concepts="stripe", donors="phase")
    values = found.table.pivot(index="measure", columns="basis", values="value")
    for measure in ("variance kept by 4 units a token", "R² of stripe from 1 unit"):
        assert values.dictionary[measure] > 0.8 > 0.7 > values.drop(columns="dictionary").loc[measure].max()
    first = found.row(basis="dictionary", measure="effect of patching the top 1").unit
    assert (planted.directions[:2] @ fitted.directions[first]).max() > 0.9
    assert_sound_intervals(found.table)
    assert found.plot(axes()).has_data() and not found.notes
    again = ip.compare_features(planted, planted.world.sample(400)[:16, :9], dictionary=fitted, concepts="x")
    assert "fitted on some" in again.notes[0]


def test_the_features_are_those_of_sae_lens_and_nothing_is_logged(monkeypatch, tmp_path, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A connection was tried."))
    tokens = torch.randn(64, 6, generator=torch.Generator().manual_seed(0))
    state = torch.get_rng_state()
    autoencoder, again = (fitting.trained_autoencoder(tokens, 12, 3, 20, seed=0) for _ in range(2))
    assert torch.equal(autoencoder.W_dec, again.W_dec) and torch.equal(state, torch.get_rng_state())
    ours = fitting.as_dictionary(autoencoder, SITE, torch.tensor(7.0), torch.tensor(100.0))
    features = ours.encode(7 + 100 * tokens)
    assert_close(features / 100, autoencoder.encode(tokens))
    assert_close((ours.decode(features) - 7) / 100, autoencoder(tokens))
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


def test_a_missing_sae_lens_is_named_with_its_command(planted, monkeypatch):
    monkeypatch.setattr(fitting, "find_spec", lambda name: None)
    with pytest.raises(ip.InputError, match=r"pip install sae-lens.*\[dictionaries\]"):
        ip.fit_dictionary(planted, planted.world.sample(8), site=SITE)


def test_what_cannot_be_fitted_is_refused():
    model, orbits = _build(WORLD, context=10, d_model=8), WORLD.sample(20)
    refusals = {
        "attention weights": {"site": "blocks.0.attn.hook_pattern"},
        "cannot be active": {"site": "hook_embed", "features": 4},
        "Too few trajectories": {"site": "hook_embed", "positions": "last"},
        "the same at all": {"site": "hook_pos_embed", "positions": "last", "features": 4, "active": 2},
        "whole number": {"site": "hook_embed", "steps": 0},
        "one site": {"site": ["hook_embed"]},
    }
    for message, options in refusals.items():
        with pytest.raises(ip.InputError, match=message):
            ip.fit_dictionary(model, orbits, **options)


def test_a_dictionary_is_saved_and_loaded(fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    loaded = ip.load_dictionary(tmp_path / "saved")
    for name, value in vars(fitted).items():
        assert torch.equal(getattr(loaded, name), value) if torch.is_tensor(value) else getattr(loaded, name) == value
    with pytest.raises(ip.InputError, match="not empty"):
        fitted.save(tmp_path / "saved")
    dataclasses.replace(fitted, bias=fitted.bias[:3]).save(tmp_path / "damaged")
    with pytest.raises(ip.InputError, match="damaged"):
        ip.load_dictionary(tmp_path / "damaged")


@pytest.mark.parametrize(
    ("kind", "site", "width"),
    [("native", "blocks.0.attn.hook_z", 8), ("native", "hook_input", 2), ("gpt2", "blocks.1.hook_resid_pre", 16)],
)
@torch.no_grad()
def test_an_edit_of_a_feature_moves_its_site_along_its_direction_and_nothing_else_changes(kind, site, width):
    if kind == "native":
        model = _build(WORLD, context=10, d_model=8, n_heads=2, enrichment=True)
    else:
        model = ip.wrap(foreign.seeded(foreign.AroundBackbone, foreign.backbone(kind)), WORLD)
    dictionary, orbits = arbitrary(site, width), WORLD.sample(48)
    featured, x = ip.with_features(model, dictionary), orbits.observations[:3, :9]
    prediction, seen = featured.run_with_cache(x)
    assert torch.equal(prediction, model.run_with_cache(x)[0]) and dictionary.features not in model.sites
    assert_close(seen[dictionary.features], dictionary.encode(seen[site].flatten(2)))

    def doubled(features, hook):
        features[..., 3] *= 2

    push = (seen[dictionary.features][..., 3:4] * dictionary.directions[3]).view(seen[site].shape)
    expected = model.run_with_hooks(x, fwd_hooks=[(site, lambda own, hook: own + push)])
    assert_close(featured.run_with_hooks(x, fwd_hooks=[(dictionary.features, doubled)]), expected)
    assert not torch.allclose(expected, prediction) and not model.hooked and not featured.hooked


def test_features_are_probed_patched_and_steered_like_any_site():
    """In a basis that is only turned, every result is that of the site itself."""
    model, site, orbits = _build(WORLD, context=10, d_model=8), "blocks.0.hook_resid_post", WORLD.sample(48)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=torch.Generator().manual_seed(0))).Q
    basis = ip.Dictionary.of_axes(site, torch.ones(8), turn)
    featured = ip.with_features(model, basis)
    analyses = [
        (ip.probe, "r2", {"targets": "x", "ridge": 0.0}),
        (ip.patch, "effect", {}),
        (ip.attribution_patch, "effect", {"exact": False}),
        (ip.steer, "gain", {"concepts": "force"}),
        (ip.ablate, "loss_added", {"methods": ["mean", "resample"]}),
    ]
    for run, column, options in analyses:
        ours, theirs = run(featured, orbits, sites=basis.features, **options), run(model, orbits, sites=site, **options)
        kept = ours.table.get("condition", ours.table.site) != "random directions"
        assert ours.table[column][kept].tolist() == pytest.approx(theirs.table[column][kept].tolist(), abs=2e-3)
    with pytest.raises(ip.InputError, match="belongs to another model"):
        ip.cache(ip.with_features(model, arbitrary(site, 5)), orbits)
    with pytest.raises(ip.InputError, match="has features at"):
        ip.with_features(featured, basis)


def test_a_tuning_curve_shows_what_a_unit_is_a_function_of():
    model, orbits = _build(WORLD, context=10, d_model=8), ip.world(steps=10, random_phase=True).sample(200)
    orbits = orbits.with_quantities(chance=torch.randn(200, generator=torch.Generator().manual_seed(0)))
    found = {
        against: ip.tuning(model, orbits, site="hook_input", unit=1, against=against, bins=12)
        for against in (None, "y", "chance")
    }
    assert found[None].explained > 0.95 and found["y"].explained > 0.9 and found["chance"].explained < 0.05
    assert found[None].table.activation.corr(found[None].table.up) > 0.99
    assert found["y"].table.tokens.tolist() == [150] * 12
    assert found[None].plot(axes()).get_ylabel() == "y" and found["chance"].plot(axes()).get_xlabel() == "chance"
    for message, options in {"units 0 to 1": {"unit": 2}, "one quantity or two": {"against": "kepler"}}.items():
        with pytest.raises(ip.InputError, match=message):
            ip.tuning(model, orbits, **{"site": "hook_input", "unit": 0, **options})
