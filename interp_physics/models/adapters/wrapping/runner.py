"""Calling a user's module: in the right mode, in full precision, uncompiled, and at a length that it takes."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.adapters.wrapping.outputs import Path, WrongOutput, as_forecast, find_forecast, part_at
from interp_physics.models.forecasts import Bins, Forecast
from interp_physics.models.modes import every_part, in_mode
from interp_physics.models.sites import SiteSpec
from interp_physics.models.taps import Tap, Visit, tapping
from interp_physics.worlds.base import World

ROWS = 3
"""Trajectories in a trial."""
_SHORT = 5
_LONGEST = 4096
"""The most steps to which a window is padded for a module of fixed length."""
_HALF = (torch.float16, torch.bfloat16)
Weights = Mapping[str, Tensor]


def _in_table(table: nn.Embedding, given: tuple) -> None:
    """On a GPU, an index past the table would end the process."""
    if given and given[0].numel() and given[0].max() >= table.num_embeddings:
        raise IndexError(f"index {int(given[0].max())} is past an embedding table of {table.num_embeddings}")


class Runner:
    """It holds what is known of a module, and leaves nothing on it between calls."""

    def __init__(self, module: nn.Module, world: World, output: Callable | None, bins: Bins | None) -> None:
        self.module = module
        self.world = world
        self.output = output
        self.bins = bins
        self.taps: dict[str, Tap] = {}
        self.sites: dict[str, SiteSpec] = {}
        self.learning = False
        self.widens = True
        """Whether half-precision weights are run as float32, so that the inputs need not be rounded."""
        self.path: Path | None = None
        self._lengths: dict[int, bool] = {}

    def tensors(self) -> list[Tensor]:
        """The weights and buffers of real numbers. Every pass asks, and `parameters()` with `buffers()` is slow."""
        stores = [store for part in every_part(self.module) for store in (part._parameters, part._buffers) if store]
        distinct = {id(own): own for store in stores for own in store.values() if own is not None}
        return [own for own in distinct.values() if own.is_floating_point()]

    def _is_halved(self) -> bool:
        return any(tensor.dtype in _HALF for tensor in self.tensors())

    def like(self) -> Tensor:
        """Of the device and the precision of inputs."""
        tensors = itertools.chain(self.module.parameters(), self.module.buffers())
        weight = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
        return torch.empty(0, device=weight.device, dtype=torch.promote_types(weight.dtype, torch.float32))

    def trial(self, rows: int, steps: int, label: str = "") -> Tensor:
        """Random observations of the world's size."""
        units = self.world.units()
        x = torch.randn(rows, steps, self.world.d_observation, generator=seeds.generator(0, "wrap", label)).double()
        return (x.new_tensor(units.centre) + x.new_tensor(units.spread) * x).to(self.like())

    @contextmanager
    def running(self, x: Tensor, hooked: bool = True) -> Iterator[None]:
        """Within it, the module or a part of it may be called on `x`."""
        with ExitStack() as stack:
            stack.enter_context(in_mode(self.module, self.learning))
            # Autocast would round the inputs in the module's first layer, and the predictions in its last.
            stack.enter_context(torch.autocast(x.device.type, enabled=False))
            # Code that was compiled before a hook came would skip it.
            if hooked or not self.learning:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            # cuDNN gives a recurrent layer's gradients only in training mode.
            if x.is_cuda and torch.is_grad_enabled() and not self.learning:
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            yield

    def _call(self, x: Tensor, weights: Weights, hooked: bool) -> Any:
        if self.widens and self._is_halved():
            current = dict(
                itertools.chain(self.module.named_parameters(), self.module.named_buffers(), weights.items())
            )
            weights = {**weights, **{name: own.float() for name, own in current.items() if own.dtype in _HALF}}
        module = self.module
        # Its replicas would each pass through a site, with a part of the batch.
        if isinstance(module, nn.DataParallel):
            module = module.module
            weights = {name.removeprefix("module."): weight for name, weight in weights.items()}
        with self.running(x, hooked):
            if weights:
                return torch.func.functional_call(module, dict(weights), (x.clone(),))
            return module(x.clone())

    def __call__(
        self, x: Tensor, visits: Mapping[str, Visit] | None = None, weights: Weights | None = None
    ) -> Forecast:
        """All that the module forecasts. `visits` see their sites, and `weights` stand in for the module's own."""
        with tapping(self.taps, self.sites, visits or {}, len(x)):
            returned = self._call(x, weights or {}, bool(visits))
        if self.output is not None:
            returned = self.output(returned)
        width = len(self.world.position_columns)
        path = find_forecast(returned, x, width, self.bins) if self.path is None else self.path
        forecast = as_forecast(part_at(returned, path), x, width, self.bins)
        if forecast is None:
            raise WrongOutput(
                f"For inputs of shape {tuple(x.shape)}, the module's output has another form than before."
            )
        self.path = path
        return forecast

    @torch.no_grad()
    def record(self, x: Tensor, weights: Weights | None = None) -> tuple[Tensor, dict[str, list[Tensor]]]:
        """The predictions, and each site's activation every time that it fired, in the order of the pass."""
        seen = defaultdict(list)

        def keep(name: str, activation: Tensor) -> Tensor:
            seen[name].append(activation.clone())
            return activation

        return self(x, {name: partial(keep, name) for name in self.taps}, weights).mean, seen

    @torch.no_grad()
    def _failure(self, steps: int) -> Exception | None:
        with ExitStack() as stack:
            for part in self.module.modules():
                if isinstance(part, nn.Embedding):
                    stack.enter_context(part.register_forward_pre_hook(_in_table))
            try:
                self(self.trial(ROWS, steps))
            except Exception as error:
                return error
        return None

    def takes(self, steps: int) -> bool:
        if steps not in self._lengths:
            self._lengths[steps] = self._failure(steps) is None
        return self._lengths[steps]

    def _likely_lengths(self) -> set[int]:
        """A module of limited length has a table of that many rows, or a layer that reads so many steps at once."""
        values = [*self.tensors(), *(value for part in self.module.modules() for value in vars(part).values())]
        sizes = {value for value in values if type(value) is int}
        sizes |= {size for value in values if isinstance(value, Tensor) for size in value.shape}
        sizes |= {size // self.world.d_observation for size in sizes}
        # With as many steps as columns, a module that takes one axis for the other would seem to work.
        return {size for size in sizes if 1 < size <= _LONGEST} - {self.world.d_observation}

    def find_length(self, window: int, may_shrink: bool) -> int:
        """The window, if the module takes it; or else a length to pad it to; or else the most steps that it takes."""
        failure = self._failure(window)
        if failure is None:
            return window
        likely = self._likely_lengths()
        lengths = [window, *sorted(size for size in likely if size > window)]
        if may_shrink:
            lengths += sorted((size for size in likely if size < window), reverse=True)
        # A module that casts to half precision by itself needs its weights as they are.
        choices = [True, False] if self._is_halved() else [True]
        for steps, self.widens in itertools.product(lengths, choices):
            if self._failure(steps) is None:
                return steps
        if isinstance(failure, WrongOutput) and isinstance(plainer := self._failure(_SHORT), WrongOutput):
            raise plainer
        if isinstance(failure, InputError):
            raise failure
        raise InputError(
            f"The module fails on observations of shape {(ROWS, window, self.world.d_observation)}, which is [batch, "
            f"step, observation]: {type(failure).__name__}: {failure}. If it reads fewer steps, give `context=`."
        ) from failure
