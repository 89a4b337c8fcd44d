"""Putting files in place so that a reader, or the run after a crash, sees the old one or the new one."""

from __future__ import annotations

import errno
import os
import re
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_INTERRUPTS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def hold_interrupts() -> None:
    """Let the next interrupt pass: the command is past the point up to which it can say that nothing has changed.

    It also shields a roll-back from a key that is pressed twice.
    """

    def let_pass(number: int, _: object) -> None:
        signal.signal(number, signal.default_int_handler)

    if threading.current_thread() is not threading.main_thread():
        return
    for number in _INTERRUPTS:
        if signal.getsignal(number) is signal.default_int_handler:
            signal.signal(number, let_pass)


def target_of_draft(name: str) -> str | None:
    """Return the name of the file that this is a draft of, if it is one. A draft is `.NAME.PROCESS.tmp`."""
    found = re.fullmatch(r"\.(.+)\.[0-9]+\.tmp", name)
    return found[1] if found else None


def has_ended(process: str) -> bool:
    """Tell whether the process of this number is known to be gone from this machine."""
    try:
        if os.name != "nt":  # where signal 0 is Ctrl-C
            os.kill(int(process), 0)
    except (OSError, OverflowError, ValueError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def _sweep_drafts(path: Path) -> None:
    """Delete the drafts of a file that killed runs have left."""
    for name in os.listdir(path.parent):
        if target_of_draft(name) == path.name and has_ended(name.split(".")[-2]):
            path.with_name(name).unlink()


def _put_in_place(draft: Path, path: Path) -> None:
    """Give a finished draft the name of its file."""
    try:
        draft.replace(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        # A file that is mounted into a container cannot be replaced, only written into.
        shutil.copyfile(draft, path)
        draft.unlink()


def unused_path(path: Path) -> Path:
    """Return the path, with a number added if something is already there."""
    candidate = path
    number = 1
    while os.path.lexists(candidate):
        number += 1
        candidate = path.with_name(f"{path.name}-{number}")
    return candidate


@contextmanager
def drafting(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Give the block a file to write. It takes the place and the mode of `path` if the block ends normally."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        _sweep_drafts(path)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield draft
        if durable:
            flush(draft)
        with suppress(OSError):  # there may be no earlier file, and some file systems have no modes
            shutil.copymode(path, draft)
        _put_in_place(draft, path)
    except BaseException as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def flush(path: Path) -> None:
    """Write a file through to the disk. A network file system may report a full disk only now."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def replace_file(path: Path, data: bytes) -> None:
    """Put a new file in place unless it is the same, without waiting for the disk: it is for what can be made again.

    A file of an environment may be a link into a cache, so it is never written into.
    """
    if not (path.is_file() and path.read_bytes() == data):
        with drafting(path, durable=False) as draft:
            draft.write_bytes(data)
