"""`hf:NAME`: against the models' own libraries, in other worlds, and on bad input."""

import json
import math
import shutil
import sys
from functools import cache

import pytest
import safetensors.torch
import tiny_pretrained as tiny
import torch
import transformers
from chronos import BaseChronosPipeline, Chronos2Model, Chronos2Pipeline
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.models.codecs.digits import Scale, Spelling
from interp_physics.models.residual import ResidualGraph

BOLT = "amazon/chronos-bolt-tiny"
WORLD = ip.world(steps=20)
TEXT = {
    # How each writes the first step of `test_numbers_become_the_tokeniser_s_own_tokens`.
    "gpt2": " 4 5 0 0 , 5 1 2 5 ;",
    "llama": "4500,5125\n",
    "mamba": "4500,5125\n",
    "neox": " 4 5 0 0 , 5 1 2 5 ;",
}


@cache
def model_of(kind):
    return tiny.load(kind, WORLD)


@pytest.fixture(scope="module")
def x():
    return WORLD.sample(4).observations[:, :6]


def forecast_of(model, x):
    return model.run(model.checked(x).asking([x.shape[1] - 1]))[0]


def test_bolt_gives_its_pipeline_s_quantiles():
    world = ip.world("kepler")
    model, pipeline = ip.load(f"hf:{BOLT}", world=world), BaseChronosPipeline.from_pretrained(BOLT)
    for steps in (1, 17, 99):
        x = world.sample(3).observations[:, :steps]
        quantiles, median = pipeline.predict_quantiles(x.mT.flatten(0, 1), prediction_length=1)
        assert_close(forecast_of(model, x).values.view(6, 1, 9), quantiles, atol=2e-5, rtol=0)
        assert_close(model(x).view(6, 1), median, atol=2e-5, rtol=0)


def test_chronos_2_gives_its_pipeline_s_quantiles_and_couples_only_one_trajectory_s_channels(x):
    model = model_of("chronos-2")
    pipeline = Chronos2Pipeline(Chronos2Model.from_pretrained(tiny.folder("chronos-2")))
    quantiles, _ = pipeline.predict_quantiles(x.mT, prediction_length=1)
    assert_close(forecast_of(model, x).values[:, 0], torch.stack(quantiles)[:, :, 0], atol=1e-4, rtol=1e-4)
    changed = x.clone()
    changed[0, 2, 0] += 1
    moved = (model(changed) - model(x)).abs()[:, 0] > 1e-5
    assert moved[0].all() and not moved[1:].any()


@pytest.mark.parametrize("kind", ["bolt", "chronos-2"])
def test_a_chronos_stream_is_the_sum_of_its_terms_and_with_the_scaling_gives_the_donor(kind, x):
    model = model_of(kind)
    prediction, seen = model.run_with_cache(x)
    assert_close(prediction, model(x))
    for site in model.residual_sites:
        assert_close(sum(seen[term] for term in ResidualGraph(model.sites).terms(site)), seen[site])
    hooks = [(site, lambda _, hook: seen[hook.name]) for site in ("encoder.hook_embed", "hook_scaling")]
    assert_close(model.run_with_hooks(x.flip(0), fwd_hooks=hooks), prediction)
    for site in model.sites_of("pattern", "heads", "reader"):
        if not site.startswith("decoder.blocks.0"):
            assert not torch.allclose(model.run_with_hooks(x, fwd_hooks=[(site, lambda a, hook: 0 * a)]), prediction)


def test_a_real_orbit_is_in_no_training_range_of_a_pretrained_model():
    orbit = ip.predict(model_of("bolt"), semi_major_axis=9).orbit
    assert orbit.in_training_range is None
    assert not any("outside the training range" in note for note in orbit.notes)


