"""`wrap` on modules as other people write them. The reference is always the module itself, with plain hooks."""

import copy
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from foreign import Of, mlp, zeroed
from torch import distributions, nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, rnn
from torch.testing import assert_close

import interp_physics as ip

WORLD = ip.world(steps=24)
ORBITS = WORLD.sample(24)
X = ORBITS.observations[:5, :23]
BRIEF = ip.recipe("fast", steps=25, batch=4, trajectories=16, warmup=5)
Output = namedtuple("Output", "hidden prediction")

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*")


@pytest.fixture(autouse=True)
def seeded_weights():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@dataclass(frozen=True)
class Record:
    states: torch.Tensor
    loss: None = None


def convolution(channels, **options):
    def forward(m, x):
        return m.head(m.conv(x.mT)[..., : x.shape[1]].mT.tanh())

    return Of(forward, conv=nn.Conv1d(2, channels, 3, **{"padding": 2} | options), head=nn.Linear(channels, 2))


def left_padded(channels):
    def forward(m, x):
        return m.head(m.conv(F.pad(x.mT, (2, 0))).mT)

    return Of(forward, conv=nn.Conv1d(2, channels, 3), head=nn.Linear(channels, 2))


def packed():
    def forward(m, x):
        sequence = rnn.pack_padded_sequence(x, [x.shape[1]] * len(x), batch_first=True, enforce_sorted=False)
        return m.head(rnn.pad_packed_sequence(m.lstm(sequence)[0], batch_first=True)[0])

    return Of(forward, lstm=nn.LSTM(2, 16), head=nn.Linear(16, 2))


def with_table(rows, sliced):
    def forward(m, x):
        return m.head(m.act(m.embed(x) + (m.table[: x.shape[1]] if sliced else m.table)))

    table = nn.Parameter(torch.randn(rows, 16))
    return Of(forward, embed=nn.Linear(2, 16), table=table, act=nn.Tanh(), head=nn.Linear(16, 2))


def encoder():
    def forward(m, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return m.head(m.body(m.embed(x).transpose(0, 1), mask=mask).transpose(0, 1))

    body = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 16), 2, enable_nested_tensor=False)
    return Of(forward, embed=nn.Linear(2, 16), body=body, head=nn.Linear(16, 2))


def by_fft():
    def forward(m, x):
        size = 2 * x.shape[1]
        spectrum = torch.fft.rfft(m.embed(x), size, 1) * torch.fft.rfft(m.kernel[: x.shape[1]], size, 0)
        return m.head(m.act(torch.fft.irfft(spectrum, size, 1)[:, : x.shape[1]]))

    kernel = nn.Parameter(torch.randn(23, 16) / 5)
    return Of(forward, embed=nn.Linear(2, 16), kernel=kernel, act=nn.Tanh(), head=nn.Linear(16, 2))


def around(forward, body=None):
    return Of(forward, body=body or nn.Sequential(nn.Linear(2, 16), nn.Tanh()), head=nn.Linear(16, 2))


