"""A stream of flat activations and their controls, from a model or from a cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.activations import Activations
from interp_physics.analysis.core.controls import untrained_control
from interp_physics.analysis.core.passes import passes
from interp_physics.analysis.core.window import Positions, Sites, Window, refuse_scores, window_at
from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.models.pass_size import gathered
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

Source = Model | Activations
Block = dict[tuple[str, str], Float[Tensor, "trajectory step feature"]]
"""Keyed by condition and site."""

INPUT_SITE = "input window"
_WIDEST_INPUT = 1024


class Features:
    """The conditions are "trained"; and, with controls, "input" and, if the model has one, "untrained"."""

    def __init__(
        self,
        source: Source,
        trajectories: Trajectories,
        sites: Sites,
        positions: Positions | None,
        controls: bool,
        seed: int,
    ) -> None:
        self.trajectories = trajectories
        self.cached = source if isinstance(source, Activations) else None
        self.model = source.subject(trajectories) if isinstance(source, Activations) else source
        if positions is None:
            positions = self.cached.window.steps if self.cached else "last"
        self.window = window_at(self.model, trajectories, positions)
        default = list(self.cached.store) if self.cached else self.model.probe_sites
        self.sites = self.model.site_names(default if sites is None else sites)
        refuse_scores(self.model, self.sites)
        self.controls = controls
        self.untrained = untrained_control(self.model, seed) if controls else None
        if self.cached is not None:
            stored = self.cached.window
            if self.cached.fingerprint != trajectories.fingerprint():
                raise InputError("These are not the trajectories that the cache was made from.")
            if missing := sorted(set(self.window.steps) - set(stored.steps)):
                raise InputError(f"The cache does not hold step {missing[0]}.")
            self.window = Window(stored.start, self.window.steps)

    def blocks(self, rows: Tensor) -> Iterator[tuple[Tensor, Block]]:
        for part in rows.split(max(4, min(2048, 8192 // len(self.window.steps)))):
            yield part, self.block(part)

    def block(self, rows: Tensor) -> Block:
        return {key: x.flatten(2) for key, x in gathered(self._parts(rows), len(rows)).items()}

    def _parts(self, rows: Tensor) -> Iterator[dict[tuple[str, str], Tensor]]:
        live = {} if self.cached else {"trained": self.model}
        if self.cached is not None:
            steps = [self.cached.window.steps.index(step) for step in self.window.steps]
            for site in self.sites:
                yield {("trained", site): self.cached.read(site, rows.numpy())[:, steps].to(self.model.device)}
        if self.untrained is not None:
            live["untrained"] = self.untrained
        if not (live or self.controls):
            return
        for one in passes(self.model, self.trajectories[rows], self.window, self.sites):
            for condition, model in live.items():
                seen = replace(one, model=model).read(self.sites)
                yield {(condition, site): seen[site] for site in self.sites}
            if self.controls:
                yield {("input", INPUT_SITE): _recent_inputs(one.x, self.trajectories.world, self.window.positions)}

    @cached_property
    def _at_steps(self) -> Trajectories:
        return self.trajectories[:, list(self.window.steps)]

    def targets(self, rows: Tensor, names: Sequence[str]) -> Float[Tensor, "trajectory step target"]:
        values = self._at_steps[rows].stack(tuple(names))
        if not values.isfinite().all():
            raise InputError(f"Quantity {names[int((~values.isfinite()).nonzero()[0, 2])]!r} has NaN or ∞.")
        return values.to(self.model.device)


def _lags(steps: int, most: int) -> Tensor:
    """Every lag; or, if they are too many, half as many of the latest, and the rest evenly spread."""
    if steps <= most:
        return torch.arange(steps)
    latest = -(-most // 2)
    return torch.cat([torch.arange(latest), torch.linspace(latest, steps - 1, most - latest).long()])


def _recent_inputs(x: Tensor, world: World, positions: list[int]) -> Tensor:
    """At each position, the standardised inputs up to it, newest first, with the first input repeated as padding."""
    units = world.units()
    x = x.double()
    standardised = ((x - x.new_tensor(units.centre)) / x.new_tensor(units.spread)).float()
    lags = _lags(x.shape[1], max(2, _WIDEST_INPUT // x.shape[2]))
    return standardised[:, (torch.tensor(positions)[:, None] - lags).clamp_min(0).to(x.device)]
