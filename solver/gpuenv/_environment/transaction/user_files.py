"""Saving the user's files from an environment that goes away: they are carried over, or kept aside."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from gpuenv._base.atomic import unused_path
from gpuenv._base.prefix import KEPT, SCRAP, site_packages
from gpuenv._base.text import some_of
from gpuenv._core.model import Finding
from gpuenv._environment.transaction.ownership import Ownership
from gpuenv._environment.transaction.trees import delete, is_same_file, link_or_copy, walk
from gpuenv._formats.guard_settings import PINNED, PIP_SETTINGS, user_lines

Tell = Callable[[Finding], None]  # shows a note at once, and repeats it in the result

_PYTHON_FOLDER = re.compile(r"lib/python\d[^/]*/")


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
    is_conda = (prefix / "conda-meta").is_dir()
    carried = []
    for name in sorted(walk(old).files):
        if name in (PINNED, PIP_SETTINGS) or (name.startswith("conda-meta/") and not is_conda):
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


def keep_aside(source: Path, names: Sequence[str], prefix: Path, tell: Tell) -> None:
    """Move files out of `source` into a new folder under the prefix's `gpuenv-kept`.

    The folder is named first, so that a kill cannot leave files in a place of which the user was never told.
    """
    if not names:
        return
    folder = unused_path(prefix / KEPT / datetime.now().strftime("%Y-%m-%d-%H%M%S"))
    message = f"Files that you added or changed are kept in {folder}: {some_of(sorted(names))}."
    tell(Finding("files-kept", "info", message, "Take back what you need, and delete that folder."))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source / name, folder / name)


def _survives(name: str, tree: Path, survivor: Path) -> bool:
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


def is_half_installed(name: str, ownership: Ownership) -> bool:
    """Tell whether an installer that was stopped linked this file from its cache, and never wrote its record."""
    return not ownership.owners(name) and (ownership.root / name).lstat().st_nlink > 1


def scrap(tree: Path, prefix: Path) -> None:
    """Delete a folder that holds nothing of the user's. What cannot be deleted now is left for the next run."""
    trash = prefix / SCRAP
    tree.rename(unused_path(trash / "more") if trash.exists() else trash)
    with suppress(OSError):
        delete(trash)


def retire(tree: Path, prefix: Path, tell: Tell) -> None:
    """Delete an environment that the one in `prefix` has replaced, and keep aside what only it holds of the user's."""
    keep_aside(tree, files_at_risk(tree, prefix), prefix, tell)
    scrap(tree, prefix)