AWKWARD = {
    # How to build it, a site, and that site's activation as [batch, step, ...] from a plain hook's output.
    "old weight norm": (lambda: mlp(nn.utils.weight_norm(nn.Linear(16, 16))), "1", None),
    "weight norm": (lambda: mlp(parametrizations.weight_norm(nn.Linear(16, 16))), "1", None),
    "spectral norm": (lambda: mlp(parametrizations.spectral_norm(nn.Linear(16, 16))), "1", None),
    "unused layer": (lambda: Of(lambda m, x: m.body(x), body=mlp(), spare=nn.Linear(16, 16)), "body.0", None),
    "named tuple": (lambda: around(lambda m, x: Output(h := m.body(x), m.head(h))), "body", None),
    "mapping": (lambda: around(lambda m, x: {"log_var": x, "mean": m.head(m.body(x))}), "body", None),
    "dataclass inside": (
        lambda: around(lambda m, x: m.head(m.body(x=x).states), Keyword()),
        "body",
        lambda out: out.states,
    ),
    "packed": (packed, "lstm", lambda out: rnn.pad_packed_sequence(out[0], batch_first=True)[0]),
    "fixed table": (lambda: with_table(23, False), "act", None),
    "5 channels": (lambda: left_padded(5), "conv", lambda out: out.mT),
    "as many channels as steps": (lambda: left_padded(23), "conv", lambda out: out.mT),
    "cropped later": (lambda: convolution(3), "conv", lambda out: out.mT[:, :23]),
    "time first": (encoder, "body.layers.0", lambda out: out.transpose(0, 1)),
    "steps in the batch": (
        lambda: around(
            lambda m, x: m.head(m.body(x.transpose(0, 1).flatten(0, 1))).view(-1, len(x), 2).transpose(0, 1)
        ),
        "body",
        lambda out: out.view(23, 5, 16).transpose(0, 1),
    ),
    "data parallel": (lambda: nn.DataParallel(mlp()), "module.1", None),
    "fft": (by_fft, "act", None),
}


class Keyword(nn.Linear):
    def __init__(self):
        super().__init__(2, 16)

    def forward(self, *, x):
        return Record(super().forward(x))


def prediction_in(returned):
    return returned["mean"] if isinstance(returned, dict) else getattr(returned, "prediction", returned)


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_module_is_read_rightly_patched_and_trained(name):
    make, site, by_step = AWKWARD[name]
    module, outputs = make(), []
    model = ip.wrap(module, WORLD, site)
    with module.get_submodule(site).register_forward_hook(lambda _, __, out: outputs.append(out)):
        expected = prediction_in(module(X))
    prediction, seen = model.run_with_cache(X)
    assert_close(prediction, expected)
    assert_close(seen[site], (by_step or torch.clone)(outputs[0]))
    assert_close(model.run_with_cache(X[:, :7])[1][site], seen[site][:, :7])
    assert_close(model.run_with_hooks(X.flip(0), fwd_hooks=[(site, lambda _, hook: seen[site])]), expected)
    assert ip.attribution_patch(model, ORBITS[:4], sites=site, exact=False).table.effect.abs().max() > 0
    before = ip.evaluate(model, ORBITS).noisy_mse
    ip.train(model, recipe=BRIEF)
    assert ip.evaluate(model, ORBITS).noisy_mse < before


def test_a_module_in_double_precision_trains():
    assert ip.train(ip.wrap(mlp().double(), WORLD), recipe=BRIEF).model(X).dtype == torch.float64


def test_a_module_that_splits_large_batches_is_stopped_at_its_site():
    model = ip.wrap(Of(lambda m, x: torch.cat([m.body(part) for part in x.split(60)]), body=mlp()), WORLD)
    with pytest.raises(ip.InputError, match="splits a batch of 70"):
        model.run_with_cache(WORLD.sample(70).observations[:, :9])


def test_a_position_table_sets_the_window_or_the_padding():
    assert ip.wrap(with_table(10, True), WORLD).window == 10
    longer = with_table(40, False)
    assert_close(ip.wrap(longer, WORLD)(X), longer(F.pad(X, (0, 0, 0, 17)))[:, :23])
    with pytest.raises(ip.InputError, match=r"fails on observations of shape \(3, 12, 2\)"):
        ip.wrap(with_table(10, True), WORLD, context=12)


