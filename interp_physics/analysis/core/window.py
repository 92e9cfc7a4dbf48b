"""Which steps and sites an analysis looks at, and passes of the model over them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.models.hooked import Embedding, HookedModel
from interp_physics.models.hooks import Edit, Record
from interp_physics.worlds import sampling
from interp_physics.worlds.recorded import RecordedWorld
from interp_physics.worlds.trajectories import Trajectories

Positions = Literal["last", "all"] | int | Sequence[int]
"""Steps of the trajectory, whatever the model's context. −1 and "last" are the last step with a successor."""
Sites = str | Sequence[str] | None
Changes = Mapping[str, Callable[[Tensor], Tensor]]


@dataclass(frozen=True)
class Window:
    """The model reads the steps from `start` to the last of `steps`."""

    start: int
    steps: tuple[int, ...]

    @property
    def stop(self) -> int:
        return self.steps[-1] + 1

    @property
    def positions(self) -> list[int]:
        """Where the steps lie in the model's input."""
        return [step - self.start for step in self.steps]


def check_subjects(model: HookedModel, trajectories: Trajectories) -> None:
    if not isinstance(model, HookedModel) or not isinstance(trajectories, Trajectories):
        raise InputError(
            "An analysis takes a model (`ip.load(...)`) and trajectories (`ip.world(...).sample(...)`), "
            f"got {type(model).__name__} and {type(trajectories).__name__}."
        )
    if not trajectories.evenly_spaced:
        raise InputError(
            "These trajectories' steps were picked unevenly, so they have no dt. Use `positions=` instead."
        )
    own, given = model.world, trajectories.world
    if (own.d_observation, own.position_columns) != (given.d_observation, given.position_columns):
        raise InputError(
            f"The model reads {own.d_observation} numbers of the {own.name} world and predicts "
            f"{len(own.position_columns)}; these trajectories have {given.d_observation} and "
            f"{len(given.position_columns)}."
        )
    names = [(*world.coordinates, *world.inputs) for world in (own, given) if isinstance(world, RecordedWorld)]
    if len(set(names)) > 1:
        raise InputError(f"The model reads the columns {names[0]}, and these trajectories have {names[1]}.")
    # Whoever sets a simulator's dt means to; a file's is easily overlooked.
    if isinstance(given, RecordedWorld) and not math.isclose(own.dt, given.dt, rel_tol=0.01):
        raise InputError(f"The model's steps are {own.dt:g} apart, and these trajectories' are {given.dt:g} apart.")


def window_at(model: HookedModel, trajectories: Trajectories, positions: Positions) -> Window:
    check_subjects(model, trajectories)
    inputs = trajectories.steps - 1
    if isinstance(positions, str):
        if positions not in ("last", "all"):
            raise InputError(f"Positions must be 'last', 'all', a step or a list of steps, got {positions!r}.")
        trained = range(max(0, inputs - model.window + model.first_trained_position), inputs)
        positions = trained if positions == "all" and trained else -1
    given: list[Any] = np.ravel(positions).tolist()
    if not given or not all(type(step) is int and -inputs <= step < inputs for step in given):
        raise InputError(f"Positions must be steps from 0 to {inputs - 1} of these trajectories, got {positions}.")
    steps = tuple(sorted({step % inputs for step in given}))
    if steps[-1] - steps[0] >= model.window:
        raise InputError(f"Steps {steps[0]} to {steps[-1]} do not fit in one window of {model.window} steps.")
    return Window(max(0, steps[-1] + 1 - model.window), steps)


def one_step(model: HookedModel, trajectories: Trajectories, positions: Positions, analysis: str) -> Window:
    window = window_at(model, trajectories, positions)
    if len(window.steps) > 1:
        raise InputError(f"{analysis} takes one step of each trajectory, got {len(window.steps)}.")
    return window


def require(trajectories: Trajectories, count: int, analysis: str) -> None:
    if (distinct := sampling.distinct(trajectories)) < count:
        copies = " and copies of those" * (distinct < len(trajectories))
        raise InputError(f"Too few trajectories: {analysis} needs at least {count}, got {distinct}{copies}.")


def ready(trajectories: Trajectories, count: int, analysis: str, seed: int) -> Trajectories:
    """At least `count` trajectories in random order, so that no noise or pairing depends on how they came."""
    require(trajectories, count, analysis)
    return sampling.shuffled(trajectories, seed)


