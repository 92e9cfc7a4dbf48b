"""The one reader of text tables. pandas parses the rows; any that it would misplace are caught first, by line."""

import csv
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from interp_physics import memory
from interp_physics.data.layout import MISSING, Layout, Role, find_layout, is_comment, split
from interp_physics.data.table import Table
from interp_physics.errors import InputError

MAX_BYTES = 2_000_000_000
_PARSERS = 4
_SETTINGS = 3
"""So many rows of numbers above the header may be another table, and not its settings."""
_HEAD_LINES = 300
_HEAD_CHARACTERS = 2**20
_CHARACTERS_AT_ONCE = 2**22


def check_file(file: Path) -> int:
    """Its size in bytes."""
    if not file.is_file():
        kind = "a directory" if file.is_dir() else "not a regular file"
        raise InputError(f"This is {kind}; give a table's file." if file.exists() else "No such file.")
    return file.stat().st_size


@contextmanager
def opened(file: Path) -> Iterator[TextIO]:
    """A µ or a ° that was saved in another encoding spoils a title, and no number."""
    try:
        with file.open(encoding="utf-8-sig", errors="backslashreplace") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"The text is not a CSV table: {error}.") from None


def _head(stream: TextIO) -> list[str]:
    text = stream.read(_HEAD_CHARACTERS)
    if text[:200].count("\0") > 3:
        raise InputError("This is not UTF-8 text. Save the table as plain text, or as 'CSV UTF-8'.")
    if not text.strip():
        raise InputError("The file is empty.")
    return text.split("\n", _HEAD_LINES)[:_HEAD_LINES]


class _Rows:
    """Reads the rows under a header, a block of lines at a time."""

    def __init__(self, layout: Layout, header: str, options: dict[str, Any]) -> None:
        self.layout = layout
        self.header = f"{header}\n"
        self.options = options
        self.needed = max(place for place, title in enumerate(layout.titles, 1) if title)
        self.notes: list[str] = []
        if layout.values_above >= _SETTINGS:
            self.notes.append(f"The numbers above the header on line {layout.header_line} were not read.")

    def _is_regular(self, marks: bytes) -> bool:
        """Whether each line is one whole row. Its `marks` are then one pattern repeated."""
        # Quotes that hold none of the marks leave empty pairs.
        marks = marks.replace(b'""', b"")
        row = self.layout.separator.encode() * (len(self.layout.titles) - 1) + b"\n"
        # Runs of spaces are one separator.
        return self.layout.separator != " " and marks == row * (len(marks) // len(row))

    def _without_comments(self, lines: list[str]) -> Iterator[str]:
        """A comment may hold a lone quote, which must not reach the parser."""
        separator = self.layout.separator
        for line in lines:
            if line.startswith("#"):
                cells = split(line, separator)
                if len(cells) < self.needed or is_comment(cells):
                    line = "\n"
            yield line.strip() + "\n" if separator == " " else line

    def _checked(self, lines: list[str], first_line: int, ends_file: bool) -> Iterator[tuple[int, list[str]]]:
        """The rows of data with their lines, each with a cell for every title."""
        layout = self.layout
        width = len(layout.titles)
        headers = [layout.titles, *layout.beside]
        last = len("".join(lines).rstrip().split("\n")) if ends_file else None
        reader = csv.reader(self._without_comments(lines), delimiter=layout.separator, skipinitialspace=True)
        for row in reader:
            line = first_line + reader.line_num - 1
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells in headers:
                continue
            is_short = len(cells) < self.needed
            if is_short and reader.line_num == last and (layout.separator != "\t" or len(cells) == 1):
                self.notes.append(f"Line {line}, the last, is not a whole row, and was left out.")
            # Editors strip the tabs that stand for a row's last, empty cells.
            elif (is_short and layout.separator != "\t") or any(cells[width:]):
                raise InputError(
                    f"The row on line {line} has {len(cells)} values, but the header on line {layout.header_line} "
                    f"names {self.needed}. Complete or delete the row; with decimal commas, separate values by "
                    "semicolons."
                )
            else:
                yield line, (cells + [""] * width)[:width]

    def _parsed(self, text: str, separator: str) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(len(self.layout.titles)),
            index_col=False,
            decimal=self.layout.decimal,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            keep_default_na=False,
            **self.options,
        )

    def block(self, text: str, marks: bytes, first_line: int, ends_file: bool) -> pd.DataFrame | None:
        if self._is_regular(marks):
            cells = self._parsed(text, self.layout.separator)
            may_hold_header = not is_numeric_dtype(cells[self.needed - 1]) and self.header in text
            # An empty row is nothing, but a row of NaNs is a dropped frame, and only their text tells which it is.
            may_be_empty = all(cells[place].hasnans for place in cells)
            if not may_hold_header and not may_be_empty:
                return cells.set_axis(pd.RangeIndex(first_line, first_line + len(cells)))
        rows = dict(self._checked(io.StringIO(text).readlines(), first_line, ends_file))
        if not rows:
            return None
        plain = io.StringIO()
        csv.writer(plain, delimiter=";").writerows(rows.values())
        return self._parsed(plain.getvalue(), ";").set_axis(np.fromiter(rows, np.int64))

    def blocks(self, stream: TextIO) -> list[pd.DataFrame]:
        """pandas parses without Python's lock, so blocks are parsed side by side. The first fault is the one raised."""
        with ThreadPoolExecutor(_PARSERS) as pool:
            parsed = pool.map(lambda piece: self.block(*piece), self._pieces(stream))
            return [cells for cells in parsed if cells is not None]

    def _pieces(self, stream: TextIO) -> Iterator[tuple[str, bytes, int, bool]]:
        def whole_lines() -> str:
            text = stream.read(_CHARACTERS_AT_ONCE) + stream.readline()
            if text and not text.endswith("\n"):
                text += "\n"
            return text

        first_line = self.layout.first_line
        for _ in range(first_line - 1):
            stream.readline()
        unmarked = bytes(set(range(256)) - set(f'{self.layout.separator}\n"#'.encode()))
        following = whole_lines()
        while text := following:
            following = whole_lines()
            marks = text.encode().translate(None, unmarked)
            yield text, marks, first_line, not following
            first_line += marks.count(b"\n")


def read_table(file: Path, role: Role, *, decimal: str | None = None, as_text: bool = False) -> Table:
    """`role` tells the header from other text. With `as_text`, every cell stays as it is written."""
    size = check_file(file)
    if size > MAX_BYTES:
        raise InputError(f"The file is past the limit of {MAX_BYTES / 1e9:g} GB. Save fewer columns, or an .npz.")
    memory.require(4 * size, "Reading it")
    options: dict[str, Any] = {"na_values": MISSING}
    if as_text:
        options = {"dtype": str, "na_values": [""]}
    with opened(file) as stream:
        head = _head(stream)
        layout = find_layout(head, role)
        layout = replace(layout, decimal=decimal or layout.decimal)
        rows = _Rows(layout, head[layout.header_line - 1], options)
        stream.seek(0)
        blocks = rows.blocks(stream)
    if not blocks:
        raise InputError(f"There are no rows under the header on line {layout.header_line}.")
    cells = pd.concat(blocks)
    return Table(
        cells.fillna("") if as_text else cells,
        layout.titles,
        layout.header_line,
        layout.beside,
        layout.decimal,
        decimal_is_given=decimal is not None,
        notes=tuple(rows.notes),
    )
