"""Modules and weights that are not ours."""

import os

import pytest
import safetensors.torch
import torch
from foreign import Of
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import interp_physics as ip

WORLD = ip.world(steps=24)


class Theirs(nn.Module):
    """A time-first GRU, then a layer that works in place."""

    def __init__(self, leak=False):
        super().__init__()
        self.gru, self.mix, self.out = nn.GRU(2, 8, bidirectional=leak), nn.LazyLinear(8), nn.Linear(8, 2)
        self(torch.zeros(1, 1, 2))

    def forward(self, x):
        return self.out(self.mix(self.gru(x.transpose(0, 1))[0].transpose(0, 1)).relu_())


def test_a_wrapped_module_predicts_as_before_and_is_left_as_it_was(x):
    module = Theirs()
    model = ip.wrap(module, WORLD, ["gru", "mix"])
    prediction, cache = model.run_with_cache(x)
    assert_close(prediction, module(x))
    assert_close(cache["gru"], module.gru(x.transpose(0, 1))[0].transpose(0, 1))
    assert cache["mix"].min() < 0 and not any(part._forward_hooks for part in module.modules())
    zeroed = model.run_with_hooks(x, fwd_hooks=[("mix", lambda seen, hook: 0 * seen)])
    assert_close(zeroed, module.out.bias.expand_as(zeroed))
    fresh = model.untrained()
    assert not any(torch.equal(a, b) for a, b in zip(fresh.parameters(), module.parameters(), strict=True))
    assert_close(fresh.run_with_cache(x)[1]["gru"], model.untrained().run_with_cache(x)[1]["gru"])


def test_wrapping_our_own_model_gives_our_own_results():
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = ip.load("baseline")

        def forward(self, x):
            return self.inner(x)

    ours, orbits = ip.load("baseline"), ip.world().sample(64)
    wrapped = ip.wrap(Plain(), ours.world, ["inner.blocks.0.mlp"])
    for name, column, options in [
        ("probe", "r2", {"controls": False}),
        ("patch", "effect", {"positions": [61, 63]}),
        ("ablate", "loss_added", {}),
    ]:
        found, expected = (
            getattr(ip, name)(model, orbits, sites=site, **options).table[column]
            for model, site in [(wrapped, "inner.blocks.0.mlp"), (ours, "blocks.0.hook_mlp_out")]
        )
        assert_close(found.tolist(), expected.tolist(), atol=1e-3, rtol=1e-2)
    assert_close(
        ip.behaviour(wrapped, orbits).table.value.tolist(),
        ip.behaviour(ours, orbits).table.value.tolist(),
        equal_nan=True,
    )


class TimeFirst(nn.Sequential):
    def forward(self, x):
        return self[1](self[0](x)[0])


@pytest.mark.parametrize(
    ("module", "sites", "message"),
    [
        (Theirs(), ["gur"], "Unknown submodule 'gur'. Choose from: gru"),
        (Theirs(leak=True), ["gru"], "depend on later steps"),
        (TimeFirst(nn.GRU(2, 8), nn.Linear(8, 2)), ["0"], "Is it batch-first"),
        (nn.Sequential(nn.Linear(2, 3)), ["0"], r"must give the next positions .* it gave \(3, 5, 3\)"),
        (nn.Sequential(twice := nn.Linear(2, 2), twice), ["0"], "runs 2 times"),
    ],
)
def test_a_module_that_would_mislead_is_refused(module, sites, message):
    with pytest.raises(ip.InputError, match=message):
        ip.wrap(module, WORLD, sites)


def nanogpt_weights(world, bias):
    shapes = {"wpe": (30, 12), "ln_f": (12,)}
    parts = {"ln_1": (12,), "attn.c_attn": (36, 12), "attn.c_proj": (12, 12), "ln_2": (12,)}
    parts |= {"mlp.c_fc": (48, 12), "mlp.c_proj": (12, 48)}
    shapes |= {f"h.{layer}.{name}": shape for layer in range(2) for name, shape in parts.items()}
    shapes = {f"transformer.{name}": shape for name, shape in shapes.items()}
    shapes |= {"input_embedding": (12, world.d_observation), "output_head": (len(world.position_columns), 12)}
    rng = torch.Generator().manual_seed(0)
    weights = {f"{name}.weight": 0.3 * torch.randn(shape, generator=rng) for name, shape in shapes.items()}
    biased = [name for name in shapes if bias and "wpe" not in name]
    return weights | {f"{name}.bias": torch.randn(shapes[name][0], generator=rng) for name in biased}


