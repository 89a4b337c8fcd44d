"""`gpuenv check`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._cli.inputs import request_options, targets_from
from gpuenv._cli.present.fleet import platforms_report, with_hosts
from gpuenv._cli.report import Report, Session, stack_report
from gpuenv._core.plan import request_for
from gpuenv._core.plan.fleet import Fleet
from gpuenv._formats.readers import open_document
from gpuenv._host import host_to_json
from gpuenv._operations.check import Checked, Question, ask, check
from gpuenv._operations.source_hints import explained


def run(arguments: Namespace, session: Session) -> Report:
    if arguments.file == "-" and "-" in arguments.hosts:
        raise InputError("--file and --host cannot both read standard input.")
    database = session.database
    document = None if arguments.file is None else open_document(arguments.file)
    question = ask(database, arguments.frameworks, document, **request_options(arguments))
    hosts, reports = targets_from(arguments, database), {}
    for host in hosts:
        asked = replace(question, request=request_for(question.request, host, hosts))
        report = _report(asked, check(asked, host, database))
        reports[host.platform] = replace(report, findings=explained(report.findings, question.request, host, database))
    return platforms_report(reports)


def _report(question: Question, checked: Checked) -> Report:
    report = stack_report(checked.stack, checked.findings, checked.host, "Judged")
    extra = {"host": host_to_json(checked.host), "format": checked.kind, "nearest": checked.nearest}
    read = [("File", f"{question.document.path}, read as {checked.kind}")] if question.document else []
    report = replace(report, extra=extra, lines=[*read, *report.lines])
    return with_hosts(report, checked.host, Fleet(checked.rows)) if checked.rows else report
