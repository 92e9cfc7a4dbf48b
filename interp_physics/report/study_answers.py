"""What a study's tables mean, in sentences. A claim is made only where its interval supports it."""

import pandas as pd

from interp_physics.analysis.bars import ABOVE_CONTROL, DECODABLE
from interp_physics.report.inside_answers import REDUNDANT, role_of_gnn
from interp_physics.report.wording import MATTERS, compared, listed, number, sentences, signed


def _metrics(why: pd.DataFrame, variant: str) -> pd.DataFrame:
    return why[why.variant == variant].set_index("metric")


def cross_attention(why: pd.DataFrame) -> tuple[str, str]:
    """The answer, and the measurements behind it."""
    rows = _metrics(why, "cross-attention")
    gate, reliance, control, benefit = (rows.loc[name] for name in ("gate", "reliance", "reliance_control", "benefit"))
    measured = (
        f"Its widest gate is open by {number(gate)}, of 1. Giving its GNN another trajectory adds {number(reliance)} "
        f"times the loss (its reliance), against {number(control)} for a change as large in an arbitrary direction. "
        f"It saves {number(benefit, scale=100)}% of the loss of a baseline that saw the same batches (its benefit)."
    )
    answer = role_of_gnn(benefit, reliance)
    if answer == REDUNDANT:
        answer += " The baseline does as well from the positions alone."
    return answer, measured


def enrichment(why: pd.DataFrame, cause: str = "force") -> tuple[str, str]:
    """The answer, and the measurements behind it."""
    rows = _metrics(why, "enrichment")
    shift, untrained, ablated = (rows.loc[name] for name in ("shift", "untrained_shift", "ablated_shift"))
    measured = (
        f"Its ΔN minus the baseline's is {number(shift)} after training, {number(untrained)} before any training, "
        f"and {number(ablated)} when its GNN is given another trajectory."
    )
    if pd.isna(shift.value):
        return "ΔN is undefined here, because one of its two groups never varies. Give the world other `groups`.", ""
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
    return answer, measured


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
        "A trajectory gets a kick, which is a sudden change of velocity, and the model is asked for the second point "
        "after it. Only a rule from state to acceleration gets that right. "
        "The error is a multiple of constant velocity's."
    )


def laws(table: pd.DataFrame) -> str:
    verdicts = law_verdicts(table)
    if (verdicts == "no law").all():
        return "None does, whatever its ΔN."
    lawful = (table.verdict == "true law").groupby(table.variant, sort=False).mean()
    said = []
    if always := listed(lawful.index[lawful == 1]):
        said.append(f"Yes: {always}.")
    if at_times := listed(lawful.index[lawful.between(0, 1, inclusive="neither")]):
        said.append(f"In some seeds only: {at_times}.")
    return sentences(*said) or "None was shown to."


def _sorted_by(outcomes: dict[str, str]) -> str:
    """From each variant's outcome, a sentence for each outcome with its variants."""
    kinds = dict.fromkeys(outcomes.values())
    return sentences(*(kind.format(listed(name for name in outcomes if outcomes[name] == kind)) for kind in kinds))


def _benefit(row: pd.Series) -> str:
    if row.low > -MATTERS and row.high < MATTERS:
        return f"With {{}}, the loss is within {MATTERS:.0%} of the baseline's."
    return signed(
        row,
        "With {}, the loss is below the baseline's.",
        "With {}, the loss is above the baseline's.",
        "With {}, this run does not tell the loss from the baseline's.",
    )


def benefits(why: pd.DataFrame) -> str:
    return _sorted_by({row.variant: _benefit(row) for _, row in why[why.metric == "benefit"].iterrows()})


def lowest(rows: pd.DataFrame, score: str) -> str:
    """Which of some rows, indexed by name, has the lowest `score`."""
    ranked = rows.dropna(subset="value").sort_values("value")
    if len(ranked) < 2:
        return f"The {score} is undefined for {listed(rows.index[rows.value.isna()])}."
    best = ranked.iloc[0]
    if rivals := listed(ranked.index[1:][~(ranked.low.iloc[1:] > best.high)]):
        return f"The lowest {score} is {number(best)}, for {best.name}, but its interval meets that of {rivals}."
    return f"The lowest {score} is clearly that of {best.name}: {number(best)}."


