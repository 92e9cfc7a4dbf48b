"""Modules as other people write them."""

import torch
from torch import nn

_ATTENDING = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24, "head_dim": 6}
BACKBONES = {
    "gpt2": {"n_head": 4, "n_positions": 32},
    "llama": _ATTENDING,
    "mistral": _ATTENDING | {"sliding_window": 4},
    "qwen2": _ATTENDING,
    "qwen3": _ATTENDING,
    "mamba": {"state_size": 2},
    "mamba2": {"state_size": 2, "num_heads": 2, "head_dim": 16, "n_groups": 1, "chunk_size": 4},
}


def seeded(make, *args, seed=0, **options):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return make(*args, **options)


def backbone(name, initializer_range=0.2, layers=2, **options):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": layers, "vocab_size": 8, "initializer_range": initializer_range}
    config = transformers.AutoConfig.for_model(name, bos_token_id=0, eos_token_id=0, **sizes, **BACKBONES[name])
    return seeded(transformers.AutoModel.from_config, config, **options)


class AroundBackbone(nn.Module):
    def __init__(self, body, head=None):
        super().__init__()
        self.read_in, self.body, self.head = nn.Linear(2, 16), body, head or nn.Linear(16, 2)

    def forward(self, x):
        return self.head(self.body(inputs_embeds=self.read_in(x)).last_hidden_state)


class Of(nn.Module):
    """Some layers, and a function of the module and its input."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def zeroed(layer):
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def mlp(*between):
    return nn.Sequential(nn.Linear(2, 16), *between, nn.Tanh(), nn.Linear(16, 2))
