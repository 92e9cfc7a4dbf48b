"""Cutting `explain` down for a large model. Work is counted in passes over one window of one trajectory.

Nothing here is timed, so a model gets the same plan on every machine.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from interp_physics.analysis.intervene.locate import FEWEST_PAIRS
from interp_physics.analysis.law.force_law import FEWEST_QUERIES
from interp_physics.models.capabilities import Capability
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Model
from interp_physics.models.residual import ResidualGraph
from interp_physics.worlds.twins import parting_step

# The most weights × tokens in a window of a model that gets everything.
_SMALL = 1e7
_SMALL_IF_REPLAYABLE = 2e8

# A model of this cost gets so many passes, and one of ten times the cost a quarter of them.
_AT_COST = 1.6e10
_PASSES = 2500
_FALL = 0.6

_MOST_SITES = 8
_WIDE = 1024
"""Fewer are probed of sites that are wider than this, since each takes memory by the square of its width."""
_FEWEST_ROLLOUTS = 4
_FEWEST_PROBED = 200


def _cost(model: Model) -> float:
    return sum(weight.numel() for weight in model.parameters()) * model.window * model.size.tokens_a_step


def budget(model: Model, effort: float) -> float:
    """The passes that an explanation may take."""
    small = _SMALL_IF_REPLAYABLE if "replayable" in model.capabilities else _SMALL
    if _cost(model) <= small:
        return math.inf
    return effort * _PASSES * (_AT_COST / _cost(model)) ** _FALL


@dataclass(frozen=True)
class Price:
    """What an analysis costs, once it is narrowed by `options`."""

    each: float
    """Passes for each of its units."""
    fewest: int
    """With fewer units it would refuse, or show nothing but noise."""
    share: float
    """Of the budget, if that buys more than the fewest."""
    options: Mapping[str, Any] = field(default_factory=dict)
    unit: str = "trajectories"
    """Or else the option that counts its units, of which it gets at `most` so many."""
    most: int = 0
    besides: float = 0
    """Passes that it takes whatever its size."""
    needs: Capability | None = None
    """Without this it refuses at once."""

    def passes(self, units: int) -> float:
        return self.besides + self.each * units


def _spread(sites: Sequence[str], count: int) -> list[str]:
    """So many sites, evenly spaced up to the last."""
    if len(sites) <= count:
        return list(sites)
    return [sites[round((len(sites) - 1) * (1 - index / max(1, count - 1)))] for index in reversed(range(count))]


def _still(model: Model, steps: int) -> Inputs:
    """A window that stays at the world's centre, to learn shapes from."""
    centre = torch.tensor(model.world.units().centre).expand(1, min(steps, model.window), -1)
    return model.tokenise(model.checked(centre))


def _sites_for(passes: float) -> int:
    """From 4 to 8, and more only for a great effort."""
    return max(4, min(_MOST_SITES, round(passes / 600)), round(passes / 10_000))


