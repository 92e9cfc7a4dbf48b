"""What would follow if a quantity changed: by the world's physics where it says, and else by a fit to the data."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.linear import LinearMap, regress, spread_of
from interp_physics.analysis.core.result import note
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.intervene.concepts import Held, held_beside, held_values, quantities_of, usual
from interp_physics.errors import Unsupported
from interp_physics.worlds import sampling
from interp_physics.worlds.capabilities import Counterfactual
from interp_physics.worlds.trajectories import Trajectories

Source = Literal["physics", "fit", "unknown"]

_MOST_TRAJECTORIES = 1000
_MOST_STEPS = 16
_ROWS_FOR_A_FEATURE = 10
_TELLS = 0.05
"""A quantity must explain this share of what the held positions leave of the next one."""
_NUDGE = 0.2
"""A nudge goes this share of the way to another trajectory's value."""


@dataclass(frozen=True)
class _Points:
    """Some steps of each trajectory, as [trajectory, step, ...]."""

    values: Tensor
    position: Tensor
    move: Tensor
    following: Tensor

    @classmethod
    def of(cls, trajectories: Trajectories, quantities: tuple[str, ...], steps: Tensor) -> Self:
        world = trajectories.world
        before, now, after = (
            world.positions(world.observe(trajectories.state[:, (steps + later).clamp_min(0)])).cpu().double()
            for later in (-1, 0, 1)
        )
        return cls(trajectories[:, steps].stack(quantities).cpu().double(), now, now - before, after)


def _scaling(rows: Float[Tensor, "row value"]) -> LinearMap:
    spread = spread_of(rows)
    return LinearMap(torch.diag(1 / spread), -rows.mean(0) / spread)


class _Fit:
    """The next position, as linear in the quantity, in the held positions, and in the products of the two."""

    def __init__(self, trajectories: Trajectories, quantities: tuple[str, ...], seed: int) -> None:
        few = sampling.subsample(trajectories, _MOST_TRAJECTORIES, seed)
        steps = torch.linspace(1, few.steps - 2, _MOST_STEPS).long().unique()
        points = _Points.of(few, quantities, steps)
        bends = points.following - points.position - points.move
        kept = (usual(points.values.flatten(0, 1)) & usual(bends.flatten(0, 1))).view(len(few), -1)
        self.held: Held = held_beside(points.values[kept], points.position[kept], points.move[kept])
        held = held_values(self.held, points.position, points.move)
        self.scale_values = _scaling(points.values[kept])
        self.scale_held = _scaling(held[kept])
        self.has_products = _ROWS_FOR_A_FEATURE * held.shape[-1] * len(quantities) < kept.sum() / 2

        fitting, scoring = sampling.split_rows(few, (1, 1), seed)
        bootstrap = Bootstrap(few, seed, scoring)

        def fit(features: Tensor) -> tuple[LinearMap, Float[Tensor, "draw"]]:
            fitted = regress(features[fitting][kept[fitting]], points.following[fitting][kept[fitting]])
            miss = (fitted(features) - points.following) / spread_of(points.move[kept]) * kept[..., None]
            return fitted, bootstrap.means(miss[scoring].square().sum((1, 2)))

        _, error_without = fit(self.scale_held(held))
        self.map, error = fit(self._features(points.values, held))
        self.tells = estimate(1 - error / error_without)["low"] > _TELLS

    def _features(self, values: Tensor, held: Tensor) -> Tensor:
        parts = [self.scale_held(held), self.scale_values(values)]
        if self.has_products:
            parts.append((parts[0][..., None] * parts[1][..., None, :]).flatten(-2))
        return torch.cat(parts, -1)

    def changed(self, points: _Points, dose: float) -> Counterfactual:
        values = points.values[:, 0]
        held = held_values(self.held, points.position, points.move)[:, 0]
        change = dose * (values.roll(-1, 0) - values)
        outcome = self.map(self._features(values + change, held)) - self.map(self._features(values, held))
        return Counterfactual(change, outcome if self.tells else torch.full_like(outcome, torch.nan), held)


class Outcomes:
    """The counterfactuals of one concept, quantity or variable of the world's hypotheses, at one step."""

    def __init__(self, trajectories: Trajectories, name: str, step: int, seed: int) -> None:
        world = trajectories.world
        variables = {variable for account in world.hypotheses.values() for variable in account}
        self.step = step
        self.seed = seed
        self.variable = name if name in variables and name not in trajectories.labels else None
        self.quantities: tuple[str, ...] = ()
        self.concept: str | None = None
        self.fit = None
        if self.variable is None or name in world.concepts:
            self.quantities = quantities_of(trajectories, name)
        if not trajectories.labels.keys() & set(self.quantities):
            self._find_in_world(trajectories)
        if self.variable is None and not self._are_parameters(trajectories):
            self.fit = _Fit(trajectories, self.quantities, seed)
        if self.source == "fit":
            note(f"Physics does not say what a change of {name} would do, so that was fitted to the trajectories.")
        elif self.source == "unknown":
            note(f"Neither physics nor a fit to the trajectories says what a change of {name} would do.")

    def _find_in_world(self, trajectories: Trajectories) -> None:
        world = trajectories.world
        for concept, group in world.concepts.items():
            if tuple(world.group(group)) != tuple(self.quantities):
                continue
            self.variable = world.concept_variables.get(concept, self.variable)
            with suppress(Unsupported):
                world.nudge(concept, trajectories.state[:2].cpu(), self.step, self.seed)
                self.concept = concept

    def _are_parameters(self, trajectories: Trajectories) -> bool:
        world = trajectories.world
        return world.can("motion") and set(self.quantities) <= set(world.parameters) - trajectories.labels.keys()

    @property
    def source(self) -> Source:
        if self.fit is None or self.concept is not None:
            return "physics"
        return "fit" if self.fit.tells else "unknown"

    def swap(self, trajectories: Trajectories, dose: float = 1.0) -> Counterfactual:
        """Each trajectory takes the next one's value, or goes that share of the way to it."""
        world = trajectories.world
        if self.fit is not None:
            return self.fit.changed(_Points.of(trajectories, self.quantities, torch.tensor([self.step])), dose)
        state = trajectories.state.cpu()
        donor = state.lerp(state.roll(-1, 0), dose)
        if self.variable is not None:
            return world.interchange(self.variable, state, donor, self.step)
        columns = [world.state_names.index(name) for name in self.quantities]
        own = state[:, self.step]
        changed = own.clone()
        changed[:, columns] = donor[:, self.step, columns]
        pushed = world.pushed(world.law_at(changed) - world.law_at(own), state, self.step)
        return Counterfactual((changed - own)[:, columns], pushed.outcome, pushed.held)

    def nudge(self, trajectories: Trajectories) -> Counterfactual:
        """A small change."""
        if self.concept is None:
            return self.swap(trajectories, _NUDGE)
        return trajectories.world.nudge(self.concept, trajectories.state.cpu(), self.step, self.seed)
