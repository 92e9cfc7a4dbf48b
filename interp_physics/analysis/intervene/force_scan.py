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
from interp_physics.analysis.intervene.concepts import varies
from interp_physics.analysis.intervene.contents import Contents, Motion
from interp_physics.analysis.intervene.effects import Expected, Finding, Scan, high, low, step_sizes
from interp_physics.analysis.intervene.mirrors import Mirror, Stretch
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories

COMPUTED, ALONE, NONLINEAR = 0.2, 0.2, 0.25
LINEAR_ALONE = 0.5
"""Where the force is linear in the state nothing need be computed, and a site must carry this share alone."""
_NOTHING, _WILD = 0.05, 10
_LINEAR = 0.005
"""A model whose bend curves by less than this share of itself has a linear force."""
_USUAL_CURVE = 0.1
_ROUNDINGS = 20
_MOMENTS = ((0.0, 1 / 20), (0.25, 1 / 14), (0.5, 1 / 10))
"""How far into the usable steps each stretch ends, and the lag of its later copy as a share of all steps. The lags
differ so that not all can be a whole period."""


def _stretches(model: Model, trajectories: Trajectories, rows: Tensor, seed: int) -> list[Stretch]:
    stretches = []
    for part, (share, lag_share) in zip(rows.tensor_split(len(_MOMENTS)), _MOMENTS, strict=True):
        first = max(1, model.first_trained_position, min(model.window - 1, trajectories.steps // 4))
        lag = max(1, min(round(lag_share * trajectories.steps), trajectories.steps - 2 - first))
        last = trajectories.steps - 2 - lag
        step = min(last, round(first + share * (last - first)))
        stretches.append(Stretch.of(model, trajectories, part, step, lag, seed))
    return stretches


@dataclass(frozen=True)
class _Run:
    motion: Motion
    activations: dict[str, Tensor]


@dataclass(frozen=True)
class _Patches:
    """Each site given the mean activation of some donors, one site at a time."""

    own: Motion
    donors: list[Motion]
    effects: dict[str, Tensor]
    last_tokens: dict[str, Tensor]
    """The activations of each donor's rows in turn."""


class _Scanner:
    def __init__(self, model: Model, trajectories: Trajectories, rows: Tensor, seed: int) -> None:
        self.model = model
        self.unit = step_sizes(trajectories)
        self.bootstrap = Bootstrap(trajectories, seed, rows)
        self.stretches = _stretches(model, trajectories, rows, seed)

    def _run(self, one: Pass, sites: Sequence[str]) -> _Run:
        prediction, seen = one.run(read=sites, last=True)
        positions = self.model.world.positions(one.x).cpu().double() / self.unit
        before = positions[:, max(0, one.inputs.steps - 2)]
        return _Run(Motion(before, positions[:, -1], prediction[:, -1].cpu() / self.unit), seen)

    def patches(self, donors: list[list[Trajectories]], sites: Sequence[str]) -> _Patches:
        """`donors` has a list for each stretch."""
        motions, effects, last_tokens = defaultdict(list), defaultdict(list), defaultdict(list)
        for stretch, given in zip(self.stretches, donors, strict=True):
            sides = [passes(self.model, side, stretch.window, sites) for side in (stretch.own, *given)]
            for one, *others in zip(*sides, strict=True):
                own = self._run(one, ())
                runs = [self._run(other, sites) for other in others]
                for side, run in enumerate([own, *runs]):
                    motions[side].append(run.motion)
                for site in sites:
                    seen = torch.stack([run.activations[site] for run in runs])
                    patched = one.run({site: seen.double().mean(0).type_as}, last=True)[0]
                    effects[site].append(patched[:, -1].cpu() / self.unit - own.motion.prediction)
                    (token,) = one.spans(site).last(one.window.positions)
                    last_tokens[site].append(seen[:, :, token].to("cpu", copy=True))
        own_motion, *donor_motions = map(Motion.joined, motions.values())
        return _Patches(
            own_motion,
            donor_motions,
            {site: torch.cat(parts) for site, parts in effects.items()},
            {site: torch.cat(parts, 1).flatten(0, 1).flatten(1) for site, parts in last_tokens.items()},
        )

    def expected(self, patches: _Patches, rows: Tensor | None = None) -> Expected:
        """The change from the model's own bend to the mean of the donors', where it is more than rounding."""
        change = torch.stack([donor.bend for donor in patches.donors]).mean(0) - patches.own.bend
        reach = torch.stack([motion.now.norm(dim=-1) for motion in (patches.own, *patches.donors)]).amax(0)
        counts = change.norm(dim=-1) > _ROUNDINGS * torch.finfo(self.model.dtype).eps * reach
        if rows is not None:
            counts &= rows
        return Expected(change.where(counts[:, None], torch.nan), self.bootstrap)

    def changes_bend(self, donors: list[list[Trajectories]]) -> bool:
        patches = self.patches(donors, ())
        changes = self.expected(patches).change.nan_to_num().norm(dim=-1)
        return bool(changes.median() > _LINEAR * patches.own.bend.norm(dim=-1).nanmedian())

    def curved_by(self) -> Mirror | None:
        """What the model's bend depends on in a way that is not linear."""
        mirrors: tuple[Mirror, ...] = ("position", "velocity")
        for mirror in mirrors:
            if self.changes_bend([stretch.rigid(mirror) for stretch in self.stretches]):
                return mirror
        return None


def _finding(draws: dict[str, Tensor], is_linear: bool, contents: Callable[[], Contents]) -> Finding:
    if not low(draws["moved"]) > _NOTHING:
        return "not found"
    is_alone = low(draws["alone"]) > (LINEAR_ALONE if is_linear else ALONE)
    is_nonlinear = low(draws["nonlinear"]) > NONLINEAR
    if is_alone and is_linear:
        return "not found" if contents().has_the_state else "holds it"
    if low(draws["computed"]) > COMPUTED:
        return "holds it" if is_alone else contents().finding
    if is_nonlinear and is_alone and not contents().is_nearer_the_state:
        return "holds it" if contents().is_narrow else "encoded"
    if is_nonlinear and not is_alone and high(draws["nonlinear"]) < _WILD and contents().has_exact_motion:
        return "encoded"
    if low(draws["moved"]) > ALONE and high(draws["nonlinear"]) < _NOTHING and not is_linear:
        return "positions only"
    return "not found"


def scan_for_force(
    model: Model, trajectories: Trajectories, sites: list[str], pairs: int, seed: int
) -> dict[str, Scan] | None:
    """The trajectories are in random order. None if the model's bend stays the same along each of them."""
    scanner = _Scanner(model, trajectories, torch.arange(pairs) % len(trajectories), seed)
    later = [[stretch.later] for stretch in scanner.stretches]
    if not scanner.changes_bend(later):
        return None
    mirror = scanner.curved_by()
    is_linear = mirror is None
    mirror = mirror or "position"

    moved = scanner.patches(later, sites)
    rigid = scanner.patches([stretch.rigid(mirror) for stretch in scanner.stretches], sites)
    means = [(rigid, scanner.expected(rigid))]
    if is_linear:
        # Nothing is expected, but a site's code may still be nonlinear, and its effect needs a yardstick.
        means = [(rigid, Expected(_USUAL_CURVE * rigid.own.bend, scanner.bootstrap))]
    # A rigid twin also upsets a model's reading of a hidden parameter, which is not the force.
    elif not trajectories.world.can("motion"):
        jumped = scanner.patches([stretch.jumped(mirror) for stretch in scanner.stretches], sites)
        means.append((jumped, scanner.expected(jumped)))
    elif any(varies(trajectories, name) for name in trajectories.world.parameters):
        twins, exist = zip(*(stretch.simulated(mirror) for stretch in scanner.stretches), strict=True)
        simulated = scanner.patches(list(twins), sites)
        means.append((simulated, scanner.expected(simulated, torch.cat(exist))))

    along = scanner.expected(moved)
    motion = Motion.joined([*moved.donors, *rigid.donors])
    scans = {}
    for site in sites:
        draws = {
            "moved": along.size(moved.effects[site]),
            "alone": along.share(moved.effects[site]),
            "nonlinear": torch.stack([expected.size(mean.effects[site]) for mean, expected in means]).amin(0),
            "computed": torch.stack([expected.share(mean.effects[site]) for mean, expected in means]).amin(0),
        }
        if is_linear:
            draws["computed"] = torch.full_like(draws["computed"], torch.nan)
        activations = torch.cat([moved.last_tokens[site], rigid.last_tokens[site]])
        scans[site] = Scan(_finding(draws, is_linear, cache(partial(Contents, motion, activations))), draws)
    return scans
