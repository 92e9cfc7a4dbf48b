"""`run_with_cache`: the activations of one window, and their gradients."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.models.inputs import Inputs
from interp_physics.models.pass_size import gathered
from interp_physics.models.windows import forward

if TYPE_CHECKING:
    from interp_physics.models.model import Model

Cached = tuple[Tensor, dict[str, Tensor]]


def _next_step_error(positions: Tensor, predictions: Tensor) -> Tensor:
    """The last prediction has no truth among the inputs."""
    scored = predictions.shape[1] - 1
    if not scored:
        raise InputError("These inputs hold the truth for none of the predictions. Give `incl_bwd` a `loss=`.")
    return (predictions[:, :-1] - positions[:, -scored:]).square().mean()


def _through_hooks(
    model: "Model",
    inputs: Inputs,
    *,
    incl_bwd: bool = False,
    loss: Callable[[Tensor], Tensor] | None = None,
    reset_hooks_end: bool = True,
    clear_contexts: bool = False,
    **options: Any,
) -> Cached:
    saved, forward_hooks, backward_hooks = model.get_caching_hooks(incl_bwd=incl_bwd, **options)
    with model.hooks(forward_hooks, backward_hooks, reset_hooks_end, clear_contexts):
        if not incl_bwd:
            return forward(model, inputs), saved
        model.require("differentiable", "`incl_bwd`")
        x = inputs.observations.detach()
        loss = loss or partial(_next_step_error, model.world.positions(x))
        with torch.enable_grad():
            predictions = forward(model, Inputs(x.requires_grad_(), inputs.graph))
            # Asking for the weights' gradients takes the backward pass through every site, and leaves `.grad` alone.
            leaves = [x, *(weight for weight in model.parameters() if weight.requires_grad)]
            torch.autograd.grad(loss(predictions), leaves, allow_unused=True)
        return predictions.detach(), saved


def _read(model: "Model", inputs: Inputs, names: list[str]) -> Cached:
    saved = {}

    def keep(name: str, activation: Tensor) -> Tensor:
        saved[name] = activation.detach()
        return activation

    with model.diverted(names, keep):
        return forward(model, inputs), saved


def cached(model: "Model", inputs: Inputs, **options: Any) -> Cached:
    """Without a hook or an option of TransformerLens's, the sites are read directly, and a large batch is split."""
    if options.keys() - {"names_filter"} or model.hooked:
        return _through_hooks(model, inputs, **options)
    names = model.site_names(options.get("names_filter"))
    rows = model.size.quickest_rows(inputs.steps, model.device)
    if len(inputs) <= 2 * rows:
        return _read(model, inputs, names)
    predictions = []

    def activations(part: Inputs) -> dict[str, Tensor]:
        prediction, seen = _read(model, part, names)
        predictions.append(prediction)
        return seen

    saved = gathered(map(activations, inputs.split(rows)), len(inputs))
    return torch.cat(predictions), saved