def test_globs_inputs_and_the_usual_sites():
    module = encoder()
    assert ip.wrap(module, WORLD).probe_sites == ["embed", "body.layers.0", "body.layers.1"]
    assert ip.wrap(mlp(nn.Dropout()), WORLD).probe_sites == ["0", "2"]
    # Attention never calls its `out_proj`.
    model = ip.wrap(module, WORLD, ["head.hook_in", "*.self_attn*", "body.layers.?.linear2.hook_in"])
    by_layer = [f"body.layers.{n}.{part}" for n in "01" for part in ("self_attn", "linear2.hook_in")]
    assert model.probe_sites == [*by_layer, "head.hook_in"]
    prediction, seen = model.run_with_cache(X)
    assert_close(module.head(seen["head.hook_in"]), prediction)
    zero = model.run_with_hooks(X, fwd_hooks=[("head.hook_in", lambda seen, hook: 0 * seen)])
    assert_close(zero, module.head.bias.expand_as(zero))
    assert_close(ip.wrap(left_padded(4), WORLD, "conv.hook_in").run_with_cache(X)[1]["conv.hook_in"], X)
    keyword = ip.wrap(AWKWARD["dataclass inside"][0](), WORLD, "body.hook_in")
    assert_close(keyword.run_with_cache(X)[1]["body.hook_in"], X)
    with pytest.raises(ip.InputError, match=r"Unknown submodule 'blocks\.\*'"):
        ip.wrap(module, WORLD, "blocks.*")
    with pytest.raises(ip.InputError, match="runs 0 times"):
        ip.wrap(module, WORLD, "*.out_proj")


def peeking(step, at):
    def forward(m, x):
        extra = torch.zeros_like(x)
        extra[:, step : step + 1] = 0.01 * x[:, at : at + 1] if x.shape[1] > at else 0
        return m.body(x + extra)

    return Of(forward, body=mlp())


def both_ways(head):
    return Of(
        lambda m, x: x + m.head(m.lstm(x)[0]), lstm=nn.LSTM(2, 8, batch_first=True, bidirectional=True), head=head
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: convolution(4, dilation=5, padding=5),
        lambda: convolution(4, dilation=22, padding=22),
        lambda: both_ways(zeroed(nn.Linear(16, 2))),
        lambda: peeking(13, 14),
        lambda: peeking(0, 22),
        lambda: Of(lambda m, x: m.body(x - x.mean(1, keepdim=True)), body=mlp()),
        lambda: Of(
            lambda m, x: 300 + x * x.new_tensor([1e4, 1]) + m.body(x).flip(1) * x.new_tensor([0, 0.1]), body=mlp()
        ),
    ],
)
def test_looking_ahead_is_refused(make):
    with pytest.raises(ip.InputError, match="depend on later steps"):
        ip.wrap(make(), WORLD, [])


def test_a_site_that_looks_ahead_is_refused_by_name_and_left_out_of_a_glob():
    module = both_ways(zeroed(nn.Linear(16, 2))).requires_grad_(False)
    assert ip.wrap(module, WORLD, "*").probe_sites == ["head"]
    with pytest.raises(ip.InputError, match="'lstm' depend on later steps"):
        ip.wrap(module, WORLD, "lstm")


def test_looking_ahead_is_caught_once_it_has_been_learned():
    def centred():
        module = convolution(4, padding=1)
        module.conv.weight.data[..., 2] = 0
        return module

    with pytest.raises(ip.InputError, match="depend on later steps"):
        ip.train(ip.wrap(centred(), WORLD), recipe=BRIEF)
    module = centred()
    model = ip.wrap(module, WORLD)
    ip.evaluate(model, ORBITS)
    module.conv.weight.data[..., 2] = 0.1
    with pytest.raises(ip.InputError, match="depend on later steps"):
        ip.evaluate(model, ORBITS)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: F.dropout(m.body(x)), "other predictions for the same input"),
        (lambda m, x: m.body(x - x.mean(0)), "One trajectory changes"),
        (lambda m, x: m.body(x).mT, "needs `output=`"),
        (lambda m, x: {"a": m.body(x), "b": x}, "could be its prediction: a, b"),
        (lambda m, x: m.body(x.mT), "The module fails on observations"),
    ],
)
def test_what_cannot_be_analysed_is_named(forward, message):
    with pytest.raises(ip.InputError, match=message):
        ip.wrap(Of(forward, body=mlp()), WORLD)


