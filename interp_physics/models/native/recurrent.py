"""Hooked RNNs and LSTMs, between the same maps in and out as the transformer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from interp_physics.models.forecasts import Forecast
from interp_physics.models.hooks import Site
from interp_physics.models.inputs import Inputs
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.network import Network

Pin = tuple[Tensor, Tensor] | None
"""A state at every step as a hook left it, and as it was."""


def _pinned(state: Tensor, pin: Pin, step: int) -> Tensor:
    if pin is None:
        return state
    edited, original = (states[:, step] for states in pin)
    # Where nothing was edited the difference is zero, but a gradient still passes through it.
    return torch.where((edited != original).any(-1, keepdim=True), edited, state + (edited - original))


class RecurrentLayer(nn.Module):
    """A hook sees every step at once. Where it changes a state, the recurrence goes on from the changed one."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.gated = config.architecture == "lstm"
        self.cell: Any = (nn.LSTM if self.gated else nn.RNN)(config.d_model, config.d_model, batch_first=True)
        if self.gated:
            self.hook_cell = Site(label="cell")
        self.hook_hidden = Site("block output", label="state")

    def _unroll(self, x: Tensor, hidden_pin: Pin = None, cell_pin: Pin = None) -> tuple[Tensor, Tensor]:
        """Step by step, which torch's fused layers do not show."""
        hidden = cell = torch.zeros_like(x[:, 0])
        hiddens = []
        cells = []
        weights = self.cell
        for step, given in enumerate(F.linear(x, weights.weight_ih_l0, weights.bias_ih_l0).unbind(1)):
            total = given + F.linear(hidden, weights.weight_hh_l0, weights.bias_hh_l0)
            if self.gated:
                enter, keep, new, leave = total.chunk(4, -1)
                cell = _pinned(keep.sigmoid() * cell + enter.sigmoid() * new.tanh(), cell_pin, step)
                hidden = leave.sigmoid() * cell.tanh()
            else:
                hidden = total.tanh()
            hidden = _pinned(hidden, hidden_pin, step)
            hiddens.append(hidden)
            cells.append(cell)
        return torch.stack(hiddens, 1), torch.stack(cells, 1)

    def forward(self, x: Tensor) -> Tensor:
        cell_pin = None
        if self.gated and self.hook_cell.hooked:
            hidden, cell = self._unroll(x)
            if (edited := self.hook_cell(cell)) is not cell:
                cell_pin = edited, cell
                hidden = self._unroll(x, None, cell_pin)[0]
        else:
            # cuDNN gives gradients only in training mode, which changes nothing else here.
            hidden = self.cell.train()(x)[0]
        if (edited := self.hook_hidden(hidden)) is hidden:
            return hidden
        # If every step is changed, as by erasure, or only the last, as by steering, no step is left to follow.
        changed = (edited != hidden).any(-1)
        if changed.all() or (changed[:, -1].any() and not changed[:, :-1].any()):
            return edited
        return self._unroll(x, (edited, hidden), cell_pin)[0]


class Recurrent(Network):
    def _build(self) -> None:
        self._build_embedding()
        self.blocks = nn.ModuleList(RecurrentLayer(self.config) for _ in range(self.config.n_layers))
        self._build_unembedding()

    def _starting_std(self, name: str, weight: Tensor) -> float | None:
        return None if name.startswith("blocks.") else super()._starting_std(name, weight)

    def forecast(self, inputs: Inputs) -> Forecast:
        x = inputs.observations
        everything = slice(None)
        hidden = self.read(x, everything)
        with torch.autocast(x.device.type, enabled=False):
            for block in self.blocks:
                hidden = block(hidden)
            return self.as_forecast(inputs.wanted(self.write(self.unembed(hidden), x, everything)))

    @property
    def probe_sites(self) -> list[str]:
        return [name for name in super().probe_sites if name != "hook_frames"]

    @property
    def residual_sites(self) -> list[str]:
        return self.sites_of("embedding", "block output")
