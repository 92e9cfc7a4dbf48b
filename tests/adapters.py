"""Tiny adapters of the kinds of model that are least like ours. None has been trained."""

import torch
from torch import nn

import interp_physics as ip

TOKENS_A_STEP = 4


class Toy(ip.Model):
    def reinitialised(self, seed):
        return built(type(self), self.world, seed + 1)


def built(kind, world, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return kind(world).eval()


class Digits(Toy):
    """A language model: a prompt token, two digits a coordinate, and greedy decoding after the window."""

    def __init__(self, world):
        sites = {
            "embed": ip.SiteSpec("embedding"),
            "first": ip.SiteSpec("block output", 0),
            "second": ip.SiteSpec("block output", 1),
        }
        super().__init__(world, world.steps - 1, sites, ["causal", "re-initialisable"])
        self.embed = nn.Embedding(11, 12)
        self.layers = nn.ModuleList(nn.GRU(12, 12, batch_first=True) for _ in range(2))
        self.unembed = nn.Linear(12, 10, bias=False)

    def forecast_positions(self, steps):
        return [steps - 1]

    def tokenise(self, inputs):
        numbers = (12.5 * (inputs.observations + 4)).long().clamp(0, 99)
        digits = torch.stack([numbers // 10, numbers % 10], -1).flatten(1)
        prompted = nn.functional.pad(digits, (1, 0), value=10)
        return inputs.tokenised(prompted, tokens=ip.Spans.even(inputs.steps, TOKENS_A_STEP, before=1))

    def forecast(self, inputs):
        first = self.tap("first", self.layers[0](self.tap("embed", self.embed(inputs.tokens)))[0])
        second = self.tap("second", self.layers[1](first)[0])
        states, digits = [first[None, :, -1], second[None, :, -1]], []
        for _ in range(TOKENS_A_STEP):
            digits.append(self.unembed(states[1][0]).argmax(-1))
            hidden, states[0] = self.layers[0](self.embed(digits[-1])[:, None], states[0].contiguous())
            _, states[1] = self.layers[1](hidden, states[1].contiguous())
        tens, ones = torch.stack(digits, 1).view(-1, 1, 2, 2).unbind(-1)
        return ip.Forecast(inputs.wanted((10 * tens + ones + 0.5) / 12.5 - 4))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.softmax = nn.Linear(8, 8), nn.Linear(8, 8), nn.Softmax(-1)

    def forward(self, x, sources):
        pattern = self.softmax((self.query(x) @ self.key(sources).mT)[:, None])
        return x + (pattern[:, 0] @ sources).tanh()


class Patches(Toy):
    """A forecaster: each channel alone, 5 steps a token, an encoder that reads both ways, and a decoder of 1 token."""

    def __init__(self, world):
        axes, pattern = "batch channel token feature", "batch channel head token key"
        sites = {
            "embed": ip.SiteSpec("embedding", axes=axes, stream="encoder"),
            "encoder.softmax": ip.SiteSpec("pattern", 0, pattern, "encoder"),
            "encoder": ip.SiteSpec("block output", 0, axes, "encoder"),
            "decoder.softmax": ip.SiteSpec("pattern", 1, pattern, "decoder", key_stream="encoder"),
            "decoder": ip.SiteSpec("block output", 1, axes, "decoder"),
        }
        super().__init__(world, world.steps - 1, sites, ["re-initialisable", "differentiable", "distribution"])
        self.embed, self.unembed = nn.Linear(5, 8), nn.Linear(8, 3)
        self.encoder, self.decoder = Attention(), Attention()
        self.special = nn.Parameter(torch.randn(2, 1, 1, 8))

    def tokenise(self, inputs):
        padded = nn.functional.pad(inputs.observations.mT, (-inputs.steps % 5, 0))
        encoder, decoder = ip.Spans.patches(inputs.steps, 5, after=1), ip.Spans.last_step(inputs.steps)
        return inputs.tokenised(padded.flatten(0, 1).unflatten(1, (-1, 5)), encoder=encoder, decoder=decoder)

    def forecast(self, inputs):
        taps = {
            name: ip.Tap(
                self.get_submodule(name), layout=self.sites[name].axes.replace("batch channel", "(batch channel)")
            )
            for name in ("encoder.softmax", "encoder", "decoder.softmax", "decoder")
        }
        closing, start = self.special.expand(-1, len(inputs.tokens), -1, -1)
        embedded = torch.cat([self.embed(inputs.tokens), closing], 1).unflatten(0, (len(inputs), -1))
        embedded = self.tap("embed", embedded).flatten(0, 1)
        with ip.tapped(self, taps, len(inputs)):
            decoded = self.decoder(start, self.encoder(embedded, embedded))
        values = inputs.wanted(self.unembed(decoded).view(len(inputs), 1, -1, 3).sort().values)
        return ip.Quantiles(values[..., 1], values, values.new_tensor([0.1, 0.5, 0.9]))


class Frozen(ip.Model):
    """Weights whose way of starting is not known."""

    def __init__(self, world):
        super().__init__(world, world.steps - 1, {"hidden": ip.SiteSpec()}, ["causal", "differentiable"])
        self.layer, self.unembed = nn.GRU(2, 8, batch_first=True), nn.Linear(8, 2)

    def forecast(self, inputs):
        hidden = self.tap("hidden", self.layer(inputs.observations)[0])
        return ip.Forecast(inputs.wanted(self.unembed(hidden)))


class Bins(Toy):
    """Bins in and a distribution over bins out: gradients stop short of the input."""

    def __init__(self, world):
        sites = {"hook_input": ip.SiteSpec("input", stream="steps", differentiable=False), "hidden": ip.SiteSpec()}
        capabilities = ["causal", "re-initialisable", "differentiable", "distribution", "trainable"]
        super().__init__(world, world.steps - 1, sites, capabilities)
        self.bins = ip.Bins(torch.full((2,), -4.0), torch.full((2,), 4.0), 32)
        self.embed, self.layer = nn.Embedding(32, 4), nn.GRU(8, 8, batch_first=True)
        self.unembed = nn.Linear(8, 2 * 32)

    def forecast(self, inputs):
        hidden = self.tap("hidden", self.layer(self.embed(self.bins.index(inputs.observations)).flatten(2))[0])
        return ip.Binned(inputs.wanted(self.unembed(hidden)).unflatten(-1, (2, 32)), self.bins)
