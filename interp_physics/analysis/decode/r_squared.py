"""R² for every bootstrap draw at once, gathered block by block, and the interval that is made of the draws."""

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics import seeds
from interp_physics.analysis.core.linear import CONSTANT
from interp_physics.analysis.core.statistics import RESAMPLES, Bootstrap
from interp_physics.analysis.decode.scoring import CAUTIOUS, HOPEFUL, Key

_STRETCH = 1.5
"""Of the in-sample draws. They are only half of all, which calls for 1.2, and resampling a heavy tail falls short."""


class Scorer:
    """Give it the bootstrap's trajectories in their order. With `half`, it makes only that half of the resamples."""

    def __init__(self, bootstrap: Bootstrap, half: slice = slice(1, None)) -> None:
        self.bootstrap = bootstrap
        self.draws = torch.tensor([0, *range(1 + RESAMPLES)[half]])
        self.count = 0
        self.sums: dict[Key | int, Tensor] = {}
        """For each draw: of each site's squared errors, and of the truth to the powers 0, 1 and 2."""
        self.worst: dict[Key, Tensor] = {}
        """The largest weighted error of a trajectory, and its weighted squared distance from the origin."""

    def add(self, truth: Float[Tensor, "trajectory step column"], predictions: dict[Key, Tensor]) -> None:
        rows = slice(self.count, self.count + len(truth))
        if not self.count:
            self.origin = truth.flatten(0, 1).median(0).values
        self.count = rows.stop
        multiples = self.bootstrap.multiples(rows, self.draws).to(truth)
        terms: dict[Key | int, Tensor] = {power: ((truth - self.origin) ** power).mean(1) for power in (0, 1, 2)}
        for key, guess in predictions.items():
            columns = slice(guess.shape[-1])
            terms[key] = (guess - truth[..., columns]).square_().mean(1)
            pairs = torch.stack([terms[key], terms[2][:, columns]]) * multiples[0, :, None]
            if key in self.worst:
                pairs = torch.cat([pairs, self.worst[key]], 1)
            self.worst[key] = pairs.take_along_dim(pairs[:1].argmax(1, keepdim=True), 1)
        for name, term in terms.items():
            self.sums[name] = self.sums.get(name, 0) + multiples @ term

    def r2(self, unseen_tail: bool = False) -> dict[Key, Float[Tensor, "draw column"]]:
        """NaN for a target that is constant.

        Resampling never shows an error beyond the worst one seen, and a heavy tail holds such errors. So with
        `unseen_tail`, the worst trajectory counts 1/u times in each draw, for a u that is uniform from 0 to 1.
        """
        spread = self.sums[2] - self.sums[1] ** 2 / self.sums[0]
        constant = spread[0] <= self.sums[0][0] * (CONSTANT * self.origin) ** 2
        spread = spread.where(~constant & (spread > 0), torch.nan)
        extra = spread.new_zeros(len(spread), 1)
        if unseen_tail:
            extra[1:, 0] = 1 / (1 - seeds.uniform(0, 1, (len(spread) - 1,), seeds.generator(0, "tail"))) - 1
        scores = {}
        for key, (error, distance) in self.worst.items():
            own_spread = spread[:, : error.shape[1]] + extra * torch.maximum(error, distance)
            unexplained = self.sums[key] / spread[:, : error.shape[1]]
            scores[key] = 1 - torch.maximum(unexplained, (self.sums[key] + extra * error) / own_spread).cpu()
        return scores


def bracketed(held_out: Float[Tensor, "draw column"], in_sample: Float[Tensor, "draw column"]) -> Tensor:
    """From a `CAUTIOUS` and a `HOPEFUL` half, draws for the R² that endless trajectories would give.

    A probe that was fitted on few trajectories scores less than that on others, and more on its own. So half of the
    resamples come from each score, and the interval spans the error of fitting as well as that of scoring.
    """
    draws = held_out.new_empty(1 + RESAMPLES, held_out.shape[1])
    draws[0] = held_out[0]
    draws[CAUTIOUS] = held_out[1:]
    draws[HOPEFUL] = in_sample[0].lerp(in_sample[1:], _STRETCH).clamp_max(1)
    return draws
