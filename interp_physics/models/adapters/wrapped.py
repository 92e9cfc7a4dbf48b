"""Any `torch.nn.Module` that maps a window of observations to forecasts, with some of its submodules as sites."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, Self

import einops
import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.adapters.backbone_replay import BackboneReplay, has_own_hooks
from interp_physics.models.adapters.backbones import FINAL, backbone_of
from interp_physics.models.adapters.wrapping import checks, names
from interp_physics.models.adapters.wrapping.fresh import UnknownStart, is_constant, started_afresh
from interp_physics.models.adapters.wrapping.outputs import Picked
from interp_physics.models.adapters.wrapping.runner import Runner
from interp_physics.models.adapters.wrapping.survey import WHOLE_WINDOW, Survey, looks_ahead, on_other_module
from interp_physics.models.capabilities import Capability
from interp_physics.models.forecasts import Forecast
from interp_physics.models.inputs import Inputs, Spans
from interp_physics.models.model import Edits, Model, versions
from interp_physics.models.pass_size import Size
from interp_physics.models.poor_positions import TrainedAt
from interp_physics.models.replay import Replay
from interp_physics.models.sites import OUTPUT_ROLES
from interp_physics.models.taps import on_copies

OUTSIDE = "outside the backbone"
"""In direct attribution: the head's bias, and whatever reaches the prediction by another way."""


