"""The study's two answers in plain sentences. Each claim is made only where its interval supports it."""

import pandas as pd

from interp_physics.report.page import interval_text

_MATTERS = 0.05
"""A change of the loss by less than this share is too small to matter."""


def _number(row: pd.Series, scale: float = 1) -> str:
    return interval_text(scale * row.value, scale * row.low, scale * row.high)


def cross_attention(why: pd.DataFrame) -> str:
    rows = why[why.variant == "cross-attention"].set_index("metric")
    gate, reliance, control, benefit = (rows.loc[name] for name in ("gate", "reliance", "reliance_control", "benefit"))
    measured = (
        f"Its widest gate is open by {_number(gate)}, of 1. Giving its GNN another trajectory adds {_number(reliance)} "
        f"times the loss (its reliance), against {_number(control)} for a change as large in an arbitrary direction. "
        f"Its loss is {_number(benefit, 100)}% below that of a baseline that saw the same batches (its benefit)."
    )
    if benefit.low > _MATTERS:
        answer = "Here it does gain: it predicts better than the baseline."
    elif benefit.high >= _MATTERS:
        answer = "This run cannot tell whether it gains. More seeds would narrow the interval."
    elif reliance.low > _MATTERS:
        answer = (
            "It is used, but redundant. The GNN gives what the transformer can work out from the positions "
            "itself, so the model takes that route and gains nothing by it."
        )
    elif reliance.high < _MATTERS:
        answer = "It is ignored: the model predicts as well without its GNN."
    else:
        answer = "It gains nothing, and this run cannot tell whether it is ignored or redundant."
    return f"{answer} {measured}"


def enrichment(why: pd.DataFrame, cause: str = "force") -> str:
    rows = why[why.variant == "enrichment"].set_index("metric")
    shift, untrained, ablated = (rows.loc[name] for name in ("shift", "untrained_shift", "ablated_shift"))
    measured = (
        f"Its ΔN minus the baseline's is {_number(shift)} after training, {_number(untrained)} before any training, "
        f"and {_number(ablated)} when its GNN is given another trajectory."
    )
    if pd.isna(shift.value):
        return "ΔN is undefined here, because one of its two groups never varies. Give the world other `groups`."
    if shift.low <= 0:
        answer = "No rise of ΔN was found in this run."
    elif untrained.low > shift.value / 2 and ablated.high < shift.value / 2:
        answer = (
            f"Because the probe reads the GNN's own {cause}, which is added to every token. The shift needs no "
            "training, and goes when the GNN's signal does."
        )
    elif ablated.high < shift.value / 2:
        answer = "The shift goes when the GNN's signal does, but this run does not show that it needs no training."
    else:
        answer = f"This run does not show that the shift is the GNN's own {cause}."
    return f"{answer} {measured}"


def law_verdicts(laws: pd.DataFrame) -> pd.Series:
    """By variant. Where the seeds disagree, each verdict has its count."""

    def text(verdicts: pd.Series) -> str:
        counts = verdicts.value_counts()
        if len(counts) == 1:
            return str(counts.index[0])
        return ", ".join(f"{verdict} ({count} of {len(verdicts)} seeds)" for verdict, count in counts.items())

    return laws.groupby("variant", sort=False).verdict.agg(text)


def kick_test(order: int) -> str:
    if order == 1:
        return (
            "The last point of a trajectory is moved, and the model is asked for the next. Only a rule from position "
            "to velocity gets that right. The error is a multiple of that of copying the last point."
        )
    return (
        "A trajectory is kicked, and the model is asked for the second point after the kick. Only a rule from state "
        "to acceleration gets that right. The error is a multiple of constant velocity's."
    )


def laws(table: pd.DataFrame, order: int = 2) -> str:
    verdicts = law_verdicts(table)
    test = f"A probe shows what can be decoded, and not what is used. {kick_test(order)} A law brings it near 0."
    if (verdicts == "no law").all():
        return f"None does, whatever its ΔN. {test}"
    lawful = verdicts.index[verdicts == "true law"]
    if lawful.empty:
        return f"None was shown to. {test}"
    return f"Yes: {', '.join(lawful)}. {test}"