def test_analysis_and_training_each_have_their_mode_and_restore_the_owners():
    modes = []

    def forward(m, x):
        modes.append(m.drop.training)
        return m.head(m.drop(m.norm(m.embed(x).mT).mT))

    module = Of(forward, embed=nn.Linear(2, 16), norm=nn.BatchNorm1d(16), drop=nn.Dropout(), head=nn.Linear(16, 2))
    twin, model = copy.deepcopy(module), ip.wrap(module, WORLD)
    expected = ip.ablate(model, ORBITS).table
    model.train()
    module.head.eval()
    assert ip.ablate(model, ORBITS).table.equals(expected) and ip.attribution_patch(model, ORBITS[:4], exact=False)
    assert not any(modes) and module.norm.num_batches_tracked == 0
    assert module.drop.training and not module.head.training
    module.eval()
    ip.train(model, recipe=BRIEF)
    assert sum(modes) == module.norm.num_batches_tracked == BRIEF.steps and not module.drop.training
    ip.train(ip.wrap(twin, WORLD), recipe=BRIEF)
    assert torch.equal(twin.head.weight, module.head.weight)


def test_nothing_is_rounded_to_bf16(monkeypatch):
    monkeypatch.setattr("interp_physics.training.stack.has_native_bf16", lambda device: True)
    warm = ip.from_arrays({"x": 300 + X[..., 0].numpy(), "y": 300 + X[..., 1].numpy()}, dt=1)
    outputs = []
    module = Of(lambda m, x: outputs.append(m.copy(x)) or outputs[-1], copy=nn.Linear(2, 2))
    model = ip.wrap(module, warm.world)
    ip.train(model, world=warm, recipe=BRIEF)
    assert {output.dtype for output in outputs} == {torch.float32}

    zeroed(module.copy).weight.data += torch.eye(2)
    errors = ip.evaluate(ip.wrap(module.bfloat16(), warm.world), warm).where(metric="noisy_mse").set_index("predictor")
    assert errors.value["model"] == pytest.approx(errors.value["copy"]) and module.copy.weight.dtype == torch.bfloat16
    casting = Of(lambda m, x: x + m.body((x - 300).bfloat16()), body=mlp().bfloat16())
    assert_close(ip.wrap(casting, warm.world)(warm.observations), casting(warm.observations))


@pytest.mark.parametrize("way", ["whole", "in place", "a part", "wrapped"])
def test_a_hook_fires_in_a_module_that_was_compiled_and_run(way):
    module = around(lambda m, x: m.head(m.body(x)))
    bias = module.head.bias
    if way == "whole":
        module = torch.compile(module, backend="eager")
    elif way == "in place":
        module.compile(backend="eager")
    elif way == "a part":
        module.body = torch.compile(module.body, backend="eager")
    module.eval()(X)
    model = ip.wrap(module, WORLD, "body.1")
    run = torch.compile(model, backend="eager") if way == "wrapped" else model
    run(X)
    with model.hooks([("body.1", lambda seen, hook: 0 * seen)]):
        assert_close(run(X), bias.expand(5, 23, 2))
    assert not torch.equal(model.untrained()(X), model(X))


def test_gradient_methods_refuse_what_passes_through_a_rounding():
    centres = torch.linspace(-3, 3, 16)
    decoding = Of(lambda m, x: centres[m.body(x).unflatten(-1, (2, 16)).argmax(-1)], body=nn.Linear(2, 32))
    model = ip.wrap(decoding, WORLD, "body")
    assert not {"differentiable", "trainable"} & model.capabilities
    with pytest.raises(ip.Unsupported, match="gradients"):
        ip.attribution_patch(model, ORBITS)
    for forward in (
        lambda m, x: x + m.head(m.body(torch.bucketize(x, centres)).flatten(2)),
        lambda m, x: m.head(m.body(torch.tensor(x.detach().abs().numpy()).long()).flatten(2)),
    ):
        model = ip.wrap(around(forward, nn.Embedding(17, 8)), WORLD)
        assert [name for name, spec in model.sites.items() if not spec.differentiable] == ["hook_input"]
    unheard = ip.wrap(Of(lambda m, x: (m.body(x), m.side(x))[0], body=mlp(), side=nn.Linear(2, 4)), WORLD, "side")
    assert ip.attribution_patch(unheard, ORBITS[:4], sites="side").table.effect.abs().max() == 0


