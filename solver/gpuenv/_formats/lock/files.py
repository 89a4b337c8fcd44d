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
        self.environment_path = folder / environment.FILE_NAME
        self.lock_path = folder / condalock.FILE_NAME
        self.paths = (self.environment_path, self.lock_path)
        self._seen = self._contents()

    def _contents(self) -> dict[Path, bytes]:
        """Read every file that a lock may have in this folder."""
        contents = {}
        for path in (*self.paths, *map(self._platform_path, PLATFORMS)):
            if os.path.isfile(path):
                with suppress(OSError):  # whoever needs the text reports that
                    contents[path] = path.read_bytes()
        return contents

    @property
    def name(self) -> str | None:
        """The environment's name, as environment.yml has it."""
        if not self.environment_path.is_file():
            return None
        return environment.name_in(read_text(self.environment_path))

    def own_locks(self) -> list[Lock]:
        """Return the locks that are in the folder, if gpuenv wrote them and can read them."""
        try:
            locks = condalock.LockFile(self.lock_path).locks()
        except InputError:
            return []
        if locks[0].request is None or not all(lock.hosts for lock in locks):
            return []
        return locks

    def _platform_path(self, platform: str) -> Path:
        """Return the environment file of a platform after the first. conda's format takes only one platform."""
        return self.folder / f"environment-{platform}.yml"

    def _environment_paths(self, platforms: Sequence[str]) -> list[Path]:
        return [self.environment_path, *map(self._platform_path, platforms[1:])]

    def _environments(self, locks: Sequence[Lock], name: str) -> dict[Path, str]:
        """Return the text of each platform's environment file, by its path."""
        paths = self._environment_paths([lock.platform for lock in locks])
        texts = {}
        for path, lock in zip(paths, locks, strict=True):
            texts[path] = environment.render_environment(lock, name, path.name)
        return texts

    def _edited_paths(self, platforms: Sequence[str]) -> list[Path]:
        paths = self._environment_paths(platforms)
        return [path for path in paths if path.exists() and not environment.is_untouched(read_text(path))]

    def edited(self, platforms: Sequence[str] = ()) -> str | None:
        """Say why the files that go with a lock for these platforms are not overwritten unless the user insists."""
        paths = self._edited_paths(platforms)
        if not paths:
            return None
        return f"{paths[0]} was written or edited by someone other than gpuenv."

    def users_files(self, locks: Sequence[Lock]) -> list[Path]:
        """Return the files that writing these locks would replace, and that hold something of the user's."""
        paths = self._edited_paths([lock.platform for lock in locks])
        if self.lock_path.exists() and not self.own_locks():
            paths.append(self.lock_path)
        return paths

    def disagreements(self, locks: Sequence[Lock]) -> Iterator[str]:
        """Yield a message for each environment file that lists other packages than its lock."""
        for path, text in self._environments(locks, self.name or "").items():
            if path.is_file() and environment.checksum(read_text(path)) != environment.checksum(text):
                yield f"{path} does not list what {self.lock_path} locks."

    def _objection(self, request: Request, hosts: Sequence[Host]) -> str | None:
        """Say why the files that are here must not give way to a lock of this request, or return None."""
        if objection := self.edited([host.platform for host in hosts]):
            return objection
        lock_file = self.lock_path
        if not lock_file.exists():
            return None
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
        """Fail if the folder or the files cannot be written."""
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

    def write(self, locks: Sequence[Lock], name: str, note: Callable[[Finding], None]) -> list[Path]:
        """Write the files. The user's comments are carried over, and a file of theirs is kept beside the new one."""
        texts = {**self._environments(locks, name), self.lock_path: condalock.render_lock(*locks)}
        self.folder.mkdir(parents=True, exist_ok=True)
        with holding(self.folder / _BUSY, what=self.lock_path):
            self.check_unchanged()
            users_files = self.users_files(locks)
            for path, text in texts.items():
                if path in users_files:
                    note(keep_copy(path))
                elif path.exists():
                    texts[path] = with_comments(text, read_text(path, errors="surrogateescape"))
            write_together(texts, f"the lock to {self.folder}")
            with suppress(OSError, InputError):  # the lock is in place, so this must not undo the install
                self._drop_other_platforms(texts, note)
        return list(texts)

    def _drop_other_platforms(self, written: Mapping[Path, str], note: Callable[[Finding], None]) -> None:
        """Delete gpuenv's environment files of the platforms that the lock no longer has."""
        for path in map(self._platform_path, PLATFORMS):
            if path in written or not path.is_file():
                continue
            text = read_text(path)
            if environment.is_untouched(text):
                if has_comments(text):
                    note(keep_copy(path))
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
                draft = drafts.enter_context(drafting(real_path(path), durable=False))
                draft.write_bytes(text.encode(errors="surrogateescape"))
                flush(draft)
            hold_interrupts()
    except OSError as error:
        raise OutsideError(f"Cannot write {what}: {error.strerror or error}.", advice_for(str(error))) from None
