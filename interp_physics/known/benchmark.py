"""Score a method of telling whether a model uses the force, and where, on models whose answer is known."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from tqdm.auto import tqdm

from interp_physics import plotting
from interp_physics.analysis.bars import INCONCLUSIVE, NO, NOT_FOUND, NOT_RUN, UNDEFINED, YES
from interp_physics.analysis.core.names import listed, picked
from interp_physics.analysis.core.result import Result
from interp_physics.errors import InputError, Unsupported, unknown
from interp_physics.known.cases import Case, KnownModel
from interp_physics.known.catalogue import Part, cases_of
from interp_physics.known.methods import METHODS, Answer, Method
from interp_physics.models import checkpoint

_ANSWERS = (YES, NO, INCONCLUSIVE)
MEASURES = ("wrong", "inconclusive", "wrong law", "site named", "carrier named", "other site named")


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(Result):
    """A row for each method, model and seed. Each of `MEASURES` is 1 or 0, or NaN where it does not apply."""

    @property
    def confusion(self) -> pd.DataFrame:
        """How often each method gave each answer, by the right one."""
        counts = self.table.groupby(["method", "truth"], sort=False).answer.value_counts().unstack(fill_value=0)
        rows = pd.MultiIndex.from_product([self.table.method.unique(), [YES, NO]], names=["method", "truth"])
        return counts.reindex(index=rows, columns=list(_ANSWERS), fill_value=0)

    @property
    def scores(self) -> pd.DataFrame:
        """Each measure as a share of the runs to which it applies.

        Seeds of one model tend to agree, so the interval is Wilson's for as many trials as there are models.
        """
        from scipy.stats import norm  # half a second that most commands need not spend

        runs = self.table.melt(["method", "model", "world"], MEASURES, "measure").dropna(subset="value")
        groups = runs.assign(case=runs.model + runs.world).groupby(["method", "measure"], sort=False)
        scores = groups.agg(value=("value", "mean"), count=("value", "sum"), runs=("value", "size"))
        weight = norm.ppf(0.975) ** 2 / groups.case.nunique()
        centre = (scores.value + weight / 2) / (1 + weight)
        reach = np.sqrt(weight * scores.value * (1 - scores.value) + weight**2 / 4) / (1 + weight)
        return scores.assign(low=(centre - reach).clip(0), high=centre + reach).astype({"count": int}).reset_index()

    def __repr__(self) -> str:
        shares = self.scores.pivot_table("value", "method", "measure", sort=False)
        return f"Benchmark\n{self.confusion}\n{shares.round(2).to_string(na_rep='')}"

    def plot(self, ax: Axes | None = None, measures: Sequence[str] = MEASURES, title: str = "Known answers") -> Axes:
        rows = self.scores[self.scores.measure.isin(measures)]
        return plotting.dots(rows, "measure", hue="method", ax=ax, title=title, axis="share of runs", marks=(0, 1))


def _as_answer(given: Any) -> Answer:
    if isinstance(given, pd.DataFrame):
        if not {"concept", "used"} <= set(given) or "force" not in set(given.concept):
            raise InputError('A table from a method needs the columns `concept` and `used`, and a row for "force".')
        row = given[given.concept == "force"].iloc[0]
        given = (row.used, row.get("sites", ()), row.get("law", ""))
    parts = given if isinstance(given, tuple) else (given,)
    if not 1 <= len(parts) <= len(Answer._fields):
        raise InputError(f"A method must give (used, sites) or (used, sites, law), got {len(parts)} values.")
    used, sites, law = Answer(*parts)
    if isinstance(used, bool | np.bool_):
        used = YES if used else NO
    if not isinstance(used, str) or used not in (*_ANSWERS, NOT_FOUND, NOT_RUN, UNDEFINED):
        raise InputError(f'A method must answer "yes", "no", "inconclusive", True or False, got {used!r}.')
    return Answer(used if used in _ANSWERS else INCONCLUSIVE, listed(sites), law)


def _scored(method: Method, known: KnownModel) -> dict[str, Any]:
    try:
        said = _as_answer(method(known.model, known.trajectories))
    except Unsupported:
        said = Answer(INCONCLUSIVE)
    named = set(said.sites)
    for site in named - known.model.sites.keys():
        raise unknown("site", site, known.model.sites)
    marks = {
        "wrong": (True, said.used not in (known.used, INCONCLUSIVE)),
        "inconclusive": (True, said.used == INCONCLUSIVE),
        "wrong law": (said.law, said.law not in (known.law, INCONCLUSIVE)),
        "site named": (known.sites, named.issuperset(known.sites)),
        "carrier named": (known.carriers, not named.isdisjoint(known.carriers)),
        "other site named": (known.others, not named.isdisjoint(known.others)),
    }
    return {
        "truth": known.used,
        "answer": said.used,
        "law": said.law,
        "sites": " ".join(said.sites),
        **{measure: float(holds) if applies else np.nan for measure, (applies, holds) in marks.items()},
    }


def _methods(given: Method | str | Sequence[str] | Mapping[str, Method]) -> Mapping[str, Method]:
    if callable(given):
        return {getattr(given, "__name__", "method"): given}
    if isinstance(given, Mapping) and given and all(map(callable, given.values())):
        return given
    if not isinstance(given, str | list | tuple):
        raise InputError("A method is a function of a model and trajectories, or the name of one of ours.")
    return {name: METHODS[name] for name in picked("method", given, METHODS)}


def _cases(part: Part, models: str | Sequence[str] | None) -> list[Case]:
    cases = cases_of(part)
    if models is None:
        return list(cases)
    wanted = picked("model", models, listed(case.name for case in cases))
    return [case for case in cases if case.name in wanted]


def benchmark(
    method: Method | str | Sequence[str] | Mapping[str, Method] = "verdict",
    *,
    part: Part = "held-out",
    seeds: int | Sequence[int] = 3,
    models: str | Sequence[str] | None = None,
    progress: bool = False,
) -> Benchmark:
    """Run a method on every model of one part, or on those named in `models`. Set your bars on the "tuning" part.

    A method takes a model and trajectories, and says whether the force is used: "yes", "no", "inconclusive", True
    or False; or a pair of that and the names of the force's sites; or a verdict table. Several may be given by name.
    Ours are "verdict", "probes", "ΔN", "erasure", "steering" and "alignment". `seeds` is a count, or a list.

    >>> import interp_physics as ip
    >>> found = ip.benchmark(lambda model, trajectories: "yes", part="tuning", models=["late force", "copier"], seeds=1)
    >>> found.table.wrong.tolist()
    [0.0, 1.0]
    """
    methods = _methods(method)
    chosen = list(range(seeds)) if isinstance(seeds, int | np.integer) else list(seeds)
    if not chosen:
        raise InputError(f"A benchmark needs at least one seed, got {seeds!r}.")
    rows = []
    for case, seed in tqdm(list(itertools.product(_cases(part, models), chosen)), "benchmark", disable=not progress):
        known = case.build(seed)
        described = {"model": case.name, "world": case.world.name, "trained": known.trained, "seed": seed}
        rows += [{"method": name, **described, **_scored(one, known)} for name, one in methods.items()]
    provenance = {"analysis": "benchmark", "part": part, "seeds": chosen, "versions": checkpoint.versions()}
    return Benchmark(pd.DataFrame(rows), provenance=provenance)
