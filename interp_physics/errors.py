"""The errors that users see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the cause; the command line exits with status 2."""


class Unsupported(InputError):
    """The model, the world or the sample lacks what an analysis needs: gradients, twins, enough trajectories."""


class RunFailed(RuntimeError):
    """Good input, but the work could not finish. The command line exits with status 1."""


def missing_extra(work: str, library: str, extra: str) -> InputError:
    """The error for a library that is not installed with the package."""
    return InputError(
        f'{work} needs the {library} library. Run `pip install {library}`, or `pip install ".[{extra}]"` '
        "in a clone of interp-physics."
    )


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, listing the nearest ones that do."""
    names = list(known)
    if len(names) <= 8:
        return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names)}.")
    nearest = difflib.get_close_matches(str(name), names, n=5, cutoff=0)
    return InputError(f"Unknown {kind} {name!r}. The nearest are: {', '.join(nearest)}.")
