"""The `lock` command, and `lock --check`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from gpuenv._cli.lock_inputs import lock_options
from gpuenv._cli.present.outcome import outcome_report
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.lock import lock
from gpuenv._operations.lock_check import check_lock, lock_to_check


def run(arguments: Namespace, session: Session) -> Report:
    options = lock_options(arguments)
    if not arguments.check:
        return outcome_report(lock(options, session.context))
    path = lock_to_check(options)
    report = outcome_report(check_lock(path, options, session.context))
    return replace(report, extra={**report.extra, "lock": str(path)})
