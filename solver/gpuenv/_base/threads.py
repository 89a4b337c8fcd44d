"""Running work in daemon threads. An executor's would keep an interrupted command waiting for a stalled server."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def _run_into(work: Callable[[], R], outcome: Future[R]) -> Future[R]:
    """Call `work`, put its result or its exception into a future, and return that."""
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)
    return outcome


def in_background(work: Callable[[], R]) -> Future[R]:
    """Begin work that changes nothing, to overlap with a wait for a child process."""
    outcome: Future[R] = Future()
    threading.Thread(target=_run_into, args=(work, outcome), daemon=True).start()
    return outcome


def as_finished(work: Callable[[T], R], items: Sequence[T], width: int) -> Generator[tuple[int, Future[R]], None, None]:
    """Work on `width` items at a time, and yield each one's index and outcome as it finishes.

    Once the generator is closed no more are begun, and none is waited for.
    """
    waiting = deque(enumerate(items))
    finished: queue.SimpleQueue[tuple[int, Future[R]]] = queue.SimpleQueue()

    def serve() -> None:
        with suppress(IndexError):  # no item is left
            while True:
                index, item = waiting.popleft()
                finished.put((index, _run_into(partial(work, item), Future())))

    try:
        for _ in range(min(width, len(items))):
            threading.Thread(target=serve, daemon=True).start()
        for _ in items:
            yield finished.get()
    finally:
        waiting.clear()


def map_in_threads(work: Callable[[T], R], items: Sequence[T], width: int) -> list[R]:
    """Work on `width` items at a time, and return the results in order. The first failure is raised."""
    with closing(as_finished(work, items, width)) as outcomes:
        results = {index: outcome.result() for index, outcome in outcomes}
    return [results[index] for index in range(len(items))]
