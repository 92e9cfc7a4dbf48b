"""The sections of the page that explains a model: each one's figures, how to read them, and what they mean."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from interp_physics.plotting import words
from interp_physics.report import explain_answers as behaviour
from interp_physics.report import inside_answers as inside
from interp_physics.report.explain_answers import Results
from interp_physics.report.page import PANEL, interval_grid
from interp_physics.report.study_answers import kick_test
from interp_physics.worlds.base import World


@dataclass(frozen=True)
class Panel:
    result: str
    meaning: Callable[[Any], str] | None = None
    """From that result to a sentence."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those of its plot."""


@dataclass(frozen=True)
class Topic:
    """A section, which is shown if any of its panels has a result."""

    title: str
    text: str
    panels: list[Panel]
    meaning: Callable[[Results], str] | None = None
    """Where the section has one meaning, and not one for each panel."""
    numbers: Callable[[Results], pd.DataFrame | None] | None = None
    """The scores that no plot shows."""
    size: tuple[float, float] = PANEL


def _grid(rows: pd.DataFrame, column: str) -> pd.DataFrame | None:
    return interval_grid(rows, "metric", column).reset_index() if len(rows) else None


def _errors(results: Results) -> pd.DataFrame | None:
    return _grid(results["accuracy"].in_words(), "predictor")


def _gains(results: Results) -> pd.DataFrame | None:
    return _grid(results["behaviour"].in_words().query("metric.str.contains('gain')"), "predictor")


def _branches(results: Results) -> pd.DataFrame | None:
    usage = results.get("gate usage")
    return None if usage is None else _grid(usage.in_words(usage.table.query("site != 'gnn'")), "site")


ACCURACY = Topic(
    "How well it predicts",
    "Three rules that know no physics stand beside it: copying the last position, constant velocity, and parroting, "
    "which copies what followed the most similar earlier stretch. A rollout is the second half of a trajectory, "
    "generated from a clean first half. The other errors are of the next step, with the world's noise.",
    [Panel("accuracy")],
    behaviour.accuracy,
    _errors,
)


def _of_behaviour(world: World, results: Results) -> list[Topic]:
    order = world.law_order
    has_gains = "uses" in results and results["uses"].table.value.notna().any()
    sought = results["location"].table.concept.unique() if "location" in results else []
    return [
        Topic(
            "Whether it follows a law",
            f"{kick_test(order)} That test is at k = 1.",
            [Panel("force law", lambda law: law.summary), Panel("force law", options={"show": "error"})],
            size=(5.9, 5.2),
        ),
        Topic(
            "What its predictions follow",
            "The model sees two histories that differ in one concept. A gain of 1 means that its predictions differ as "
            "physics says, and 0 that it ignores the concept.",
            [Panel("uses")] if has_gains else [],
            behaviour.uses,
            size=(5.9, 2.6),
        ),
        Topic(
            "Where inside",
            "Each site is changed in turn. It is named if that moves the prediction as a change of the concept would. "
            'For the force, "computed" is the share of it that has been worked out by that site. For another concept, '
            '"followed" is the share of the expected change that the site brings about, beside a random push.',
            [Panel("location", options={"concept": concept}) for concept in sought],
            behaviour.location,
            size=(5.9, 3),
        ),
    ]


def _of_probes(results: Results) -> list[Topic]:
    first, second = results["delta_n"].groups if "delta_n" in results else ("one group", "another")
    return [
        Topic(
            "What can be decoded",
            "A probe is fitted to read a target out of a site at the last step. Its R² is 1 if it does so exactly, on "
            "trajectories that it has not seen. The bottom rows are the controls. A model need not use what can be "
            "read out of it, and an MLP probe may compute a target by itself.",
            [
                Panel("linear probes", inside.probes, {"title": "Linear probes"}),
                Panel("nonlinear probes", partial(inside.probes, kind="An MLP probe"), {"title": "MLP probes"}),
            ],
        ),
        Topic(
            "ΔN, and what training changed",
            f'ΔN is the mean probe score of the group "{first}", minus that of "{second}". It does not show what the '
            "model uses. CKA compares each site with the untrained model's: 1 is alike, and 0 is unrelated.",
            [Panel("delta_n", inside.delta_n), Panel("similarity", inside.similarity)],
            size=(5.9, 5.2),
        ),
        Topic(
            "The spatial map",
            "This model reads each number as the token of a bin. The score says how well a bin's place can be read "
            "from its embedding. Trust the held-out score, which is for bins that the fit did not see.",
            [Panel("spatial map", inside.spatial_map)],
        ),
    ]