def summary(table: pd.DataFrame, metric: str, score: str) -> str:
    return lowest(table[table.metric == metric].set_index("variant"), score)


def training(losses: pd.DataFrame) -> str:
    ends = losses[losses.step == losses.step.max()].groupby("variant", sort=False).loss.mean().sort_values()
    return (
        f"At the last step, the training loss runs from {ends.iloc[0]:.3g} ({ends.index[0]}) to {ends.iloc[-1]:.3g} "
        f"({ends.index[-1]})."
    )


def floor(table: pd.DataFrame, bayes: pd.Series) -> str:
    rows = table[table.metric == "noisy_mse"].set_index("variant")
    if leaking := listed(rows.index[rows.high < bayes.low]):
        return f"The test loss of {leaking} is below the floor, so check for a leak."
    ratios = rows.value / bayes.noisy_mse
    return f"On test orbits, the losses are {ratios.min():.2f} to {ratios.max():.2f} times the floor."


def probes(table: pd.DataFrame) -> str:
    """The seeds' intervals are not pooled, so a claim must hold in every seed."""
    best = table[table.best]
    own = best[best.condition == "trained"].groupby(["variant", "seed", "target"], sort=False).low.min()
    controls = best[best.condition != "trained"].groupby(["variant", "seed", "target"]).high.max()
    ahead = (own > DECODABLE) & (own > controls.reindex(own.index) + ABOVE_CONTROL)
    counts = ahead.groupby(["variant", "target"], sort=False).all().groupby("variant", sort=False).sum()
    bar = f"an R² that is clearly above {DECODABLE} and above every control"
    if not counts.any():
        return f"No target has {bar}."
    numbers = listed(f"{count} for {variant}" for variant, count in counts.items())
    return f"Of the {table.target.nunique()} targets, the number with {bar} is {numbers}. That does not show use."


def delta_n(scores: pd.DataFrame) -> str:
    rows = scores.query("protocol == 'held-out' and metric == 'delta_n' and condition == 'trained − untrained'")
    wordings = (
        "Training raises ΔN for {}.",
        "Training lowers ΔN for {}.",
        "Training was not shown to change ΔN for {}.",
    )
    return _sorted_by({row.variant: signed(row, *wordings) for _, row in rows.iterrows()})


def real_orbit(errors: pd.DataFrame) -> str:
    """`errors` has a row for each variant. One orbit gives no interval."""
    if errors.next_step_error.isna().all():
        return "This orbit is too short to score."
    if better := listed(errors.index[errors.next_step_error < errors.constant_velocity_error]):
        return f"On this one orbit, the next step's error is lower than constant velocity's for {better}."
    return "On this one orbit, the next step's error is no lower than constant velocity's for any model."


def in_context(by_step: pd.DataFrame, models: list[str]) -> str:
    """From the second step on, since no model can know the velocity at the first."""
    wordings = (
        "The error is higher at a trajectory's end than at its second step for {}.",
        "The error is lower at a trajectory's end than at its second step for {}.",
        "The error was not shown to change along a trajectory for {}.",
    )
    outcomes = {}
    for name in models:
        rows = by_step[by_step.variant == name].sort_values("step")
        outcomes[name] = compared(rows.iloc[-1], rows.iloc[min(1, len(rows) - 1)], *wordings)
    return _sorted_by(outcomes)


def shifts(table: pd.DataFrame, models: list[str]) -> str:
    ratios = table[table.metric == "ratio"]
    counts = [f"{(ratios.high[ratios.variant == name] < 1).sum()} for {name}" for name in models]
    worlds = len(ratios.drop_duplicates(["option", "at"]))
    return (
        f"Of these {worlds} settings, the number in which a model clearly beats constant velocity is {listed(counts)}."
    )
