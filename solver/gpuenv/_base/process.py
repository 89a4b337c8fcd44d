"""The one way in which gpuenv runs the tools that it delegates to."""

from __future__ import annotations

import locale
import os
import subprocess
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.index_config import redact

Command = Sequence[str | Path]
EnvironmentChanges = Mapping[str, str | None]  # to the environment; None removes a variable
_SET_QUOTA_AND_TERMINATE = 0x101  # the rights over a process that adding it to a job takes
_handed_down: list[int] = []


@dataclass(frozen=True)
class ProcessResult:
    status: int
    out: str
    err: str


def _decode(data: bytes) -> str:
    """Most tools write UTF-8. Others use the locale's encoding, which on Windows is a legacy code page."""
    lines = []
    for line in data.splitlines(keepends=True):
        try:
            lines.append(line.decode())
        except UnicodeDecodeError:
            lines.append(line.decode(locale.getencoding(), "replace"))
    return "".join(lines).replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def _family(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """On Windows, end the descendants of a child that is given up.

    A venv's python.exe only starts the real one, and no folder can be moved while a program in it runs.
    """
    if sys.platform == "win32":
        import ctypes

        kernel, handle = ctypes.WinDLL("kernel32"), ctypes.c_void_p
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = handle
        job = handle(kernel.CreateJobObjectW(None, None))
        child = handle(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, process.pid))
        kernel.AssignProcessToJobObject(job, child)
        try:
            yield
        except BaseException:
            kernel.TerminateJobObject(job, 1)
            raise
        finally:
            kernel.CloseHandle(child)
            kernel.CloseHandle(job)
    else:
        yield


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a child before its files are cleaned up. One stuck in the driver is left behind, not waited for."""
    for end in (process.terminate, process.kill):
        if process.poll() is None:
            end()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                continue


@contextmanager
def handing_down(descriptor: int) -> Iterator[None]:
    """Meanwhile, children keep this file open too. Not on Windows."""
    _handed_down.append(descriptor)
    try:
        yield
    finally:
        _handed_down.remove(descriptor)


@contextmanager
def _running(
    command: Command, env: EnvironmentChanges, stdout: int, stderr: int | None, folder: str | Path | None
) -> Iterator[subprocess.Popen[bytes]]:
    # On Windows, a Python that prints to a pipe stops at the first letter that the code page lacks.
    forced = {"PYTHONIOENCODING": "utf-8"} if os.name == "nt" else {}
    merged = {name: value for name, value in {**os.environ, **env, **forced}.items() if value is not None}
    try:
        process = subprocess.Popen(
            command, cwd=folder, env=merged, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, pass_fds=_handed_down
        )
    except OSError as error:
        raise OutsideError(f"Cannot run {command[0]}: {error.strerror or error}.") from None
    except ValueError:
        raise InputError(f"An argument for {command[0]} holds a character that no argument can.") from None
    try:
        with _family(process):
            yield process
    finally:
        _stop(process)


def capture(
    command: Command,
    env: EnvironmentChanges | None = None,
    feed: str = "",
    timeout: float | None = None,
    folder: str | Path | None = None,
) -> ProcessResult:
    """Run quietly. Raises `subprocess.TimeoutExpired` once the child has been stopped."""
    with _running(command, env or {}, subprocess.PIPE, subprocess.PIPE, folder) as process:
        out, err = process.communicate(feed.encode(errors="replace"), timeout)
    return ProcessResult(process.returncode, _decode(out), redact(_decode(err)))


class WorkerProcess:
    """A child that answers each line with a line. It ends with this object, or when its input does."""

    def __init__(self, command: Command, env: EnvironmentChanges) -> None:
        with ExitStack() as stack:
            self._errors = stack.enter_context(tempfile.TemporaryFile())
            self._process = stack.enter_context(_running(command, env, subprocess.PIPE, self._errors.fileno(), None))
            self.close = weakref.finalize(self, stack.pop_all().close)

    def ask(self, line: str) -> ProcessResult:
        """The status is 1 if the child stopped instead."""
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):
            self._process.stdin.write(f"{line}\n".encode())
            self._process.stdin.flush()
        if (answer := self._process.stdout.readline()).endswith(b"\n"):
            return ProcessResult(0, _decode(answer), "")
        self._errors.seek(0)
        return ProcessResult(1, "", redact(_decode(self._errors.read())))


def show(
    command: Command,
    env: EnvironmentChanges | None = None,
    folder: str | Path | None = None,
    *,
    is_secret: bool = False,
    chatter: tuple[str, ...] = (),
) -> ProcessResult:
    """Run with the tool's own progress on standard error. Off a terminal its last lines are kept for an error.

    A tool that is handed credentials gets no terminal, so that they can be taken out of what it prints. Off a
    terminal, lines that start like `chatter` are not shown.
    """
    terminal = sys.stderr.isatty() and not is_secret
    sys.stderr.flush()
    stdout, stderr = (sys.stderr.fileno(), None) if terminal else (subprocess.PIPE, subprocess.STDOUT)
    lines: deque[str] = deque(maxlen=200)
    with _running(command, env or {}, stdout, stderr, folder) as process:
        if process.stdin:
            process.stdin.close()
        for data in process.stdout or ():
            for line in filter(str.strip, _decode(data).splitlines(keepends=True)):
                lines.append(redact(line))
                if not line.startswith(chatter):
                    sys.stderr.write(lines[-1])
        process.wait()
    return ProcessResult(process.returncode, "", "".join(lines).strip())
