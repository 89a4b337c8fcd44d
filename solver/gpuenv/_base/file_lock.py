"""Lock files, which let one run at a time work on an environment or on a lock's files."""

from __future__ import annotations

import errno
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuenv._base.atomic import has_ended
from gpuenv._base.errors import OutsideError
from gpuenv._base.process import handing_down

_GRACE = 2  # seconds; the installer of a run that has just been killed takes a moment to go
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on Lustre, unless it is mounted with flock


def _busy_error(path: Path, what: Path) -> OutsideError:
    message = f"Another gpuenv is working on {what}, or an installer that one has started."
    return OutsideError(message, f"Wait for it to finish. If it was killed on another machine, delete {path}.")


if sys.platform == "win32":

    @contextmanager
    def holding(path: Path, *, what: Path) -> Iterator[None]:
        """Hold the lock file `path`, which stands for `what`, or raise if another run has it."""
        from filelock import FileLock, Timeout

        lock = FileLock(path, timeout=_GRACE)
        try:
            lock.acquire()
        except Timeout:
            raise _busy_error(path, what) from None
        try:
            yield
        finally:
            lock.release()

else:
    import fcntl

    def _signers(descriptor: int) -> list[str]:
        """Return the lines of a lock file, each of which names a machine and a process."""
        return os.pread(descriptor, 1 << 16, 0).decode(errors="replace").splitlines()

    def _take_by_name(descriptor: int) -> bool:
        """Stand in for flock: each run signs the file, and the first signer that may still be running holds it."""
        here = socket.gethostname()
        own = f"{here} {os.getpid()}"
        if own not in _signers(descriptor):
            os.write(descriptor, f"{own}\n".encode())
        for signer in _signers(descriptor):
            machine, _, process = signer.rpartition(" ")
            if machine != here or not has_ended(process):
                return signer == own
        return False

    def _take(descriptor: int, path: Path) -> bool:
        """Try once to lock an open file, and tell whether that worked."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Whoever held it may have deleted it since it was opened, and a third run may hold the next.
            return os.path.samestat(os.fstat(descriptor), path.stat())
        except (BlockingIOError, FileNotFoundError):
            return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            return _take_by_name(descriptor)

    def _acquire(path: Path, what: Path) -> int:
        """Return a locked descriptor of the file, or raise if it is still held after a moment."""
        deadline = time.monotonic() + _GRACE
        while time.monotonic() < deadline:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o666)
            if _take(descriptor, path):
                return descriptor
            os.close(descriptor)
            time.sleep(0.05)
        raise _busy_error(path, what)

    @contextmanager
    def holding(path: Path, *, what: Path) -> Iterator[None]:
        """Hold the lock file `path`, which stands for `what`, or raise if another run has it.

        An installer holds it too, since it goes on when gpuenv alone is killed.
        """
        descriptor = _acquire(path, what)
        try:
            with handing_down(descriptor):
                yield
        finally:
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)
