"""Making or changing an environment so that a failure, at any moment, loses nothing.

`changing` works in place with a copy to go back to, and `building` makes an environment anew. `recover` takes up
either after a kill. All three delete only what gpuenv or a package manager put there.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuenv._base.atomic import hold_interrupts
from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.file_lock import holding
from gpuenv._base.prefix import (
    BUSY,
    KEPT,
    LAYOUT,
    MOVING,
    OLD,
    SCRAP,
    UNDO,
    UNFINISHED,
    WORK_ENTRIES,
    contents_of,
    foreign_entries,
)
from gpuenv._base.text import some_of
from gpuenv._core.model import Finding
from gpuenv._environment.transaction import replacement, rollback, snapshot
from gpuenv._environment.transaction.journal import Journal
from gpuenv._environment.transaction.trees import delete
from gpuenv._environment.transaction.user_files import Tell

RECOVERED = "recovered"
_ELSEWHERE = "Choose another place with -n NAME or -p PREFIX"


def is_environment(prefix: Path) -> bool:
    return (prefix / "conda-meta").is_dir() or (prefix / "pyvenv.cfg").is_file()


def is_unfinished(prefix: Path) -> bool:
    """Tell whether a run is making or changing the environment, or was killed doing so."""
    return any((prefix / name).exists() for name in (UNFINISHED, MOVING, UNDO))


def is_occupied(prefix: Path) -> bool:
    """Tell whether something of the user's is there, or will be once an interrupted run is rolled back."""
    if not prefix.is_dir():
        return prefix.exists()
    if (prefix / UNFINISHED).exists() or (prefix / MOVING).exists():
        return (prefix / OLD).exists() or (prefix / MOVING).exists()
    return bool(contents_of(prefix))


def _mounts_inside(prefix: Path) -> list[str]:
    """Return the mount points below a folder, on Linux."""
    try:
        table = Path("/proc/self/mountinfo").read_bytes()
    except OSError:
        return []
    mounts = []
    for row in table.splitlines():
        place = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), row.split()[4])
        if prefix in Path(os.fsdecode(place)).parents:
            mounts.append(os.fsdecode(place))
    return mounts


def check_replaceable(prefix: Path, *, force: bool) -> None:
    """Refuse a place whose contents gpuenv must not, or cannot, replace."""
    if not is_occupied(prefix):
        return
    if not is_environment(prefix) and not is_unfinished(prefix):
        holds = f" (it holds {some_of(contents_of(prefix))})" if prefix.is_dir() else ""
        message = f"{prefix} exists and is not an environment{holds}, so gpuenv will not replace it."
        raise InputError(message, f"{_ELSEWHERE}.")
    running = (Path(path).resolve() for path in (sys.prefix, sys.base_prefix))
    if any(path.is_relative_to(prefix) for path in running) or (prefix / "condabin").is_dir():
        raise InputError(f"{prefix} holds conda or gpuenv itself, so it cannot be replaced.", f"{_ELSEWHERE}.")
    if Path.cwd().is_relative_to(prefix):
        raise InputError(f"The current folder is inside {prefix}, so it cannot be replaced.", f"{_ELSEWHERE}.")
    if foreign := [*foreign_entries(prefix), *_mounts_inside(prefix)]:
        message = f"{prefix} holds more than an environment ({some_of(foreign)}), so gpuenv will not replace it."
        raise InputError(message, f"{_ELSEWHERE}, or move these out of it.")
    if not force:
        raise InputError(f"The environment {prefix} already exists.", f"{_ELSEWHERE}, or replace it with --force.")
    _check_writable(prefix)


def _check_writable(prefix: Path) -> None:
    for folder in (prefix, *(prefix / name for name in sorted(LAYOUT))):
        if folder.is_dir() and not folder.is_symlink() and not os.access(folder, os.W_OK):
            raise OutsideError(f"You may not write to {folder}, so the environment stays as it is.", f"{_ELSEWHERE}.")


@contextmanager
def _exclusive(prefix: Path) -> Iterator[None]:
    """Keep other runs out of a prefix. A folder that is made for this, and stays empty, is taken away again."""
    was_there = prefix.exists()
    prefix.mkdir(parents=True, exist_ok=True)
    try:
        with holding(prefix / BUSY, what=prefix):
            yield
    finally:
        if not was_there:
            with suppress(OSError):
                prefix.rmdir()


def _clear_away(prefix: Path, tell: Tell) -> None:
    """Delete what a finished transaction has left."""
    snapshot.clear_away(prefix, tell)
    replacement.clear_away(prefix, tell)
    with suppress(OSError):
        delete(prefix / SCRAP)


def _recover(prefix: Path, tell: Tell) -> None:
    if replacement.has_leftovers_beside(prefix):
        replacement.take_in_leftovers(prefix, tell)
    if (prefix / UNFINISHED).exists() or (prefix / MOVING).exists():
        outcome = "The earlier environment is back." if is_occupied(prefix) else "Its packages are removed."
        replacement.roll_back(prefix, tell, after_kill=True)
        staying = foreign_entries(prefix)
        left = f" These stay where they are: {some_of(staying)}." if staying else ""
        tell(Finding(RECOVERED, "info", f"A run was killed while it made {prefix}. {outcome}{left}"))
    if (prefix / UNDO).exists():
        releases = rollback.roll_back(prefix, tell, after_kill=True)
        message = f"A run was killed while it changed {prefix}. Its changes are undone, and your own work since stays."
        if releases:
            message += f" So do these packages: {some_of([f'{one.name} {one.version}' for one in releases])}."
        tell(Finding(RECOVERED, "info", message))
    _clear_away(prefix, tell)


def recover(prefix: Path, tell: Tell) -> None:
    """Undo a run that was killed, or finish its clean-up, and say so."""
    traces = (prefix / name for name in WORK_ENTRIES if name != KEPT)
    if any(path.exists() for path in traces) or replacement.has_leftovers_beside(prefix):
        with _exclusive(prefix):
            _recover(prefix, tell)


def _finish(prefix: Path, tell: Tell) -> None:
    """Clean up after the outcome is settled. If that fails, nothing is lost and the next run goes on with it."""
    with suppress(OSError, KeyboardInterrupt):
        _clear_away(prefix, tell)


@contextmanager
def changing(prefix: Path, journal: Journal, tell: Tell, *, check: Callable[[], None]) -> Iterator[None]:
    """Let the block change an environment. Unless it ends normally, the environment is as it was.

    `check` may still refuse, once other runs are kept out.
    """
    _check_writable(prefix)
    with _exclusive(prefix):
        _recover(prefix, tell)
        check()
        try:
            snapshot.take(prefix, journal)
            yield
            hold_interrupts()
            snapshot.give_up(prefix)
        except BaseException:
            hold_interrupts()
            if (prefix / UNDO).exists():
                rollback.roll_back(prefix, tell, after_kill=False)
            _finish(prefix, tell)
            raise
        _finish(prefix, tell)


@contextmanager
def building(prefix: Path, journal: Journal, tell: Tell, *, force: bool, check: Callable[[], None]) -> Iterator[None]:
    """Give the block an empty prefix. It is kept if the block ends normally; otherwise the old one returns."""
    with _exclusive(prefix):
        _recover(prefix, tell)
        check_replaceable(prefix, force=force)
        check()
        try:
            replacement.begin(prefix, journal)
            yield
            hold_interrupts()
            replacement.commit(prefix)
        except BaseException:
            hold_interrupts()
            replacement.roll_back(prefix, tell, after_kill=False)
            _finish(prefix, tell)
            raise
        _finish(prefix, tell)
