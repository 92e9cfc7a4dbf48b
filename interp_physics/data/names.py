"""What the titles of a recording's columns mean, and which column a user means by a name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from interp_physics.errors import InputError, unknown

IDS = (
    *("trajectory", "traj", "track", "particle", "sequence", "episode", "run", "trial", "recording"),
    *("atom", "object", "body", "individual", "subject", "id"),
)
TIMES = ("time", "t", "datetime", "timestamp", "date", "elapsed", "seconds")
COUNTERS = ("step", "timestep", "frame")
"""All three in order of preference."""
AXES = ("x", "y", "z")
_ALIASES = {"position": "x", "xu": "x", "yu": "y", "zu": "z", "frames": "frame"}
_ASIDES = {
    *("s", "sec", "secs", "seconds", "ms", "μs", "us", "ns", "ps", "fs", "min", "h", "hours", "days", "utc"),
    *("m", "cm", "mm", "μm", "um", "nm", "km", "au", "px", "pixel", "pixels", "micron", "microns", "in"),
    *("position", "pos", "coord", "coordinate", "centre", "center", "centroid", "location", "elapsed"),
    *("id", "no", "nr", "num", "number", "index", "idx"),
}
"""Units, and other words that leave a title's meaning as it is."""
_UNIT = re.compile(r"\(.*?\)|\[.*?\]|\s/\s.*")


def words(title: str) -> list[str]:
    """Without the unit in brackets."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", title))
    return re.findall(r"[^\W_]+", _UNIT.sub(" ", spaced).lower())


def group_and_title(title: str) -> tuple[str, str]:
    """Logger Pro writes 'Run 1: Time (s)', and Tracker 'x_{mass A}'."""
    if match := re.fullmatch(r"([^:(\[]+):\s*(\S.*)", title):
        return match[1], match[2]
    if match := re.fullmatch(r"([txyz])_\{(.+)\}", title):
        return match[2], match[1]
    return "", title


def meaning(title: str) -> str | None:
    """One of the `IDS`, `TIMES`, `COUNTERS` or `AXES`, from a title such as 'TRACK_ID', 'time_s' or 'X (m)'."""
    every = words(group_and_title(title)[1])
    word = "".join([word for word in every if word not in _ASIDES] or every)
    word = _ALIASES.get(word, word)
    if word.removesuffix("id") in IDS:
        return word.removesuffix("id")
    return word if word in (*IDS, *TIMES, *COUNTERS, *AXES) else None


def role(title: str) -> str | None:
    found = meaning(title)
    if found in IDS:
        return "id"
    if found in (*TIMES, *COUNTERS):
        return "time"
    return found


def matches(wanted: str, titles: Sequence[str]) -> list[int]:
    """The columns that fit a name best. Letter case, a unit and a group may be left out of it."""
    tests = (
        lambda title: title == wanted,
        lambda title: title.lower() == wanted.lower(),
        lambda title: words(title) == words(wanted) != [],
        lambda title: words(group_and_title(title)[1]) == words(wanted) != [],
        lambda title: meaning(title) == wanted.lower() and wanted.lower() in AXES,
    )
    for fits in tests:
        if found := [place for place, title in enumerate(titles) if fits(title)]:
            return found
    return []


def find(wanted: str, titles: Sequence[str]) -> int:
    found = matches(wanted, titles)
    if not found:
        raise unknown("column", wanted, filter(None, titles))
    if len(found) > 1:
        raise two_columns(wanted, titles, found, "Give one's whole title, or rename it.")
    return found[0]


def lowered(titles: Sequence[str]) -> list[str]:
    """In lower case, except where only the case tells two apart, as with m and M."""
    counts = Counter(title.lower() for title in titles)
    return [title.lower() if counts[title.lower()] == 1 else title for title in titles]


def two_columns(name: str, titles: Sequence[str], places: Sequence[int], advice: str) -> InputError:
    both = " and ".join(repr(titles[place]) for place in places[:2])
    return InputError(f"There are two columns named {name!r}: {both}. {advice}")


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(names[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
