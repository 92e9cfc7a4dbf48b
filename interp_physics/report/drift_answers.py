"""What the drift page's tables mean, in sentences. A change is claimed only between intervals that do not meet."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
from scipy.spatial import KDTree

from interp_physics import plotting
from interp_physics.report.wording import compared, listed, number, sentences

_NEIGHBOURS = 5


def trend(table: pd.DataFrame, x: str, metric: str, score: str, span: str) -> str:
    """Whether each model's score differs between the two ends of `x`, which `span` words. Controls count as models."""
    rows = table[table.metric == metric]
    own = rows[(rows.series == rows.variant) | (rows.series == rows.variant + ", untrained")]
    clauses = defaultdict(list)
    for series, curve in own.sort_values(x).groupby("series"):
        first = curve.iloc[0]
        last = curve.iloc[-1]
        if first[x] == last[x] or pd.isna(last.value - first.value):
            continue
        size = f"by {abs(last.value - first.value):.2g} for {str(series).replace(', ', ' ')}"
        direction = "rises" if last.value > first.value else "falls"
        unsure = f"{direction} {size} (within the intervals)"
        clauses[span.format(first[x], last[x])].append(compared(last, first, f"rises {size}", f"falls {size}", unsure))
    said = [f"{ends}, {score} {listed(changes)}." for ends, changes in clauses.items()]
    return sentences(*said) or "No model has two defined scores here, so no change can be shown."


def likeness(cka: pd.DataFrame) -> str:
    pairs = cka[cka.context != cka.other_context].dropna(subset="cka").sort_values("cka")
    if pairs.empty:
        return "There are no two contexts to compare."
    least = pairs.iloc[0]
    return (
        f"The least alike are contexts {least.context} and {least.other_context} of {least.variant}, at a CKA of "
        f"{number(least, 'cka')}. With trajectories permuted, it is at most {cka.null.max():.3f}."
    )


def variation(points: pd.DataFrame, colours: Sequence[str]) -> str:
    """How well the dots around each dot give its colours."""
    said = []
    for variant, rows in points[points.method == "PCA"].groupby("variant", sort=False):
        places = rows[["x", "y"]].to_numpy()
        neighbours = KDTree(places).query(places, _NEIGHBOURS + 1)[1][:, 1:]
        shares = []
        for colour in colours:
            values = rows[colour].to_numpy()
            if values.var() > 0:
                share = 1 - ((values - values[neighbours].mean(1)) ** 2).mean() / values.var()
                shares.append(f"{max(share, 0):.0%} of the variance of {plotting.words(colour)}")
        if shares:
            said.append(f"In the PCA plot of {variant}, a dot's nearest neighbours account for {listed(shares)}.")
    return sentences(*said)
