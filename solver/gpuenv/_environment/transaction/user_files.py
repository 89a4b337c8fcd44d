"""Saving the user's files from an environment that goes away: they are carried over, or kept aside."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from gpuenv._base.atomic import unused_path
from gpuenv._base.conda_records import CONDA_META, is_conda_environment
from gpuenv._base.prefix import KEPT, TRASH, site_packages, work_entries
from gpuenv._base.text import can_write, some_of
from gpuenv._core.model import Finding
from gpuenv._environment.transaction.ownership import Ownership
from gpuenv._environment.transaction.trees import delete, is_same_file, link_or_copy, move_or_copy, walk
from gpuenv._formats.guard_settings import PINNED, PIP_SETTINGS, user_lines

Notify = Callable[[Finding], None]  # shows a note at once, and repeats it in the result

_PYTHON_FOLDER = re.compile(r"lib/python\d[^/]*/")
_TAKE_BACK = "Take back what you need, and delete that folder."


def _counterpart(name: str, other: Path) -> Path:
    """Return where a file belongs in another environment, whose Python may have a folder of another name."""
    folder = _PYTHON_FOLDER.match(name)
    if folder is None or (other / folder[0]).is_dir():
        return other / name
    for site in site_packages(other):
        return site.parent / name[folder.end() :]
    return other / name


def carry_over_files(old: Path, prefix: Path) -> list[str]:
    """Put the files that the user added to an old environment into the new one, and return their names.

    A file whose place is taken, and an edited file of a package, is left for `retire` to keep aside.
    """
    ownership = Ownership(old)
    is_conda = is_conda_environment(prefix)
    carried = []
    for name in sorted(walk(old).files):
        if name in (PINNED, PIP_SETTINGS) or (name.startswith(f"{CONDA_META}/") and not is_conda):
            continue
        if ownership.owners(name) or not ownership.is_users(name):
            continue
        target = _counterpart(name, prefix)
        if not os.path.lexists(target):
            with suppress(FileExistsError, NotADirectoryError):  # a file has the name of one of its folders
                target.parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(old / name, target)
                carried.append(name)
    return carried


def _timestamp() -> str:
    return datetime.now().strftime("%Y-%m-%d-%H%M%S")


def keep_aside(source: Path, names: Sequence[str], prefix: Path, notify: Notify) -> None:
    """Move files out of `source` into a new folder under the prefix's `gpuenv-kept`.

    The folder is named first, so that a kill cannot leave files in a place of which the user was never told.
    """
    if not names:
        return
    if can_write(prefix / KEPT):
        folder = unused_path(prefix / KEPT / _timestamp())
    else:  # another user has made it
        folder = unused_path(prefix / f"{KEPT}-{_timestamp()}")
    message = f"Files that you added or changed are kept in {folder}: {some_of(sorted(names))}."
    notify(Finding("files-kept", "info", message, _TAKE_BACK))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        move_or_copy(source / name, folder / name)


def _survives(name: str, tree: Path, survivor: Path) -> bool:
    """Tell whether the environment `survivor` holds all that a file of `tree` does."""
    if name in (PINNED, PIP_SETTINGS) and not (tree / name).is_symlink():
        return set(user_lines(tree, name)) <= set(user_lines(survivor, name))
    return is_same_file(tree / name, _counterpart(name, survivor))


def files_at_risk(tree: Path, survivor: Path, *, follow: Collection[str] = ()) -> list[str]:
    """Return the user's files in `tree` that the environment `survivor` does not hold too."""
    gone = [name for name in walk(tree, follow=follow).files if not _survives(name, tree, survivor)]
    if not gone:
        return []
    ownership = Ownership(tree)
    return [name for name in gone if ownership.is_users(name)]


def scrap(tree: Path, prefix: Path, notify: Notify) -> None:
    """Delete a folder that holds nothing of the user's. What cannot be deleted now is left for the next run."""
    trash = unused_path(prefix / TRASH)
    tree.rename(trash)
    try:
        delete(trash)
    except PermissionError:
        message = f"You may not delete all of {trash}. Nothing in it is needed any more."
        notify(Finding("files-left", "info", message, "Have its owner delete that folder."))
    except OSError:
        pass


def empty_trash(prefix: Path) -> None:
    """Delete what earlier runs could not, as far as that is possible now."""
    for name in work_entries(prefix):
        if name.startswith(TRASH):
            with suppress(OSError):
                delete(prefix / name)


def keep_whole(tree: Path, prefix: Path, notify: Notify) -> None:
    """Keep aside a whole folder, from which the user's files cannot be picked out since some may not be read."""
    folder = unused_path(prefix / f"{KEPT}-{_timestamp()}")
    message = f"Some files of the earlier environment may not be read or moved, so it is kept in {folder}."
    notify(Finding("files-kept", "info", message, _TAKE_BACK))
    tree.rename(folder)


def retire(tree: Path, prefix: Path, notify: Notify) -> None:
    """Delete an environment that the one in `prefix` has replaced, and keep aside what only it holds of the user's."""
    try:
        keep_aside(tree, files_at_risk(tree, prefix), prefix, notify)
    except PermissionError:
        keep_whole(tree, prefix, notify)
    else:
        scrap(tree, prefix, notify)
