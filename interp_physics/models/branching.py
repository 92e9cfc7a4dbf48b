"""Branches of a causal transformer's run that recompute only the blocks and tokens which their change can reach."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.models.inputs import Inputs
from interp_physics.models.replay import Replay
from interp_physics.models.residual import ResidualGraph
from interp_physics.models.skipping import blocks_before, standing_in

if TYPE_CHECKING:
    from interp_physics.models.model import Model

Past = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Joins a pass's keys and values, [batch, head, pos, d_head], to those of positions that it skips."""

_NARROWEST = 64
"""A pass of several branches may always have so many tokens for each trajectory."""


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
    branches: Tensor | None = None
    """Which branch each token belongs to. It sees no token of another."""


def _after(kept: Mapping[int, tuple[Tensor, Tensor]], layer: int, count: int, k: Tensor, v: Tensor) -> tuple:
    keys, values = kept[layer]
    return torch.cat([keys[:, :, :count], k], 2), torch.cat([values[:, :, :count], v], 2)


def _packs(branches: Sequence[Sequence[int]], width: int) -> Iterator[slice]:
    """Runs of branches that have at most so many tokens together, or else are one branch."""
    start = 0
    tokens = 0
    for index, branch in enumerate(branches):
        if tokens and tokens + len(branch) > width:
            yield slice(start, index)
            start = index
            tokens = 0
        tokens += len(branch)
    yield slice(start, len(branches))


class BranchingReplay(Replay, ABC):
    """A step is one token. A subclass fills `keys_values`, and says how its network computes some tokens."""

    keys_values: dict[int, tuple[Tensor, Tensor]]
    """By layer, from `first_block` on: [batch, head, pos, d_head]."""
    tokens_worth_a_pass = 768
    """Of all trajectories together. In a smaller pass, the cost of calling each layer shows."""
    widest = 256
    """The most tokens of a trajectory in a pass of several branches. Attention's cost grows with their square."""

    def __init__(self, model: "Model", inputs: Inputs, sites: Sequence[str], also: Sequence[str] = ()) -> None:
        """`also` are kept too, but only `sites` can be changed."""
        self.first_block = blocks_before(model, sites)
        self.block_inputs = model.sites_of("block input")
        super().__init__(model, inputs, [*sites, *self.block_inputs[self.first_block :], *also])
        self.blocks = model.skippable_blocks(inputs.steps)
        self.last = inputs.steps - 1

    @abstractmethod
    def _can_branch(self, site: str) -> bool:
        """Whether the site's value at one token can be changed in a pass over only some tokens."""

    @abstractmethod
    def _predictions(self, tokens: Tokens) -> Float[Tensor, "batch output coordinate"]: ...

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(part.nbytes for pair in self.keys_values.values() for part in pair)

    def branches(self, site: str, spans: Sequence[range], values: Tensor) -> Tensor:
        if not self._can_branch(site):
            return super().branches(site, spans, values)
        positions = [span.start for span in spans]
        results = self.prediction[:, None].repeat(1, len(positions), 1)
        if at_last := [index for index, position in enumerate(positions) if position == self.last]:
            results[:, at_last] = self._run(site, [[self.last]] * len(at_last), values[:, at_last])
        earlier = [index for index, position in enumerate(positions) if position < self.last]
        if earlier and (layers := ResidualGraph(self.model.sites).spreading_layers(site)):
            results[:, earlier] = self._spread(site, layers, [positions[i] for i in earlier], values[:, earlier])
        return results

    def _spread(self, site: str, layers: int, positions: list[int], values: Tensor) -> Tensor:
        """Changes at earlier tokens, which the last so many layers of attention carry to the prediction."""
        if layers == 1:
            return self._run(site, [[position, self.last] for position in positions], values)
        # Until it meets the first of those layers, a change stays in its own token.
        if len(self.blocks) - layers > blocks_before(self.model, [site]):
            meeting = self.block_inputs[-layers]
            values = self._run(site, [[position] for position in positions], values, read=meeting)
            site = meeting
        return self._run(site, [range(position, self.last + 1) for position in positions], values)

    def _run(self, site: str, branches: Sequence[Sequence[int]], values: Tensor, read: str | None = None) -> Tensor:
        """Each branch is the positions to recompute, of which the first gets its value.

        The result is the prediction at each branch's last position, or else the activation at `read`.
        """
        width = min(max(_NARROWEST, self.tokens_worth_a_pass // len(values)), self.widest)
        count = blocks_before(self.model, [site])
        results = []
        for pack in _packs(branches, width):
            tokens = self._side_by_side(branches[pack], values.device)
            edit = partial(torch.slice_scatter, src=values[:, pack], dim=1, start=0, end=tokens.outputs)
            wanted = [] if read is None else [read]
            with (
                self._skipping(count, tokens.positions),
                self.model.intercepting(self.inputs.asking_last(), {site: edit}, wanted) as seen,
            ):
                predictions = self._predictions(tokens)
            results.append(predictions if read is None else seen[read])
        return torch.cat(results, 1)

    def _skipping(self, count: int, positions: slice | Tensor) -> AbstractContextManager:
        """The first so many blocks do no work, and hand on the kept run's stream at these positions."""
        stream = self.activations[self.block_inputs[count]][:, positions] if count else None
        return standing_in(dict.fromkeys(self.blocks[:count], lambda *_, **__: stream))

    def _side_by_side(self, branches: Sequence[Sequence[int]], device: torch.device) -> Tokens:
        """A token sees its own branch's tokens, and the kept run everywhere else.

        The branches' first tokens come first and their last ones last, so all or none must have a single token.
        """
        firsts = [(index, branch[0]) for index, branch in enumerate(branches)]
        middles = [(index, position) for index, branch in enumerate(branches) for position in branch[1:-1]]
        lasts = [(index, branch[-1]) for index, branch in enumerate(branches) if len(branch) > 1]
        owner, at = torch.tensor([*firsts, *middles, *lasts], device=device).T
        recomputed = torch.zeros(len(branches), self.last + 1, dtype=torch.bool, device=device)
        recomputed[owner, at] = True
        unbroken = all(len(branch) == branch[-1] - branch[0] + 1 for branch in branches)
        count = max(branch[0] for branch in branches) if unbroken else self.last
        sees_kept = (torch.arange(count, device=device) < at[:, None]) & ~recomputed[owner, :count]
        sees_new = (owner == owner[:, None]) & (at <= at[:, None])
        mask = torch.where(torch.cat([sees_kept, sees_new], 1), 0, -math.inf)
        past = [partial(_after, self.keys_values, layer, count) for layer in range(len(self.blocks))]
        return Tokens(at, mask, len(branches), past, owner)
