"""What a model reads: a window of observations, and which of its tokens stand for each step."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import InputError, Unsupported
from interp_physics.models.sites import STEPS


@dataclass(frozen=True)
class Spans:
    """The tokens of each step in one sequence, the same for every trajectory. A position counts the window's steps."""

    of_step: tuple[range, ...]
    """Steps may share a token, and a token may belong to no step."""
    count: int

    @classmethod
    @lru_cache(maxsize=256)
    def even(cls, steps: int, size: int = 1, before: int = 0) -> Self:
        """`size` tokens a step, after a prompt of `before` tokens."""
        starts = range(before, before + steps * size, size)
        return cls(tuple(range(start, start + size) for start in starts), starts.stop)

    @classmethod
    def patches(cls, steps: int, size: int, after: int = 0) -> Self:
        """`size` steps a token, of which the first is padded, and then `after` tokens more."""
        padding = -steps % size
        tokens = [(padding + step) // size for step in range(steps)]
        return cls(tuple(range(token, token + 1) for token in tokens), tokens[-1] + 1 + after)

    @classmethod
    def last_step(cls, steps: int, count: int = 1) -> Self:
        """Tokens that all stand for the window's last step, as a decoder's do."""
        return cls((range(0),) * (steps - 1) + (range(count),), count)

    def whole(self, positions: Sequence[int]) -> list[int]:
        """Every token of these positions. All positions together take the tokens of no step too."""
        if len(set(positions)) == len(self.of_step):
            return list(range(self.count))
        return sorted({token for position in positions for token in self.of_step[position]})

    def last(self, positions: Sequence[int]) -> list[int]:
        """The last token of each position, counted back from the end: −1 is the sequence's last."""
        if not all(self.of_step[position] for position in positions):
            raise Unsupported("This site has no token for some of these steps. Choose the last step alone.")
        return [self.of_step[position][-1] - self.count for position in positions]

    def positions(self) -> Float[Tensor, "token"]:
        """The mean position of each token's steps. A token of no step counts with the one before it."""
        members: list[list[int]] = [[] for _ in range(self.count)]
        for position, span in enumerate(self.of_step):
            for token in span:
                members[token].append(position)
        found = [0.0]
        for positions in members:
            found.append(sum(positions) / len(positions) if positions else found[-1])
        return torch.tensor(found[1:])


@dataclass(frozen=True)
class AtLastTokens:
    """An edit that changes only the last token of each step, in windows of any length."""

    change: Callable[[Tensor], Tensor]

    def within(self, spans: Spans) -> Callable[[Tensor], Tensor]:
        tokens = sorted({span[-1] for span in spans.of_step if span})
        if len(tokens) == spans.count:
            return self.change
        index = torch.tensor(tokens)
        return lambda seen: seen.index_copy(1, index.to(seen.device), self.change(seen[:, tokens]))


@dataclass(frozen=True)
class Inputs:
    """One window of some trajectories, as a model's `forecast` gets it."""

    observations: Float[Tensor, "trajectory step observation"]
    graph: Float[Tensor, "trajectory step body feature"] | None = None
    """What the world's graph holds besides the observations. Only a GNN reads it."""
    by_step: Mapping[str, Tensor] = field(default_factory=dict)
    """What `Model.precompute` made of each step alone, as [trajectory, step, ...]."""
    tokens: Any = None
    """What `Model.tokenise` made of the window."""
    spans: Mapping[str, Spans] = field(default_factory=dict)
    """By stream. If it is empty, each step is one token."""
    positions: Sequence[int] = ()
    """The steps of the window after which a forecast is wanted, in rising order."""
    last_only: bool = False
    """Nothing is wanted of earlier steps, so a site may leave out tokens from the start."""

    def __len__(self) -> int:
        return self.observations.shape[0]

    @property
    def steps(self) -> int:
        return self.observations.shape[1]

    def spans_of(self, stream: str) -> Spans:
        if stream == STEPS or not self.spans:
            return Spans.even(self.steps)
        return self.spans[stream]

    def tokenised(self, tokens: Any, /, **spans: Spans) -> Self:
        """With the model's own form of the window, and the spans of each stream."""
        return replace(self, tokens=tokens, spans=spans)

    def asking(self, positions: Sequence[int], last_only: bool = False) -> Self:
        return replace(self, positions=positions, last_only=last_only)

    def asking_last(self) -> Self:
        return self.asking([self.steps - 1], last_only=True)

    def wanted(self, values: Float[Tensor, "trajectory step *shape"]) -> Tensor:
        """Of values for the window's last steps, or for all, those at `positions`."""
        if not self.positions:
            return values[:, :0]
        skipped = self.steps - values.shape[1]
        first = self.positions[0] - skipped
        last = self.positions[-1] - skipped
        if last - first + 1 == len(self.positions):
            return values[:, first : last + 1]
        return values[:, [position - skipped for position in self.positions]]

    def cut(self, rows: slice | Tensor = slice(None), steps: slice | Tensor = slice(None)) -> "Inputs":
        """Some trajectories and steps, not yet tokenised."""
        graph = None if self.graph is None else self.graph[rows, steps]
        by_step = {name: values[rows, steps] for name, values in self.by_step.items()}
        return Inputs(self.observations[rows, steps], graph, by_step)

    def split(self, rows: int) -> list["Inputs"]:
        return [self.cut(slice(row, row + rows)) for row in range(0, len(self), rows)]


def checked_inputs(x: Any, graph: Any, width: int, like: Tensor, extra_steps: int = 0) -> Inputs:
    """A user's arrays as tensors `like` the model's, with the graph spread over every trajectory and step."""
    x = torch.as_tensor(x).to(like, copy=True)
    if x.ndim != 3 or x.shape[-1] != width or not x.numel():
        raise InputError(f"Observations must be [trajectory, step, {width}], got {tuple(x.shape)}.")
    if not math.isfinite(x.sum().item()) and not x.isfinite().all():
        row, step, _ = (~x.isfinite()).nonzero()[0].tolist()
        raise InputError(f"Observations are NaN or infinite at trajectory {row}, step {step}.")
    if graph is None:
        return Inputs(x)
    rows, steps, _ = x.shape
    graph = torch.as_tensor(graph).to(like)
    if graph.ndim == 2:
        graph = graph[None, None]
    fits = graph.ndim == 4 and len(graph) in (1, rows)
    if not fits or not (graph.shape[1] == 1 or steps <= graph.shape[1] <= steps + extra_steps):
        raise InputError(
            f"A graph for observations of shape {tuple(x.shape)} must be [{rows}, {steps}, body, feature] "
            f"or [body, feature], got {tuple(graph.shape)}. Slice it as you slice the observations."
        )
    held = torch.arange(steps + extra_steps, device=like.device).clamp_max(graph.shape[1] - 1)
    return Inputs(x, graph[:, held].expand(rows, -1, -1, -1))
