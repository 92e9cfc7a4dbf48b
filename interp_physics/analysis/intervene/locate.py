"""Where inside a model a concept is held, from interventions at every site."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import torch
from matplotlib.axes import Axes

from interp_physics import plotting
from interp_physics.analysis.core.names import listed
from interp_physics.analysis.core.result import Result, analysis, note
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.core.window import Positions, Sites, Window, check_subjects, one_step, ready, sites_in
from interp_physics.analysis.intervene.code_scan import Readings, scan_for_code
from interp_physics.analysis.intervene.concepts import (
    Concepts,
    check_concepts,
    concept_sites,
    hides_parameters,
    quantities_of,
    varies,
)
from interp_physics.analysis.intervene.effects import Scan
from interp_physics.analysis.intervene.force_scan import scan_for_force
from interp_physics.analysis.intervene.outcomes import Outcomes
from interp_physics.analysis.law import uses as behaviour
from interp_physics.errors import InputError, unknown
from interp_physics.models.model import INPUT, Model
from interp_physics.worlds import sampling
from interp_physics.worlds.trajectories import Trajectories
from interp_physics.worlds.twins import parting_step

FEWEST_PAIRS = 30
MOST_PAIRS = 10_000
FEWEST_TRAJECTORIES = 20
_FITTED_FOR_A_PAIR = 5
_QUERIES_FOR_A_PAIR = 8
_NAMEABLE = ("holds it", "encoded", "folded in")
_SHOWN = ("computed", "alone", "followed", "random directions")


@dataclass(frozen=True, eq=False, repr=False)
class Location(Result):
    """For each concept and site, a `finding`, whether the site is `named`, and the measurements behind that.

    For the force, `computed` is the share of it that has been worked out by this site, and `alone` the share that
    the site carries without the motion. `nonlinear` and `moved` are the sizes of those two effects. The input is
    their control. For any other concept, `followed` is the share of the expected change that the code of another
    value makes, and `random directions` is its control.
    """

    sites: Mapping[str, tuple[str, ...]]
    """The sites that are named, by concept. None at all means "not found", and never "not used"."""

    def __repr__(self) -> str:
        lines = [f"{concept}: {', '.join(sites) or 'not found'}" for concept, sites in self.sites.items()]
        wide = self.table.set_index(["concept", "site", "finding", "metric"]).value.unstack(sort=False)
        return "\n".join(["Location", *lines, wide.round(2).to_string(na_rep=""), *self.notes])

    def plot(self, ax: Axes | None = None, concept: str | None = None) -> Axes:
        """Every site for one `concept`. For several, only the sites that are named, if any is."""
        if concept is not None and concept not in self.sites:
            raise unknown("concept", concept, self.sites)
        rows = self.table if concept is None else self.where(concept=concept)
        rows = rows[rows.metric.isin(_SHOWN)]
        several = rows.concept.nunique() > 1
        # `alone` is the telling figure only for a linear force, of which nothing is `computed`.
        rows = rows[(rows.metric != "alone") | ~rows.concept.isin(rows.concept[rows.metric == "computed"])]
        if several and rows.named.any():
            rows = rows[rows.named]
        rows = self.in_words(rows)
        place = rows.concept + " at " + rows.site if several else rows.site
        rows = rows.assign(label=place + ": " + rows.finding, **rows[["value", "low", "high"]].clip(lower=-0.5))
        axis = "share of the expected change\n(below −0.5 is drawn at −0.5)"
        title = "Where" if several or rows.empty else f"Where: {rows.concept.iloc[0]}"
        return plotting.dots(rows, "label", hue="metric", ax=ax, title=title, axis=axis, marks=(0, 1))


def judged_concepts(trajectories: Trajectories) -> list[str]:
    """The world's concepts and its hidden parameters that vary. A world with no law of its own adds the force."""
    world = trajectories.world
    names = [name for name in behaviour.testable(world) if name in world.concepts or varies(trajectories, name)]
    return list(dict.fromkeys(names if world.can("motion") else [*names, "force"]))


def is_force(trajectories: Trajectories, concept: str) -> bool:
    world = trajectories.world
    if concept in trajectories.labels:
        return False
    groups = [world.concepts.get(name) for name, variable in world.concept_variables.items() if variable == "force"]
    return concept == "force" or world.concepts.get(concept, concept) in groups


def _wanted(trajectories: Trajectories, concepts: Concepts) -> list[str]:
    if concepts is None:
        # Behaviour can test a concept that is the same in all trajectories, but no site can have a code for it.
        coded = [name for name in trajectories.world.concepts if not is_force(trajectories, name)]
        return [name for name in judged_concepts(trajectories) if name not in coded or varies(trajectories, name)]
    names = listed(concepts)
    others = [name for name in names if not is_force(trajectories, name)]
    if others or not names:
        check_concepts(trajectories, others)
    return names


def _scanned_sites(model: Model, sites: Sites) -> list[str]:
    """In the order of a pass. By default all are scanned but the insides of attention and of norms."""
    if sites is None:
        branches = model.sites_of("enrichment", "acceleration")
        sites = [*model.probe_sites, *model.residual_sites, *model.term_sites, *model.gnn_sites, *branches]
    chosen = {INPUT, *sites_in(concept_sites(model, sites))}
    return [site for site in model.sites if site in chosen]


def _used(
    model: Model, trajectories: Trajectories, concepts: list[str], given: behaviour.Uses | None, pairs: int, seed: int
) -> dict[str, str]:
    """What behaviour says of each concept, as far as it has a test."""
    testable = {*behaviour.testable(trajectories.world), "force", "velocity"} - trajectories.labels.keys()
    tests = {name: name for name in concepts if name in testable}
    tests |= {name: "force" for name in concepts if name not in tests and is_force(trajectories, name)}
    answers = {} if given is None else dict(zip(given.table.concept, given.table.used, strict=True))
    if missing := [test for test in dict.fromkeys(tests.values()) if test not in answers]:
        table = behaviour.uses(
            model, trajectories, concepts=missing, queries=_QUERIES_FOR_A_PAIR * pairs, seed=seed
        ).table
        answers |= zip(table.concept, table.used, strict=True)
    return {name: answers[test] for name, test in tests.items()}


