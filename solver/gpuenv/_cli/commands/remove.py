"""The `remove` command."""

from __future__ import annotations

from argparse import Namespace

from gpuenv._cli.lock_inputs import change_options
from gpuenv._cli.present.outcome import change_report
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.remove import remove


def run(arguments: Namespace, session: Session) -> Report:
    outcome = remove([*arguments.names, *arguments.flagged], change_options(arguments), session.context)
    return change_report(outcome, session.program, session.nothing_changed)
