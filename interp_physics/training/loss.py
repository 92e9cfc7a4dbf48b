"""The training loss, in which every coordinate counts alike whatever its unit."""

import math
import statistics

import torch
from torch import Tensor, nn

from interp_physics.models.hooked import Embedding, HookedModel
from interp_physics.training.batches import Batch


class Loss(nn.Module):
    """Each coordinate's miss is stretched as if all had the mean spread.

    It is also brought near 1, where its square fits float32, by a power of two, which rounds nothing.
    """

    def __init__(self, model: HookedModel, kind: str) -> None:
        super().__init__()
        self.model = model
        self.squared = kind == "mse"
        spread = model.world.units().spread
        spreads = [spread[column] for column in model.world.position_columns]
        mean = statistics.mean(spreads)
        unit = 2.0 ** round(math.log2(mean))
        stretch = [mean / own / unit for own in spreads]
        self.stretch = None if set(stretch) == {1.0} else torch.tensor(stretch, device=model.device)
        power = 2 if self.squared else 1
        self.physical = unit**power
        """What turns this loss into the world's units."""
        self.typical = (mean / unit) ** power
        """This loss where every miss is one spread. Gradients are divided by it."""

    def forward(self, batch: Batch, embedding: Embedding | None = None) -> Tensor:
        targets = batch["targets"]
        prediction = self.model.predict(batch["x"], batch.get("graph"), embedding, last=targets.shape[1] == 1)
        miss = prediction[:, -targets.shape[1] :] - targets
        if self.stretch is not None:
            miss = miss * self.stretch
        if "weights" in batch:
            miss = miss * batch["weights"][..., None]
        if self.squared:
            return miss.square().mean()
        return miss.unflatten(-1, (self.model.world.bodies, -1)).norm(dim=-1).mean(-1).mean()
