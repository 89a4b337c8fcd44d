"""The `check` command."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from gpuenv._cli.inputs import host_options, request_options
from gpuenv._cli.present.builds import stack_report, with_packages
from gpuenv._cli.present.fleet import with_fleet
from gpuenv._cli.present.platforms import combine_reports
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._core.plan.fleet import Fleet
from gpuenv._host import host_to_json
from gpuenv._operations.check import Checked
from gpuenv._operations.check_hosts import check_hosts


def _platform_report(checked: Checked, file: str | None, named: Sequence[str]) -> Report:
    report = stack_report(checked.stack, checked.findings, checked.host, "Judged")
    report = with_packages(report, checked.gpu_packages)
    judged = {verdict.package.name for verdict in checked.gpu_packages}
    if others := [name for name in named if name not in judged]:
        report = replace(report, lines=[*report.lines, ("Package", f"{', '.join(others)}: no known GPU code")])
    extra = {"host": host_to_json(checked.host), "format": checked.kind, "nearest": checked.nearest}
    report = replace(report, extra=extra)
    if file:
        report = replace(report, lines=[("File", f"{file}, read as {checked.kind}"), *report.lines])
    if checked.rows:
        report = with_fleet(report, checked.host, Fleet(checked.rows))
    return report


def run(arguments: Namespace, session: Session) -> Report:
    result = check_hosts(request_options(arguments), arguments.file, host_options(arguments), session.database)
    reports = {
        platform: _platform_report(checked, result.file, result.named) for platform, checked in result.platforms.items()
    }
    return combine_reports(reports)
