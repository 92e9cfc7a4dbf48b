"""Recordings from a table: which column is the clock, which tells recordings apart, and which are coordinates."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from interp_physics.data import names
from interp_physics.data.bodies import arranged
from interp_physics.data.layout import MISSING
from interp_physics.data.recordings import Array, Clock, Indices, Options, Recordings, no_coordinates
from interp_physics.data.table import Table
from interp_physics.errors import InputError

_SAMPLED = 5000
"""The first rows, by which a column is judged fit to be the clock."""


def _named(table: Table, meanings: tuple[str, ...], taken: list[int]) -> list[int]:
    """The columns with those meanings, in that order."""
    found = [names.meaning(title) for title in table.titles]
    return [place for word in meanings for place, own in enumerate(found) if own == word and place not in taken]


def _codes(cells: pd.Series) -> Indices:
    """A number for each name, in the names' order, or −1 for none. 1 and 1.0 are one name, and come before 10."""
    if cells.dtype == np.int64 and cells.min() >= 0 and cells.max() < len(cells):
        # Small whole numbers, as trackers give, are ranked by counting, which is quicker than hashing.
        return (np.cumsum(np.bincount(cells) > 0, dtype=np.int32) - 1)[cells.to_numpy()]
    codes, distinct = pd.factorize(cells)
    texts = pd.Series(distinct.astype(str)).str.strip().str.normalize("NFC")
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    keys = pd.DataFrame({"number": numbers, "text": texts.mask(numbers.notna(), "")})
    ranks = keys.groupby(["number", "text"], dropna=False).ngroup().mask(texts.isin(MISSING), -1)
    return np.append(ranks, -1).astype(np.int32)[codes]


def _combined(first: Indices, second: Indices) -> Indices:
    joint = first.astype(np.int64) * (second.max() + 1) + second
    return np.where((first < 0) | (second < 0), -1, pd.factorize(joint, sort=True)[0])


def _repeats(recording: Indices, times: pd.Series | Array) -> float:
    """The share of the rows whose time has come before in their recording."""
    rows = pd.DataFrame({"recording": recording, "time": np.asarray(times)})
    return float(rows[rows.recording >= 0].dropna().duplicated().mean())


def _clock_column(table: Table, ids: list[Indices], taken: list[int]) -> int | None:
    """The first that ticks: a column `date` may hold only the day of the experiment."""
    candidates = _named(table, (*names.TIMES, *names.COUNTERS), taken)
    if len(candidates) < 2:
        return next(iter(candidates), None)
    recording = np.zeros(min(_SAMPLED, len(table.cells)), np.int64)
    for codes in ids:
        recording = _combined(recording, codes[:_SAMPLED])
    head = replace(table, cells=table.cells.iloc[:_SAMPLED])
    ticking = [place for place in candidates if _repeats(recording, head.stamps(place)) < 0.2]
    if not ticking:
        return max(candidates, key=lambda place: head.cells[place].nunique())
    alike = [
        place for place in ticking if names.meaning(table.titles[place]) == names.meaning(table.titles[ticking[0]])
    ]
    plain = [place for place in alike if table.titles[place] in names.TIMES]
    if len(plain or alike) > 1:
        titles = [table.titles[place] for place in alike]
        raise InputError(f"Any of {names.listed(titles)} may be the clock. Name one with time= (--time).")
    return (plain or alike)[0]


def _clock(table: Table, place: int, options: Options) -> tuple[Clock, str]:
    title = table.titles[place]
    times, unit = table.times(place, options.day_first)
    counts_frames = unit is None and names.meaning(title) in names.COUNTERS
    shown = {None: "", "day": ", in days", "s": ", in seconds"}[unit]
    return Clock(title, times, counts_frames), f"The clock is {title!r}{shown}."


def _separating(table: Table, recording: Indices, times: Array, taken: list[int]) -> list[int]:
    """The columns of a few values, within each of which no time comes twice."""
    few = [place for place in table.cells if place not in taken and 1 < table.cells[place].nunique() <= len(times) / 3]
    return [place for place in few if not _repeats(_combined(recording, _codes(table.cells[place])), times)]


def _recording(
    table: Table, bodies: Indices | None, ids: dict[int, Indices], clock: Clock | None, options: Options
) -> tuple[Indices, list[int]]:
    """Each row's recording, from as many of the id columns as it takes, and those columns."""
    recording = np.zeros(len(table.cells), np.int64) if bodies is None else bodies
    used: list[int] = []
    for place, codes in ids.items():
        if used and not options.id and (clock is None or not _repeats(recording, clock.times)):
            break
        recording = codes if not used and bodies is None else _combined(recording, codes)
        used.append(place)
    return recording, used


