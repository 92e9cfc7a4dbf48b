"""What the tests ask of any result's table."""

import numpy as np
import pandas as pd


def scores(table):
    """The column that `low` and `high` belong to, which stands before them."""
    return table[table.columns[table.columns.get_loc("low") - 1]].astype(float)


def assert_sound_intervals(table):
    """Every defined score has a finite interval around it, most scores are defined, and not all are exact."""
    values = scores(table)
    defined = table[values.notna()]
    width = defined.high - defined.low
    assert len(defined) > 0.6 * len(table), table
    assert np.isfinite(defined[["low", "high"]].astype(float)).all(axis=None) and (width >= 0).all(), defined
    assert (width > 0).any() or not values.any(), defined
    slack = 0.5 * width + 1e-6 * values.abs().max()
    outside = ~values.dropna().between(defined.low - slack, defined.high + slack)
    assert not outside.any(), defined[outside].to_string()


def assert_same_scores(found, expected, *, exactly=False, length=1.0):
    """Each score lies in its expected interval, or is `exactly` the expected value, up to rounding.

    The trajectories behind `found` may be `length` times as large. A score is then a pure number, a length or a
    squared length, and `length` must be so far from 1 that only one of the three can fit.
    """
    labels = [name for name in expected if not pd.api.types.is_numeric_dtype(expected[name])]
    pd.testing.assert_frame_equal(found[labels], expected[labels])
    ours, theirs = scores(found), scores(expected)
    assert ours.isna().equals(theirs.isna()) and theirs.notna().any()
    ends = pd.concat([theirs] if exactly else [theirs, expected.low, expected.high], axis=1)
    rounding = 1e-3 * theirs.abs() + 1e-5
    low, high = ends.min(axis=1) - rounding, ends.max(axis=1) + rounding
    fits = pd.concat([(ours / length**power).between(low, high) for power in (0, 1, 2)], axis=1).any(axis=1)
    assert fits[theirs.notna()].all(), expected.assign(found=ours)[~fits].to_string()
