"""Writes that leave either the old content or the new, and never overwrite a result unasked."""

import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from interp_physics.errors import InputError, RunFailed

if TYPE_CHECKING:
    import pandas as pd


_INDEXES = (".json", ".html")
"""The files by which readers know that a folder is whole."""


def _draft(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f".{name}.{uuid.uuid4().hex[:8]}.partial"


def write(path: Path, content: str | bytes) -> None:
    draft = _draft(path.parent, path.name)
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Save as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    safe = table.rename(columns=as_text)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(as_text)
    write(path, safe.to_csv(index=False, float_format="%.7g"))


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON file of ours, unless a later release wrote it."""
    try:
        saved = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(saved, dict) or not isinstance(saved.get("format_version"), int):
        raise InputError(f"{path} was not written by interp-physics: it has no format_version.")
    if saved["format_version"] > newest:
        raise InputError(
            f"{path} has format version {saved['format_version']}, newer than this release's {newest}. "
            "Upgrade interp-physics."
        )
    return saved


def _is_content(path: Path) -> bool:
    ours = path.name.startswith(".") and path.name.endswith((".lock", ".partial"))
    return not ours and path.name != "lost+found"


def _refuse_a_file(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a folder is needed.")


def contents(folder: Path) -> list[Path]:
    """What a folder holds, leaving out locks, unfinished writes and what a new disk comes with."""
    _refuse_a_file(folder)
    return list(filter(_is_content, folder.glob("*")))


def require_empty(folder: Path) -> None:
    if contents(folder):
        raise InputError(f"{folder} is not empty, and nothing is overwritten. Choose a new folder.")


def unused(folder: Path) -> Path:
    """The first of `folder`, `folder-2`, `folder-3`, ... that does not exist."""
    numbered = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([folder], numbered) if not path.exists())


def _move_in(draft: Path, folder: Path) -> None:
    """Move all that the draft holds, or none of it."""
    with locked(folder):
        require_empty(folder)
        names = [path.name for path in draft.iterdir()]
        moved = []
        try:
            for name in sorted(names, key=lambda name: name.endswith(_INDEXES)):
                (draft / name).replace(folder / name)
                moved.append(name)
        except BaseException:
            for name in reversed(moved):
                (folder / name).replace(draft / name)
            raise
    draft.rmdir()
    # Whoever takes the lock from now on finds the folder full.
    with suppress(OSError):
        (folder / ".lock").unlink()


def _publish(draft: Path, folder: Path) -> None:
    kept = f"The finished files are kept in {draft}."
    try:
        if draft.parent == folder:
            _move_in(draft, folder)
        else:
            # Another run may have got there first. Should it do so after this check, the rename fails.
            require_empty(folder)
            draft.replace(folder)
    except InputError as error:
        raise InputError(f"{error} {kept}") from None
    except OSError as error:
        raise RunFailed(f"Cannot write to {folder}: {error.strerror}. {kept}") from error


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A folder to fill, whose files appear in `folder` only when all are complete. If they cannot, they are kept.

    A folder that exists is filled and never replaced: it may be a mount point, or someone's working directory.
    """
    require_empty(folder)
    folder = folder.resolve()
    draft = _draft(folder if folder.exists() else folder.parent, folder.name)
    draft.mkdir()
    try:
        yield draft
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    _publish(draft, folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The lock dies with its process."""
    _refuse_a_file(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose a new folder.") from None
    try:
        yield
    finally:
        lock.release()


def first_claim(folder: Path, name: str, plan: str) -> None:
    """Write the plan of a piece of work into an empty folder, unless the folder has a plan already."""
    record = folder / name
    if not record.exists():
        require_empty(folder)
        with FileLock(folder / ".claim.lock"):
            if not record.exists():
                write(record, plan)


def claim(folder: Path, name: str, plan: str) -> None:
    """Tie a folder to one piece of work, so that the same work may resume there and no other may enter."""
    first_claim(folder, name, plan)
    if (folder / name).read_text(encoding="utf-8-sig") != plan:
        raise InputError(
            f"{folder} holds a run with other settings (see its {name}), and nothing is overwritten. "
            "Repeat those settings to resume it, or choose a new folder."
        )
