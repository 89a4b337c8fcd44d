"""The `update` command."""

from __future__ import annotations

from argparse import Namespace

from gpuenv._cli.inputs import host_options
from gpuenv._cli.lock_inputs import change_options
from gpuenv._cli.present.outcome import change_report
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.update import update


def run(arguments: Namespace, session: Session) -> Report:
    outcome = update(
        arguments.names,
        host_options(arguments),
        change_options(arguments),
        session.context,
        python=arguments.python,
        as_of=arguments.as_of,
        for_this_host=arguments.this_host,
    )
    return change_report(outcome, session.program, session.nothing_changed)
