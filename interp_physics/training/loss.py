"""The training loss, in which every coordinate counts alike whatever its unit."""

import math
import statistics
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Model
from interp_physics.training.batches import Batch

_POWERS = {"mse": 2, "distance": 1, "root": 0.5}
_NEAR = 1e-4
"""Below this many spreads, the root of a distance grows as the distance does, so that its slope stays finite."""


class Loss(nn.Module):
    """Each coordinate's miss is stretched as if all had the mean spread.

    It is also brought near 1, where its square fits float32, by a power of two, which rounds nothing.
    A distribution's own loss is taken as it is.
    """

    def __init__(self, model: Model, kind: str) -> None:
        super().__init__()
        self.model = model
        self.kind = kind
        spread = model.world.units().spread
        spreads = [spread[column] for column in model.world.position_columns]
        mean = statistics.mean(spreads)
        unit = 2.0 ** round(math.log2(mean))
        stretch = [mean / own / unit for own in spreads]
        self.stretch = None if set(stretch) == {1.0} else torch.tensor(stretch, device=model.device)
        power = _POWERS[kind]
        if "distribution" in model.capabilities:
            power = 0
        self.physical = unit**power
        """What turns this loss into the world's units."""
        self.typical = (mean / unit) ** power
        """This loss where every miss is one spread. Gradients are divided by it."""

    def forward(self, batch: Batch, by_step: Mapping[str, Tensor] | None = None) -> Tensor:
        """`by_step` is what the model has precomputed of this batch."""
        inputs = Inputs(batch["x"], batch.get("graph"), by_step or {})
        targets = batch["targets"]
        positions = self.model.forecast_positions(inputs.steps)
        inputs = inputs.asking_last() if targets.shape[1] == 1 else inputs.asking(positions)
        penalty = partial(self._penalty, batch.get("weights"))
        return self.model.predict(inputs).loss(inputs.wanted(targets), penalty).mean()

    def _penalty(self, weights: Tensor | None, miss: Tensor) -> Tensor:
        if self.stretch is not None:
            miss = miss * self.stretch
        if weights is not None:
            miss = miss * weights[..., None]
        if self.kind == "mse":
            return miss.square().mean(-1)
        distances = miss.unflatten(-1, (self.model.world.bodies, -1)).norm(dim=-1)
        if self.kind == "root":
            distances = (distances + _NEAR).sqrt() - math.sqrt(_NEAR)
        return distances.mean(-1)
