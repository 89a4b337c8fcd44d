"""The two transactions on an environment, and recovery from one that was killed.

`changing` works in place with a copy to go back to, and `building` makes an environment anew. `recover` takes up
either after a kill. All three delete only what gpuenv or a package manager put there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuenv._base.atomic import hold_interrupts
from gpuenv._base.file_lock import holding
from gpuenv._base.prefix import BUSY, KEPT, MOVING, UNDO, UNFINISHED, foreign_entries, work_entries
from gpuenv._base.text import some_of
from gpuenv._core.model import Finding
from gpuenv._environment.transaction import replacement, rollback, snapshot
from gpuenv._environment.transaction.journal import Journal
from gpuenv._environment.transaction.prefix_checks import check_replaceable, check_writable, is_occupied
from gpuenv._environment.transaction.user_files import Notify, empty_trash

RECOVERED = "recovered"


@contextmanager
def changing(prefix: Path, journal: Journal, notify: Notify, *, check: Callable[[], None]) -> Iterator[None]:
    """Let the block change an environment. Unless it ends normally, the environment is as it was.

    `check` may still refuse, once other runs are kept out.
    """
    check_writable(prefix)
    with _exclusive(prefix):
        _recover(prefix, notify)
        check()
        try:
            snapshot.take(prefix, journal)
            yield
            hold_interrupts()
            snapshot.give_up(prefix)
        except BaseException:
            hold_interrupts()
            if (prefix / UNDO).exists():
                rollback.roll_back(prefix, notify, after_kill=False)
            _finish(prefix, notify)
            raise
        _finish(prefix, notify)


@contextmanager
def building(
    prefix: Path, journal: Journal, notify: Notify, *, force: bool, check: Callable[[], None]
) -> Iterator[None]:
    """Give the block an empty prefix. It is kept if the block ends normally; otherwise the old one returns."""
    with _exclusive(prefix):
        _recover(prefix, notify)
        check_replaceable(prefix, force=force)
        check()
        try:
            replacement.begin(prefix, journal)
            yield
            hold_interrupts()
            replacement.commit(prefix)
        except BaseException:
            hold_interrupts()
            replacement.roll_back(prefix, notify, after_kill=False)
            _finish(prefix, notify)
            raise
        _finish(prefix, notify)


def recover(prefix: Path, notify: Notify) -> None:
    """Undo a run that was killed, or finish its clean-up, and say so."""
    has_traces = prefix.is_dir() and any(not name.startswith(KEPT) for name in work_entries(prefix))
    if has_traces or replacement.has_leftovers_beside(prefix):
        with _exclusive(prefix):
            _recover(prefix, notify)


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


def _recover(prefix: Path, notify: Notify) -> None:
    """Recover while other runs are kept out."""
    if replacement.has_leftovers_beside(prefix):
        replacement.take_in_leftovers(prefix, notify)
    if (prefix / UNFINISHED).exists() or (prefix / MOVING).exists():
        _undo_killed_build(prefix, notify)
    if (prefix / UNDO).exists():
        _undo_killed_change(prefix, notify)
    _clear_away(prefix, notify)


def _undo_killed_build(prefix: Path, notify: Notify) -> None:
    outcome = "The earlier environment is back." if is_occupied(prefix) else "Its packages are removed."
    replacement.roll_back(prefix, notify, after_kill=True)
    message = f"A run was killed while it made {prefix}. {outcome}"
    if staying := foreign_entries(prefix):
        message += f" These stay where they are: {some_of(staying)}."
    notify(Finding(RECOVERED, "info", message))


def _undo_killed_change(prefix: Path, notify: Notify) -> None:
    staying = rollback.roll_back(prefix, notify, after_kill=True)
    message = f"A run was killed while it changed {prefix}. Its changes are undone, and your own work since stays."
    if staying:
        message += f" So do these packages: {some_of(staying)}."
    notify(Finding(RECOVERED, "info", message))


def _clear_away(prefix: Path, notify: Notify) -> None:
    """Delete what a finished transaction has left."""
    snapshot.clear_away(prefix, notify)
    replacement.clear_away(prefix, notify)
    empty_trash(prefix)


def _finish(prefix: Path, notify: Notify) -> None:
    """Clean up after the outcome is settled. If that fails, nothing is lost and the next run goes on with it."""
    with suppress(OSError, KeyboardInterrupt):
        _clear_away(prefix, notify)
