"""What holds for every kind of model. A new kind needs only its line in `KINDS`."""

import ast
import dataclasses
from functools import cache
from pathlib import Path

import adapters
import foreign
import pytest
import tiny_pretrained
import torch
from sklearn.linear_model import Ridge
from test_analyses import FORCE_IS_USED
from torch import nn
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.analysis.behaviour.accuracy import next_steps
from interp_physics.analysis.core.controls import NO_CONTROL
from interp_physics.models.native.build import build_model

WORLD = ip.world(steps=20)


def native(**options):
    return build_model(ip.ModelConfig(context=20, d_model=8, embed_std=0.3, **options), WORLD, seed=7)


def wrapped():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return ip.wrap(nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2)), WORLD, ["0", "1"])


def around(backbone):
    return ip.wrap(foreign.seeded(foreign.AroundBackbone, foreign.backbone(backbone)), WORLD)


def last_step_only():
    def make():
        layers = {"gru": nn.GRU(2, 4, batch_first=True, bidirectional=True), "head": nn.Linear(8, 2)}
        return foreign.Of(lambda m, x: m.head(m.gru(x)[0].mean(1)), **layers)

    return ip.wrap(foreign.seeded(make), WORLD)


KINDS = {
    # How to build one that was never trained, and a site that all of its input passes through.
    "transformer": (lambda: native(n_heads=2), "blocks.0.hook_resid_post"),
    "tokenised": (lambda: native(bins=32), "hook_embed"),
    "lstm": (lambda: native(architecture="lstm"), "hook_embed"),
    "wrapped": (wrapped, "1"),
    "wrapped, last step only": (last_step_only, "gru"),
    "gpt2": (lambda: around("gpt2"), "blocks.0.hook_resid_mid"),
    "llama": (lambda: around("llama"), "blocks.1.hook_resid_pre"),
    "mamba": (lambda: around("mamba"), "blocks.0.hook_resid_post"),
    "digits": (lambda: adapters.built(adapters.Digits, WORLD), "embed"),
    "patches": (lambda: adapters.built(adapters.Patches, WORLD), "encoder"),
    # A window's mean and spread go round a Chronos network.
    "chronos-bolt": (lambda: tiny_pretrained.load("bolt", WORLD), "hook_input"),
    "language model": (lambda: tiny_pretrained.load("gpt2", WORLD, window=19, digits=2, reach=5), "hook_embed"),
    "no control": (lambda: adapters.built(adapters.Frozen, WORLD), "hidden"),
    "bins": (lambda: adapters.built(adapters.Bins, WORLD), "hidden"),
}
ANALYSES = {
    # Its options, and the capabilities without which it must refuse.
    "evaluate": ({}, []),
    "error_by_step": ({}, []),
    "error_map": ({"grid": {"noise": [0.2]}}, []),
    "behaviour": ({"positions": 6}, []),
    "probe": ({"targets": "x"}, []),
    "delta_n": ({}, []),
    "probe_nonlinear": ({"targets": "x", "regressor": Ridge()}, []),
    "similarity": ({}, ["re-initialisable"]),
    "patch": ({"positions": [12, 15]}, []),
    "patch_paths": ({}, ["residual graph"]),
    "attribution_patch": ({"exact": False}, ["differentiable"]),
    "attribute": ({}, ["linear read-out"]),
    "attribute_edges": ({"points": 2, "exact": 1, "read_at": 13}, ["residual graph", "differentiable"]),
    "attention_stats": ({"positions": [9, 18]}, ["attention"]),
    "ablate": ({}, []),
    "erase": ({"concepts": "force"}, []),
    "steer": ({"concepts": "force"}, []),
    "locate": ({"concepts": ["force", "energy"], "pairs": 30, "uses": FORCE_IS_USED}, []),
    "align": ({"hypotheses": "force"}, ["differentiable"]),
    "spatial_map": ({}, ["bin embeddings"]),
    "gate_usage": ({}, ["GNN branch"]),
    "bottleneck_content": ({}, ["GNN branch"]),
}


@cache
def model_of(kind):
    return KINDS[kind][0]()


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def model(kind):
    return model_of(kind)


@pytest.fixture(scope="module")
def orbits():
    return WORLD.sample(64)