def test_a_constant_channel_is_forecast_as_it_is_and_has_finite_gradients(x):
    x = torch.stack([x[..., 0], torch.full_like(x[..., 1], 0.3)], -1).requires_grad_()
    prediction = model_of("bolt")(x)
    assert (prediction[..., 1] == 0.3).all()
    assert torch.autograd.grad(prediction.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("kind", TEXT)
def test_numbers_become_the_tokeniser_s_own_tokens(kind):
    model, tokeniser = model_of(kind), transformers.AutoTokenizer.from_pretrained(tiny.folder(kind))
    x = torch.tensor([[[-0.999, 0.251]] * 3])
    assert model.tokenise(model.checked(x)).tokens[0].tolist() == tokeniser.encode(TEXT[kind] * 3)


@pytest.mark.parametrize("kind", TEXT)
def test_a_language_model_gives_what_transformers_generates_and_its_likelihood(kind, x):
    model, network = model_of(kind), transformers.AutoModelForCausalLM.from_pretrained(tiny.folder(kind))
    digits, template = list(model.spelling.digits), model.spelling.template
    prompt = model.tokenise(model.checked(x)).tokens
    length = prompt.shape[1]

    def allowed(_, tokens):
        token = template[len(tokens) - length]
        return digits if token < 0 else [token]

    options = {"max_new_tokens": len(template), "do_sample": False, "prefix_allowed_tokens_fn": allowed}
    generated = network.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
    tokeniser = transformers.AutoTokenizer.from_pretrained(tiny.folder(kind))
    texts = tokeniser.batch_decode(generated[:, length:-1])
    levels = torch.tensor([[int(number) for number in text.replace(" ", "").split(",")] for text in texts])
    forecast = forecast_of(model, x[:, :6])
    assert_close(forecast.mean[:, 0], -10 + 0.002 * (levels + 0.5))
    assert_close(model.run_with_cache(x)[0], forecast.mean)

    truth = x[:, :1]
    whole = model.tokenise(model.checked(torch.cat([x, truth], 1))).tokens
    places = length + torch.tensor(model.spelling.places)
    logits = network(whole).logits[:, places - 1].detach()
    chances = logits.gather(2, whole[:, places, None])[..., 0] - logits[..., digits].logsumexp(-1)
    assert_close(forecast.log_prob(truth)[:, 0], chances.sum(1) - 2 * math.log(0.002), atol=1e-3, rtol=0)


def recorded(coordinates, unit=1.0):
    phases = torch.rand(50, 1, coordinates, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    waves = (0.3 * torch.arange(16)[:, None] + 6 * phases).sin()
    return ip.from_arrays((unit * (waves - 3)).numpy(), dt=0.1)


def test_a_language_model_s_density_sums_to_one_and_its_draws_follow_it():
    data = recorded(1, unit=1000)
    model = tiny.load("gpt2", data.world, digits=1)
    x = data.observations[:1, :3]
    centres = model.scale.read(torch.arange(10).view(10, 1, 1, 1)).float()
    chances = forecast_of(model, x.expand(10, -1, -1)).log_prob(centres).exp()[:, 0] * model.scale.width[0]
    assert float(chances.sum()) == pytest.approx(1, abs=1e-5)
    draws = forecast_of(model, x.expand(2000, -1, -1)).sample(torch.Generator().manual_seed(0))
    assert_close(model.scale.write(draws).flatten().bincount(minlength=10) / 2000, chances, atol=0.04, rtol=0)
    assert forecast_of(model, x).log_prob(1e9 + centres[:1]) == -math.inf


@pytest.mark.parametrize("kind", ["bolt", "chronos-2", "llama"])
@pytest.mark.parametrize("coordinates", [1, 7])
def test_recordings_in_any_units_give_the_same_predictions(kind, coordinates):
    found = []
    for unit in (1.0, 2.0**-80, 2.0**80):
        data = recorded(coordinates, unit)
        found.append(tiny.load(kind, data.world).rollout(data.observations[:3, :5], 2) / unit)
    assert found[0].shape == (3, 2, coordinates)
    assert_close(found[1], found[0])
    assert_close(found[2], found[0])


@pytest.mark.parametrize(("kind", "reads_radii"), [("bolt", False), ("chronos-2", True), ("llama", True)])
def test_only_positions_are_predicted_and_other_columns_are_read_where_they_can_be(kind, reads_radii):
    world = ip.world("balls", steps=8)
    model, x = tiny.load(kind, world), world.sample(3).observations[:, :4]
    larger = x.clone()
    larger[:, -1] = world.with_positions(2 * x[:, -1], world.positions(x[:, -1]))
    assert model(x).shape == (3, 1, 6)
    assert torch.equal(model(larger), model(x)) != reads_radii
    if kind != "llama":
        still = x[:, :1].expand(-1, 4, -1)
        assert_close(model(still), world.positions(x[:, :1]))


def test_digits_resolve_a_step_and_cover_the_world():
    for world in (WORLD, ip.world(steps=20, dt=0.005), ip.world(steps=20, semi_major_axis=(20, 40))):
        scale, x = Scale.of(world, [0, 1], None, None), world.sample(500, seed=3).observations
        assert max(scale.width) <= min(world.units().step) / 100 and not scale.outside(x).any()
        assert (scale.read(scale.write(x)) - x).abs().max() <= 0.5001 * max(scale.width)


def test_a_value_that_the_digits_cannot_hold_is_refused(x):
    with pytest.raises(ip.Unsupported, match=r"y = 50 cannot be written.*-10 to 10.*reach="):
        model_of("gpt2")(torch.tensor([[[0.0, 50.0]]]))
    assert tiny.load("gpt2", WORLD, reach=100)(torch.tensor([[[0.0, 50.0]]])).isfinite().all()


@pytest.mark.parametrize("kind", ["bolt", "chronos-2", "llama"])
def test_the_control_has_fresh_weights_that_its_seed_sets(kind, x):
    model, state = model_of(kind), torch.get_rng_state()
    first, again, other = (model.untrained(seed)(x) for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other) and not torch.equal(first, model(x))
    assert torch.equal(state, torch.get_rng_state())


def edited(kind, tmp_path, **config):
    folder = shutil.copytree(tiny.folder(kind), tmp_path / kind)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("gpt2", {"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "BertForMaskedLM, which is neither"),
        ("gpt2", {"model_type": "vit", "architectures": ["ViTModel"]}, "ViTModel, which is neither"),
        ("gpt2", {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "own code is never run"),
        ("gpt2", {"quantization_config": {}}, "quantised"),
        ("gpt2", {"n_layer": 3}, r"do not fit.*h\.2\."),
        ("gpt2", {"n_inner": 5}, "do not fit.*mlp"),
        ("gpt2", {"transformers_weights": "adapter_model.bin"}, "Pickles"),
        ("llama", {"max_position_embeddings": 35}, "too short: it holds 2 of"),
        ("bolt", {"architectures": ["T5ForConditionalGeneration"]}, r"\(chronos-t5\)"),
    ],
)
def test_models_that_do_not_suit_are_refused_by_name(kind, config, message, tmp_path):
    with pytest.raises(ip.InputError, match=message):
        ip.load(f"hf:{edited(kind, tmp_path, **config)}", world=WORLD)


def test_only_whole_safetensors_are_read(tmp_path, x):
    folder = edited("llama", tmp_path)
    weights = folder / "model.safetensors"
    torch.save(safetensors.torch.load(weights.read_bytes()), folder / "pytorch_model.bin")
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(ip.InputError, match="cut off"):
        ip.load(f"hf:{folder}", world=WORLD)
    weights.unlink()
    for _ in ("alone", "named as a shard"):
        with pytest.raises(ip.InputError, match=r"Pickles .* are never loaded"):
            ip.load(f"hf:{folder}", world=WORLD)
        (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "pytorch_model.bin"}}')
    model_of("llama").network.save_pretrained(folder, max_shard_size="10KB")
    assert not weights.exists() and torch.equal(ip.load(f"hf:{folder}", world=WORLD)(x), model_of("llama")(x))


def test_a_tokeniser_that_is_missing_or_merges_across_spaces_is_refused(tmp_path):
    with pytest.raises(ip.Unsupported, match="each digit a token"):
        Spelling.of(tiny.tokeniser("merges across spaces"), 2, 3)
    folder = edited("gpt2", tmp_path)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(ip.InputError, match="tokeniser"):
        ip.load(f"hf:{folder}", world=WORLD)


def test_a_missing_model_world_or_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    refusals = {
        "hf:nobody/nothing": "'nobody/nothing' is not a folder here, and could not be fetched",
        f"hf:{tmp_path}/no/folder": "is not a folder here",
        f"hf:{tmp_path}": "no readable config.json",
        "hf:": "After 'hf:' comes",
    }
    for name, message in refusals.items():
        with pytest.raises(ip.InputError, match=message):
            ip.load(name, world=WORLD)
    with pytest.raises(ip.InputError, match="--world kepler"):
        ip.load(f"hf:{BOLT}")
    monkeypatch.setitem(sys.modules, "chronos", None)
    monkeypatch.delitem(sys.modules, "interp_physics.models.adapters.chronos", raising=False)
    with pytest.raises(ip.InputError, match="`pip install chronos-forecasting`"):
        tiny.load("bolt", WORLD)


def test_options_are_checked():
    for kind, options, message in [
        ("gpt2", {"window": 51}, "from 1 to 50 steps"),
        ("gpt2", {"digits": 0}, "from 1 to 7"),
        ("gpt2", {"reach": -1}, "above 0"),
        ("bolt", {"window": 65}, "from 1 to 64 steps"),
        ("bolt", {"digits": 3}, "for language models"),
    ]:
        with pytest.raises(ip.InputError, match=message):
            tiny.load(kind, WORLD, **options)
    with pytest.raises(ip.InputError, match="for pretrained models"):
        ip.load("baseline", window=3)