def site_groups(model: HookedModel, sites: str | Sequence[str]) -> dict[str, list[str]]:
    """Each site alone, except that "gnn" stands for all of the GNN's output at once."""
    groups = {}
    for name in [sites] if isinstance(sites, str) else sites:
        if name == "gnn" and not model.gnn_sites:
            raise InputError("Site 'gnn' needs a model with a GNN, and this one has none.")
        groups[name] = model.gnn_sites if name == "gnn" else model.site_names(name)
    if not groups:
        raise InputError("No site was picked.")
    return groups


def sites_in(groups: Mapping[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(site for group in groups.values() for site in group))


@dataclass(frozen=True)
class Pass:
    """One window of a few trajectories, on the model's device. The GNN runs once, however often the model."""

    model: HookedModel
    window: Window
    rows: slice
    x: Tensor
    graph: Tensor | None
    embedding: Embedding | None
    targets: Tensor
    """The true next position after every step of the window."""

    def run(
        self, changes: Changes | None = None, read: Sequence[str] = (), last: bool = False
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Predictions, and the activations at `read`. Both they and `changes` have positions on axis 1.

        Predictions are in float64, in which their squares neither overflow nor vanish, whatever the units.
        """
        seen: dict[str, Tensor] = {}

        def editor(change: Callable[[Tensor], Tensor], axis: int) -> Edit:
            return Edit(lambda activation: change(activation.movedim(axis, 1)).movedim(1, axis))

        def recorder(name: str, axis: int) -> Record:
            return Record(lambda activation: seen.update({name: activation.movedim(axis, 1)}))

        sites = self.model.sites
        hooks: list[Any] = [(name, editor(change, sites[name].pos_dim)) for name, change in (changes or {}).items()]
        hooks += [(name, recorder(name, sites[name].pos_dim)) for name in read]
        with self.model.hooks(hooks):
            return self.model.predict(self.x, self.graph, self.embedding, last).double(), seen

    def read(self, sites: Sequence[str]) -> dict[str, Tensor]:
        """Activations at the window's steps: [trajectory, step, ...]."""
        last = len(self.window.steps) == 1
        picked = [-1] if last else self.window.positions
        whole = len(picked) == self.x.shape[1]
        return {name: seen if whole else seen[:, picked] for name, seen in self.run(None, sites, last)[1].items()}

    def loss(self, changes: Changes | None = None) -> Tensor:
        """Each trajectory's squared error per coordinate, averaged over the window's steps."""
        return self.loss_of(self.run(changes)[0])

    def loss_of(self, predictions: Tensor) -> Tensor:
        return (predictions - self.targets)[:, self.window.positions].square().mean((1, 2))

    def gradients(self, sites: Sequence[str], objective: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """The gradient of each trajectory's objective at each site, leaving the weights' `.grad` alone."""
        taps: dict[str, Tensor] = {}

        def tap(name: str) -> Callable[[Tensor], Tensor]:
            return lambda seen: seen + taps.setdefault(name, torch.zeros_like(seen, requires_grad=True))

        with torch.enable_grad():
            total = objective(self.run({name: tap(name) for name in sites})[0]).sum()
            found = torch.autograd.grad(total, list(taps.values()), materialize_grads=True)
        return dict(zip(taps, found, strict=True))


def passes(model: HookedModel, trajectories: Trajectories, window: Window, sites: Sequence[str] = ()) -> Iterator[Pass]:
    """Passes of near-equal size, none of a single row unless that is all. `sites` are those to be hooked."""
    count = len(trajectories)
    parts = -(-count // max(4, model.rows_in_a_pass(window.stop - window.start)))
    whole_graph = any(name.startswith("hook_gnn") for name in sites)
    for part in range(parts):
        rows = slice(count * part // parts, count * (part + 1) // parts)
        seen = trajectories[rows, window.start : window.stop]
        x, graph = model.checked(seen.observations, seen.graph)
        with torch.no_grad():
            embedding = model.embed_graph(x, graph, whole_graph)
        targets = trajectories[rows, window.start + 1 : window.stop + 1].positions.to(x)
        yield Pass(model, window, rows, x, graph, embedding, targets)


def read_all(model: HookedModel, trajectories: Trajectories, window: Window, sites: Sequence[str]) -> dict[str, Tensor]:
    parts = [one.read(sites) for one in passes(model, trajectories, window, sites)]
    return {name: torch.cat([part[name] for part in parts]) for name in sites}
