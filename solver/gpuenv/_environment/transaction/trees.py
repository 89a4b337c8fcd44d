"""Walking, comparing, linking and deleting the files of an environment."""

from __future__ import annotations

import filecmp
import os
import shutil
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gpuenv._base.prefix import UNDO


@dataclass
class Tree:
    """The entries below a folder, as relative paths with forward slashes. A link counts as a file."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)  # each before those inside it


def walk(root: Path, *, skip: Collection[str] = (), follow: Collection[str] = (), skip_closed: bool = False) -> Tree:
    """List a folder without the paths in `skip`. Only the links in `follow` are entered.

    A folder that may not be read raises PermissionError, unless `skip_closed` is set.
    """
    tree = Tree()
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        if skip_closed and not os.access(root / folder, os.R_OK | os.X_OK):
            continue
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


class HardLinks:
    """The hard links among the files below some folders, which are walked at the first question that needs it."""

    def __init__(self, roots: Sequence[Path], *, follow: Collection[str] = ()) -> None:
        self.roots = roots
        self.follow = follow

    @cached_property
    def _name_counts(self) -> Counter[tuple[int, int]]:
        """How many names each file has here, by its device and inode."""
        counts: Counter[tuple[int, int]] = Counter()
        for root in self.roots:
            for name in walk(root, follow=self.follow, skip_closed=True).files:
                status = (root / name).lstat()
                counts[status.st_dev, status.st_ino] += 1
        return counts

    def leads_outside(self, path: Path) -> bool:
        """Tell whether a file has another name outside the folders, as one has that an installer linked in."""
        status = path.lstat()
        return status.st_nlink > 1 and status.st_nlink > self._name_counts[status.st_dev, status.st_ino]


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


@contextmanager
def opened(folder: Path) -> Iterator[None]:
    """Let the block change a read-only folder, if it is ours."""
    mode = stat.S_IMODE(folder.stat().st_mode)
    is_read_only = not mode & stat.S_IWUSR
    if is_read_only:
        with suppress(PermissionError):
            folder.chmod(mode | stat.S_IWUSR)
    try:
        yield
    finally:
        if is_read_only:
            with suppress(PermissionError):
                folder.chmod(mode)


def move_or_copy(source: Path, target: Path) -> None:
    """Move a file. One in a folder that another user keeps closed to writing is copied."""
    with opened(source.parent):
        try:
            shutil.move(source, target)  # which falls back on copying and then deleting
        except PermissionError:
            if not is_same_file(source, target):
                raise


def delete(path: Path) -> None:
    """Delete a file or a whole folder. Read-only folders in it are opened first; nothing above it is touched.

    If a part belongs to another user, the rest is deleted before PermissionError is raised.
    """
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        _make_writable(path)
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            shutil.rmtree(path)


def _make_writable(path: Path) -> None:
    """Open a tree for deleting, as far as it is ours."""
    with suppress(PermissionError):
        if path.is_symlink():
            return
        if path.is_dir():
            with suppress(PermissionError):
                path.chmod(path.stat().st_mode | stat.S_IRWXU)
            for entry in path.iterdir():
                _make_writable(entry)
        elif os.name == "nt":
            path.chmod(stat.S_IWRITE)
