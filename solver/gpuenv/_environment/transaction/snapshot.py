"""The copy of an environment that a change in place can go back to.

Installers replace files and do not write into them, so a tree of hard links is a whole copy that takes no space.
It lies inside the environment, which may be a mount point. A folder that is linked in from elsewhere, such as a
site-packages on a scratch disk, holds its own part of the copy.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gpuenv._base.errors import OutsideError, advice_for
from gpuenv._base.prefix import UNDO, UNDO_DRAFT, UNDO_SPENT, foreign_entries, site_packages, work_entries
from gpuenv._environment.transaction.journal import Journal
from gpuenv._environment.transaction.ownership import Ownership
from gpuenv._environment.transaction.trees import delete, link_or_copy
from gpuenv._environment.transaction.user_files import Notify, files_at_risk, keep_aside, keep_whole, scrap

JOURNAL = "names.json"
FILES = "files"
# An empty file that changes its name when a roll-back starts to move files out of the copy.
_WHOLE = "whole"
_PUTTING_BACK = "putting-back"


def _linked_folders(prefix: Path) -> tuple[str, ...]:
    """Return the links that lead out of the environment to folders with its packages, the outer ones first."""
    folders = {PurePosixPath(site.relative_to(prefix).as_posix()) for site in site_packages(prefix)}
    for folder in {name.rpartition("/")[0] for name in Ownership(prefix).listings}:
        folders.add(PurePosixPath(folder))
    for known in list(folders):
        folders.update(known.parents)
    linked = []
    for known in sorted(folders):
        path = prefix / known
        is_link = ".." not in known.parts and path.is_symlink() and path.is_dir()
        if is_link and not path.resolve().is_relative_to(prefix.resolve()):
            linked.append(known.as_posix())
    return tuple(linked)


def _copy_tree(source: Path, target: Path, *, without: set[str]) -> None:
    """Copy a folder as hard links, without some of the names at its top."""

    def left_out(folder: str, names: list[str]) -> set[str]:
        return without.intersection(names) if Path(folder) == source else set()

    shutil.copytree(source, target, symlinks=True, ignore=left_out, copy_function=link_or_copy)


def take(prefix: Path, journal: Journal) -> None:
    """Copy the environment to `UNDO`. The copy gets that name only once it is whole."""
    draft = prefix / UNDO_DRAFT
    journal = replace(journal, linked=_linked_folders(prefix))
    draft.mkdir()
    journal.write(draft / JOURNAL)
    (draft / _WHOLE).touch()
    try:
        _copy_tree(prefix, draft / FILES, without={*work_entries(prefix), *foreign_entries(prefix)})
        for name in journal.linked:
            outside = (prefix / name).resolve()
            delete(outside / UNDO)
            _copy_tree(outside, outside / UNDO, without={UNDO})
            (draft / FILES / name).unlink()
            (draft / FILES / name).symlink_to(outside / UNDO)
    except shutil.Error as error:
        cause = error.args[0][0][2]
        raise OutsideError(f"Cannot keep a copy of {prefix} to go back to: {cause}", advice_for(cause)) from None
    draft.rename(prefix / UNDO)


def start_putting_back(prefix: Path) -> None:
    """Note that the copy is no longer whole. A rename does that on a full disk too."""
    (prefix / UNDO / _WHOLE).touch()
    (prefix / UNDO / _WHOLE).rename(prefix / UNDO / _PUTTING_BACK)


def is_being_put_back(prefix: Path) -> bool:
    """Tell whether a roll-back has started to move files out of the copy."""
    return (prefix / UNDO / _PUTTING_BACK).exists()


def give_up(prefix: Path) -> None:
    """Make the environment count as it is now. This one step commits a change, or ends a roll-back."""
    (prefix / UNDO).rename(prefix / UNDO_SPENT)


def clear_away(prefix: Path, notify: Notify) -> None:
    """Delete a copy that was given up or never finished, and keep aside what only it holds of the user's."""
    spent = prefix / UNDO_SPENT
    draft = prefix / UNDO_DRAFT
    if spent.exists():
        try:
            at_risk = files_at_risk(spent / FILES, prefix, follow=Journal.read(spent / JOURNAL).linked)
            keep_aside(spent / FILES, at_risk, prefix, notify)
        except PermissionError:
            keep_whole(spent, prefix, notify)
        else:
            spent.rename(draft)
    if draft.exists():
        for name in Journal.read(draft / JOURNAL).linked:
            with suppress(OSError):
                delete(Path(os.path.realpath(prefix / name), UNDO))
        scrap(draft, prefix, notify)
