"""Passes of a model over one window of many trajectories."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.window import Window
from interp_physics.errors import Unsupported
from interp_physics.models.forecasts import Forecast, Points
from interp_physics.models.inputs import Inputs, Spans
from interp_physics.models.model import Edits, Model
from interp_physics.models.modes import require_autograd
from interp_physics.models.pass_size import gathered
from interp_physics.models.skipping import BlockOutputs
from interp_physics.worlds.trajectories import Trajectories

FEWEST_ROWS = 4
"""Controls pair the rows of a pass with one another."""

Key = TypeVar("Key")
Objective = Callable[[Points], Tensor]
"""From the predictions to the numbers whose sum is differentiated."""


@dataclass(frozen=True)
class Gradients(Mapping[Key, Tensor], Generic[Key]):
    """Each is given in float64, since in some units float32 cannot hold the square of a length."""

    scaled: dict[Key, Tensor]
    """In the model's precision and in multiples of `unit`, for large products whose result is scaled back."""
    unit: float

    def __getitem__(self, key: Key) -> Tensor:
        return self.scaled[key].double() * self.unit

    def __iter__(self) -> Iterator[Key]:
        return iter(self.scaled)

    def __len__(self) -> int:
        return len(self.scaled)


@dataclass(frozen=True)
class Pass:
    """One window of a few trajectories, encoded once however often the model runs. It keeps no gradients unasked."""

    model: Model
    window: Window
    rows: slice
    inputs: Inputs
    targets: Points
    """The true next position after each of the window's steps."""
    _block_outputs: BlockOutputs = field(default_factory=BlockOutputs, init=False, repr=False, compare=False)

    @property
    def x(self) -> Float[Tensor, "trajectory position observation"]:
        return self.inputs.observations

    def spans(self, site: str) -> Spans:
        return self.model.spans(self.inputs, site)

    def last_token(self, site: str) -> int:
        """Of the window's last step, counted from the start."""
        spans = self.spans(site)
        return spans.count + spans.last(self.window.positions)[-1]

    def run(
        self, edits: Edits | None = None, read: Sequence[str] = (), last: bool = False, *, gradients: bool = False
    ) -> tuple[Points, dict[str, Tensor]]:
        """Predictions at the window's steps, and the activations at `read`, of every token.

        With `last`, only the last step is wanted, so count tokens from the end. Predictions are in float64, in
        which their squares neither overflow nor vanish, whatever the units. With `gradients`, they can be
        differentiated. Without, blocks that lie before every edit run only once for all of this pass's runs.
        """
        inputs = self.inputs.asking_last() if last else self.inputs.asking(self.window.positions)
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(gradients))
            if edits and not gradients:
                stack.enter_context(self._block_outputs.up_to(self.model, inputs.steps, [*edits, *read]))
            forecast, seen = self.model.run(inputs, edits, read)
            return forecast.mean.double(), seen

    @torch.no_grad()
    def forecast(self) -> Forecast:
        """At the window's steps, with its distribution if it has one."""
        return self.model.run(self.inputs.asking(self.window.positions))[0]

    @torch.no_grad()
    def activations(self, sites: Sequence[str]) -> dict[str, Tensor]:
        """Of every token, with no forecast."""
        return self.model.run(self.inputs.asking(()), read=sites)[1]

    @torch.no_grad()
    def read(self, sites: Sequence[str]) -> dict[str, Tensor]:
        """Activations at the last token of each of the window's steps, which have seen no later step."""
        positions = self.window.positions
        if len(apart := self.causal_parts()) > 1:
            parts = [one.read(sites) for one in apart]
            return {name: torch.cat([part[name] for part in parts], 1) for name in sites}
        found = self.model.run(self.inputs.asking((), last_only=len(positions) == 1), read=sites)[1]
        for name, seen in found.items():
            tokens = self.spans(name).last(positions)
            if tokens != list(range(-seen.shape[1], 0)):
                found[name] = seen[:, tokens]
        return found

    def _step_by_step(self) -> Iterator["Pass"]:
        for index, step in enumerate(self.window.steps):
            inputs = self.model.tokenise(self.inputs.cut(steps=slice(step + 1 - self.window.start)))
            targets = self.targets[:, index : index + 1]
            yield replace(self, window=Window(self.window.start, (step,)), inputs=inputs, targets=targets)

    def causal_parts(self) -> list["Pass"]:
        """Itself; or, if the model's activations would see later steps, a pass for each step."""
        together = len(self.window.steps) == 1 or "causal" in self.model.capabilities
        return [self] if together else list(self._step_by_step())

    def forecast_parts(self) -> list["Pass"]:
        """Itself; or, if the model does not forecast all of its steps at once, a pass for each."""
        together = set(self.window.positions) <= set(self.model.forecast_positions(self.inputs.steps))
        return [self] if together else list(self._step_by_step())

    def predict(self, edits: Edits | None = None) -> Points:
        return torch.cat([one.run(edits)[0] for one in self.forecast_parts()], 1)

    def loss(self, edits: Edits | None = None) -> Float[Tensor, "trajectory"]:
        """Each trajectory's squared error per coordinate, averaged over the window's steps."""
        return self.loss_of(self.predict(edits))

    def loss_of(self, predictions: Points) -> Float[Tensor, "trajectory"]:
        return (predictions - self.targets).square().mean((1, 2))

    def gradients(self, sites: Sequence[str], objective: Objective) -> Gradients[str]:
        """The gradient of each trajectory's objective at each site, leaving the weights' `.grad` alone."""
        require_gradients(self.model, sites, "This method")
        nudges: dict[str, Tensor] = {}

        def nudged(name: str) -> Callable[[Tensor], Tensor]:
            return lambda seen: seen + nudges.setdefault(name, torch.zeros_like(seen, requires_grad=True))

        return self.gradients_for(nudges, {name: nudged(name) for name in sites}, objective)

    @torch.enable_grad()
    def gradients_for(self, nudges: Mapping[Key, Tensor], edits: Edits, objective: Objective) -> Gradients[Key]:
        """The gradient for each of the `nudges`, which are zeros that the edits add."""
        predictions, _ = self.run(edits, gradients=True)
        (slope,) = torch.autograd.grad(objective(predictions).sum(), predictions)
        world = self.model.world
        typical_change = slope.abs() * world.positions(slope.new_tensor(world.units().spread))
        # Dividing by a power of two changes no digit.
        _, exponent = math.frexp(float(typical_change.max()))
        unit = 2.0**exponent
        found = torch.autograd.grad(predictions, list(nudges.values()), slope / unit, materialize_grads=True)
        return Gradients(dict(zip(nudges, found, strict=True)), unit)


def require_gradients(model: Model, sites: Sequence[str], work: str) -> None:
    model.require("differentiable", work)
    require_autograd(work, model)
    for site in sites:
        if not model.sites[site].differentiable:
            raise Unsupported(f"{work} needs gradients, and none gets from the prediction back to {site}.")


def passes(model: Model, trajectories: Trajectories, window: Window, sites: Sequence[str] = ()) -> Iterator[Pass]:
    """Passes of near-equal size, none of a single row unless that is all. `sites` are those to be hooked."""
    count = len(trajectories)
    parts = -(-count // max(FEWEST_ROWS, model.rows_in_a_pass(window.stop - window.start)))
    for part in range(parts):
        rows = slice(count * part // parts, count * (part + 1) // parts)
        inputs = model.encode(trajectories[rows, window.start : window.stop], sites)
        following = trajectories[rows, window.start + 1 : window.stop + 1].positions
        yield Pass(model, window, rows, inputs, following[:, window.positions].to(inputs.observations))


def read_all(model: Model, trajectories: Trajectories, window: Window, sites: Sequence[str]) -> dict[str, Tensor]:
    return gathered((one.read(sites) for one in passes(model, trajectories, window, sites)), len(trajectories))