class Wrapped(Model):
    def __init__(
        self, runner: Runner, found: Survey, make_untrained: Callable[[], nn.Module] | None, trained_at: TrainedAt
    ) -> None:
        super().__init__(runner.world, found.window, found.sites, found.capabilities)
        self.module = runner.module
        self.runner = runner
        self.found = found
        self.make_untrained = make_untrained
        self.trained_at = trained_at
        self.backbone: Any = None
        if found.backbone is not None:
            self.backbone = backbone_of(names.submodules(self.module)[found.backbone])
        self._constant = {name for name, weight in self.module.named_parameters() if is_constant(weight)}
        self._checked = self._weights_now()
        self.eval()

    # A pass.

    def tokenise(self, inputs: Inputs) -> Inputs:
        spans = {"tokens": Spans.even(inputs.steps), WHOLE_WINDOW: Spans.last_step(inputs.steps)}
        return inputs.tokenised(inputs.observations, **spans)

    def forecast(self, inputs: Inputs) -> Forecast:
        """Hooks and trials cannot be traced, so a compiler that is at work outside stops here."""
        return torch.compiler.disable(self._forecast)(inputs)

    def _forecast(self, inputs: Inputs) -> Forecast:
        if not torch.is_grad_enabled():
            self._check_again()
        x = inputs.observations.to(self.dtype)
        steps = inputs.steps
        next_step = self.found.next_step
        if not self.runner.takes(steps):
            if next_step is not None:
                raise Unsupported(f"This module does not read a window of {steps} steps. Its own has {self.window}.")
            # Nothing depends on later steps, so it does not matter what fills the window.
            x = torch.cat([x, x[:, -1:].expand(-1, self.found.length - steps, -1)], 1)
        hooked = [name for name in self.runner.taps if self.hook_dict[name].hooked]
        visits = {name: partial(self._visit, name, inputs, x.dtype) for name in hooked}
        is_plain = self.backbone is None or torch.is_grad_enabled()
        with nullcontext() if is_plain else self.backbone.quickened():
            whole = self.runner(x, visits)
        positions = list(inputs.positions) if next_step is None else [next_step] * len(inputs.positions)
        if type(whole) is Forecast:
            return Forecast(whole.mean[:, positions])
        return Picked(whole, positions)

    def _visit(self, name: str, inputs: Inputs, dtype: torch.dtype, own: Tensor) -> Tensor:
        """A site shows the window's own steps, and none that fill it."""
        if own.shape[0] != len(inputs):
            raise InputError(f"The module splits a batch of {len(inputs)}, so {name!r} sees only {len(own)} at once.")
        steps = inputs.steps
        tap = partial(on_copies, partial(self.tap, name), dtype)
        if self.runner.takes(steps):
            return tap(own)
        axes = self.sites[name].axes.split()
        index = tuple(slice(steps if axis in ("token", "key") else None) for axis in axes)
        changed = own.clone()
        changed[index] = tap(own[index])
        return changed

    @cached_property
    def size(self) -> Size:
        """The faster kernels make fewer tensors than a pass with gradients keeps."""
        with nullcontext() if self.backbone is None else self.backbone.unquickened():
            return Size.of(self)

    def _like(self) -> Tensor:
        return self.runner.like()

    @torch.no_grad()
    def _weights_now(self) -> list[float]:
        """An edit through `.data` leaves a tensor's version as it was, and one that moves numbers leaves its norm."""
        tensors = self.runner.tensors()
        norms = torch.stack(torch._foreach_norm(tensors)).nan_to_num().tolist() if tensors else []
        return [*versions(tensor for tensor in tensors if isinstance(tensor, nn.Parameter)), *norms]

    def _check_again(self) -> None:
        """A module may learn to use a later step that it had ignored."""
        if (now := self._weights_now()) == self._checked:
            return
        weights = checks.woken(self.runner)
        checks.check_rows(self.runner, self.found.length, weights)
        if "causal" in self.declared:
            for site in checks.sites_looking_ahead(self.runner, self.found.length, weights):
                raise looks_ahead(site)
        self._checked = self._weights_now() if weights else now

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Only here does the module run in training mode, whatever mode its owner has put it in."""
        self.runner.takes(self.window)
        self.runner.learning = True
        try:
            yield
        finally:
            self.runner.learning = False
        self._check_again()

    @property
    def matrices(self) -> set[str]:
        tables = {f"{name}.weight" for name, part in self.named_modules() if isinstance(part, nn.Embedding)}
        return super().matrices - tables

    # The untrained control.

    @cached_property
    def _why_no_control(self) -> str | None:
        """Finding out takes a copy of the module, so it waits until somebody asks."""
        if self.make_untrained is None:
            try:
                self.reinitialised(0)
            except (UnknownStart, InputError) as reason:
                return str(reason)
        return None

    @property
    def capabilities(self) -> frozenset[Capability]:
        found = set(super().capabilities)
        if self._why_no_control is None:
            found.add("re-initialisable")
        if not any(weight.requires_grad for weight in self.parameters()):
            found.discard("trainable")
        return frozenset(found)

    def untrained(self, seed: int = 0) -> Self:
        if self._why_no_control is not None:
            raise Unsupported(
                f"There is no untrained copy of this module: {self._why_no_control}. Give `wrap` a function that "
                "builds one, as `untrained=`."
            )
        return self.reinitialised(seed)

    @torch.inference_mode(False)
    def reinitialised(self, seed: int) -> Self:
        with seeds.isolated(seeds.derive(seed, "untrained"), self.device):
            if self.make_untrained is None:
                module = started_afresh(self.module, self._constant)
            else:
                module = self._made(self.make_untrained)
            runner = on_other_module(self.runner, self.found, module.to(self.device))
        return type(self)(runner, self.found, self.make_untrained, self.trained_at)

    def _made(self, make: Callable[[], nn.Module]) -> nn.Module:
        module = make()
        if not isinstance(module, nn.Module):
            raise InputError(f"`untrained` must give a torch.nn.Module, got {type(module).__name__}.")
        if {weight for weight in module.parameters() if weight.requires_grad} & set(self.parameters()):
            raise InputError("`untrained` must build a new module, but this one shares weights with the wrapped one.")
        return module.double() if self.dtype == torch.float64 else module

    # What analyses ask.

    @property
    def first_trained_position(self) -> int:
        if self.recipe is None and self.trained_at == "last":
            return self.window - 1
        if self.found.next_step is not None and not self.runner.takes(self.window - 1):
            return self.window - 1
        return super().first_trained_position

    @property
    def probe_sites(self) -> list[str]:
        return (
            self.found.chosen
            or self.sites_of("embedding", "hidden", "block output", *OUTPUT_ROLES)
            or super().probe_sites
        )

    @property
    def term_sites(self) -> list[str]:
        return self.found.chosen or super().term_sites

    @property
    def residual_sites(self) -> list[str]:
        if self.found.chosen or self.backbone is None:
            return self.probe_sites
        return [*self.sites_of("block input"), (self.sites_of("residual") or self.sites_of("block output"))[-1]]

    def head_writes(self, site: str, heads: Tensor) -> Tensor:
        return self.backbone.head_writes(site, heads)

    def head_reads(self, site: str) -> Callable[[Tensor], Tensor]:
        return self.backbone.head_reads(site, self._like())

    def head_matrix(self, inputs: Inputs, edits: Edits, final: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The last prediction, the backbone's last output, and the gradient [coordinate, batch, feature] between them.

        For a "linear read-out" that is the head's matrix, however it was written. `final` replaces that output.
        """
        with torch.enable_grad():
            edits = {**edits, FINAL: lambda seen: (seen if final is None else final).detach().requires_grad_()}
            forecast, seen = self.run(inputs.asking_last(), edits, [FINAL])
            prediction = forecast.mean[:, -1]
            rows = [torch.autograd.grad(total, seen[FINAL], retain_graph=True)[0][:, -1] for total in prediction.sum(0)]
        return prediction.detach(), seen[FINAL][:, -1].detach(), torch.stack(rows)

    def read_out(self, inputs: Inputs, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        prediction, final, head = self.head_matrix(inputs, {})
        normalised = dict(zip(terms, self.backbone.normalised(torch.stack(list(terms.values()))), strict=True))
        normalised["bias"] = normalised.get("bias", 0) + final - sum(normalised.values())
        written = einops.einsum(torch.stack(list(normalised.values())), head, "term b d, c b d -> term b c")
        return dict(zip(normalised, written, strict=True)) | {OUTSIDE: prediction - written.sum(0)}

    def skippable_blocks(self, steps: int) -> list[nn.Module]:
        # Trials that are due run now, while no block is stood in for.
        self._check_again()
        self.runner.takes(steps)
        return list(self.backbone.blocks) if self.found.skips_blocks else []

    def replay(self, inputs: Inputs, sites: Sequence[str]) -> Replay:
        is_plain = self.runner.takes(inputs.steps) and not has_own_hooks(self.backbone.network)
        is_full_precision = all(weight.dtype == self.dtype for weight in self.backbone.network.parameters())
        if is_plain and is_full_precision and not torch.is_inference_mode_enabled():
            return BackboneReplay(self, inputs, sites)
        return Replay(self, inputs, sites)

    def describe(self) -> dict[str, Any]:
        control = "the module's own initialisation" if self.make_untrained is None else "given"
        if self._why_no_control is not None:
            control = f"none: {self._why_no_control}"
        described = {
            "module": repr(self.module),
            "sites": self.probe_sites,
            "window": self.window,
            "untrained": control,
        }
        return super().describe() | {"model": described}
