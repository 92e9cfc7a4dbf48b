"""Linear probes: what can be decoded, which is not yet what is used."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch.nn import functional as F

from interp_physics.analysis.core.linear import Moments
from interp_physics.analysis.core.result import analysis
from interp_physics.analysis.core.window import Positions, Sites, require
from interp_physics.analysis.decode.features import Block, Features, Source
from interp_physics.analysis.decode.scoring import Key, Probes, Scorer, Targets, target_names, three_way_split
from interp_physics.errors import InputError, unknown
from interp_physics.worlds.trajectories import Trajectories

Protocol = Literal["held-out", "paper"]
RIDGES = {"held-out": (0.0, 1e-8, 1e-6, 1e-4, 1e-2, 1.0), "paper": (0.0,)}
PAPER_TRAJECTORIES, _MOST_BYTES_KEPT = 1000, 2**29


def _gather(blocks: Iterable[tuple[slice, Block]], targets: Targets) -> dict[Key, Moments]:
    moments: dict[Key, Moments] = defaultdict(Moments)
    for part, block in blocks:
        y = targets(part).flatten(0, 1)
        for key, x in block.items():
            moments[key].add(x.flatten(0, 1), y[:, targets.columns(key)])
    return moments


@analysis
def probe(
    model: Source,
    trajectories: Trajectories,
    *,
    targets: str | Sequence[str] | None = None,
    sites: Sites = None,
    positions: Positions | None = None,
    protocol: Protocol = "held-out",
    ridge: float | Sequence[float] | None = None,
    controls: bool = True,
    seed: int = 0,
) -> Probes:
    """Fit a linear probe for every site and target, pooling the rows of all `positions` (by default, the last).

    `targets` are quantities or groups: by default the published ones for orbits, and elsewhere every group.
    "held-out" fits on half of the trajectories, chooses the site and ridge strength on a quarter, and scores
    on the rest. "paper" does all three on the first 1,000, by least squares. The controls are the untrained
    model, the raw input window, and targets permuted between trajectories.

    >>> import interp_physics as ip
    >>> probes = ip.probe(ip.load("baseline"), ip.world("kepler").sample(200), targets="x")
    >>> bool(probes.row(condition="trained", site="hook_embed").r2 > 0.999)
    True
    """
    if protocol not in RIDGES:
        raise unknown("protocol", protocol, RIDGES)
    ridges = RIDGES[protocol] if ridge is None else list(ridge) if isinstance(ridge, Sequence) else [ridge]
    if not ridges or not all(strength >= 0 for strength in ridges):
        raise InputError(f"A ridge strength must be zero or more, got {ridge}.")
    features = Features(model, trajectories, sites, positions, controls, seed)
    require(trajectories, 200 if protocol == "paper" else 40, f"probing by the {protocol} protocol")
    in_sample = range(min(len(trajectories), PAPER_TRAJECTORIES))
    fit, choose, score = (in_sample,) * 3 if protocol == "paper" else three_way_split(len(trajectories))
    world = trajectories.world
    usual = ["published"] if "published" in world.groups else list(world.groups)
    names = target_names(world, usual if targets is None else targets)
    values = Targets(features, names, [fit, choose, score], seed)

    # In-sample, the rows that are fitted are scored too. If they are few, keeping them saves a pass.
    size = len(fit) * sum(x.nbytes for x in features.block(slice(0, 1)).values()) if score == fit else math.inf
    kept = list(features.blocks(fit)) if size <= _MOST_BYTES_KEPT else None
    fitting = _gather(kept or features.blocks(fit), values)
    choosing = fitting if choose == fit else _gather(features.blocks(choose), values)
    decoders, errors = {}, {}
    for key, moments in fitting.items():
        fitted = moments.solve(ridges)
        errors[key], strength = choosing[key].mean_squared_error(fitted).min(0)
        column = torch.arange(len(strength), device=strength.device)
        decoders[key] = (fitted.weights[strength, :, column].float(), fitted.bias[strength, column].float())

    scorer = Scorer(score, names, seed)
    for part, block in kept or features.blocks(score):
        # Float32 rounds a decoder's output no more than it has rounded the activations already.
        scorer.add(part, values(part), {key: F.linear(x.float(), *decoders[key]) for key, x in block.items()})
    return scorer.result(errors)
