"""The last prediction of a window, with one site replaced at a few tokens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.models.inputs import Inputs
from interp_physics.models.skipping import BlockOutputs

if TYPE_CHECKING:
    from interp_physics.models.model import Model


class Replay:
    """One run, kept so that branches can be taken off it. Here a branch is a whole pass; a subclass does less."""

    def __init__(self, model: "Model", inputs: Inputs, sites: Sequence[str]) -> None:
        self.model = model
        self.inputs = inputs.asking([inputs.steps - 1])
        with torch.no_grad():
            forecast, self.activations = model.run(self.inputs, read=sites)
        self.prediction = forecast.mean[:, -1].double()
        self._block_outputs = BlockOutputs()

    @staticmethod
    def of(model: "Model", inputs: Inputs, sites: Sequence[str]) -> "Replay":
        """The cheapest kind that the model allows."""
        if "replayable" in model.capabilities and not model.hooked_by_user:
            return model.replay(inputs, sites)
        return Replay(model, inputs, sites)

    @property
    def nbytes(self) -> int:
        """The memory that keeping it takes."""
        return sum(kept.nbytes for kept in (*self.activations.values(), *self.inputs.by_step.values()))

    def whole(self, site: str, tokens: Sequence[int], values: Tensor) -> Float[Tensor, "batch coordinate"]:
        """The prediction with `values` at these tokens of the site."""
        index = torch.tensor(tokens, device=values.device)
        with self._block_outputs.up_to(self.model, self.inputs.steps, [site]):
            forecast, _ = self.model.run(self.inputs, {site: lambda seen: seen.index_copy(1, index, values)})
        return forecast.mean[:, -1].double()

    def branches(
        self, site: str, spans: Sequence[range], values: Float[Tensor, "batch token *shape"]
    ) -> Float[Tensor, "batch branch coordinate"]:
        """A prediction for each span, differentiable in `values`, which holds the spans' tokens one after another."""
        parts = values.split([len(span) for span in spans], 1)
        return torch.stack([self.whole(site, span, part) for span, part in zip(spans, parts, strict=True)], 1)
