"""Arguments that take one name or several."""

from collections.abc import Collection, Iterable

from interp_physics.errors import InputError, unknown

Names = str | Iterable[str]


def listed(names: Names) -> list[str]:
    """In the order given, each once."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def picked(kind: str, names: Names, known: Collection[str]) -> list[str]:
    """At least one of the `known` names."""
    chosen = listed(names)
    if not chosen:
        raise InputError(f"No {kind} was picked. Choose from: {', '.join(known) or 'none'}.")
    for name in chosen:
        if name not in known:
            raise unknown(kind, name, known)
    return chosen
