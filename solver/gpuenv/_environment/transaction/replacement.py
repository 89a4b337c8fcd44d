"""The steps of making an environment where another may be, and of undoing that.

An environment cannot be moved once it is made, so the new one is built in its final place. The old one waits in
`OLD` inside the prefix, since the prefix may be a mount point or lie in a folder that cannot be written. The marker
`UNFINISHED` says that the new one does not count yet, and deleting it is the one step that makes it count.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from gpuenv._base.errors import OutsideError
from gpuenv._base.prefix import FAILED, LAYOUT, MOVING, OLD, UNFINISHED, contents_of, foreign_entries
from gpuenv._environment.transaction.journal import Journal
from gpuenv._environment.transaction.ownership import Ownership, is_record
from gpuenv._environment.transaction.trees import delete, walk
from gpuenv._environment.transaction.user_files import Tell, files_at_risk, is_half_installed, keep_aside, retire, scrap


def begin(prefix: Path, journal: Journal) -> None:
    """Move what is in the prefix to `OLD`, and mark the prefix as unfinished."""
    entries = contents_of(prefix)
    if entries:
        (prefix / MOVING).mkdir()
    for name in entries:
        try:
            (prefix / name).rename(prefix / MOVING / name)
        except PermissionError:
            if sys.platform != "win32":
                raise
            fix = "Close the programs, kernels and terminals that use it."
            raise OutsideError(f"{prefix} is in use, or is not yours, so it cannot be replaced.", fix) from None
    journal.write(prefix / UNFINISHED)
    (prefix / FAILED).mkdir(exist_ok=True)  # now, since a full disk may be what fails
    if entries:
        (prefix / MOVING).rename(prefix / OLD)


def commit(prefix: Path) -> None:
    (prefix / UNFINISHED).unlink()


def _remove_unfinished(prefix: Path, tell: Tell, *, after_kill: bool) -> None:
    """Take the new environment away. The user's entries at its top stay, and their files inside it are kept aside."""
    failed = prefix / FAILED
    staying = foreign_entries(prefix)
    # The folders of the layout go last, since they hold the records that tell whose the other entries are.
    for name in sorted(contents_of(prefix), key=lambda name: name in LAYOUT):
        if name not in staying:
            failed.mkdir(exist_ok=True)
            (prefix / name).rename(failed / name)
    if not failed.exists():
        return
    ownership = Ownership(failed)
    kept = {name for name in files_at_risk(failed, prefix / OLD) if not is_half_installed(name, ownership)}
    later = ownership.releases - Journal.read(prefix / UNFINISHED).install
    if after_kill and later:
        kept.update(name for name in walk(failed).files if ownership.owners(name) & later)
    if kept:  # make room first
        for name in sorted(set(walk(failed).files) - kept, key=is_record):
            (failed / name).unlink()
    keep_aside(failed, sorted(kept), prefix, tell)
    scrap(failed, prefix)


def _move_back(prefix: Path, tell: Tell) -> None:
    names = sorted(os.listdir(prefix / MOVING))
    keep_aside(prefix, [name for name in names if os.path.lexists(prefix / name)], prefix, tell)
    for name in names:
        (prefix / MOVING / name).rename(prefix / name)
    (prefix / MOVING).rmdir()


def roll_back(prefix: Path, tell: Tell, *, after_kill: bool) -> None:
    """Undo a replacement that has not been committed. Each step can be taken again."""
    if (prefix / UNFINISHED).exists():
        if not (prefix / MOVING).exists():
            _remove_unfinished(prefix, tell, after_kill=after_kill)
            if (prefix / OLD).exists():
                (prefix / OLD).rename(prefix / MOVING)
        (prefix / UNFINISHED).unlink()
    if (prefix / MOVING).exists():
        _move_back(prefix, tell)


def clear_away(prefix: Path, tell: Tell) -> None:
    """Delete the environment that a committed replacement has left in `OLD`."""
    if (prefix / OLD).exists():
        retire(prefix / OLD, prefix, tell)
    with suppress(OSError):
        (prefix / FAILED).rmdir()


def _beside(prefix: Path, suffix: str) -> Path:
    return prefix.parent / f".{prefix.name}.gpuenv-{suffix}"


def has_leftovers_beside(prefix: Path) -> bool:
    """Tell whether a killed run of an earlier release left the old environment beside the prefix."""
    return _beside(prefix, "old").exists() or _beside(prefix, "trash").exists()


def take_in_leftovers(prefix: Path, tell: Tell) -> None:
    """Move what such a run left beside the prefix to the places that it would have today."""
    old, trash, replaced = _beside(prefix, "old"), _beside(prefix, "trash"), _beside(prefix, "replaced")
    if old.exists():
        was_committed = replaced.exists() or (bool(contents_of(prefix)) and not (prefix / UNFINISHED).exists())
        old.rename(prefix / (OLD if was_committed or (prefix / UNFINISHED).exists() else MOVING))
    if trash.exists():
        retire(trash, prefix, tell)
    for marker in (replaced, _beside(prefix, "busy")):
        with suppress(OSError):
            delete(marker)
