"""Running one command: parse its arguments, call it, print its report and return the exit status.

Modules that only some runs need are imported where they are used, so that `plan` starts quickly.
"""

from __future__ import annotations

import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from gpuenv._base.errors import GpuenvError, OutsideError
from gpuenv._cli.parser import build_parser
from gpuenv._cli.report import INTERRUPTED, Report
from gpuenv._cli.session import Session
from gpuenv._core.model import Finding
from gpuenv._operations.context import outside_error


def _failure_report(error: GpuenvError) -> Report:
    from gpuenv._base.index_config import redact

    return Report([Finding(error.code, "error", redact(error.message), error.fix)], status=error.status)


def _run_command(words: list[str], session: Session) -> Report:
    """Run the command that the words name. A failure or an interrupt becomes a report too."""
    try:
        arguments = build_parser(session.program, words).parse_args(words)
        session.strict = getattr(arguments, "strict", False)
        session.assume_yes = getattr(arguments, "yes", False)
        session.verbose = getattr(arguments, "verbose", False)
        report: Report = import_module(f"gpuenv._cli.commands.{arguments.module}").run(arguments, session)
        return report
    except GpuenvError as error:
        return _failure_report(error)
    except OSError as error:
        return _failure_report(outside_error(error))
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return Report([Finding("interrupted", "error", f"Interrupted. {session.nothing_changed}")], status=INTERRUPTED)


def _prepare_process() -> None:
    """Make output safe for any file name, and give a scheduler's signal or a closed terminal a clean roll-back."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
            stream.reconfigure(errors="backslashreplace")  # a legacy code page lacks most letters
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def _print_report(report: Report, session: Session) -> None:
    if session.as_json:
        print(json.dumps(report.to_json(), indent=2), flush=True)
        return
    from gpuenv._cli.render import print_result

    print_result(report, session.shown)


def main(argv: Sequence[str] | None = None, program: str = "gpuenv") -> int:
    """Run the command line, and return its exit status. `program` is how the user called it."""
    if "_ARGCOMPLETE" in os.environ:
        from gpuenv._cli.commands.completion import complete

        complete()
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    session = Session(program, as_json="--json" in words)
    _prepare_process()
    report = session.finish(_run_command(words, session))
    try:
        _print_report(report, session)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would fail again as it exits
        if not isinstance(error, BrokenPipeError):
            print(f"Cannot write the result: {error.strerror}.", file=sys.stderr)
            return OutsideError.status
    return report.exit_status(strict=session.strict)
