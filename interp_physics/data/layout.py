"""How a table's text is laid out: its separator, its decimal mark, and which of its first lines is the header."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from interp_physics.errors import InputError

Role = Callable[[str], str | None]
"""What a reader takes a column of this title for, such as "time" or "x"."""

MISSING = frozenset(["", "-", "--", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "-nan", "NULL", "null", "None"])
_SEPARATORS = "\t;|, "
_VALUE = re.compile(r"[-+−]?[.,]?\d([\d.,\xa0\u202f]*[\d.])?([eE][-+−]?\d+)?|\d+[-/.:]\d\d?[-/.:]\d[\d\s:.TZ+-]*")
_DECIMAL_COMMA = re.compile(r"[-+−]?[\d.\s]*,\d+([eE][-+−]?\d+)?")
_DECIMAL_POINT = re.compile(r"[-+−]?[\d,\s]*\.\d+([eE][-+−]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    titles: list[str]
    header_line: int
    beside: list[list[str]]
    """The other rows of text around the header: the table's title, groups of columns, units."""
    first_line: int
    """Of the data."""
    values_above: int
    """How many rows above the header hold numbers."""


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    values: frozenset[int]
    """The places of the cells that hold a number or a date."""
    roles: frozenset[tuple[int, str]]
    is_comment: bool

    @property
    def filled(self) -> set[int]:
        return {place for place, cell in enumerate(self.cells) if cell not in MISSING}

    @property
    def known(self) -> int:
        return len({role for _, role in self.roles})

    @property
    def is_text(self) -> bool:
        return not self.values or self.is_comment or self.known > len(self.values)


def split(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = text.strip()
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def is_comment(cells: list[str]) -> bool:
    """A row may start with # too, as the name of a trajectory or a colour does. It goes on with numbers."""
    return cells[0].startswith("#") and (cells[0] == "#" or 2 * _count(_VALUE, cells) < len(cells) - 1)


def _count(pattern: re.Pattern[str], cells: Sequence[str]) -> int:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells)


def _rows(head: list[str], separator: str, role: Role) -> Iterator[_Row]:
    for line, text in enumerate(head, 1):
        cells = split(text, separator)
        if set(cells) <= MISSING:
            continue
        comment = is_comment(cells)
        if comment:
            cells = split(text.lstrip("# "), separator)
        values = frozenset(place for place, cell in enumerate(cells) if _VALUE.fullmatch(cell))
        roles = [(place, role(cell)) for place, cell in enumerate(cells) if place not in values]
        yield _Row(line, cells, values, frozenset((place, name) for place, name in roles if name), comment)


def _header(block: list[_Row]) -> _Row:
    """Of consecutive rows of text, the one with the most names that the reader knows, and then the fullest."""
    best = max(block, key=lambda row: (row.known, len(row.filled), not row.is_comment, row.line))
    # TrackMate names its columns three times, and a row of units may follow names that the reader does not know.
    for row in reversed(block[: block.index(best)]):
        if row.line + 1 == best.line and row.roles >= best.roles and row.filled >= best.filled and not row.is_comment:
            best = row
    return best


def _data_under(block: list[_Row], header: _Row, later: list[_Row]) -> list[_Row]:
    """The rows of values down to any other table's header."""
    own = [row.cells for row in block]
    data = []
    for row in later:
        if not row.is_text:
            data.append(row)
        elif not row.is_comment and row.cells not in own and len(row.filled) >= len(header.filled):
            break
    return data


def _decimal(data: list[_Row]) -> str:
    """The mark of most numbers, leaving out those like 1,234, in which it may separate thousands."""
    cells = [row.cells[place] for row in data for place in row.values]
    plain = [cell for cell in cells if not _THOUSANDS.fullmatch(cell)]
    return "," if _count(_DECIMAL_COMMA, plain) > _count(_DECIMAL_POINT, plain) else "."


def _candidates(head: list[str], separator: str, role: Role) -> Iterator[tuple[tuple[int, int], Layout]]:
    """Each run of text with how well it heads a table: by the values under its titles, and by its known names."""
    rows = list(_rows(head, separator, role))
    for is_text, run in itertools.groupby(rows, lambda row: row.is_text):
        if not is_text:
            continue
        block = list(run)
        header = _header(block)
        data = _data_under(block, header, [row for row in rows if row.line > block[-1].line])
        titled = header.filled
        values = sum(len(row.values & titled) for row in data)
        if values or header.known > 1:
            beside = [row.cells for row in block if row is not header]
            above = sum(not row.is_text and row.line < header.line for row in rows)
            first_line = data[0].line if data else block[-1].line + 1
            layout = Layout(separator, _decimal(data), header.cells, header.line, beside, first_line, above)
            yield (values * (1 + header.known), header.known), layout


def find_layout(head: list[str], role: Role) -> Layout:
    """From a file's first lines. Above the header there may be titles and settings, and below it rows of units."""
    role = cache(role)
    separators = [mark for mark in _SEPARATORS if any(mark in text for text in head)]
    found = [candidate for mark in separators or "," for candidate in _candidates(head, mark, role)]
    if not found:
        raise InputError("No header names the columns. Add a first line such as 'time,x,y'.")
    return max(found, key=lambda candidate: candidate[0])[1]