def test_a_self_patch_moves_nothing(model, orbits):
    few = orbits[:4]
    for together in (False, True):
        assert ip.patch(model, few, donors=few, together=together).table.moved.max() < 1e-6


def test_a_full_patch_gives_the_donor(model, kind, orbits):
    sites = sorted({"hook_input", KINDS[kind][1]})
    table = ip.patch(model, orbits[:8], donors=orbits[8:16], sites=sites, together=True).table
    assert table[table.direction != "control"].effect.tolist() == pytest.approx([1, 1] * len(sites), abs=1e-4)


def test_nothing_depends_on_later_steps(model, orbits):
    own = orbits[:4]
    changed = WORLD.trajectories(torch.cat([own.state[:, :8], orbits.state[4:8, 8:]], 1))
    before, after = (ip.cache(model, side, positions=[6, 7, 15]) for side in (own, changed))
    for site in before.store:
        assert_close(before[site][:, :2], after[site][:, :2])
    assert any(not torch.allclose(before[site][:, 2], after[site][:, 2]) for site in before.store)
    with torch.no_grad():
        assert_close(next_steps(model, own, [6, 7, 15])[:, :2], next_steps(model, changed, [6, 7, 15])[:, :2])


def test_a_model_that_was_never_trained_does_not_beat_its_control(model):
    """Two initialisations differ by chance, so the model is held against the range of several."""
    if "re-initialisable" not in model.capabilities:
        with pytest.raises(ip.Unsupported, match="untrained copy"):
            model.untrained()
        return
    orbits = WORLD.sample(400)

    def score(which):
        table = ip.probe(which, orbits, targets=["x", "y", "radius"], controls=False).table
        return table[table.best].r2.mean()

    assert score(model) < max(score(model.untrained(seed)) for seed in range(1, 5)) + 0.05


@pytest.mark.parametrize("name", ANALYSES)
def test_every_analysis_runs_or_is_unsupported(name, model, orbits, monkeypatch):
    monkeypatch.setattr("interp_physics.analysis.intervene.swaps._STEPS", 2)
    options, needs = ANALYSES[name]
    if not model.capabilities.issuperset(needs):
        with pytest.raises(ip.Unsupported):
            getattr(ip, name)(model, orbits, **options)
        return
    result = getattr(ip, name)(model, orbits, **options)
    assert result.table.low.notna().any() and not model.hooked
    if "condition" in result.table:
        has_control = "untrained" in set(result.table.condition)
        assert has_control == ("re-initialisable" in model.capabilities) != (NO_CONTROL in result.notes)


def test_any_site_has_features_and_units(model, kind, orbits):
    site, few = KINDS[kind][1], orbits[:8]
    width = ip.cache(model, few, sites=site)[site][0].numel()
    basis = ip.Dictionary.of_axes(site, torch.zeros(width), torch.eye(width).flip(0))
    featured, options = ip.with_features(model, basis), {"donors": orbits[8:16], "sites": basis.features}
    patched = ip.patch(featured, few, together=True, directions="into original", **options)
    assert patched.table.effect.item() == pytest.approx(1, abs=1e-3)
    if "differentiable" in model.capabilities:
        assert len(ip.attribute_units(featured, few, points=2, exact=1, **options).table) == width


def test_calls_hooks_caches_and_rollouts_agree(model, kind, orbits):
    x, site = orbits.observations[:3, :12], KINDS[kind][1]
    prediction, seen = model.run_with_cache(x)
    assert_close(prediction, model(x))
    assert set(seen) == set(model.site_names(None))
    assert_close(model.run_with_hooks(x.flip(0), fwd_hooks=[(site, lambda _, hook: seen[site])]), prediction)
    generated = model.rollout(x, steps=2)
    assert_close(generated[:, 0], prediction[:, -1])
    assert_close(generated[:, 1], model(torch.cat([x, generated[:, :1]], 1))[:, -1])


def test_a_cache_on_disk_needs_no_storable_model(model, orbits, tmp_path):
    expected = ip.probe(model, orbits, targets="x").where(condition="trained").r2.tolist()
    ip.cache(model, orbits, path=tmp_path / "cache")
    for given in (model, None):
        found = ip.probe(ip.open_cache(tmp_path / "cache", model=given), orbits, targets="x")
        assert found.where(condition="trained").r2.tolist() == pytest.approx(expected, abs=1e-4)
    assert (NO_CONTROL in found.notes) == ("storable" not in model.capabilities)
    with pytest.raises(ip.InputError, match="other weights"):
        ip.open_cache(tmp_path / "cache", model=native(n_layers=1))


