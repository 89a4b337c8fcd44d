"""The `add` command."""

from __future__ import annotations

from argparse import Namespace

from gpuenv._cli.inputs import host_options, request_options
from gpuenv._cli.lock_inputs import change_options
from gpuenv._cli.present.outcome import change_report
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.add import add


def run(arguments: Namespace, session: Session) -> Report:
    outcome = add(
        request_options(arguments),
        host_options(arguments),
        change_options(arguments),
        session.context,
        add_this_host=arguments.this_host,
    )
    return change_report(outcome, session.program, session.nothing_changed)