def _id_columns(table: Table, options: Options, taken: list[int]) -> dict[int, Indices]:
    if options.id:
        places = [names.find(name, table.titles) for name in options.id]
        return {place: _codes(table.cells[place]) for place in places}
    # TrackMate's ID has another value in each row.
    named = {place: _codes(table.cells[place]) for place in _named(table, names.IDS, taken)}
    return {place: codes for place, codes in named.items() if 0 < codes.max() + 1 < np.count_nonzero(codes >= 0)}


def _coordinates(table: Table, options: Options, together: list[str]) -> dict[str, int]:
    """Each by the name that it was asked for by, with its column."""
    if options.coordinates or together:
        wanted = options.coordinates or together
        return {
            name: names.find(title, table.titles) for name, title in zip(names.lowered(wanted), wanted, strict=True)
        }
    found = {}
    for axis in names.AXES:
        places = [place for place, title in enumerate(table.titles) if title.lower() == axis]
        places = places or names.matches(axis, table.titles)
        if len(places) > 1:
            raise names.two_columns(axis, table.titles, places, "Choose with coordinates= (--coordinates).")
        # TrackMate writes POSITION_Z for a flat image too.
        for place in places:
            cells = table.cells[place]
            is_flat = axis == "z" and table.titles[place].lower() != "z" and cells.nunique() == 1
            if cells.notna().any() and not is_flat:
                found[axis] = place
    if not found:
        raise no_coordinates([title for title in names.lowered(table.titles) if title and not names.role(title)])
    return found


def _quantities(table: Table, taken: list[int], seen: list[str]) -> tuple[dict[str, Array], list[str]]:
    """Every other column of numbers, and why the rest were left out."""
    found = {}
    left_out = []
    titles = names.lowered(table.titles)
    head = replace(table, cells=table.cells.iloc[:100])
    for place, name in enumerate(titles):
        if not name or place in taken:
            continue
        if name in seen or titles.count(name) > 1:
            left_out.append(f"The column {name!r} was not read: another has the same name.")
            continue
        try:
            head.numbers(place)
            found[name] = table.numbers(place)
        except InputError as error:
            left_out.append(f"The column {name!r} holds text, and was not read. {str(error).split('. ')[0]}.")
    return found, left_out


def recordings_in(table: Table, options: Options) -> Recordings:
    if not table.cells.size:
        raise InputError("The table is empty.")
    if names.role(table.titles[0]) != "id" and not any(0 in names.matches(name, table.titles) for name in options.id):
        table = table.without_commented_rows()
    table, bodies, together, remarks = arranged(table, options.coordinates)
    coordinates = _coordinates(table, options, together)
    inputs = {name.lower(): names.find(name, table.titles) for name in options.inputs}
    seen = coordinates | inputs
    if len(set(seen.values())) < len(options.coordinates or coordinates) + len(options.inputs):
        raise no_coordinates([title for title in table.titles if title])

    when = None if options.time is None else names.find(options.time, table.titles)
    ids = _id_columns(table, options, [*seen.values(), *([] if when is None else [when])])
    if when is None:
        when = _clock_column(table, list(ids.values()), [*coordinates.values(), *ids])
    clock = None
    if when is not None:
        clock, remark = _clock(table, when, options)
        remarks.append(remark)
    elif options.dt is None and options.rate is None:
        raise InputError(
            f"No column is named as a clock is ({names.listed(names.TIMES[:5] + names.COUNTERS)}). Name it with "
            "time= (--time), or give the time between rows as dt= (--dt)."
        )
    recording, used = _recording(table, bodies, ids, clock, options)
    taken = [*seen.values(), *used, *([] if when is None else [when])]

    if_repeated = "Name the columns that tell recordings apart with id= (--id), or another clock with time= (--time)."
    if clock is not None and not used and _repeats(recording[:_SAMPLED], clock.times[:_SAMPLED]):
        separating = _separating(table, recording, clock.times, taken)
        texts = [place for place in separating if not is_numeric_dtype(table.cells[place])]
        if len(texts) == 1:
            recording = _combined(recording, _codes(table.cells[texts[0]]))
            used = texts
        elif separating:
            if_repeated += f" These would do for id: {names.listed([table.titles[place] for place in separating])}."
    if used:
        remarks.append(f"Recordings are told apart by {' and '.join(repr(table.titles[place]) for place in used)}.")
    quantities, left_out = _quantities(table, [*taken, *used], list(seen))
    columns = {name: table.numbers(place) for name, place in seen.items()} | quantities
    lines = table.cells.index
    noun = table.noun
    return Recordings(
        columns,
        list(coordinates),
        list(inputs),
        recording,
        clock,
        lambda row: f"{noun} {lines[row]}",
        remarks,
        [*table.notes, *left_out],
        if_repeated,
    )
