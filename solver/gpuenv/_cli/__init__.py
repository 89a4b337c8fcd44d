"""The command line: `gpuenv` and `conda gpuenv`."""

from __future__ import annotations

import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from gpuenv._base.errors import GpuenvError, OutsideError, advice_for
from gpuenv._cli.parser import build_parser
from gpuenv._cli.report import INTERRUPTED, Report, Session
from gpuenv._core.model import Finding


def _failure(error: GpuenvError) -> Report:
    from gpuenv._base.index_config import redact

    return Report([Finding(error.code, "error", redact(error.message), error.fix)], status=error.status)


def _execute(words: list[str], program: str, session: Session) -> Report:
    try:
        arguments = build_parser(program, words).parse_args(words)
        session.strict = getattr(arguments, "strict", False)
        # Each command imports only what it needs: `plan` must not pay for YAML, HTTP or conda.
        report: Report = import_module(f"gpuenv._cli.commands.{arguments.module}").run(arguments, session)
        return report
    except GpuenvError as error:
        return _failure(error)
    except OSError as error:
        message = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
        return _failure(OutsideError(message, advice_for(message)))
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return Report([Finding("interrupted", "error", f"Interrupted. {session.nothing_changed}")], status=INTERRUPTED)


def main(argv: Sequence[str] | None = None, program: str = "gpuenv") -> int:
    if "_ARGCOMPLETE" in os.environ:
        import_module("gpuenv._cli.commands.completion").complete()
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    session = Session(program, as_json="--json" in words)
    for stream in (sys.stdout, sys.stderr):  # a legacy code page lacks most letters, and a file's name may have any
        if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
            stream.reconfigure(errors="backslashreplace")
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):  # a scheduler or a closed terminal also gets a clean roll-back
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    report = session.finish(_execute(words, program, session))
    try:
        if session.as_json:
            print(json.dumps(report.to_json(), indent=2), flush=True)
        else:
            import_module("gpuenv._cli.render").show(report, session)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"Cannot write the result: {error.strerror}.", file=sys.stderr)
            return OutsideError.status
    return report.exit_status(strict=session.strict)
