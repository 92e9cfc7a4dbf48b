"""A column of calendar dates or of times of day, read with one format for the whole column."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from interp_physics.data.recordings import Array
from interp_physics.errors import InputError

Place = Callable[[int], str]
"""A row's place in its table, such as "line 9"."""

_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y")
_PLAIN = (
    *("ISO8601", "%Y/%m/%d", "%Y-%b-%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DATE = re.compile(
    r"\d[-/.]\d\d?[-/.]\d\d|^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$|[A-Za-z]{3}.*\d|\d.*[A-Za-z]{3}"
)
_TIME_OF_DAY = re.compile(r"^\d+:\d\d(:\d\d)?([.,]\d+)?( [AP]M)?$")
_SAMPLED = 200


def _sample(cells: pd.Series) -> list[str]:
    """From all along the column."""
    picked = cells.iloc[:: max(1, len(cells) // _SAMPLED)].dropna()
    return [text for cell in picked if (text := str(cell).strip()[:40])]


def are_dates(cells: pd.Series) -> bool:
    """A count of milliseconds may pass through 20240131, so whole numbers are dates only if all of them are."""
    found = [bool(_DATE.search(text)) for text in _sample(cells)]
    if pd.api.types.is_numeric_dtype(cells):
        return bool(found) and all(found)
    return sum(found) > len(found) / 2


def are_times_of_day(cells: pd.Series) -> bool:
    found = [bool(_TIME_OF_DAY.match(text)) for text in _sample(cells)]
    return sum(found) > len(found) / 2


def days(moments: pd.Series) -> Array:
    """Since the earliest, which keeps fractions of a second that a count from 1970 would round away."""
    return ((moments - moments.min()) / pd.Timedelta(days=1)).to_numpy(np.float64)


def _written(cells: pd.Series) -> pd.Series:
    """The cells that are not empty, by row."""
    texts = cells.reset_index(drop=True).dropna().astype(str).str.strip().str.removeprefix("A.D. ")
    return texts[texts != ""].str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)


def _read(texts: pd.Series, day: str) -> pd.Series:
    """NaT where a text does not fit. Spreadsheets write midnight with no clock, so the clock's format may vary."""
    moments = pd.to_datetime(texts, format=day, errors="coerce", utc=True)
    if day == "ISO8601":
        return moments
    for clock in _CLOCKS:
        found = pd.to_datetime(texts[moments.isna()], format=day + clock, errors="coerce", utc=True)
        moments = moments.combine_first(found.dropna())
    return moments


def parse_dates(cells: pd.Series, place: Place, day_first: bool | None = None) -> Array:
    """In days. Day and month are told apart by the column as a whole, never by guessing."""
    texts = _written(cells)
    orders = {None: _DAY_FIRST + _MONTH_FIRST, True: _DAY_FIRST, False: _MONTH_FIRST}[day_first]
    formats = [day for day in (*_PLAIN, *orders) if _read(texts[:1], day).notna().all()]
    readings = [_read(texts, day) for day in formats or _PLAIN[:1]]
    best, *others = sorted(readings, key=lambda moments: moments.isna().sum())
    if best.isna().any():
        row = best.isna().idxmax()
        raise InputError(
            f"On {place(row)}, the date {texts[row][:40]!r} cannot be read. "
            "Write every date as YYYY-MM-DD, with HH:MM:SS if needed."
        )
    for other in others:
        differs = best - best.iloc[0] != other - other.iloc[0]
        if other.notna().all() and differs.any():
            row = differs.idxmax()
            raise InputError(
                f"On {place(row)}, the date {texts[row]!r} is ambiguous: the day or the month may come first. "
                "Write dates as YYYY-MM-DD, or give day_first= (--day-first or --no-day-first)."
            )
    return days(best.reindex(range(len(cells))))


def parse_times_of_day(cells: pd.Series, place: Place) -> Array:
    """In seconds. With one colon, a time is hours and minutes, or minutes and seconds if it has a fraction."""
    texts = _written(cells)
    whole = texts.str.replace(r"^(\d+:\d\d\.\d+)$", r"0:\1", regex=True)
    whole = whole.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    spans = pd.to_timedelta(whole.mask(whole.str.endswith("M")), errors="coerce")
    if spans.isna().any():
        row = spans.isna().idxmax()
        raise InputError(f"On {place(row)}, the time {texts[row][:40]!r} cannot be read. Write it as HH:MM:SS.")
    # Past midnight, the clock starts again.
    seconds = pd.Series(np.unwrap(spans.dt.total_seconds(), period=86_400), texts.index)
    return seconds.reindex(range(len(cells))).to_numpy(np.float64)
