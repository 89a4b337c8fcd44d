"""Undoing a change in place, file by file, without undoing anything that the user has done since.

Each step can be taken again, so the next run finishes a roll-back that was interrupted.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv._base.atomic import unused_path
from gpuenv._base.prefix import UNDO, WORK_ENTRIES, foreign_entries
from gpuenv._environment.transaction import snapshot
from gpuenv._environment.transaction.journal import Journal
from gpuenv._environment.transaction.ownership import InstalledRelease, Ownership, is_record
from gpuenv._environment.transaction.trees import is_same_file, walk
from gpuenv._environment.transaction.user_files import Tell, is_half_installed, keep_aside
from gpuenv._formats.guard_settings import PINNED, PIP_SETTINGS, user_lines


def _top_module(name: str) -> str | None:
    """Return the entry of site-packages that a file lies in, spelt as a project's name."""
    _, found, inside = name.partition("/site-packages/")
    return canonicalize_name(inside.partition("/")[0].partition("-")[0]) if found else None


class _RollBack:
    def __init__(self, prefix: Path, *, after_kill: bool) -> None:
        self.prefix = prefix
        self.after_kill = after_kill
        self.copy = prefix / UNDO / snapshot.FILES
        self.journal = Journal.read(prefix / UNDO / snapshot.JOURNAL)
        self.before = Ownership(self.copy)
        self.now = Ownership(prefix)
        self.staying = self._staying_releases() if after_kill else set()
        self.staying_names = {(release.manager, release.name) for release in self.staying}
        # Where a stopped installer may have left files that no record lists.
        self.disturbed: set[str | None] = {release.name for release in self.journal.install}
        for name in self.before.listings:
            if self.before.owners(name) & self.journal.remove:
                self.disturbed.add(_top_module(name))
        self.disturbed.discard(None)

    def _staying_releases(self) -> set[InstalledRelease]:
        """Return the packages that the user installed or uninstalled after the kill.

        What they installed may need what the killed run had brought, so then its whole packages stay too.
        """
        added = self.now.releases - self.before.releases
        uninstalled = self.before.releases - self.now.releases - self.journal.remove
        installed = added - self.journal.install
        if not self.journal.install and not self.journal.remove:
            uninstalled = set()  # without a journal, the killed run may have removed them
        if not installed:
            return uninstalled
        incomplete: set[InstalledRelease] = set()
        for name in self.now.listings:
            if self.now.owners(name) & added and not os.path.lexists(self.prefix / name):
                incomplete |= self.now.owners(name)
        return uninstalled | installed | (added - incomplete)

    def _belongs_to_staying(self, name: str, ownership: Ownership) -> bool:
        return any((owner.manager, owner.name) in self.staying_names for owner in ownership.owners(name))

    def _is_installers(self, name: str) -> bool:
        """Tell whether a file that differs from the copy can be deleted."""
        if name in (PINNED, PIP_SETTINGS):
            return user_lines(self.prefix, name) == user_lines(self.copy, name)
        if not self.now.is_users(name):
            return True
        return _top_module(name) in self.disturbed and is_half_installed(name, self.now)

    def _is_in_the_way(self, name: str) -> bool:
        """Tell whether a file of the user's lies where the packages have to change back."""
        if name in (PINNED, PIP_SETTINGS):
            return False
        if self.now.owners(name) != self.before.owners(name):
            return True
        if os.path.lexists(self.copy / name):
            return bool(self.before.owners(name) & self.journal.remove)
        return _top_module(name) in self.disturbed

    def _delete(self, name: str) -> None:
        try:
            (self.prefix / name).unlink()
        except PermissionError:
            if os.name != "nt":
                raise
            # Windows lets a loaded library be moved, though not deleted.
            (self.prefix / name).rename(unused_path(self.prefix / UNDO / "in-use"))

    def _comes_back(self, name: str) -> bool:
        """Tell whether a file that only the copy has is put back. After a kill, the user may have deleted their own."""
        if self._belongs_to_staying(name, self.before):
            return False
        return not self.after_kill or bool(self.before.owners(name)) or not self.before.is_users(name)

    def take_out(self, tell: Tell) -> None:
        """Remove what the change brought. Deleting comes first, since keeping files aside needs a little room."""
        live = walk(self.prefix, skip={*WORK_ENTRIES, *foreign_entries(self.prefix)}, follow=self.journal.linked)
        unwanted, in_the_way = [], []
        for name in live.files:
            if self._belongs_to_staying(name, self.now) or is_same_file(self.prefix / name, self.copy / name):
                continue
            if self._is_installers(name):
                unwanted.append(name)
            elif self._is_in_the_way(name):
                in_the_way.append(name)
        for name in sorted(unwanted, key=is_record):
            self._delete(name)
        keep_aside(self.prefix, in_the_way, self.prefix, tell)
        emptied = {folder for name in (*unwanted, *in_the_way) for folder in _folders_of(name)}
        for folder in sorted(emptied, reverse=True):
            if not (self.copy / folder).is_dir():
                with suppress(OSError):  # it holds something else
                    (self.prefix / folder).rmdir()

    def put_back(self) -> None:
        """Move what is missing from the copy into the environment. Whole folders are moved, which takes no room."""
        saved = walk(self.copy, follow=self.journal.linked)
        missing = [name for name in saved.files if not os.path.lexists(self.prefix / name)]
        returning = {name for name in missing if self._comes_back(name)}
        mixed_folders = {folder for name in missing if name not in returning for folder in _folders_of(name)}
        for name in sorted([*saved.folders, *returning], key=lambda name: (is_record(name), name)):
            if name in mixed_folders or os.path.lexists(self.prefix / name):
                continue
            (self.prefix / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.copy / name, self.prefix / name)


def _folders_of(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts))]


def roll_back(prefix: Path, tell: Tell, *, after_kill: bool) -> list[InstalledRelease]:
    """Bring the environment back to its copy. Returns the packages that stay, as the user's later work."""
    work = _RollBack(prefix, after_kill=after_kill)
    if not snapshot.is_being_put_back(prefix):
        work.take_out(tell)
        snapshot.start_putting_back(prefix)
    work.put_back()
    snapshot.give_up(prefix)
    return sorted(work.staying & work.now.releases)
