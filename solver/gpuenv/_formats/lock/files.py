"""Putting a lock's files in a folder without losing anything of the user's."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuenv._base.atomic import drafting, flush, hold_interrupts, unused_path
from gpuenv._base.errors import InputError, OutsideError, advice_for
from gpuenv._base.file_lock import holding
from gpuenv._base.text import nearest_existing, read_text, real_path
from gpuenv._core.lock import Lock
from gpuenv._core.model import PLATFORMS, Finding, Host
from gpuenv._core.request import Request
from gpuenv._formats.lock import condalock
from gpuenv._formats.lock import environment_yml as environment
from gpuenv._formats.lock.comments import has_comments, with_comments
from gpuenv._formats.lock.metadata import without_credentials

_BUSY = ".gpuenv-writing"


def same_kinds_of_machine(one: Sequence[Host], other: Sequence[Host]) -> bool:
    """Tell whether two lists of hosts have the same platforms and kinds of GPU, whatever their drivers."""

    def kinds(hosts: Sequence[Host]) -> set[tuple[str, object]]:
        return {(host.platform, frozenset(gpu.capability for gpu in host.gpus)) for host in hosts}

    return kinds(one) == kinds(other)


class LockFiles:
    """The lock and the environment files in a folder. They are written only if they are as they were at first."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paths = (folder / environment.FILE_NAME, folder / condalock.FILE_NAME)
        self._seen = self._contents()

    def _contents(self) -> dict[Path, bytes]:
        contents = {}
        for path in (*self.paths, *map(self._beside, PLATFORMS)):
            if os.path.isfile(path):
                with suppress(OSError):  # whoever needs the text reports that
                    contents[path] = path.read_bytes()
        return contents

    @property
    def name(self) -> str | None:
        """The environment's, as environment.yml has it."""
        return environment.name_in(read_text(self.paths[0])) if self.paths[0].is_file() else None

    def own_locks(self) -> list[Lock]:
        """Return the locks that are in the folder, if gpuenv wrote them and can read them."""
        try:
            locks = condalock.LockFile(self.paths[1]).locks()
        except InputError:
            return []
        return locks if locks[0].request and all(lock.hosts for lock in locks) else []

    def _beside(self, platform: str) -> Path:
        """conda's format takes one platform, so each after the first has a file of its own."""
        return self.folder / f"environment-{platform}.yml"

    def _environment_paths(self, platforms: Sequence[str]) -> list[Path]:
        return [self.paths[0], *map(self._beside, platforms[1:])]

    def _environments(self, locks: Sequence[Lock], name: str) -> dict[Path, str]:
        paths = self._environment_paths([lock.platform for lock in locks])
        return {
            path: environment.render_environment(lock, name, path.name) for path, lock in zip(paths, locks, strict=True)
        }

    def _edited_paths(self, platforms: Sequence[str]) -> list[Path]:
        paths = self._environment_paths(platforms)
        return [path for path in paths if path.exists() and not environment.is_untouched(read_text(path))]

    def edited(self, platforms: Sequence[str] = ()) -> str | None:
        """Say why the files that go with a lock for these platforms are not overwritten unless the user insists."""
        for path in self._edited_paths(platforms):
            return f"{path} was written or edited by someone other than gpuenv."
        return None

    def users_files(self, locks: Sequence[Lock]) -> list[Path]:
        """Return the files that writing these locks would replace, and that hold something of the user's."""
        paths = self._edited_paths([lock.platform for lock in locks])
        if self.paths[1].exists() and not self.own_locks():
            paths.append(self.paths[1])
        return paths

    def disagreements(self, locks: Sequence[Lock]) -> Iterator[str]:
        for path, text in self._environments(locks, self.name or "").items():
            if path.is_file() and environment.checksum(read_text(path)) != environment.checksum(text):
                yield f"{path} does not list what {self.paths[1]} locks."

    def _objection(self, request: Request, hosts: Sequence[Host]) -> str | None:
        lock_file = self.paths[1]
        if (objection := self.edited([host.platform for host in hosts])) or not lock_file.exists():
            return objection
        try:
            locks = condalock.LockFile(lock_file).locks()
        except InputError as error:
            return f"{lock_file} exists and gpuenv cannot read it. {error.message}"
        if locks[0].request is None:
            return f"{lock_file} was not written by gpuenv."
        if locks[0].request != without_credentials(request):
            return f"{lock_file} locks a different request ({locks[0].request.as_flags()})."
        stored = [host for lock in locks for host in lock.hosts]
        if not same_kinds_of_machine(stored, hosts):
            each = (f"{host.platform} with {host.gpus[0] if host.gpus else 'no GPU'}" for host in stored)
            return f"{lock_file} is for another machine: {', '.join(each)}."
        return None

    def check_writable(self) -> None:
        nearest = nearest_existing(self.folder)
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, so the lock cannot go in it.", "Give a folder to --output-dir.")
        if not os.access(nearest, os.W_OK):
            raise OutsideError(f"Cannot write to {nearest}.", "Choose another folder with --output-dir.")
        for path in self.paths:
            if path.is_dir():
                raise InputError(f"{path} is a folder.", "Choose another place with --output-dir.")
            if hasattr(os, "statvfs") and path.exists() and os.statvfs(path).f_flag & os.ST_RDONLY:
                raise OutsideError(f"{path} is mounted read-only.", "Choose another folder with --output-dir.")

    def check(self, request: Request, hosts: Sequence[Host], *, force: bool) -> None:
        """Fail before any work is done if the files could not be written afterwards."""
        self.check_writable()
        if not force and (objection := self._objection(request, hosts)):
            fix = "Change it with add, remove or update, replace it with --force, or choose another --output-dir."
            raise InputError(objection, fix)

    def check_unchanged(self) -> None:
        """Fail if another run, or the user, has changed one of the files since this run read them."""
        now = self._contents()
        for path in {**self._seen, **now}:
            if self._seen.get(path) != now.get(path):
                message = f"{path} was changed while this command ran, so it is left as it is."
                raise OutsideError(message, "Run the command again.")

    def write(self, locks: Sequence[Lock], name: str, tell: Callable[[Finding], None]) -> list[Path]:
        """Write the files. The user's comments are carried over, and a file of theirs is kept beside the new one."""
        texts = {**self._environments(locks, name), self.paths[1]: condalock.render_lock(*locks)}
        self.folder.mkdir(parents=True, exist_ok=True)
        with holding(self.folder / _BUSY, what=self.paths[1]):
            self.check_unchanged()
            users = self.users_files(locks)
            for path, text in texts.items():
                if path in users:
                    tell(keep_copy(path))
                elif path.exists():
                    texts[path] = with_comments(text, read_text(path))
            write_together(texts, f"the lock to {self.folder}")
            with suppress(OSError, InputError):  # the lock is in place, so this must not undo the install
                self._drop_other_platforms(texts, tell)
        return list(texts)

    def _drop_other_platforms(self, written: Mapping[Path, str], tell: Callable[[Finding], None]) -> None:
        for path in map(self._beside, PLATFORMS):
            if path not in written and path.is_file() and environment.is_untouched(text := read_text(path)):
                if has_comments(text):
                    tell(keep_copy(path))
                path.unlink()


def kept_name(path: Path) -> Path:
    """Return where `keep_copy` would put a file."""
    return unused_path(path.with_name(f"{path.name}.kept"))


def keep_copy(path: Path) -> Finding:
    """Copy a file of the user's that is about to be replaced, and return the note that says where."""
    copy = kept_name(path)
    with drafting(copy) as draft:
        shutil.copy2(path, draft)
    return Finding("files-kept", "info", f"The earlier {path} is kept as {copy}.")


def write_together(texts: Mapping[Path, str], what: str) -> None:
    """Write all the files aside first, so that a full disk leaves the old ones as they were."""
    try:
        with ExitStack() as drafts:
            for path, text in texts.items():
                (draft := drafts.enter_context(drafting(real_path(path), durable=False))).write_bytes(text.encode())
                flush(draft)
            hold_interrupts()
    except OSError as error:
        raise OutsideError(f"Cannot write {what}: {error.strerror or error}.", advice_for(str(error))) from None
