"""What else a site holds, once a patch has shown that it acts on the prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.linear import Moments
from interp_physics.analysis.intervene.effects import Finding

_MUCH_BETTER = 0.25
"""One linear read-out is better than another if its error is this share of the other's."""
_ROWS_FOR_A_FEATURE = 3
_EXACT = 0.002
"""An error below this share of a bend is as good as none."""


@dataclass(frozen=True)
class Motion:
    """The last two positions of some rows and the model's prediction, in typical steps."""

    before: Tensor
    now: Tensor
    prediction: Tensor

    @property
    def bend(self) -> Tensor:
        """What the model adds to constant velocity."""
        return self.prediction - 2 * self.now + self.before

    @classmethod
    def joined(cls, parts: Sequence["Motion"]) -> "Motion":
        return cls(*(torch.cat(values) for values in zip(*(vars(part).values() for part in parts), strict=True)))


def _main_components(activations: Float[Tensor, "row feature"]) -> Tensor:
    """With about as many features as rows, anything could be read out exactly."""
    most = len(activations) // _ROWS_FOR_A_FEATURE + 1
    if activations.shape[1] <= most:
        return activations
    scores, sizes, _ = torch.linalg.svd(activations - activations.mean(0), full_matrices=False)
    return (scores * sizes)[:, :most]


class Contents:
    """How well a linear map of a site's activation gives each part of the motion."""

    def __init__(self, motion: Motion, activations: Float[Tensor, "row feature"], law_order: int = 2) -> None:
        self.law_order = law_order
        self.is_narrow = activations.shape[1] <= motion.now.shape[1] + 1
        """Whether it has room only for a vector, or for its length and its direction."""
        parts = {
            "position": motion.now,
            "last move": motion.now - motion.before,
            "straight on": 2 * motion.now - motion.before,
            "bend": motion.bend,
            "next move": motion.prediction - motion.now,
            "prediction": motion.prediction,
        }
        rows = activations.isfinite().all(1) & motion.prediction.isfinite().all(1)
        sizes = motion.bend[rows].norm(dim=-1)
        sizes = sizes.clamp_min(max(float(sizes.median()), 1e-6))
        wanted = torch.cat(list(parts.values()), -1)[rows]
        features = _main_components(activations[rows].double())
        moments = Moments.of(features, wanted, sizes**-2)
        fitted = moments.solve([0.0])

        def errors(read: Tensor) -> dict[str, float]:
            lengths = (read - wanted).unflatten(1, (len(parts), -1)).norm(dim=-1) / sizes[:, None]
            return dict(zip(parts, (lengths.median(0).values + _EXACT).tolist(), strict=True))

        self.errors = errors(features @ fitted.weights[0] + fitted.bias[0])
        """In bends."""
        self.left = {part: self.errors[part] / blind for part, blind in errors(moments.y_mean).items()}
        """As a share of the error that is made without the activation."""

    @property
    def finding(self) -> Finding:
        """Whether the site keeps the bend apart from the motion, or has only their sum.

        A sum gives the prediction, and neither of its terms. With the position beside it, it is a state into which
        the force has been folded. Alone, it is the model's output.
        """
        if self.law_order == 1:
            # There the next move is what the law gives, and the prediction is its sum with the position.
            bar = _MUCH_BETTER * min(self.errors["position"], self.errors["next move"])
            return "output" if self.errors["prediction"] < bar else "holds it"
        bar = _MUCH_BETTER * min(self.errors[term] for term in ("last move", "straight on", "bend"))
        is_read = [self.errors[total] < bar for total in ("next move", "prediction")]
        if all(is_read):
            return "folded in"
        return "output" if any(is_read) else "holds it"

    @property
    def has_the_state(self) -> bool:
        """Both the position and the velocity, which is more than any code of the force has."""
        return max(self.left["position"], self.left["last move"]) < _MUCH_BETTER

    @property
    def is_nearer_the_state(self) -> bool:
        """As a network's first layer is: it has bent the position or the velocity, and not yet into the force."""
        nearest = min(self.left["position"], self.left["last move"])
        return self.has_the_state or nearest < _MUCH_BETTER * self.left["bend"]

    @property
    def has_exact_motion(self) -> bool:
        """Then constant velocity needs nothing of the site that is not linear."""
        return min(self.errors["last move"], self.errors["straight on"]) < 2 * _EXACT
