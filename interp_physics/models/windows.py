"""From single passes to any batch and any length: splitting a batch, sliding windows and rollouts."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import einops
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.models.inputs import Inputs

if TYPE_CHECKING:
    from interp_physics.models.model import Edits, Model


def in_passes(model: "Model", inputs: Inputs) -> list[Inputs]:
    size = model.rows_in_a_pass(inputs.steps)
    return [inputs] if len(inputs) <= size else inputs.split(size)


def _joined(parts: list[Tensor], axis: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def predict_next(model: "Model", inputs: Inputs, edits: "Edits | None" = None) -> Float[Tensor, "batch coordinate"]:
    """The position after the last step, from the window that ends there."""
    parts = in_passes(model, inputs.cut(steps=slice(-model.window, None)))
    return _joined([model.run(part.asking_last(), edits)[0].mean[:, -1] for part in parts])


def predict_steps(model: "Model", inputs: Inputs, steps: Sequence[int]) -> Float[Tensor, "batch step coordinate"]:
    """The position after each of `steps`, which rise, from the window that ends there."""
    early = [step for step in steps if step < model.window]
    late = steps[len(early) :]
    if late:
        inputs = model.precompute(inputs)
    parts = []
    if early and set(early) <= set(model.forecast_positions(early[-1] + 1)):
        parts.append(model.predict(inputs.cut(steps=slice(early[-1] + 1)).asking(early)).mean)
    else:
        parts += [predict_next(model, inputs.cut(steps=slice(step + 1)))[:, None] for step in early]
    if late:
        parts.append(_predict_whole_windows(model, inputs, late))
    return _joined(parts, 1)


def _predict_whole_windows(model: "Model", inputs: Inputs, ends: Sequence[int]) -> Tensor:
    """Windows of one length share passes, whichever trajectory they are from."""
    device = inputs.observations.device
    rows, last = torch.cartesian_prod(torch.arange(len(inputs)), torch.tensor(ends)).to(device).T
    steps = last[:, None] + torch.arange(1 - model.window, 1, device=device)
    size = model.rows_in_a_pass(model.window)
    parts = [
        model.predict(inputs.cut(row[:, None], step).asking_last()).mean[:, -1]
        for row, step in zip(rows.split(size), steps.split(size), strict=True)
    ]
    return einops.rearrange(torch.cat(parts), "(row end) d -> row end d", end=len(ends))


def _if_hooked(model: "Model", inputs: Inputs) -> Tensor | None:
    """A hook must see the batch whole, and one window only."""
    if not model.hooked:
        return None
    if inputs.steps > model.window:
        raise InputError(
            f"Hooks and caching take one window of at most {model.window} steps, got {inputs.steps}. "
            f"Pass x[:, -{model.window}:] for the last window."
        )
    return model.predict(inputs.asking(model.forecast_positions(inputs.steps))).mean


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def forward(model: "Model", inputs: Inputs) -> Tensor:
    # Compiled code would not notice a hook that came later, so it asks outside the compiler on every call.
    if (predictions := _uncompiled(_if_hooked)(model, inputs)) is not None:
        return predictions
    steps = [*model.forecast_positions(min(inputs.steps, model.window)), *range(model.window, inputs.steps)]
    return _joined([predict_steps(model, part, steps) for part in _uncompiled(in_passes)(model, inputs)])


def generate(model: "Model", given: Inputs, steps: int, later: Tensor | None, edits: "Edits") -> Tensor:
    """The graph of `given` covers the generated steps too."""
    world = model.world
    if later is None:
        later = world.continued(given.observations, steps)
    elif later.ndim != 3 or later.shape[1] < steps or later.shape[::2] != given.observations.shape[::2]:
        wanted = (len(given), steps, world.d_observation)
        raise InputError(
            f"`later` must hold an observation for each generated step, {wanted}, got {tuple(later.shape)}."
        )
    x = torch.cat([given.observations, later[:, :steps].to(given.observations)], 1)
    everything = Inputs(x, given.graph)
    next_position = model.stepper(len(x), edits)
    for step in range(given.steps, given.steps + steps):
        x[:, step] = world.with_positions(x[:, step], next_position(everything.cut(steps=slice(step))))
    return world.positions(x[:, given.steps :])
