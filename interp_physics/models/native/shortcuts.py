"""Passes of the transformer that compute only some tokens, and take the others' keys and values from a store."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import einops
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Edits
from interp_physics.models.replay import Replay
from interp_physics.models.residual import ResidualGraph
from interp_physics.models.windows import predict_next

if TYPE_CHECKING:
    from interp_physics.models.native.transformer import Transformer

Past = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Joins a pass's keys and values, [batch, head, pos, d_head], to those of positions that it skips."""
_BRANCHES_IN_A_PASS = 32


@dataclass(frozen=True)
class Tokens:
    """Which tokens of a window one pass computes."""

    positions: slice | Tensor
    mask: Float[Tensor, "token key"]
    """0 where a token may attend, and −∞ elsewhere."""
    outputs: int
    """How many of the tokens, counted from the end, need a prediction."""
    past: Sequence[Past] = ()
    """For each layer, the keys and values of the other positions."""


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


def _after(keys: Tensor, values: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([keys, k], 2), torch.cat([values, v], 2)


class TransformerReplay(Replay):
    """A branch recomputes only what its change reaches."""

    model: "Transformer"

    def __init__(self, model: "Transformer", inputs: Inputs, sites: Sequence[str]) -> None:
        layers = list(zip(model.sites_of("key"), model.sites_of("value"), strict=True))
        super().__init__(model, inputs, [*sites, *model.sites_of("key", "value")])
        self.last = inputs.steps - 1
        self.keys_values = [
            [einops.rearrange(self.activations[name], "batch pos head d -> batch head pos d") for name in pair]
            for pair in layers
        ]

    def branches(self, site: str, spans: Sequence[range], values: Tensor) -> Tensor:
        # The input feeds the GNN, and self-attention's weights are laid out by key: both need a whole pass.
        if self.model.sites[site].role in ("input", "scores", "pattern"):
            return super().branches(site, spans, values)
        positions = [span.start for span in spans]
        results = self.prediction[:, None].repeat(1, len(positions), 1)
        if at_last := [i for i, position in enumerate(positions) if position == self.last]:
            results[:, at_last] = self._side_by_side(site, [[self.last]] * len(at_last), values[:, at_last])
        earlier = [i for i, position in enumerate(positions) if position < self.last]
        layers = ResidualGraph(self.model.sites).spreading_layers(site) if earlier else 0
        if layers > 1:
            for i in earlier:
                results[:, i] = self._from(site, positions[i], values[:, i])
        elif layers == 1:
            # Only the last layer's attention reads the change, so a branch is two tokens.
            for start in range(0, len(earlier), _BRANCHES_IN_A_PASS):
                group = earlier[start : start + _BRANCHES_IN_A_PASS]
                pairs = [[positions[i], self.last] for i in group]
                results[:, group] = self._side_by_side(site, pairs, values[:, group])
        return results

    def _from(self, site: str, position: int, value: Tensor) -> Tensor:
        """Recompute every position from the changed one on."""
        at = slice(position, self.last + 1)
        return self._run(site, value[:, None], at, self.model.mask[at, : at.stop], position, 1)[:, 0]

    def _side_by_side(self, site: str, tokens: list[list[int]], values: Tensor) -> Tensor:
        """All branches in one pass. A token sees its own branch's tokens, and the kept run everywhere else."""
        grid = torch.tensor(tokens, device=values.device)
        at = grid.T.flatten()
        branch = torch.arange(len(grid), device=grid.device).repeat(grid.shape[1])
        kept = torch.arange(self.last, device=grid.device)
        sees_kept = (kept < at[:, None]) & (kept != grid[branch, :1])
        sees_new = (branch == branch[:, None]) & (at <= at[:, None])
        mask = torch.where(torch.cat([sees_kept, sees_new], 1), 0, -math.inf)
        return self._run(site, values, at, mask, self.last, len(grid))

    def _run(self, site: str, values: Tensor, at: slice | Tensor, mask: Tensor, kept: int, outputs: int) -> Tensor:
        """`values` replace the first tokens of the pass, which attend to `kept` positions of the kept run."""
        past = [partial(_after, k[:, :, :kept], v[:, :, :kept]) for k, v in self.keys_values]
        inputs = self.inputs.asking_last()
        with self.model.intercepting(inputs, {site: lambda seen: seen.slice_scatter(values, 1, 0, values.shape[1])}):
            written = self.model.compute(inputs, Tokens(at, mask, outputs, past))
        return self.model.as_forecast(written).mean.double()
