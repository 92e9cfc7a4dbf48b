"""Your own model: a small causal convolution on orbits, from plain PyTorch to the explain page."""

import torch
from torch import nn

import interp_physics as ip


class Lookback(nn.Module):
    """Each step reads itself and the three before it."""

    def __init__(self, width):
        super().__init__()
        self.convolution = nn.Conv1d(width, width, 4, padding=3)

    def forward(self, x):
        return x + self.convolution(x.mT)[..., : x.shape[1]].mT.tanh()


torch.manual_seed(0)
mine = nn.Sequential(nn.Linear(2, 32), Lookback(32), Lookback(32), Lookback(32), nn.Linear(32, 2))

model = ip.wrap(mine, ip.world("kepler"))  # its layers become the sites
ip.train(model, recipe=ip.recipe("fast", steps=400))  # or train `mine` in any way, before wrapping it
found = ip.explain(model, 1000)
print(found.verdicts.to_string(index=False), f"\nOpen {found.page}")
