"""Swaps of a subspace between trajectories, and the search for the subspace whose swaps do what physics says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import einops
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from interp_physics.analysis.core.linear import directions
from interp_physics.analysis.core.passes import passes
from interp_physics.analysis.core.statistics import Bootstrap
from interp_physics.analysis.core.window import Window
from interp_physics.analysis.intervene.outcomes import Outcomes
from interp_physics.models.model import Model
from interp_physics.models.pass_size import gathered
from interp_physics.models.replay import Replay
from interp_physics.worlds.trajectories import Trajectories

_STEPS = 120
_ROWS_IN_A_STEP = 128
_REFRESH = 15
_MOST_BYTES_KEPT = 2**26


@dataclass(frozen=True)
class Trial:
    """A swap for each variable."""

    read: Float[Tensor, "search feature value"]
    write: Float[Tensor, "search feature value"]
    rows_on: int = 0
    """It is held against the outcomes of the pair so many rows on."""


class Swaps:
    """Trajectories, each with the next as its donor, and what physics says of swapping each variable."""

    def __init__(
        self, model: Model, trajectories: Trajectories, window: Window, site: str, variables: list[Outcomes], seed: int
    ) -> None:
        self.model = model
        self.trajectories = trajectories
        self.window = window
        self.site = site
        self.bootstrap = Bootstrap(trajectories, seed)
        self.batches: list[slice] = []
        self._kept: list[Replay] = []
        self.own = gathered(self._first_runs(), len(trajectories))[site]
        self.change = self.own.roll(-1, 0) - self.own
        self.truths = [variable.swap(trajectories) for variable in variables]
        # Lengths are in units of a typical step, so that the search's gradients are near 1 in any world.
        self.unit = float(trajectories.world.moves(trajectories.observations.double()).abs().mean()) or 1.0
        self.outcomes = (torch.stack([truth.outcome for truth in self.truths], 1) / self.unit).to(self.own)

    def _first_runs(self) -> Iterator[dict[str, Tensor]]:
        """Each batch's activations at the step. Its run is kept while there is room, and is else made when needed."""
        room = _MOST_BYTES_KEPT
        for start in range(0, len(self.trajectories), _ROWS_IN_A_STEP):
            for one in passes(self.model, self.trajectories[start : start + _ROWS_IN_A_STEP], self.window, [self.site]):
                self.batches.append(slice(start + one.rows.start, start + one.rows.stop))
                self.token = one.last_token(self.site)
                if room <= 0:
                    yield {self.site: one.read([self.site])[self.site].flatten(1)}
                    continue
                replay = Replay.of(self.model, one.inputs, [self.site])
                self._kept.append(replay)
                room -= replay.nbytes
                yield {self.site: replay.activations[self.site][:, self.token].flatten(1)}

    def _replay(self, batch: int) -> Replay:
        if batch < len(self._kept):
            return self._kept[batch]
        seen = self.trajectories[self.batches[batch], self.window.start : self.window.stop]
        return Replay.of(self.model, self.model.encode(seen, [self.site]), [self.site])

    def directions(self, index: int, values: Tensor) -> Float[Tensor, "value feature"]:
        held = self.truths[index].held
        return directions(values, held.roll(-1, 0) - held, self.change)

    def moves(self, batch: int, read: Tensor, write: Tensor) -> Float[Tensor, "row search coordinate"]:
        """The prediction's change when the donor's coordinates along `read` are written along `write`."""
        rows = self.batches[batch]
        replay = self._replay(batch)
        spans = [range(self.token, self.token + 1)] * len(read)
        push = einops.einsum(self.change[rows] @ read, write, "search row k, search d k -> row search d")
        values = (self.own[rows, None] + push).view(*push.shape[:2], *replay.activations[self.site].shape[2:])
        moved = replay.branches(self.site, spans, values) - replay.prediction[:, None]
        return (moved / self.unit).to(self.own)

    def scores(self, trials: Sequence[Trial]) -> Sequence[Float[Tensor, "draw 2 search"]]:
        """For each trial, each search's score and then its gain. All trials share one run of each batch."""
        read = torch.cat([trial.read for trial in trials])
        write = torch.cat([trial.write for trial in trials])
        outcomes = torch.cat([self.outcomes.roll(trial.rows_on, 0) for trial in trials], 1)
        parts = ({"moved": self.moves(batch, read, write)} for batch in range(len(self.batches)))
        moved = gathered(parts, len(self.own))["moved"]
        size = self.bootstrap.means(outcomes.norm(dim=-1))
        size = size.where(size[0] > 0, torch.nan)
        score = 1 - self.bootstrap.means((moved - outcomes).norm(dim=-1)) / size
        # Weighted by the size of the outcome, and not by its square, so that a few large ones do not set it.
        along = torch.linalg.vecdot(moved, F.normalize(outcomes, dim=-1))
        return torch.stack([score, self.bootstrap.means(along) / size], 1).chunk(len(trials), -1)


def orthonormal(raw: Tensor, used: Tensor) -> Tensor:
    return torch.linalg.qr(raw).Q * used


def search(swaps: Swaps, start: Tensor, used: Tensor, outcomes: Tensor) -> Tensor:
    """All searches side by side, each minimising the distance from its own outcomes.

    A prediction can be a hundred times as sensitive to one direction as to another, which stalls Adam. So
    steps are whitened by the gradients' running covariance, as in Shampoo (arXiv:1802.09568).
    """
    raw = torch.linalg.qr(start).Q.contiguous().requires_grad_()
    momentum = torch.zeros_like(raw)
    covariance = raw.new_zeros(len(raw), raw.shape[1], raw.shape[1])
    for step in range(_STEPS):
        batch = step % len(swaps.batches)
        with torch.enable_grad():
            basis = orthonormal(raw, used)
            loss = (swaps.moves(batch, basis, basis) - outcomes[swaps.batches[batch]]).norm(dim=-1).mean(0).sum()
            (gradient,) = torch.autograd.grad(loss, raw, materialize_grads=True)
        covariance.baddbmm_(gradient, gradient.mT, beta=0.97)
        if step % _REFRESH == 0:
            values, vectors = torch.linalg.eigh(covariance)
            whiten = vectors * (values + 1e-5 * values[:, -1:] + 1e-30).rsqrt()[:, None] @ vectors.mT
        direction = whiten @ momentum.lerp_(gradient, 0.2)
        raw -= 0.1 * (1 - step / _STEPS) ** 2 * F.normalize(direction.flatten(1)).view_as(raw)
    return orthonormal(raw.detach(), used)
