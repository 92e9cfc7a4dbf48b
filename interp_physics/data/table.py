"""A table's cells as numbers or times, each fault named with its line."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype, is_timedelta64_dtype

from interp_physics.data import dates
from interp_physics.data.layout import MISSING
from interp_physics.data.recordings import Array
from interp_physics.errors import InputError

_LARGEST_NUMBER = 1e30


@dataclass(frozen=True)
class Table:
    cells: pd.DataFrame
    """Columns are numbered from 0, and the index holds each row's line."""
    titles: list[str]
    header_line: int = 0
    beside: list[list[str]] = field(default_factory=list)
    """The other rows of text around the header."""
    decimal: str = "."
    decimal_is_given: bool = False
    noun: str = "line"
    notes: tuple[str, ...] = ()

    def place(self, row: int) -> str:
        return f"{self.noun} {self.cells.index[row]}"

    def without_commented_rows(self) -> Self:
        """For a table whose first column does not name its recordings. A # before a number or a date hides the row."""
        if is_numeric_dtype(self.cells[0]):
            return self
        first = self.cells[0].astype(str)
        hidden = first.str.match(r"#\s*[-+.]?\d", na=False)
        if not hidden.any() or not first[~hidden].str.match(r"[-+.]?\d", na=False).any():
            return self
        note = f"Rows that start with # were left out, first {self.place(int(hidden.argmax()))}."
        return replace(self, cells=self.cells[~hidden], notes=(*self.notes, note))

    def numbers(self, column: int, complete: bool = False) -> Array:
        """NaN where a value is missing, unless the column must be `complete`."""
        cells = self.cells[column]
        values = cells.to_numpy(np.float64, na_value=np.nan) if is_numeric_dtype(cells) else self._parsed(column)
        faulty = (values >= _LARGEST_NUMBER) | (values <= -_LARGEST_NUMBER)
        if complete:
            faulty |= np.isnan(values)
        if faulty.any():
            row = int(faulty.argmax())
            cell = str(cells.iloc[row]).strip()
            if not np.isnan(values[row]):
                raise self._fault(column, row, f"{cell[:40]}, which is too large")
            raise self._fault(column, row, "NaN" if cell else "empty (a missing value)")
        return values

    def _fault(self, column: int, row: int, problem: str) -> InputError:
        return InputError(f"On {self.place(row)}, {self.titles[column]} is {problem}. Correct it or delete the row.")

    def _parsed(self, column: int) -> Array:
        """A column that pandas has left as text, in whole or in part."""
        cells = self.cells[column].astype(object).reset_index(drop=True)
        is_text = cells.map(lambda cell: isinstance(cell, str))
        written = cells[is_text].map(lambda cell: unicodedata.normalize("NFKC", cell).strip().replace("−", "-"))
        written = written[~written.isin(MISSING)].astype(str)
        values = pd.to_numeric(cells.mask(is_text), errors="coerce").to_numpy(np.float64, copy=True, na_value=np.nan)
        plain = self._plain(written, has_fractions=bool((values % 1 > 0).any()))
        for row in plain.index[pd.to_numeric(plain, errors="coerce").isna()]:
            try:
                float(plain[row])
            except ValueError:
                raise self._fault(column, row, f"{written[row][:40]!r}, which is not a plain number") from None
        values[plain.index] = plain.to_numpy(object).astype(np.float64)
        return values

    def _plain(self, written: pd.Series, has_fractions: bool) -> pd.Series:
        """With decimal points, and no thousands separators. The mark that is not the table's separates thousands if
        a number such as 1,234.5 shows it, and decimals if the column has no other and one such as 0,5 shows it."""
        other = "," if self.decimal == "." else "."
        pattern = rf"[-+]?[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+(?:{re.escape(self.decimal)}\d+)?"
        grouped = written.str.fullmatch(pattern)
        doubtful = written.str.fullmatch(rf"[-+]?\d*[{other}]\d+(?:[eE][-+]?\d+)?")
        has_own_mark = has_fractions or written.str.contains(self.decimal, regex=False).any()
        if not has_own_mark and not self.decimal_is_given and (doubtful & ~grouped).any():
            return written.str.replace(other, ".")
        if self.decimal_is_given or written[grouped].str.contains(self.decimal, regex=False).any():
            doubtful &= ~grouped
        if doubtful.any():
            row = doubtful.idxmax()
            raise InputError(
                f"On {self.place(row)}, {written[row][:40]!r} is ambiguous: its mark may separate decimals or "
                "thousands. Use one decimal mark throughout. If it is one already, name it with decimal= (--decimal)."
            )
        return written.mask(grouped, written.str.replace(f"[{other} ']", "", regex=True)).str.replace(self.decimal, ".")

    def stamps(self, column: int) -> pd.Series:
        """A column of times as they are written. A time of day follows its row's date, if the table has one."""
        stamps = self.cells[column]
        lowered = [title.lower() for title in self.titles]
        if "date" in lowered and dates.are_times_of_day(stamps):
            return self.cells[lowered.index("date")].astype(str).str.strip() + " " + stamps.str.strip()
        return stamps

    def times(self, column: int, day_first: bool | None = None, complete: bool = False) -> tuple[Array, str | None]:
        """With their unit, which is known for dates ("day") and for times of day ("s")."""
        stamps = self.stamps(column)
        if is_datetime64_any_dtype(stamps):
            return dates.days(stamps), "day"
        if is_timedelta64_dtype(stamps):
            return stamps.dt.total_seconds().to_numpy(np.float64), "s"
        if dates.are_times_of_day(stamps):
            times = dates.parse_times_of_day(stamps, self.place)
            unit = "s"
        elif dates.are_dates(stamps):
            times = dates.parse_dates(stamps, self.place, day_first)
            unit = "day"
        else:
            return self.numbers(column, complete), None
        if complete and np.isnan(times).any():
            raise self._fault(column, int(np.isnan(times).argmax()), "empty (a missing value)")
        return times, unit


def from_frame(frame: pd.DataFrame) -> Table:
    """An index counts as a column if it has a name or holds times. Rows are counted from 0."""
    rows = [[str(name) for name in frame.columns.get_level_values(level)] for level in range(frame.columns.nlevels)]
    columns = [frame.iloc[:, place].array for place in range(frame.shape[1])]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if isinstance(values, pd.DatetimeIndex | pd.TimedeltaIndex):
            name = name or "time"
        # DeepLabCut's frames have an index of frames, whose title in its CSVs is the last level's name.
        if name is None and len(rows) > 1:
            name = frame.columns.names[-1]
        if name is not None and str(name) not in rows[-1]:
            columns.insert(0, values.array)
            firsts = [*frame.columns.names[:-1], name]
            rows = [[str(first or ""), *row] for first, row in zip(firsts, rows, strict=True)]
    cells = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return Table(cells, [title.strip() for title in rows[-1]], beside=rows[:-1], noun="row")