@pytest.mark.parametrize("kind", ["normal", "joint", "logits", "categorical"])
def test_a_distribution_is_scored_by_its_mean_and_trained_by_its_likelihood(kind):
    bins = ip.Bins(-4.0, 4.0, 8)
    make = {
        "normal": lambda out: distributions.Normal(out[..., :2], out[..., 2:4].exp()),
        "joint": lambda out: distributions.MultivariateNormal(out[..., :2], (2 * out[..., 2:4]).exp().diag_embed()),
        "logits": lambda out: out,
        "categorical": lambda out: distributions.Categorical(logits=out.unflatten(-1, (2, 8))),
    }[kind]
    module = Of(lambda m, x: make(m.body(x)), body=nn.Linear(2, 16))
    out, truth = module.body(X)[:, [3, 9]], ORBITS.positions[:5, [4, 10]]
    if kind in ("normal", "joint"):
        model, mean = ip.wrap(module, WORLD), out[..., :2]
        log_prob = distributions.Normal(mean, out[..., 2:4].exp()).log_prob(truth).sum(-1)
    else:
        model, chances = ip.wrap(module, WORLD, bins=bins), out.unflatten(-1, (2, 8)).softmax(-1)
        mean = chances @ (torch.arange(8) - 3.5)
        log_prob = chances.gather(-1, (truth + 4).long()[..., None]).log().sum((-1, -2))
    forecast = model.run(model.encode(ORBITS[:5, :23]).asking([3, 9]))[0]
    assert_close(forecast.mean, mean)
    assert_close(forecast.log_prob(truth), log_prob)
    draws = [forecast.sample(torch.Generator().manual_seed(seed)) for seed in (0, 0, 1)]
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])
    first, last = ip.train(model, recipe=BRIEF.replace(steps=50)).log.loss
    assert last < first


def test_a_module_that_gives_only_the_steps_after_its_window_may_read_both_ways():
    def forward(m, x):
        return m.head(m.pool(m.lstm(x)[0].mean(1))).view(len(x), 4, 2)

    lstm = nn.LSTM(2, 4, batch_first=True, bidirectional=True)
    module = Of(forward, lstm=lstm, pool=nn.Tanh(), head=nn.Linear(8, 8))
    model = ip.wrap(module, WORLD, ["lstm", "pool"], context=10)
    assert "causal" not in model.capabilities
    assert_close(model(X)[:, -1], module(X[:, -10:])[:, 0])
    seen = ip.cache(model, ORBITS[:5], positions=[4, 6])
    assert_close(seen["lstm"][:, 0], lstm(X[:, :5])[0][:, -1])
    assert_close(seen["pool"][:, 1], lstm(X[:, :7])[0].mean(1).tanh())
    first, last = ip.train(model, recipe=BRIEF.replace(steps=50)).log.loss
    assert last < first

    cropping = Of(lambda m, x: m.body(x[:, -6:]), body=mlp())
    assert_close(ip.wrap(cropping, WORLD)(X)[:, -1], cropping(X)[:, -1])

    flat = nn.Sequential(nn.Flatten(), nn.Linear(12, 6), nn.Tanh(), nn.Linear(6, 2))
    model = ip.wrap(flat, WORLD)
    assert model.window == 6 and ip.cache(model, ORBITS)["2"].shape == (24, 1, 6)
    assert_close(model.rollout(X, 1)[:, 0], flat(X[:, -6:]))
    with pytest.raises(ip.Unsupported, match="window of 4 steps"):
        model(X[:, :4])
