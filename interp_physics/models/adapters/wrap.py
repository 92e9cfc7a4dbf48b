"""`wrap`: check what a user says of a module, survey it, and make a model of it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from interp_physics.errors import InputError
from interp_physics.models.adapters.wrapped import Wrapped
from interp_physics.models.adapters.wrapping.runner import Runner
from interp_physics.models.adapters.wrapping.survey import survey
from interp_physics.models.forecasts import Bins
from interp_physics.models.poor_positions import TrainedAt, check_trained_at
from interp_physics.worlds.base import World


def _check_bins(bins: Bins, coordinates: int) -> None:
    if not isinstance(bins, Bins):
        raise InputError("`bins` must be an `ip.Bins(low, high, count)`.")
    low, high = (torch.as_tensor(edge).cpu() for edge in (bins.low, bins.high))
    if not {low.shape, high.shape} <= {(), (1,), (coordinates,)} or not (low < high).all():
        raise InputError(
            f"`bins` needs a low edge below a high edge, for all coordinates or for each of {coordinates}, "
            f"got {low.tolist()} and {high.tolist()}."
        )


def wrap(
    module: nn.Module,
    world: World,
    sites: str | Sequence[str] | None = None,
    context: int | None = None,
    *,
    untrained: Callable[[], nn.Module] | None = None,
    output: Callable[[Any], Any] | None = None,
    bins: Bins | None = None,
    trained_at: TrainedAt = "every",
) -> Wrapped:
    """Hook a module that maps [batch, step, observation] to the next positions, after every step or after the last.

    `sites` are names as in `named_modules`, or globs; "NAME.hook_in" is a submodule's input. They are by default its
    layers. A GPT-2, Llama or Mamba inside it also gets TransformerLens's sites. `context` is the most steps to read.
    `untrained` builds a new module, as the control. `output` picks the forecast out of what the module returns, and
    `bins` says that it is logits. With `trained_at="last"`, only a window's last forecast is scored.
    The module is put in evaluation mode, and is otherwise left as it is.

    >>> import interp_physics as ip
    >>> mine = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    >>> ip.wrap(mine, ip.world("kepler"), ["1"]).run_with_cache(torch.ones(4, 9, 2))[1]["1"].shape
    torch.Size([4, 9, 8])
    """
    if not isinstance(module, nn.Module) or not isinstance(world, World):
        raise InputError("`wrap` takes a torch.nn.Module, and a world (`trajectories.world`).")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError("TorchScript takes no hooks. Wrap the module that it was made from.")
    if context is not None and context < 1:
        raise InputError(f"The context must be at least 1, got {context}.")
    if untrained is not None and (isinstance(untrained, nn.Module) or not callable(untrained)):
        raise InputError("`untrained` is a function that builds a new module, such as `lambda: MyModel(width=32)`.")
    if bins is not None:
        _check_bins(bins, len(world.position_columns))
    check_trained_at(trained_at)
    patterns = [sites] if isinstance(sites, str) else sites
    if patterns is not None and not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError('`sites` are names or globs, such as ["embed", "blocks.*.mlp"].')
    runner = Runner(module, world, output, bins)
    window = min(context or world.steps, world.steps - 1)
    return Wrapped(runner, survey(runner, patterns, window, may_shrink=context is None), untrained, trained_at)
