"""Each older kind of evidence as a verdict of its own, at every site, for the benchmark to compare ours with.

Here, as when such a method is used alone, finding nothing counts as "no".
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from interp_physics.analysis import bars
from interp_physics.analysis.decode.delta_n import delta_n
from interp_physics.analysis.decode.probes import probe
from interp_physics.analysis.intervene.alignment import align
from interp_physics.analysis.intervene.concepts import quantities_of, varies
from interp_physics.analysis.intervene.erasure import erase
from interp_physics.analysis.intervene.steering import steer
from interp_physics.analysis.verdict import judge
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories

Method = Callable[[Model, Trajectories], Any]
_FOR_ALIGNMENT = 180
"""Two thirds of them then fill one batch of the search."""


class Answer(NamedTuple):
    """What a method says of a model's force."""

    used: str
    sites: Sequence[str] = ()
    law: str = ""


def _from_sites(answers: Mapping[str, str]) -> Answer:
    used = bars.at_any_site(answers.values())
    return Answer(bars.NO if used == bars.NOT_FOUND else used, [s for s, said in answers.items() if said == bars.YES])


def by_probes(model: Model, trajectories: Trajectories) -> Answer:
    table = probe(model, trajectories, targets=quantities_of(trajectories, "force"), controls=False).table
    scores = table.groupby("site", sort=False)[["low", "high"]].mean()
    return _from_sites(
        {row.Index: bars.answer(row.low > bars.DECODABLE, row.high < bars.DECODABLE) for row in scores.itertuples()}
    )


def by_delta_n(model: Model, trajectories: Trajectories) -> Answer:
    """The world's first group, which is the force, against the next that varies. It names no site."""
    groups = [name for name in trajectories.world.groups if varies(trajectories, name)][:2]
    score = delta_n(model, trajectories, groups=groups, controls=False).row(condition="trained", metric="delta_n")
    return Answer(bars.answer(score.low > 0, score.high < 0, bars.NO))


def by_erasure(model: Model, trajectories: Trajectories) -> Answer:
    result = erase(model, trajectories, concepts="force", sites=model.probe_sites, rollouts=0)
    return _from_sites(bars.erasure_by_site(result, "force"))


def by_steering(model: Model, trajectories: Trajectories) -> Answer:
    result = steer(model, trajectories, concepts="force", sites=model.probe_sites)
    return _from_sites(bars.steering_by_site(result, "force"))


def by_alignment(model: Model, trajectories: Trajectories) -> Answer:
    few = sampling.subsample(trajectories, _FOR_ALIGNMENT, 0)
    return _from_sites(
        bars.alignment_by_site(align(model, few, hypotheses="force", sites=model.probe_sites), ["force"])
    )


METHODS: dict[str, Method] = {
    "verdict": judge,
    "probes": by_probes,
    "ΔN": by_delta_n,
    "erasure": by_erasure,
    "steering": by_steering,
    "alignment": by_alignment,
}