def _probed_sites(model: Model, passes: float) -> list[str]:
    most = max(_MOST_SITES, _sites_for(passes))
    with torch.no_grad():
        _, seen = model.run(_still(model, 2), read=model.probe_sites)
    widest = max(activation[0, 0].numel() for activation in seen.values())
    return _spread(model.probe_sites, max(1, min(most, most * _WIDE**2 // widest**2)))


def probing(model: Model, usual: int) -> tuple[int, list[str] | None]:
    """The trajectories and sites for probes alone, on half the budget. None stands for the model's own choice."""
    passes = budget(model, 1)
    if passes == math.inf:
        return usual, None
    return min(usual, max(_FEWEST_PROBED, round(passes / 4))), _probed_sites(model, passes)


def _patches(model: Model, sites: Sequence[str]) -> int:
    """One for each run of tokens in which a donor differs."""
    twins = bool(model.world.twin_kinds)
    inputs = _still(model, parting_step(model.world.steps) + 4 if twins else model.world.steps - 1)
    differing = slice(-4, None) if twins and "causal" in model.capabilities else slice(None)
    return sum(len({*filter(None, model.spans(inputs, site).of_step[differing])}) for site in sites)


def _paths(model: Model) -> int:
    if "residual graph" not in model.capabilities:
        return 0
    terms = model.sites_of("enrichment") or model.sites_of("embedding")[:1]
    return sum(2 + len(ResidualGraph(model.sites).readers(term)) for term in terms)


def _location(model: Model, passes: float, sites: Sequence[str]) -> Price:
    """Of all concepts if a fifth of the budget covers that, and else of one."""
    for_one = 15 + 2.5 * len(sites)
    for_all = for_one + 5 + max(1, len(model.world.concepts) - 1) * (1 + 4 * len(sites))
    if for_all * FEWEST_PAIRS > passes / 5:
        return Price(for_one, FEWEST_PAIRS, 0.2, {"sites": sites, "first_used_only": True}, "pairs", most=120)
    return Price(for_all, FEWEST_PAIRS, 0.2, {"sites": sites}, "pairs", most=120)


def _rollouts(passes: float, horizon: int) -> int:
    affordable = round(0.08 * passes / horizon)
    return max(affordable, _FEWEST_ROLLOUTS) if affordable else 0


def prices(model: Model, passes: float, sites: Sequence[str] | None) -> dict[str, Price]:
    """By analysis, in the order of their claim on the budget. Sites that the user names are never thinned."""
    world = model.world
    many = _sites_for(passes)
    probed = sites or _probed_sites(model, passes)
    # Nothing lies after the last site but the prediction.
    scanned = sites or _spread(model.probe_sites[:-1] or model.probe_sites, many - 1)
    middle = sites or [model.residual_sites[(len(model.residual_sites) - 1) // 2]]
    patched = sites or _spread(model.probe_sites, many)
    ablated = sites or _spread(model.term_sites, 3 * many)
    dosed = sites or _spread(model.term_sites, 2)
    patches = _patches(model, patched)
    edits = len(world.concepts) * len(middle)
    variables = sum(map(len, world.hypotheses.values()))
    horizon = world.steps - world.steps // 2
    rollouts = _rollouts(passes, horizon)
    return {
        "accuracy": Price(1.3, 16, 0.04, {"rollouts": rollouts}, besides=rollouts * horizon),
        "force law": Price(1, FEWEST_QUERIES, 0.09, unit="queries", most=1000),
        "uses": Price(max(1, len(world.concepts) - 1), FEWEST_QUERIES, 0.04, unit="queries", most=1000),
        "linear probes": Price(2, 64, 0.2, {"sites": probed}),
        "location": _location(model, passes, scanned),
        "patching": Price(2 + 2 * patches, 8, 0.06, {"sites": patched, "directions": ["into original", "control"]}),
        "steering": Price(3 + 2 * edits, 64, 0.06, {"sites": middle}),
        "attention": Price(2, 16, 0.005, {"sites": _spread(model.sites_of("pattern"), 3)}, needs="attention"),
        "similarity": Price(2, 64, 0.01, {"sites": probed}, needs="re-initialisable"),
        "erasure": Price(1.5 + 1.5 * edits, 200, 0.06, {"sites": middle, "rollouts": 0}),
        "behaviour": Price(11 * (1 + len(world.disturbances)), 40, 0.06),
        "ablation": Price(1 + 1.5 * len(ablated), 48, 0.06, {"sites": ablated, "methods": ["resample", "control"]}),
        "path patching": Price(2 + _paths(model), 16, 0.02, needs="residual graph"),
        "attribution patching": Price(7 + patches, 8, 0.03, {"sites": patched}, needs="differentiable"),
        "dose curve": Price(1 + 3 * len(dosed), 48, 0.02, {"sites": dosed}),
        "direct attribution": Price(2, 64, 0.01, needs="linear read-out"),
        "spatial map": Price(0, 1000, 0, needs="bin embeddings"),
        "gate usage": Price(10, 64, 0.02, needs="GNN branch"),
        "bottleneck content": Price(2, 64, 0.02, needs="GNN branch"),
        # Its own MLPs cost far more than the passes that feed them.
        "nonlinear probes": Price(10 * len(probed), 400, 0.1, {"sites": probed}),
        # Each of its 120 steps runs 5 searches a variable, forwards and back, on two thirds of the trajectories.
        "alignment": Price(1200 * variables * len(middle), 64, 0.3, {"sites": middle}, needs="differentiable"),
    }
