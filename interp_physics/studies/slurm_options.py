"""Slurm options as people type them, turned into the values that submitit takes."""

import json
import math
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, TypeAdapter

from interp_physics.errors import InputError

_SCRIPTS = ("setup", "teardown")


def from_words(words: Sequence[str]) -> dict[str, str]:
    """Options from KEY=VALUE words. Each `setup` or `teardown` adds a line; any other key is given once."""
    options: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        key = key.replace("-", "_")
        if not (key and equals and value):
            raise InputError(f"Write each Slurm option as KEY=VALUE, as in partition=gpu; got {word!r}.")
        if key not in options:
            options[key] = value
        elif key in _SCRIPTS:
            options[key] += f"\n{value}"
        else:
            raise InputError(f"The Slurm option {key!r} is given twice.")
    return options


def _minutes(value: Any) -> int:
    """Any of sbatch's forms of a time limit, rounded up as sbatch does. Zero is no limit."""
    text = str(value)
    if text.lower() in ("infinite", "unlimited"):
        return 0
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        raise ValueError(text)
    days, _, clock = text.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    if not days and len(parts) < 3:
        parts.insert(0, 0)
    hours, minutes, seconds = [*parts, 0, 0][:3]
    return (int(days or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


_truth = TypeAdapter(bool).validate_python
_count = TypeAdapter(PositiveInt).validate_python
_texts = TypeAdapter(list[str]).validate_python


def _one(value: Any) -> int:
    if _count(value) != 1:
        raise ValueError(value)
    return 1


def _exclusive(value: Any) -> bool | str | None:
    """submitit would write False out as --exclusive=False."""
    if value in ("user", "mcs", "topo"):
        return value
    return _truth(value) or None


def _lines(value: Any) -> list[str]:
    return _texts([value] if isinstance(value, str) else value)


def _arguments(value: Any) -> list[str]:
    return _texts(shlex.split(value) if isinstance(value, str) else value)


def _mapping(value: Any) -> dict[str, Any]:
    return TypeAdapter(dict[str, Any]).validate_python(json.loads(value) if isinstance(value, str) else value)


# Every other option goes to sbatch as it was typed, so that account=007 keeps its zeros.
_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "time": (_minutes, "minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS"),
    "signal_delay_s": (TypeAdapter(NonNegativeInt).validate_python, "a number of seconds"),
    "exclusive": (_exclusive, "true, false, user, mcs or topo"),
    "srun_args": (_arguments, "arguments as a shell takes them"),
    "additional_parameters": (_mapping, 'a mapping such as {"begin": "now+60"}'),
    **dict.fromkeys(("array_parallelism", "cpus_per_task", "cpus_per_gpu"), (_count, "a whole number from 1 on")),
    **dict.fromkeys(("nodes", "ntasks_per_node"), (_one, "only 1, as a job is one process")),
    **dict.fromkeys(("use_srun", "stderr_to_stdout"), (_truth, "true or false")),
    **dict.fromkeys(_SCRIPTS, (_lines, "a shell command, or a list of them")),
}


def for_submitit(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with the types that submitit needs, whether they came as text or as Python values.

    >>> for_submitit({"time": "02:00:00", "use-srun": "false", "setup": "module load cuda"})
    {'time': 120, 'use_srun': False, 'setup': ['module load cuda']}
    """
    typed = {key.replace("-", "_"): value for key, value in options.items()}
    for key, (read, expected) in _READERS.items():
        if typed.get(key) is None:
            continue
        try:
            typed[key] = read(typed[key])
        except ValueError:
            raise InputError(f"The Slurm option {key!r} takes {expected}; got {typed[key]!r}.") from None
    return typed
