"""A user's world, named as `file.py:Class`.

This is the only place that runs a user's file, and only a name that the user gives may reach it. A name that a
checkpoint holds goes to the registry, which reads no file.
"""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from interp_physics.errors import InputError
from interp_physics.worlds import registry
from interp_physics.worlds.base import World

_MODULE = "<world file>"
"""No process can import this, so workers are sent the class itself, as it was when the command began."""


@dataclass
class _Ran:
    sources: dict[Path, bytes]
    """The file, and the modules beside it that it imported."""
    kinds: dict[str, type[World]]
    tried: set[type[World]] = field(default_factory=set)

    @property
    def is_current(self) -> bool:
        return all(path.is_file() and path.read_bytes() == source for path, source in self.sources.items())


_RAN: dict[Path, _Ran] = {}
_RUNNING: set[Path] = set()


def names_a_file(name: str) -> bool:
    return name.endswith(".py") or ".py:" in name


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turn an error into a message that names the last line of the user's file that led to it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines = [error.lineno]
            cause = f"SyntaxError: {error.msg}"
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"{place}: {cause}") from error


def _neighbours(folder: Path, known: set[str]) -> dict[str, Path]:
    """The Python modules that were imported from the folder, apart from those of the `known` packages."""
    found = {}
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package in known:
            continue
        file = Path(getattr(module, "__file__", None) or "")
        if file == folder / f"{package}.py" or (file.suffix == ".py" and folder / package in file.parents):
            found[name] = file
    return found


def _run(path: Path) -> _Ran:
    """Like a script, the file may import its neighbours. They are then forgotten, so they too go to workers whole."""
    if path in _RUNNING:
        raise InputError('The file names itself as it is read. Put its other work under `if __name__ == "__main__":`.')
    source = path.read_bytes()
    known = {name.partition(".")[0] for name in sys.modules}
    _RUNNING.add(path)
    sys.path.insert(0, str(path.parent))
    try:
        with _blaming(path):
            names = runpy.run_path(str(path), run_name=_MODULE)
    finally:
        _RUNNING.remove(path)
        sys.path.remove(str(path.parent))
        neighbours = _neighbours(path.parent, known)
        for name in neighbours:
            del sys.modules[name]
    classes = {name: value for name, value in names.items() if isinstance(value, type)}
    kinds = {name: kind for name, kind in classes.items() if issubclass(kind, World) and not kind.is_built_in()}
    return _Ran({path: source} | {file: file.read_bytes() for file in neighbours.values()}, kinds)


def _find(name: str, folder: Path) -> tuple[Path, type[World]]:
    stem, _, wanted = name.rpartition(".py")
    path = (folder / Path(f"{stem}.py").expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"There is no file {path}, which the world {name!r} names.")
    if path not in _RAN or not _RAN[path].is_current:
        _RAN[path] = _run(path)
    kinds = _RAN[path].kinds
    wanted = wanted.removeprefix(":")
    if not kinds:
        raise InputError(f"{path} defines no world: no subclass of ip.System, ip.Flow or ip.World.")
    if wanted not in kinds:
        choices = ", ".join(f"{stem}.py:{own}" for own in kinds)
        raise InputError(f"{name!r} names none of the worlds in its file. Choose from: {choices}.")
    kind = kinds[wanted]
    if inspect.isabstract(kind):
        missing = " and ".join(f"`{method}`" for method in sorted(kind.__abstractmethods__))
        raise InputError(f"{path}: {wanted} needs a method {missing}.")
    kind.register_kind()
    return path, kind


def world_class(name: str) -> type[World]:
    """The class that `file.py:Class` names. Checkpoints of it can be loaded from then on."""
    return _find(name, Path())[1]


def world_beside(folder: Path, name: str, **options: Any) -> World:
    """As `world`, with a file's path taken from `folder`."""
    if not names_a_file(name):
        return registry.world(name, **options)
    path, kind = _find(name, folder)
    with _blaming(path):
        made = kind(**options)
        # A mistake in a method would otherwise show only in the middle of some later work.
        if kind not in _RAN[path].tried and made.can("simulate"):
            dict(made.sample(2).quantities)
    _RAN[path].tried.add(kind)
    return made


def world(name: str = "kepler", **options: Any) -> World:
    """A world by its name, or your own as "file.py:Class", with any of its options changed.

    A built-in name always gives the built-in world. A file is run as a module, and again once it has been edited.

    >>> import interp_physics as ip
    >>> ip.world("kepler", random_phase=True).sample(8, seed=0).observations.shape
    torch.Size([8, 100, 2])
    """
    return world_beside(Path(), name, **options)
