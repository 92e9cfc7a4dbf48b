"""Passes of the transformer that compute only some tokens, and take the others' keys and values from a store."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import einops
import torch
from torch import Tensor

from interp_physics.models.branching import BranchingReplay, Tokens
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Edits
from interp_physics.models.skipping import blocks_before
from interp_physics.models.windows import predict_next

if TYPE_CHECKING:
    from interp_physics.models.native.transformer import Transformer


def _remember(keys: Tensor, values: Tensor, at: slice, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    keys[:, :, at] = k
    values[:, :, at] = v
    return keys[:, :, : at.stop], values[:, :, : at.stop]


class CachedStepper:
    """A rollout's next position. Keys and values are kept until the window slides, which moves every position."""

    def __init__(self, model: "Transformer", rows: int, edits: Edits) -> None:
        self.model = model
        self.edits = edits
        cfg = model.cfg
        # Positions lie side by side in memory, which one query reads faster.
        self.store = model.W_pos.new_empty(cfg.n_layers, 2, rows, cfg.n_heads, cfg.d_head, model.window).mT
        self.known = 0

    def __call__(self, history: Inputs) -> Tensor:
        model = self.model
        if history.steps > model.window:
            return predict_next(model, history, self.edits)
        new = slice(self.known, history.steps)
        self.known = history.steps
        size = model.rows_in_a_pass(new.stop - new.start)
        outputs = []
        for rows in (slice(row, row + size) for row in range(0, len(history), size)):
            past = [partial(_remember, keys[rows], values[rows], new) for keys, values in self.store]
            inputs = history.cut(rows).asking_last()
            with model.intercepting(inputs, self.edits):
                outputs.append(model.compute(model.admitted(inputs), Tokens(new, model.mask[new, : new.stop], 1, past)))
        return model.as_forecast(torch.cat(outputs)).mean[:, 0]


class TransformerReplay(BranchingReplay):
    model: "Transformer"

    def __init__(self, model: "Transformer", inputs: Inputs, sites: Sequence[str]) -> None:
        pairs = enumerate(zip(model.sites_of("key"), model.sites_of("value"), strict=True))
        layers = dict(list(pairs)[blocks_before(model, sites) :])
        super().__init__(model, inputs, sites, also=[name for pair in layers.values() for name in pair])

        def by_head(name: str) -> Tensor:
            seen = self.activations[name] if name in sites else self.activations.pop(name)
            return einops.rearrange(seen, "batch pos head d -> batch head pos d")

        self.keys_values = {layer: (by_head(key), by_head(value)) for layer, (key, value) in layers.items()}

    def _can_branch(self, site: str) -> bool:
        """The input feeds the GNN, and self-attention's weights are laid out by key."""
        return self.model.sites[site].role not in ("input", "scores", "pattern")

    def _predictions(self, tokens: Tokens) -> Tensor:
        return self.model.as_forecast(self.model.compute(self.inputs.asking_last(), tokens)).mean.double()
