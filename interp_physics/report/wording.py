"""Numbers and lists as a page writes them."""

import math
from collections.abc import Iterable

import pandas as pd

from interp_physics.plotting import words

MATTERS = 0.05
"""A change of the loss by less than this share is too small to matter."""


def listed(names: Iterable[str], word: str = "and", most: int | None = None) -> str:
    """Text that is in words already. Past `most`, the rest is counted."""
    shown = list(names)
    if most is not None and len(shown) > most + 1:
        shown = [*shown[:most], f"{len(shown) - most} more"]
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} {word} {shown[-1]}"


def named(names: Iterable[str], word: str = "and", most: int | None = None) -> str:
    """The names of quantities or concepts, as a list in words."""
    return listed(map(words, names), word, most)


def sentences(*parts: str) -> str:
    """Those that are not empty, each with a capital."""
    return " ".join(part[0].upper() + part[1:] for part in parts if part)


def interval_text(number: float, low: float, high: float) -> str:
    """A value and its interval, to the digits that the interval's width supports, in any units."""
    if math.isnan(number):
        return "undefined"
    if not 1e-6 * abs(number) < high - low < math.inf:
        return f"{number:.3g}".replace("-", "−")
    decimals = 1 - math.floor(math.log10(high - low))
    form = f"z.{max(0, decimals)}f" if -5 <= decimals <= 6 else "z.4g"
    return f"{number:{form}} [{low:{form}}, {high:{form}}]".replace("-", "−")


def number(row: pd.Series, value: str = "value", scale: float = 1) -> str:
    """A row's value, with its interval."""
    return interval_text(scale * row[value], scale * row.low, scale * row.high)


def compared(row: pd.Series, other: pd.Series, above: str, below: str, neither: str) -> str:
    """One of three wordings. A row is above or below another only if their intervals do not meet."""
    if row.low > other.high:
        return above
    if row.high < other.low:
        return below
    return neither


def signed(row: pd.Series, above: str, below: str, neither: str) -> str:
    """One of three wordings, by the side of zero that a row's whole interval is on."""
    return compared(row, pd.Series({"low": 0, "high": 0}), above, below, neither)


def largest(rows: pd.DataFrame, value: str = "value") -> pd.Series | None:
    """The row with the largest value, if any is defined."""
    defined = rows.dropna(subset=value)
    return defined.iloc[defined[value].argmax()] if len(defined) else None