def test_a_model_trains_by_its_own_loss_or_says_that_it_cannot(kind):
    model, recipe = KINDS[kind][0](), ip.recipe("fast", steps=50, batch=4, trajectories=16, warmup=5)
    if "trainable" not in model.capabilities:
        with pytest.raises(ip.Unsupported, match="can be trained here"):
            ip.train(model, recipe=recipe)
        return
    first, last = ip.train(model, recipe=recipe).log.loss
    assert last < first


def test_patching_takes_a_whole_span_and_a_probe_its_last_token(orbits):
    model = model_of("digits")
    x, donor = orbits.observations[:8, :-1], orbits.observations[8:16, :-1]
    own, seen = model.run_with_cache(x)
    theirs, donated = model.run_with_cache(donor)
    assert_close(ip.cache(model, orbits[:8], sites="first", positions=2)["first"][:, 0], seen["first"][:, 12])

    def by_hand(activation, hook):
        activation[:, -4:] = donated["embed"][:, -4:]

    moved, gap = model.run_with_hooks(x, fwd_hooks=[("embed", by_hand)]) - own, theirs - own
    ours = ip.patch(model, orbits[:8], donors=orbits[8:16], sites="embed", positions="last")
    assert ours.row(direction="into original").effect == pytest.approx(float((moved * gap).sum() / (gap * gap).sum()))


def test_steps_that_share_a_token_share_its_effect(orbits):
    model, options = model_of("patches"), {"donors": orbits[8:16], "directions": "into original"}
    table = ip.patch(model, orbits[:8], sites=["embed", "decoder"], **options).table.set_index(["site", "position"])
    assert table.effect["embed"].nunique() == 4 and table.effect["embed"][14:].nunique() == 1
    assert table.effect["decoder"].tolist() == pytest.approx([0] * 18 + [1], abs=1e-5)


def test_gradient_methods_refuse_a_site_that_no_gradient_reaches(orbits):
    result = ip.attribution_patch(model_of("bins"), orbits[:8], exact=False)
    assert set(result.table.site) == {"hidden"} and "hook_input" in result.notes[0]
    with pytest.raises(ip.Unsupported, match="hook_input"):
        ip.attribution_patch(model_of("bins"), orbits[:8], sites="hook_input")


def test_a_site_that_is_declared_wrongly_is_named(orbits):
    model = adapters.built(adapters.Digits, WORLD)
    inputs = model.encode(orbits[:2, :5])
    with pytest.raises(ip.InputError, match="'embed' has 21 tokens, and its spans count 20"):
        model.run(dataclasses.replace(inputs, spans={"tokens": ip.Spans.even(5, 4)}), read=["embed"])
    model.forecast = lambda inputs: ip.Forecast(inputs.observations)
    with pytest.raises(ip.InputError, match="declares first, but its pass never got there"):
        model.run(inputs, read=["first"])


def test_more_tokens_a_step_make_smaller_passes():
    assert adapters.built(adapters.Frozen, WORLD).rows_in_a_pass(19) > 3 * model_of("digits").rows_in_a_pass(19)


def test_no_analysis_knows_a_model_or_a_world_by_class_or_a_site_by_name():
    """The import contract keeps out the modules; this keeps out the other ways round it."""
    classes = set()
    for folder in ("models", "worlds"):
        for file in (Path(ip.__file__).parent / folder).glob("*/*.py"):
            classes |= {node.name for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef)}
    assert {"Transformer", "KeplerWorld"} < classes
    faults = []
    for file in (Path(ip.__file__).parent / "analysis").rglob("*.py"):
        tree = ast.parse(file.read_text())
        own = {node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
                names = {getattr(part, "id", getattr(part, "attr", "")) for part in ast.walk(node.args[1])}
                faults += [(file.name, name) for name in names & classes - own]
            if isinstance(node, ast.Constant) and node not in docstrings and "hook_" in str(node.value):
                faults.append((file.name, node.value))
    assert not faults