def _confirmed(scan: Scan, used: str) -> Scan:
    """A model with no law computes something too, so only behaviour can say that what was found is the concept."""
    if used == "no":
        return replace(scan, finding="not used")
    if used == "inconclusive" and scan.finding in _NAMEABLE:
        return replace(scan, finding="unconfirmed")
    return scan


def _named(scans: dict[str, Scan]) -> tuple[str, ...]:
    """The sites that hold the concept. Failing those, the last that encodes it, or the first that has it folded in."""
    holding, encoding, folding = (
        [site for site, scan in scans.items() if scan.finding == finding and site != INPUT] for finding in _NAMEABLE
    )
    return tuple(holding or encoding[-1:] or folding[:1])


@dataclass(frozen=True)
class _Search:
    model: Model
    trajectories: Trajectories
    sites: list[str]
    window: Window
    pairs: int
    seed: int

    @cached_property
    def _halves(self) -> tuple[Readings, Trajectories]:
        """The readings to which codes are fitted, and other trajectories to score them on."""
        scored = min(self.pairs / len(self.trajectories), 1 / 2)
        fitting, scoring = sampling.split(self.trajectories, (1 - scored, scored), self.seed)
        inside = [site for site in self.sites if site != INPUT]
        return Readings.of(self.model, fitting, self.window, inside or self.sites), scoring

    def _by_code(self, concept: str, also_held: tuple[str, ...] = ()) -> dict[str, Scan]:
        quantities = quantities_of(self.trajectories, concept)
        outcomes = Outcomes(self.trajectories, concept, self.window.steps[0], self.seed)
        return scan_for_code(self.model, *self._halves, outcomes, quantities, also_held)

    def scans(self, concept: str) -> dict[str, Scan]:
        if not is_force(self.trajectories, concept):
            return self._by_code(concept)
        scans = scan_for_force(self.model, self.trajectories, self.sites, self.pairs, self.seed)
        if scans and "computed" in scans[INPUT].draws:
            return scans
        if not hides_parameters(self.trajectories) or concept not in self.trajectories.world.concepts:
            if not scans:
                note("The model's acceleration is the same at every step, so no patch can move it.")
                return dict.fromkeys(self.sites, Scan("not found", {"alone": torch.full((2,), torch.nan)}))
            note("The model's acceleration is linear in the state, so it cannot be told from positions beside it.")
            return scans
        # A hidden parameter makes even a linear force vary while the positions stay, so it has a code to find.
        # The parameter is held too, or its own site would pass for the force's.
        for site, coded in self._by_code(concept, self.trajectories.world.parameters).items():
            scan = scans.get(site, coded)
            is_better = scan.finding == "not found" or coded.finding == "holds it"
            scans[site] = Scan(coded.finding if is_better else scan.finding, scan.draws | coded.draws)
        return scans


@analysis
def locate(
    model: Model,
    trajectories: Trajectories,
    *,
    concepts: Concepts = None,
    sites: Sites = None,
    positions: Positions | None = None,
    uses: behaviour.Uses | None = None,
    pairs: int = 120,
    seed: int = 0,
) -> Location:
    """Name the sites that hold each concept, by changing one site at a time. It needs no gradients.

    A site is named only if behaviour shows that the concept is used, or has no test for it; `uses` is a result of
    `uses` to take that from. Each patch is made in `pairs` trajectories. The force is sought at three steps, and any
    other concept at `positions`: by default, where twins part.

    >>> import interp_physics as ip
    >>> reader = ip.planted("reader")
    >>> ip.locate(reader, reader.world.sample(100), concepts="force").sites["force"]
    ('hook_gnn_nodes', 'hook_xattn_out', 'hook_resid_post')
    """
    check_subjects(model, trajectories)
    if not isinstance(pairs, int) or not FEWEST_PAIRS <= pairs <= MOST_PAIRS:
        raise InputError(f"pairs must be a whole number from {FEWEST_PAIRS} to {MOST_PAIRS:,}, got {pairs!r}.")
    if not isinstance(uses, behaviour.Uses | None):
        raise InputError(f"`uses` must be the result of `ip.uses`, got {type(uses).__name__}.")
    if positions is None:
        positions = min(max(parting_step(trajectories.steps), model.first_trained_position), trajectories.steps - 2)
    window = one_step(model, trajectories, positions, "Locating")
    names = _scanned_sites(model, sites)
    few = sampling.subsample(trajectories, (1 + _FITTED_FOR_A_PAIR) * pairs, seed)
    few = ready(few, FEWEST_TRAJECTORIES, "locating", seed)
    wanted = _wanted(trajectories, concepts)
    used = _used(model, trajectories, wanted, uses, pairs, seed)
    search = _Search(model, few, names, window, pairs, seed)

    rows = []
    named = {}
    for concept in wanted:
        scans = {site: _confirmed(scan, used.get(concept, "")) for site, scan in search.scans(concept).items()}
        named[concept] = _named(scans)
        for site, scan in scans.items():
            found = {"concept": concept, "site": site, "finding": scan.finding, "named": site in named[concept]}
            rows += [{**found, "metric": metric, **estimate(draws)} for metric, draws in scan.draws.items()]
    columns = ["concept", "site", "finding", "named", "metric", "value", "low", "high"]
    return Location(pd.DataFrame(rows, columns=columns), named)
