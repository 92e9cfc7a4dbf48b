"""Intervals. Draws are tensors whose row 0 is the sample itself and whose other rows are resamples of it.

The resamples depend only on the count and the seed, so differences between draws are paired.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics import seeds

RESAMPLES = 400


@lru_cache(maxsize=4)
def resample_counts(count: int, seed: int) -> Tensor:
    """How often each trajectory appears in each draw: [draw, trajectory]."""
    rng = seeds.generator(seed, "bootstrap")
    counts = torch.ones(1 + RESAMPLES, count, dtype=torch.uint8)
    for draw in counts[1:]:
        draw.copy_(torch.bincount(torch.randint(count, (count,), generator=rng), minlength=count))
    return counts


def means(values: Float[Tensor, "trajectory *shape"], seed: int) -> Float[Tensor, "draw *shape"]:
    values = values.detach().cpu().double()
    blocks = zip(resample_counts(len(values), seed).split(4096, 1), values.split(4096), strict=True)
    return torch.stack([torch.tensordot(counts.double(), part, 1) for counts, part in blocks]).sum(0) / len(values)


def medians(values: Float[Tensor, "trajectory"], seed: int) -> Float[Tensor, "draw"]:
    """NaNs are left out."""
    ordered, order = values.detach().cpu().double().sort()
    defined = int((~ordered.isnan()).sum())
    if not defined:
        return torch.full((1 + RESAMPLES,), torch.nan, dtype=torch.float64)
    reached = resample_counts(len(values), seed)[:, order[:defined]].cumsum(1, dtype=torch.int32)
    return ordered[torch.searchsorted(reached, (reached[:, -1:] + 1) // 2)[:, 0]]


def fraction_along(change: Tensor, reference: Tensor) -> Tensor:
    """Each change projected on its reference, as a fraction of the reference."""
    return (change * reference).sum(-1) / reference.square().sum(-1)


def estimate(draws: Float[Tensor, "draw *shape"], name: str = "value") -> dict[str, Any]:
    """The value and its 95% interval, as columns of a table: numbers, or flat lists for shaped draws."""
    flat = draws.reshape(len(draws), -1) if draws.ndim > 1 else draws
    low, high = flat[1:].nanquantile(flat.new_tensor([0.025, 0.975]), dim=0)
    return {name: flat[0].tolist(), "low": low.tolist(), "high": high.tolist()}


def over_seeds(table: pd.DataFrame, by: Sequence[str], value: str = "value") -> pd.DataFrame:
    """The mean over seeds with Student's 95% interval, which is undefined for a single seed.

    >>> runs = pd.DataFrame({"variant": "a", "seed": [0, 1, 2], "value": [1.0, 2.0, 3.0]})
    >>> over_seeds(runs, ["variant"]).round(2).iloc[0].tolist()[1:] == [2.0, -0.48, 4.48, 3]
    True
    """
    from scipy.special import stdtrit  # a quarter of a second that most commands need not spend

    summary = table.groupby(list(by), sort=False, dropna=False)[value].agg(["mean", "sem", "count"])
    reach = stdtrit(summary["count"] - 1, 0.975) * summary["sem"]
    columns = {value: summary["mean"], "low": summary["mean"] - reach, "high": summary["mean"] + reach}
    return pd.DataFrame({**columns, "seeds": summary["count"]}).reset_index()
