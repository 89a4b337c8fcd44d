"""Walking, comparing, linking and deleting the files of an environment."""

from __future__ import annotations

import filecmp
import os
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv._base.prefix import UNDO


@dataclass
class Tree:
    """The entries below a folder, as relative paths with forward slashes. A link counts as a file."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)  # each before those inside it


def walk(root: Path, *, skip: Collection[str] = (), follow: Collection[str] = ()) -> Tree:
    """List a folder without the paths in `skip`. Only the links in `follow` are entered."""
    tree = Tree()
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        with os.scandir(root / folder) as entries:
            for entry in entries:
                name = folder + entry.name
                if name in skip or entry.name == UNDO:
                    continue
                if entry.is_dir(follow_symlinks=name in follow):
                    tree.folders.append(name)
                    waiting.append(f"{name}/")
                else:
                    tree.files.append(name)
    return tree


def is_same_file(one: Path, other: Path) -> bool:
    """Tell whether two paths exist and hold the same. Equal sizes and times are taken as proof."""
    try:
        first, second = one.lstat(), other.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    if os.path.samestat(first, second):
        return True
    if stat.S_ISLNK(first.st_mode) and stat.S_ISLNK(second.st_mode):
        return os.readlink(one) == os.readlink(other)
    return stat.S_ISREG(first.st_mode) and stat.S_ISREG(second.st_mode) and filecmp.cmp(one, other)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Give a file a second name. A symbolic link, a file that programs append to, and one on another disk is copied."""
    is_appended_to = os.fspath(source).endswith((f"conda-meta{os.sep}history", ".pth"))
    if not is_appended_to and not os.path.islink(source):
        with suppress(OSError):
            os.link(source, target)
            return
    shutil.copy2(source, target, follow_symlinks=False)


def delete(path: Path) -> None:
    """Delete a file or a whole folder. Read-only folders in it are opened first; nothing above it is touched."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        _make_writable(path)
        shutil.rmtree(path)


def _make_writable(path: Path) -> None:
    if path.is_symlink():
        return
    if path.is_dir():
        path.chmod(path.stat().st_mode | stat.S_IRWXU)
        for entry in path.iterdir():
            _make_writable(entry)
    elif os.name == "nt":
        path.chmod(stat.S_IWRITE)
