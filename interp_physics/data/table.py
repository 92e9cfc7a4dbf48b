"""Tables as people save them: lines, cells and numbers, each fault named with its line."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from interp_physics.errors import InputError

MAX_BYTES, MAX_LINES = 32_000_000, 500_000
_HEADER_SEARCH_LINES, _DELIMITERS = 200, ",;\t| "
_LARGEST_NUMBER = 1e30


def read_lines(file: Path, if_too_large: str) -> list[str]:
    not_text = InputError("This is not UTF-8 text. Save the table as plain text, or as 'CSV UTF-8'.")
    try:
        if not file.is_file():
            kind = "a directory" if file.is_dir() else "not a regular file"
            raise InputError(f"This is {kind}; give a table's file." if file.exists() else "No such file.")
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"The file is past the limit of {MAX_BYTES // 10**6} MB. {if_too_large}")
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise not_text from None
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise not_text
    if not text.strip():
        raise InputError("The file is empty.")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"The file is past the limit of {MAX_LINES:,} lines. {if_too_large}")
    return text.split("\n")


def split_cells(text: str, delimiter: str, line: int) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"The text on line {line} is not a row of a CSV table: {error}.") from None


def possible_headers(
    lines: list[str], fits: Callable[[list[str]], bool]
) -> Iterator[tuple[int, str, list[str], list[str]]]:
    """Each early line whose titles fit: its number, its delimiter, the titles, and the cells of the row below."""
    for line, text in enumerate(lines[:_HEADER_SEARCH_LINES], 1):
        for delimiter in _DELIMITERS:
            if fits(titles := split_cells(text.lstrip("# "), delimiter, line)):
                below = next((row for row in lines[line:] if row.strip(_DELIMITERS)), "")
                yield line, delimiter, titles, split_cells(below, delimiter, line + 1)
                break


def read_records(lines: list[str], header_line: int, delimiter: str, titles: list[str]) -> dict[int, list[str]]:
    """The cells of each row that is neither empty nor a comment, by line number."""
    width = max(place for place, title in enumerate(titles, 1) if title)
    records = {}
    for line, text in enumerate(lines[header_line:], header_line + 1):
        cells = split_cells(text, delimiter, line)
        if not any(cells) or cells[0].startswith("#"):
            continue
        if len(cells) < width or any(cells[len(titles) :]):
            raise InputError(
                f"The row on line {line} has {len(cells)} values, but the header on line {header_line} names "
                f"{width}. Complete or delete the row; with decimal commas, separate values by semicolons."
            )
        records[line] = cells
    return records


def decimal_mark(records: dict[int, list[str]], places: list[int]) -> str:
    """One mark for the whole file, so that a thousands separator is never taken for one."""
    cells = [(line, row[place]) for line, row in records.items() for place in places]
    commas = [(line, cell) for line, cell in cells if "," in cell]
    if not commas:
        return "."
    grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", cell) for _, cell in commas)
    points = [(line, cell) for line, cell in cells if "." in cell]
    if grouped or points:
        line, cell = min(commas, points or commas, key=len)[0]
        raise InputError(
            f"On line {line}, {cell[:40]!r} is ambiguous: its mark may separate decimals or thousands. "
            "Use one decimal mark throughout, and no thousands separators."
        )
    return ","


def parse_number(text: str, column: str, line: int, mark: str = ".") -> float:
    """One cell as a finite number."""
    try:
        value = float(text.replace(mark, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        problem = f"{text[:40]!r}, which is not a plain number" if text else "empty (a missing value)"
    else:
        if abs(value) < _LARGEST_NUMBER:
            return value
        problem = "NaN" if math.isnan(value) else f"{text[:40]}, which is too large"
    raise InputError(f"On line {line}, {column} is {problem}. Correct the value or delete the row.")
