"""A copy of a module with the weights that its own code starts it with, where that can be known."""

import copy
import math
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from interp_physics.models.adapters.wrapping.constructors import RESETS, arguments_of, names_reached, package_of

_HANDLES = {"parameters", "named_parameters", "get_parameter", "_parameters", "state_dict", "apply", "getattr"}
_HANDLES |= {"weight", "bias", "load_state_dict"}
"""With the weights' own names, these are the ways in which code can get at a layer's weights."""
_LOADERS = {"load", "load_file", "load_model", "load_state_dict", "from_pretrained"}


class UnknownStart(Exception):
    """How a module was initialised cannot be told. The message says why."""


def is_constant(weight: Tensor) -> bool:
    """No draw of random numbers gives that."""
    first = weight.flatten()[:1] if weight.numel() > 1 else 0
    return bool((weight == first).all())


def _copied(module: nn.Module) -> nn.Module:
    """A tensor that was computed from weights, as `weight_norm` keeps one, can be copied only once it is detached."""
    kept = [value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor)]
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in kept if not value.is_leaf})


def _reset(layer: nn.Module) -> None:
    """A layer resets the weight that it computes with, so what that weight is computed from must follow."""
    with parametrize.cached():
        for method in RESETS:
            getattr(layer, method, lambda: None)()
        started = {name: getattr(layer, name) for name in getattr(layer, "parametrizations", ())}
    for name, weight in started.items():
        setattr(layer, name, weight)
    hook: Any
    for hook in layer._forward_pre_hooks.values():
        if type(hook).__name__ == "WeightNorm":
            name = hook.name
            getattr(layer, f"{name}_v").copy_(getattr(layer, name))
            getattr(layer, f"{name}_g").copy_(torch.norm_except_dim(getattr(layer, name), 2, hook.dim))
        elif type(hook).__name__ == "SpectralNorm":
            name = hook.name
            getattr(layer, f"{name}_orig").copy_(getattr(layer, name))


def _sets_weights(module: nn.Module) -> bool:
    """Whether its constructor may do more to any weight than its layers' and its own resets would."""
    kind = parametrize.type_before_parametrizations(module)
    if package_of(kind) == "torch":
        return False
    # A model of transformers initialises all of its layers by its config.
    if hasattr(kind, "post_init"):
        return True
    own = {name for name, _ in module.named_parameters(recurse=False)}
    handles = _HANDLES | {name.rpartition(".")[2] for name, _ in module.named_parameters()}
    resets = [getattr(kind, method) for method in RESETS if hasattr(kind, method)]
    reached = names_reached(module, RESETS)
    if any(package_of(method) != "torch" for method in resets):
        return bool(reached & (handles - own))
    return bool(reached & handles) or bool(own and not resets)


def _construct_again(module: nn.Module) -> None:
    name = type(module).__name__
    arguments = arguments_of(module)
    if arguments is None:
        raise UnknownStart(f"{name} sets weights in its constructor, and does not keep all of its arguments")
    own_code = [part for part in module.modules() if package_of(type(part)) not in ("torch", "transformers")]
    if any(names_reached(part) & _LOADERS for part in own_code):
        raise UnknownStart(f"{name} sets weights in its constructor, and may load them from somewhere")
    for argument in arguments.values():
        if isinstance(argument, nn.Module):
            _start(argument)
    try:
        built = dict(type(module)(**copy.deepcopy(arguments)).named_parameters(remove_duplicate=False))
    except Exception as error:
        raise UnknownStart(f"{name} cannot be built again from the arguments that it keeps ({error})") from error
    weights = dict(module.named_parameters(remove_duplicate=False))
    # The owner of a backbone may have deleted what goes unused, such as its vocabulary.
    is_complete = built.keys() == weights.keys() or package_of(type(module)) == "transformers"
    if not is_complete or any(key not in built or built[key].shape != weights[key].shape for key in weights):
        raise UnknownStart(f"{name} has other weights than its constructor gives it")
    for key, weight in weights.items():
        weight.copy_(built[key])


def _start(module: nn.Module) -> None:
    if next(module.parameters(), None) is None:
        return
    if _sets_weights(module):
        _construct_again(module)
        return
    for name, child in module.named_children():
        if name != "parametrizations":
            _start(child)
    _reset(module)


@torch.no_grad()
def started_afresh(module: nn.Module, constant: Collection[str]) -> nn.Module:
    """On the CPU, from torch's global random stream. `constant` names the weights that were so when it was wrapped.

    Buffers, such as masks and the data's scales, are kept. Running statistics are not.
    """
    try:
        fresh = _copied(module).cpu()
    except (TypeError, RuntimeError) as error:
        raise UnknownStart(f"it cannot be copied ({error})") from error
    for weight in fresh.parameters():
        if weight.is_floating_point() or weight.is_complex():
            weight.fill_(math.nan)
    _start(fresh)
    for part in fresh.modules():
        getattr(part, "reset_running_stats", lambda: None)()
    for name, weight in fresh.named_parameters():
        if weight.isnan().any():
            raise UnknownStart(f"nothing says how {name} starts")
        if name in constant and not is_constant(weight):
            raise UnknownStart(f"{name} was set by code outside the module")
    if all(torch.equal(new, old.cpu()) for new, old in zip(fresh.parameters(), module.parameters(), strict=True)):
        raise UnknownStart("it is built with the weights that it has")
    return fresh
