"""Where a model holds a quantity: give each site the code of another value, and see whether the prediction follows.

A site's code is the part of its activation that a cubic polynomial of the quantity explains, with the positions held.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import torch
from jaxtyping import Float
from sklearn.preprocessing import PolynomialFeatures
from torch import Tensor

from interp_physics import seeds
from interp_physics.analysis.core.linear import directions, spread_of
from interp_physics.analysis.core.passes import passes
from interp_physics.analysis.core.statistics import Bootstrap
from interp_physics.analysis.core.window import Window
from interp_physics.analysis.intervene.concepts import usual
from interp_physics.analysis.intervene.contents import Contents, Motion
from interp_physics.analysis.intervene.effects import Expected, Finding, Scan, low, step_sizes
from interp_physics.analysis.intervene.outcomes import Outcomes
from interp_physics.analysis.intervene.steering import scrambled
from interp_physics.models.model import Model
from interp_physics.models.replay import Replay
from interp_physics.worlds.capabilities import Counterfactual
from interp_physics.worlds.trajectories import Trajectories

FOLLOWED = 0.2
_DEGREES = (3, 2)
_ROWS_FOR_A_TERM = 15
_SLIGHT = 0.2
"""Outcomes below this share of a large one do not count. Elasticity, say, matters only in a step with a bounce."""


@dataclass(frozen=True)
class Readings:
    """The last token of every site at one step, and what the model predicted there."""

    trajectories: Trajectories
    window: Window
    activations: dict[str, Float[Tensor, "trajectory feature"]]
    motion: Motion

    @classmethod
    def of(cls, model: Model, trajectories: Trajectories, window: Window, sites: list[str]) -> Self:
        unit = step_sizes(trajectories)
        parts = defaultdict(list)
        predictions = []
        for one in passes(model, trajectories, window, sites):
            prediction, seen = one.run(read=sites, last=True)
            predictions.append(prediction[:, -1].cpu())
            for site in sites:
                parts[site].append(seen[site][:, one.spans(site).last(window.positions)[0]].flatten(1).cpu())
        step = window.steps[0]
        before, now = trajectories.world.positions(trajectories.observations[:, [max(step - 1, 0), step]]).unbind(1)
        motion = Motion(*(points.cpu().double() / unit for points in (before, now, torch.cat(predictions))))
        return cls(trajectories, window, {site: torch.cat(part) for site, part in parts.items()}, motion)


class _Code:
    """For each site, the activation as a function of the quantity. The degree is the highest that the rows allow."""

    def __init__(self, readings: Readings, values: Tensor, held: Tensor) -> None:
        kept = usual(values)
        self.centre = values[kept].mean(0)
        self.spread = spread_of(values[kept])
        self.limits = values.amin(0), values.amax(0)
        self.powers = torch.eye(values.shape[1])
        for degree in _DEGREES:
            terms = PolynomialFeatures(degree, include_bias=False).fit(values[:1].numpy())
            if _ROWS_FOR_A_TERM * terms.n_output_features_ <= kept.sum():
                self.powers = torch.from_numpy(terms.powers_)
                break
        self.axes = {
            site: directions(self.terms(values[kept]), held[kept], seen[kept])
            for site, seen in readings.activations.items()
        }

    def terms(self, values: Tensor) -> Float[Tensor, "row term"]:
        """Beyond the values that were seen, only the linear terms go on."""
        is_linear = self.powers.sum(1, keepdim=True) == 1
        values = torch.where(is_linear, values[:, None], values.clamp(*self.limits)[:, None])
        return (((values - self.centre) / self.spread) ** self.powers).prod(-1)


def _pushes(
    readings: Readings, scored: Trajectories, quantities: tuple[str, ...], held: Tensor, change: Tensor, seed: int
) -> dict[str, Float[Tensor, "trajectory 2 feature"]]:
    """At each site, the change of the code, and one as large in random directions."""
    step = readings.window.steps[0]
    known, values = (part[:, step].stack(quantities)[:, 0].cpu() for part in (readings.trajectories, scored))
    code = _Code(readings, known, held)
    terms = code.terms(values + change) - code.terms(values)
    rng = seeds.generator(seed, "codes")
    return {site: torch.stack([terms @ axes, terms @ scrambled(axes, rng)], 1) for site, axes in code.axes.items()}


def _effects(model: Model, scored: Trajectories, window: Window, pushes: dict[str, Tensor]) -> dict[str, Tensor]:
    """The change of the prediction for each push, as [trajectory, push, coordinate]."""
    effects = defaultdict(list)
    for one in passes(model, scored, window, list(pushes)):
        replay = Replay.of(model, one.inputs, list(pushes))
        for site, push in pushes.items():
            token = one.last_token(site)
            own = replay.activations[site][:, token, None]
            values = own + push[one.rows].unflatten(2, own.shape[2:]).to(own)
            pushed = replay.branches(site, [range(token, token + 1)] * push.shape[1], values)
            effects[site].append((pushed - replay.prediction[:, None]).cpu())
    return {site: torch.cat(parts) for site, parts in effects.items()}


def _expected(truth: Counterfactual, unit: Tensor, bootstrap: Bootstrap) -> Expected:
    outcome = truth.outcome.double() / unit
    sizes = outcome.norm(dim=-1, keepdim=True)
    return Expected(outcome.where(sizes > _SLIGHT * sizes.nanquantile(0.9), torch.nan), bootstrap)


def scan_for_code(
    model: Model,
    readings: Readings,
    scored: Trajectories,
    outcomes: Outcomes,
    quantities: tuple[str, ...],
    also_held: tuple[str, ...] = (),
) -> dict[str, Scan]:
    """A site may pass by a nudge or by a swap: they hold different things fixed, and a model may suit only one."""
    seed = outcomes.seed
    changes = [outcomes.swap] if outcomes.concept is None else [outcomes.nudge, outcomes.swap]
    truths = [change(scored) for change in changes]
    others = [readings.trajectories[:, outcomes.step].stack((name,))[:, 0].cpu() for name in also_held]
    pushes = []
    for change, truth in zip(changes, truths, strict=True):
        held = torch.cat([change(readings.trajectories).held, *others], 1)
        pushes.append(_pushes(readings, scored, quantities, held, truth.variable, seed))
    together = {site: torch.cat([push[site] for push in pushes], 1) for site in readings.activations}
    unit = step_sizes(readings.trajectories)
    bootstrap = Bootstrap(scored, seed)
    scans = {}
    for site, effects in _effects(model, scored, readings.window, together).items():
        tried = []
        for truth, pair in zip(truths, (effects / unit).split(2, 1), strict=True):
            expected = _expected(truth, unit, bootstrap)
            own, random = pair.unbind(1)
            tried.append({"followed": expected.share(own), "random directions": expected.share(random)})
        draws = max(tried, key=lambda draws: float(draws["followed"][0].nan_to_num(-torch.inf)))
        finding: Finding = "not found"
        if low(draws["followed"]) > FOLLOWED:
            finding = Contents(readings.motion, readings.activations[site], scored.world.law_order).finding
        scans[site] = Scan(finding, draws)
    return scans
