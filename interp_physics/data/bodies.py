"""Tables that set several bodies or runs side by side, as Tracker, Logger Pro and DeepLabCut do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from interp_physics.data import names
from interp_physics.data.recordings import Indices
from interp_physics.data.table import Table

_BODY_ROWS = ("individuals", "bodyparts")


def _with_body_parts(table: Table, labels: int) -> tuple[Table, list[str]]:
    """DeepLabCut's column of frames holds the `labels` of its rows of titles."""
    rows = [row for row in table.beside if len(row) == len(table.titles) and row[labels].lower() in _BODY_ROWS]
    groups = ["_".join(parts) for parts in zip(*rows, strict=True)] or [""] * len(table.titles)
    titles = table.titles.copy()
    groups[labels] = ""
    titles[labels] = "frame"
    return replace(table, titles=titles), groups


def _repeated_blocks(table: Table) -> list[str]:
    """A new body begins wherever a title comes again. It is named by the row above, or else by its number."""
    titles = table.titles
    counts = Counter(filter(None, titles))
    axes = {count for title, count in counts.items() if names.meaning(title) in names.AXES}
    if (axes and (len(axes) > 1 or axes == {1})) or max(counts.values()) == 1:
        return [""] * len(titles)
    blocks: list[list[int]] = []
    for place, title in enumerate(titles):
        is_shared = counts[title] == 1 and (not blocks or names.role(title) in ("time", "id"))
        if not title or is_shared:
            continue
        if not blocks or title in [titles[earlier] for earlier in blocks[-1]]:
            blocks.append([])
        blocks[-1].append(place)
    labels = [f"body {number}" for number in range(1, len(blocks) + 1)]
    for row in reversed(table.beside):
        above = [next((row[place] for place in block if place < len(row) and row[place]), "") for block in blocks]
        if all(above) and len(set(above)) == len(blocks):
            labels = above
    by_place = {place: label for label, block in zip(labels, blocks, strict=True) for place in block}
    return [by_place.get(place, "") for place in range(len(titles))]


def _stacked(table: Table, groups: list[str], bodies: list[str]) -> tuple[Table, Indices]:
    """Each body's rows below the last one's, with the columns that all bodies share."""
    titles = list(dict.fromkeys(table.titles))
    parts = []
    for body in bodies:
        shared = {title: place for place, title in enumerate(table.titles) if not groups[place]}
        own = {title: place for place, title in enumerate(table.titles) if groups[place] == body}
        places = shared | own
        parts.append(table.cells[list(places.values())].set_axis([titles.index(title) for title in places], axis=1))
    cells = pd.concat(parts).reindex(columns=range(len(titles)))
    return replace(table, cells=cells, titles=titles), np.arange(len(bodies)).repeat(len(table.cells))


def arranged(table: Table, coordinates: Sequence[str]) -> tuple[Table, Indices | None, list[str], list[str]]:
    """The table with one title for each column; each row's body, if they are recordings of their own; the default
    coordinates, if they move together; and what to tell the user.

    The parts of an animal move together. So do any bodies whose names are in the `coordinates`.
    """
    lowered = [title.lower() for title in table.titles]
    is_animal = "coords" in lowered and bool(table.beside)
    if is_animal:
        table, groups = _with_body_parts(table, lowered.index("coords"))
        own = table.titles
    else:
        groups, own = map(list, zip(*map(names.group_and_title, table.titles), strict=True))
        if not any(groups):
            groups = _repeated_blocks(table)
    bodies = list(dict.fromkeys(filter(None, groups)))
    if len(bodies) < 2 or (not is_animal and len(set(own) - {""}) == len(list(filter(None, own)))):
        return table, None, [], []
    whole = [f"{group}_{title}".replace(" ", "_") if group else title for group, title in zip(groups, own, strict=True)]
    axes = [place for place, title in enumerate(own) if names.meaning(title) in names.AXES]
    by_body = all(names.matches(name, own) for name in coordinates)
    if not by_body or (is_animal and not coordinates):
        return replace(table, titles=whole), None, [whole[place] for place in axes], []
    example = [whole[place].lower() for place in axes or range(len(own)) if groups[place]]
    remark = (
        f"Each of {names.listed(bodies)} is read as a recording of its own. If they move together, name their "
        f"coordinates, from: {names.listed(example)}."
    )
    return *_stacked(replace(table, titles=own), groups, bodies), [], [remark]