def nanogpt_forward(w, x, activation):
    def linear(name, h):
        return F.linear(h, w[f"{name}.weight"], w.get(f"{name}.bias"))

    def norm(name, h):
        return F.layer_norm(h, (12,), w[f"{name}.weight"], w.get(f"{name}.bias"))

    h = linear("input_embedding", x) + w["transformer.wpe.weight"][: x.shape[1]]
    for block in ("transformer.h.0", "transformer.h.1"):
        qkv = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", h)).unflatten(-1, (3, 3, 4)).permute(2, 0, 3, 1, 4)
        h = h + linear(
            f"{block}.attn.c_proj", F.scaled_dot_product_attention(*qkv, is_causal=True).transpose(1, 2).flatten(2)
        )
        h = h + linear(f"{block}.mlp.c_proj", activation(linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", h))))
    return linear("output_head", norm("transformer.ln_f", h))


@pytest.mark.parametrize(
    ("world", "bias", "activation", "suffix"),
    [(WORLD, True, "gelu", ".pt"), (ip.world("balls"), False, "silu", ".safetensors")],
)
def test_an_imported_nanogpt_computes_what_its_weights_say(world, bias, activation, suffix, tmp_path):
    weights, file, x = nanogpt_weights(world, bias), tmp_path / f"theirs{suffix}", world.sample(3).observations[:, :20]
    if suffix == ".pt":
        torch.save({"model": {f"_orig_mod.{key}": value for key, value in weights.items()}, "iter_num": 5}, file)
    else:
        safetensors.torch.save_file(weights, file)
    ip.save(ip.from_nanogpt(file, world, n_heads=3, activation=activation), tmp_path / "ours")
    assert_close(
        ip.load(tmp_path / "ours")(x), nanogpt_forward(weights, x, getattr(F, activation)), atol=1e-4, rtol=1e-4
    )


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w | {"x": Bomb()}, "as weights only"),
        (lambda w: w | {"extra.weight": torch.ones(3)}, "no place for extra.weight"),
        (lambda w: w | {"input_embedding.weight": torch.ones(12, 5)}, r"one input map of shape \(12, 2\)"),
        (lambda w: {"fc.weight": torch.ones(2, 2)}, "lack wpe.weight"),
    ],
)
def test_weights_that_are_no_nanogpt_are_refused(change, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(change(nanogpt_weights(WORLD, True)), "theirs.pt")
    with pytest.raises(ip.InputError, match=message):
        ip.from_nanogpt("theirs.pt", WORLD, n_heads=3, activation="gelu")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("prefix", ["model.", "net._orig_mod.gpt.", "module."])
def test_model_args_decide_and_any_prefix_is_read(prefix):
    weights, x = nanogpt_weights(WORLD, True), WORLD.sample(3).observations[:, :20]
    saved = {"model": {prefix + key: value for key, value in weights.items()}, "model_args": {"n_head": 3}}
    with pytest.warns(UserWarning, match="`n_heads` is 3, as the checkpoint's `model_args` say, and not 2"):
        corrected = ip.from_nanogpt(saved, WORLD, n_heads=2, activation="gelu")
    for model in (corrected, ip.from_nanogpt(saved, WORLD, activation="gelu")):
        assert_close(model(x), nanogpt_forward(weights, x, F.gelu), atol=1e-4, rtol=1e-4)
    with pytest.raises(ip.InputError, match="do not tell `n_heads`"):
        ip.from_nanogpt(saved["model"], WORLD, activation="gelu")


def test_the_control_of_an_imported_nanogpt_is_unscaled_as_it_is(tmp_path):
    world = ip.from_arrays({"x": 300 + 5 * torch.rand(8, 12).numpy()}, dt=1).world
    ip.save(ip.from_nanogpt(nanogpt_weights(world, True), world, n_heads=3, activation="gelu"), tmp_path / "ours")
    assert ip.load(tmp_path / "ours").untrained()(torch.full((1, 4, 1), 300.0)).abs().max() < 10


class Swing(ip.System):
    coordinates = ("theta",)
    angles = ("theta",)
    steps: int = 12

    def start(self, draw):
        return {"theta": draw(-1, 1), "velocity_theta": 0}

    def acceleration(self, q):
        return [-q["theta"].sin()]


def test_a_nanogpt_and_its_control_read_an_angle_without_its_sine_and_cosine():
    world = Swing()
    weights = nanogpt_weights(world, True)
    model = ip.from_nanogpt(weights, world, n_heads=3, activation="gelu", trained_at="last")
    x = torch.linspace(-3, 3, 8).view(2, 4, 1)
    assert_close(model(x), nanogpt_forward(weights, x, F.gelu), atol=1e-4, rtol=1e-4)
    assert model.untrained().W_E.any(1).tolist() == [True, False, False]


def test_a_real_orbit_is_scored_only_where_the_model_was_trained():
    model = ip.wrap(nn.Identity(), WORLD, [], context=5, trained_at="last")
    result = ip.predict(model)
    moves = result.trajectories.positions[0].diff(dim=0).norm(dim=-1)
    assert result.next_step_error == pytest.approx(float(moves[4:].mean()), rel=1e-5)


def test_a_path_that_runs_away_leaves_the_true_one_in_sight():
    ax = ip.predict(ip.wrap(Of(lambda _, x: 2 * x), WORLD, [])).plot()
    assert max(map(abs, ax.dataLim.extents)) < 6
    assert ax.get_legend_handles_labels()[1] == ["true", "next step", "rollout (runs off the plot)"]


@pytest.mark.parametrize("edges", [(4.0, -4.0), (torch.zeros(3), torch.ones(3))])
def test_bins_with_impossible_edges_are_refused(edges):
    with pytest.raises(ip.InputError, match="a low edge below a high edge"):
        ip.wrap(nn.Linear(2, 16), WORLD, bins=ip.Bins(*edges, 8))


def test_a_model_is_saved_where_a_path_from_home_is_loaded(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    model = build()
    ip.save(model, "~/mine")
    assert_close(ip.load("~/mine").state_dict(), model.state_dict())


def test_a_rollout_returns_none_of_the_later_observations_that_it_is_given(build, x):
    model = build()
    assert_close(model.rollout(x[:, :4], 3, later=x[:, 4:]), model.rollout(x[:, :4], 3))
    with pytest.raises(ip.InputError, match=r"each generated step, \(5, 3, 2\), got \(5, 2, 2\)"):
        model.rollout(x[:, :4], 3, later=x[:, 4:6])


def as_nanogpt(model):
    ours = model.state_dict()
    names = {"ln_f": "ln_final", "read_in": "embed", "read_out": "unembed"}
    weights = {"wpe.weight": ours["W_pos"].clone()}
    for layer in range(2):
        parts = {"ln_1": "ln1", "ln_2": "ln2", "attn.c_proj": "attn.out", "mlp.c_fc": "mlp.up", "mlp.c_proj": "mlp.out"}
        names |= {f"h.{layer}.{theirs}": f"blocks.{layer}.{own}" for theirs, own in parts.items()}
        for kind in ("weight", "bias"):
            joined = [ours[f"blocks.{layer}.attn.{part}.{kind}"] for part in ("query", "key", "value")]
            weights[f"h.{layer}.attn.c_attn.{kind}"] = torch.cat(joined)
    for theirs, own in names.items():
        for kind in ("weight", "bias"):
            weights[f"{theirs}.{kind}"] = ours[f"{own}.{kind[0] if 'ln' in own else kind}"]
    return weights


def test_positions_that_were_never_trained_are_named_or_left_out(tmp_path, recwarn):
    baseline, options = ip.load("baseline"), {"n_heads": 1, "activation": "silu"}
    weights, orbits = as_nanogpt(baseline), baseline.world.sample(16)
    ip.from_nanogpt(weights, baseline.world, **options)
    assert not recwarn
    weights["wpe.weight"][:3] = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
    with pytest.warns(UserWarning, match=r'At steps 0 to \d.*trained_at="last"'):
        everywhere = ip.from_nanogpt(weights, baseline.world, **options)
    assert "At steps 0 to" in ip.evaluate(everywhere, orbits).notes[0]
    ip.save(ip.from_nanogpt(weights, baseline.world, trained_at="last", **options), tmp_path / "ours")
    expected = ip.evaluate(everywhere, orbits, positions="last").noisy_mse
    for model in (
        ip.load(tmp_path / "ours"),
        ip.wrap(nn.Sequential(everywhere), baseline.world, [], trained_at="last"),
    ):
        assert ip.evaluate(model, orbits).noisy_mse == pytest.approx(expected, rel=1e-3)