def _of_interventions(world: World) -> list[Topic]:
    changes = tuple(world.disturbances[1:3])
    return [
        Topic(
            "Erasure and steering",
            "Erasure removes the part of a concept that recent positions do not explain. Steering pushes the concept, "
            "and compares the prediction's change with the physical one: an error of 1 is no better than no push.",
            [Panel("erasure", inside.erasure), Panel("steering", inside.steering, {"metric": "error"})],
        ),
        Topic(
            "Alignment search",
            "The search looks for a subspace whose swap between two trajectories acts as swapping one variable. It "
            'finds something in almost any model, so what counts is the lower of "searched" and "natural".',
            [Panel("alignment", inside.alignment)],
            size=(6.6, 4),
        ),
        Topic(
            "After a kick",
            "A response of 1 follows the new path, and 0 stays on the old one. It shows trust in recent points, and "
            "not a law. Recovery is the error over constant velocity's. After k = 1, an extrapolator recovers too.",
            [Panel("behaviour", options={"metric": metric}) for metric in ("kick_response", "recovery")],
            behaviour.after_a_kick,
        ),
        Topic(
            "After a hidden parameter changes",
            f"The {' or the '.join(map(words, changes))} changes at k = 0. A model can follow at once only if a GNN is "
            "told of the change. Any other must infer it from the motion.",
            [Panel("behaviour", options={"metric": f"{kind}_response"}) for kind in changes],
            partial(behaviour.after_a_change, kinds=changes),
            _gains,
        ),
    ]


_OF_ROUTES = [
    Topic(
        "Where a difference travels",
        "A patch gives one site, at one step, the value that it has on a donor trajectory. Its effect is the share of "
        "the gap to the donor's prediction that it closes. The donor is a copy that was kicked three steps before the "
        "last one shown; in a world that makes no such copies, it is another trajectory.",
        [Panel("patching", inside.patching), Panel("attribution patching", inside.attribution_patching)],
    ),
    Topic(
        "Paths to the output",
        "Path patching shows the donor's value to one layer's input at a time: its queries (Q), keys (K), values (V) "
        "or MLP. Direct attribution splits the output among the terms that write to it, and omits indirect effects.",
        [Panel("path patching", inside.paths), Panel("direct attribution", inside.direct_attribution)],
    ),
    Topic(
        "Ablation",
        "This is the loss added when the GNN's signal is taken away; without a GNN, each layer's. The model never saw "
        "zeros there in training, so trust resampling, which takes another trajectory's value. A dose goes a part of "
        "the way. The control is a change as large, in an arbitrary direction.",
        [Panel("ablation", inside.ablation), Panel("dose curve")],
    ),
    Topic(
        "Reliance and benefit",
        "Reliance is the loss added by ablating the GNN. Benefit is what the model gains over a baseline that saw the "
        "same batches. Reliance without benefit marks a redundant route.",
        [Panel("gate usage", inside.gate_usage), Panel("bottleneck content", inside.bottleneck_content)],
        numbers=_branches,
        size=(5.9, 3.4),
    ),
    Topic(
        "Self-attention",
        "These show how far back each head looks from the last step, and how evenly. Where a head looks is not always "
        "what it takes from there.",
        [Panel("attention", inside.attention), Panel("attention", options={"metric": "entropy"})],
        size=(5.9, 3),
    ),
]


def topics(world: World, results: Results) -> list[Topic]:
    """Those that follow the verdicts."""
    return [*_of_behaviour(world, results), *_of_probes(results), *_of_interventions(world), *_OF_ROUTES]
