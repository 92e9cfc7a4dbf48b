"""The last prediction of a window with one activation replaced, recomputing only what the change reaches."""

import math
from collections.abc import Sequence
from functools import partial

import einops
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.window import Pass
from interp_physics.models.hooks import Edit
from interp_physics.models.native.transformer import Tokens, Transformer


def _after(keys: Tensor, values: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([keys, k], 2), torch.cat([values, v], 2)


class Replay:
    """One run, kept so that branches off it are cheap. A branch replaces one site at one position."""

    def __init__(self, one: Pass, sites: Sequence[str]) -> None:
        self.one, self.last = one, one.x.shape[1] - 1
        model = one.model
        self.transformer = model if isinstance(model, Transformer) and not model.hooked_by_user else None
        layers = range(self.transformer.cfg.n_layers if self.transformer else 0)
        attention = [[f"blocks.{layer}.attn.hook_{part}" for part in "kv"] for layer in layers]
        with torch.no_grad():
            predictions, self.activations = one.run(read=[*sites, *(name for pair in attention for name in pair)])
        self.prediction = predictions[:, -1]
        self.keys_values = [
            [einops.rearrange(self.activations[name], "batch pos head d -> batch head pos d") for name in pair]
            for pair in attention
        ]

    def branches(
        self, site: str, positions: Sequence[int], values: Float[Tensor, "batch branch *shape"]
    ) -> Float[Tensor, "batch branch coordinate"]:
        """Each branch's prediction, differentiable in `values`."""
        model = self.transformer
        # The input feeds the GNN, and self-attention's weights are laid out by key: both need a whole pass.
        if model is None or site == "hook_input" or site.endswith((".attn.hook_pattern", ".hook_attn_scores")):
            return torch.stack([self._whole(site, p, values[:, i]) for i, p in enumerate(positions)], 1)
        layers_left = model.cfg.n_layers - model.first_layer_to_spread(site)
        results = self.prediction[:, None].repeat(1, len(positions), 1)
        earlier = [i for i, position in enumerate(positions) if position < self.last]
        if at_last := [i for i, position in enumerate(positions) if position == self.last]:
            results[:, at_last] = self._side_by_side(site, [[self.last]] * len(at_last), values[:, at_last])
        if layers_left > 1:
            for i in earlier:
                results[:, i] = self._from(site, positions[i], values[:, i])
        elif layers_left == 1:
            # Only the last layer's attention reads the change, so a branch is two tokens.
            for group in (earlier[start : start + 32] for start in range(0, len(earlier), 32)):
                pairs = [[positions[i], self.last] for i in group]
                results[:, group] = self._side_by_side(site, pairs, values[:, group])
        return results

    def _whole(self, site: str, position: int, value: Tensor) -> Tensor:
        return self.one.run({site: lambda seen: seen.select_scatter(value, 1, position)})[0][:, -1]

    def _from(self, site: str, position: int, value: Tensor) -> Tensor:
        """Recompute every position from the changed one on."""
        assert self.transformer is not None
        at = slice(position, self.last + 1)
        return self._run(site, value[:, None], at, self.transformer.mask[at, : at.stop], position, 1)[:, 0]

    def _side_by_side(self, site: str, tokens: list[list[int]], values: Tensor) -> Tensor:
        """All branches in one pass. A token sees its own branch's tokens, and the kept run everywhere else."""
        grid = torch.tensor(tokens, device=values.device)
        at, branch = grid.T.flatten(), torch.arange(len(grid), device=grid.device).repeat(grid.shape[1])
        kept = torch.arange(self.last, device=grid.device)
        sees_kept = (kept < at[:, None]) & (kept != grid[branch, :1])
        sees_new = (branch == branch[:, None]) & (at <= at[:, None])
        mask = torch.where(torch.cat([sees_kept, sees_new], 1), 0, -math.inf)
        return self._run(site, values, at, mask, self.last, len(grid))

    def _run(self, site: str, values: Tensor, at: slice | Tensor, mask: Tensor, kept: int, outputs: int) -> Tensor:
        """`values` replace the first tokens of the pass, which attend to `kept` positions of the kept run."""
        model, one = self.transformer, self.one
        assert model is not None
        axis, count = model.sites[site].pos_dim, values.shape[1]
        edit = Edit(lambda seen: seen.slice_scatter(values.movedim(1, axis), axis, 0, count))
        past = [partial(_after, keys[:, :, :kept], values[:, :, :kept]) for keys, values in self.keys_values]
        embedding = None
        if one.embedding is not None:
            nodes, edges = one.embedding
            embedding = (nodes[:, at], None if edges is None else edges[:, at])
        with model.hooks([(site, edit)]):
            return model.run(one.x, one.graph, embedding, Tokens(at, mask, outputs, past)).double()
