"""A column of calendar dates, read with one format for the whole column."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from interp_physics.errors import InputError

_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y-%b-%d", "%Y%m%d", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DATE = re.compile(r"\d[-/.]\d\d?[-/.]\d\d|^[12]\d{3}[01]\d[0-3]\d$|[A-Za-z]{3}.*\d|\d.*[A-Za-z]{3}")


def are_dates(cells: Sequence[str]) -> bool:
    return sum(bool(_DATE.search(cell[:40])) for cell in cells) > len(cells) / 2


def parse_dates(cells: Sequence[str], lines: Sequence[int]) -> list[float]:
    """Days since 1970. Day and month are told apart by the column as a whole, never by guessing."""
    readings = {day: _read_until_failure(cells, day) for day in _DAYS}
    longest = max(readings.values(), key=len)
    if len(longest) < len(cells):
        row = len(longest)
        raise InputError(
            f"On line {lines[row]}, the date {cells[row][:40]!r} cannot be read. "
            "Write every date as YYYY-MM-DD, with HH:MM:SS if needed."
        )
    for other in readings.values():
        if len(other) == len(cells) and other != longest:
            row = next(i for i in range(len(cells)) if other[i] != longest[i])
            raise InputError(
                f"On line {lines[row]}, the date {cells[row]!r} is ambiguous: the day or the month may come "
                "first. Write dates as YYYY-MM-DD."
            )
    return longest


def _read_until_failure(cells: Sequence[str], day_format: str) -> list[float]:
    days: list[float] = []
    for cell in cells:
        moment = _parse(cell.removeprefix("A.D. "), day_format)
        if moment is None:
            break
        days.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400)
    return days


def _parse(text: str, day_format: str) -> datetime | None:
    if day_format == "%Y-%m-%d":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    for clock in _CLOCKS:
        with suppress(ValueError):
            return datetime.strptime(text, day_format + clock)
    return None
