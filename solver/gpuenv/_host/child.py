"""Running a probe that may crash, hang, or sleep in the kernel where no signal reaches it.

`_base.process.capture` does not serve here. It loses what a child printed before a time-out, waits seconds for a stuck
child to end, and leaves a wrapper script's children running.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

_GRACE = 0.25  # seconds for a killed child to go, or for a finished child's output to arrive


class ChildResult(NamedTuple):
    """What a child printed, and how it ended."""

    output: str  # standard output and error, as far as they got
    status: int | None  # None if it did not end in time


def run(command: Sequence[str], environ: Mapping[str, str], timeout: float) -> ChildResult:
    """Run a command, and return in time even if the child outlives its kill. Raises OSError if it cannot start."""
    # An abandoned child must hold none of our streams, or whoever reads them would wait in our place.
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environ,
        bufsize=0,
        start_new_session=True,
    )
    chunks: list[bytes] = []
    reader = threading.Thread(target=_drain, args=(process.stdout, chunks), daemon=True)
    deadline = time.monotonic() + timeout
    try:
        reader.start()
        # The end of the output wakes us at once; polling covers a grandchild that keeps the pipe open.
        while reader.is_alive() and process.poll() is None and time.monotonic() < deadline:
            reader.join(0.05)
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
    finally:
        status = process.poll()
        if status is None:
            _kill(process)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE)
    reader.join(_GRACE)
    return ChildResult(b"".join(chunks).decode(errors="replace"), status)


def _drain(pipe: IO[bytes], chunks: list[bytes]) -> None:
    """Collect a pipe's bytes until it closes."""
    with pipe:
        while chunk := pipe.read(65536):
            chunks.append(chunk)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill a child, and on POSIX the processes that it started."""
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)  # nvidia-smi is often a wrapper script
