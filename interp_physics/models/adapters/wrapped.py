"""Any `torch.nn.Module` that maps sequences to predictions, with some of its submodules as sites."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.errors import InputError, unknown
from interp_physics.models.capabilities import Capability
from interp_physics.models.forecasts import Forecast
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Model
from interp_physics.models.sites import SiteSpec
from interp_physics.models.taps import Tap, tapped
from interp_physics.worlds.base import World

_ROWS, _STEPS = 3, 5
_CAPABILITIES: list[Capability] = ["causal", "re-initialisable", "differentiable", "trainable"]


def _first(output: Any) -> Any:
    """Recurrent and attention layers return a tuple that starts with the sequence."""
    return output[0] if isinstance(output, tuple | list) else output


class Wrapped(Model):
    def __init__(self, module: nn.Module, world: World, sites: Sequence[str], window: int) -> None:
        super().__init__(world, window, dict.fromkeys(sites, SiteSpec(axes="batch token ...")), _CAPABILITIES)
        self.module = module
        self.names = list(sites)
        self.time_first: set[str] = set()
        self.eval()

    def _call(self, x: Tensor, hooks: dict[str, Callable[[Any], Any]]) -> Tensor:
        """The hooks are on the user's module only while it runs."""
        with ExitStack() as stack:
            for name, hook in hooks.items():
                part = self.module.get_submodule(name)
                stack.enter_context(part.register_forward_hook(lambda _, __, output, hook=hook: hook(output)))
            return _first(self.module(x))

    def forecast(self, inputs: Inputs) -> Forecast:
        layouts = dict.fromkeys(self.time_first, "token batch ...")
        taps = {name: Tap(self.module.get_submodule(name), layout=layouts.get(name)) for name in self.names}
        with tapped(self, taps, len(inputs)):
            return Forecast(inputs.wanted(_first(self.module(inputs.observations.clone()))))

    @torch.no_grad()
    def check(self) -> None:
        """Run once, to learn each site's layout and to refuse what would make an analysis silently wrong."""
        steps, width = min(_STEPS, self.window), len(self.world.position_columns)
        rows, units = _ROWS + (steps == _ROWS), self.world.units()
        x = torch.randn(rows, steps, self.world.d_observation, generator=seeds.generator(0, "wrap"))
        x = (torch.tensor(units.centre) + torch.tensor(units.spread) * x).to(next(self.parameters()))
        seen: dict[str, list[Any]] = {name: [] for name in self.names}
        output = self._call(x.clone(), {name: calls.append for name, calls in seen.items()})
        if (shape := tuple(getattr(output, "shape", ()))) != (rows, steps, width):
            raise InputError(
                f"For inputs of shape {tuple(x.shape)}, the module must give the next positions after every step, "
                f"{(rows, steps, width)}; it gave {shape or type(output).__name__}."
            )
        for name, calls in seen.items():
            if len(calls) != 1:
                raise InputError(f"Submodule {name!r} runs {len(calls)} times in a pass, and a site must run once.")
            shape = tuple(getattr(_first(calls[0]), "shape", ()))
            if len(shape) < 3 or sorted(shape[:2]) != sorted((rows, steps)):
                raise InputError(f"Submodule {name!r} gives {shape}; a site needs ({rows}, {steps}, features).")
            self.time_first |= {name} if shape[0] != rows else set()
        x[1, -1] = x[0, 0]
        moved = (self._call(x, {}) - output).abs().amax(-1) > 1e-5 * output.abs().max()
        if moved[0].any() or moved[2:].any():
            raise InputError("One trajectory changes the module's predictions for another. Is it batch-first?")
        if moved[1, :-1].any():
            raise InputError("The module's predictions depend on later steps, which leaks the answer. Make it causal.")

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"model": {"module": repr(self.module), "sites": self.names, "window": self.window}}

    def reinitialised(self, seed: int) -> Self:
        """Layers reset themselves. A bare weight is drawn afresh, with the spread that it has."""
        module = copy.deepcopy(self.module).cpu()
        with seeds.isolated(seeds.derive(seed, "untrained")), torch.no_grad():
            for weight in module.parameters():
                weight.normal_(float(weight.mean()), float(weight.std(correction=0)))
            for part in reversed(list(module.modules())):
                for method in ("reset_parameters", "_reset_parameters"):
                    getattr(part, method, lambda: None)()
        model = type(self)(module.to(self.device), self.world, self.names, self.window)
        model.time_first = self.time_first
        return model


def wrap(module: nn.Module, world: World, sites: Sequence[str], context: int | None = None) -> Wrapped:
    """Hook a module that maps [batch, step, observation] to the next positions after every step.

    `sites` name submodules, from first to last, as `named_modules` does; each one's output becomes a site.
    The module is put in evaluation mode, and is otherwise left as it is.

    >>> import interp_physics as ip
    >>> mine = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    >>> ip.wrap(mine, ip.world("kepler"), ["1"]).run_with_cache(torch.ones(4, 9, 2))[1]["1"].shape
    torch.Size([4, 9, 8])
    """
    if not isinstance(module, nn.Module) or not isinstance(world, World) or next(module.parameters(), None) is None:
        raise InputError("`wrap` takes a torch.nn.Module that has weights, and a world (`trajectories.world`).")
    known = [name for name, _ in module.named_modules() if name]
    sites = [sites] if isinstance(sites, str) else list(dict.fromkeys(sites))
    for name in set(sites or [""]) - set(known):
        raise unknown("submodule", name, known)
    if context is not None and context < 1:
        raise InputError(f"The context must be at least 1, got {context}.")
    model = Wrapped(module, world, sites, min(context or world.steps, world.steps - 1))
    model.check()
    return model
