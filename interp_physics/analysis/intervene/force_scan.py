"""Where a model has worked out the force, whatever its code.

Patching from a shifted twin moves the force through a site that holds it, and just as well through a site that holds
the positions from which it is computed later. So each site gets the mean of two twins, shifted opposite ways. Whatever
is linear in the positions is then as it was, and only what has already been computed from them can change.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from interp_physics.analysis.core.passes import Pass, passes
from interp_physics.analysis.core.statistics import Bootstrap
from interp_physics.analysis.intervene.contents import Contents, Motion
from interp_physics.analysis.intervene.effects import Expected, Finding, Scan, high, low, step_sizes
from interp_physics.analysis.intervene.mirrors import LINEAR, MIRRORS, Donors, Stretches
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories

COMPUTED = 0.15
ALONE = 0.2
NONLINEAR = 0.25
LINEAR_ALONE = 0.5
"""Where the force is linear in the state nothing need be computed, and a site must carry this share alone."""
_NOTHING = 0.05
_WILD = 10
_USUAL_CURVE = 0.1
"""The share of a bend by which the mean of two twins differs from the original, under a force that is not linear."""
_ROUNDINGS = 20


@dataclass(frozen=True)
class _Patches:
    """Each site given the mean activation of some donors, one site at a time."""

    own: Motion
    donors: list[Motion]
    effects: dict[str, Tensor]
    last_tokens: dict[str, Tensor]
    """The activations of each donor's rows in turn."""
    expected: Expected
    """The change from the model's own bend to the mean of the donors', where it is more than rounding."""


class _Patcher:
    def __init__(self, model: Model, trajectories: Trajectories, pairs: int, seed: int) -> None:
        rows = torch.arange(pairs) % len(trajectories)
        self.model = model
        self.unit = step_sizes(trajectories)
        self.bootstrap = Bootstrap(trajectories, seed, rows)
        self.stretches = Stretches(model, trajectories, rows, seed)

    def _run(self, one: Pass, sites: Sequence[str]) -> tuple[Motion, dict[str, Tensor]]:
        prediction, seen = one.run(read=sites, last=True)
        positions = self.model.world.positions(one.x).cpu().double() / self.unit
        before = positions[:, max(0, one.inputs.steps - 2)]
        return Motion(before, positions[:, -1], prediction[:, -1].cpu() / self.unit), seen

    def patches(self, donors: Donors, sites: Sequence[str]) -> _Patches:
        motions = []
        effects = defaultdict(list)
        last_tokens = defaultdict(list)
        for stretch, given in zip(self.stretches.each, donors.by_stretch, strict=True):
            sides = [passes(self.model, side, stretch.window, sites) for side in (stretch.own, *given)]
            for one, *others in zip(*sides, strict=True):
                own, _ = self._run(one, ())
                moved, activations = zip(*(self._run(other, sites) for other in others), strict=True)
                motions.append([own, *moved])
                for site in sites:
                    seen = torch.stack([of_donor[site] for of_donor in activations])
                    patched, _ = one.run({site: seen.double().mean(0).type_as}, last=True)
                    effects[site].append(patched[:, -1].cpu() / self.unit - own.prediction)
                    (token,) = one.spans(site).last(one.window.positions)
                    last_tokens[site].append(seen[:, :, token].to("cpu", copy=True))
        own, *others_motions = map(Motion.joined, zip(*motions, strict=True))
        return _Patches(
            own,
            others_motions,
            {site: torch.cat(parts) for site, parts in effects.items()},
            {site: torch.cat(parts, 1).flatten(0, 1).flatten(1) for site, parts in last_tokens.items()},
            self._expected(own, others_motions, donors.exist),
        )

    def _expected(self, own: Motion, donors: list[Motion], exist: Tensor) -> Expected:
        change = torch.stack([donor.bend for donor in donors]).mean(0) - own.bend
        reach = torch.stack([motion.now.norm(dim=-1) for motion in (own, *donors)]).amax(0)
        counts = exist & (change.norm(dim=-1) > _ROUNDINGS * torch.finfo(self.model.dtype).eps * reach)
        return Expected(change.where(counts[:, None], torch.nan), self.bootstrap)

    def changes_bend(self, donors: Donors) -> bool:
        if not donors.may_differ:
            return False
        patches = self.patches(donors, ())
        changes = patches.expected.change[donors.exist].nan_to_num().norm(dim=-1)
        return bool(changes.median() > LINEAR * patches.own.bend.norm(dim=-1).nanmedian())

    def twins(self) -> tuple[list[Donors], bool]:
        """The kinds of twin whose mean changes the model's bend; and if there are none, that its force is linear."""
        for mirror in MIRRORS:
            kinds = self.stretches.twins(mirror)
            if all(map(self.changes_bend, kinds)):
                return kinds, False
        return self.stretches.twins(MIRRORS[0]), True


def _finding(draws: dict[str, Tensor], contents: Callable[[], Contents]) -> Finding:
    if not low(draws["moved"]) > _NOTHING:
        return "not found"
    alone = low(draws["alone"])
    if "computed" in draws:
        computed = low(draws["computed"])
        if computed > COMPUTED:
            return "holds it" if alone > ALONE else contents().finding
        if computed > _NOTHING and alone > _NOTHING and contents().is_narrow and not contents().has_the_state:
            return "holds it"
        if low(draws["moved"]) > ALONE and high(draws["nonlinear"]) < _NOTHING:
            return "positions only"
    elif alone > LINEAR_ALONE:
        return "not found" if contents().has_the_state else "holds it"
    if not low(draws["nonlinear"]) > NONLINEAR:
        return "not found"
    if alone <= ALONE:
        return "encoded" if high(draws["nonlinear"]) < _WILD and contents().has_exact_motion else "not found"
    if contents().is_nearer_the_state:
        return "not found"
    return "holds it" if contents().is_narrow else "encoded"


def scan_for_force(
    model: Model, trajectories: Trajectories, sites: list[str], pairs: int, seed: int
) -> dict[str, Scan]:
    """The trajectories are in random order. Nothing is `computed` if the force is linear in the state, and there is
    no scan at all if the model's bend stays the same along each trajectory."""
    patcher = _Patcher(model, trajectories, pairs, seed)
    if not patcher.changes_bend(patcher.stretches.later):
        return {}
    later = patcher.patches(patcher.stretches.later, sites)
    kinds, is_linear = patcher.twins()
    means = [patcher.patches(kind, sites) for kind in kinds]
    motion = Motion.joined([*later.donors, *means[0].donors])
    usual_curve = Expected(_USUAL_CURVE * later.own.bend, patcher.bootstrap)

    scans = {}
    for site in sites:
        draws = {"moved": later.expected.size(later.effects[site]), "alone": later.expected.share(later.effects[site])}
        sizes = [(usual_curve if is_linear else mean.expected).size(mean.effects[site]) for mean in means]
        draws["nonlinear"] = torch.stack(sizes).amin(0)
        if not is_linear:
            draws["computed"] = torch.stack([mean.expected.share(mean.effects[site]) for mean in means]).amin(0)
        activations = torch.cat([later.last_tokens[site], means[0].last_tokens[site]])
        scans[site] = Scan(_finding(draws, cache(partial(Contents, motion, activations))), draws)
    return scans
