"""`gpuenv plan`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace

from gpuenv._catalog.database.as_of import plan_as_of
from gpuenv._cli.inputs import request_from, targets_from
from gpuenv._cli.present.fleet import fleet_report, platforms_report
from gpuenv._cli.report import Line, Report, Session, stack_report
from gpuenv._core.plan import PassedOver, Plan, request_for
from gpuenv._core.request import parse_date
from gpuenv._core.rules import Stack
from gpuenv._host import host_to_json
from gpuenv._operations.source_hints import explained

_RUNS_TOLD = 3


def _skipped(run: PassedOver) -> Line:
    span = run.versions[0] if len(run.versions) == 1 else f"{run.versions[-1]} to {run.versions[0]}"
    return "Skipped", f"{span}: {' '.join(reason.message for reason in run.reasons)}"


def skipped_lines(runs: Sequence[PassedOver]) -> list[Line]:
    """The runs next to the choice say the most. Beyond those, only the newest is told."""
    if len(runs) <= _RUNS_TOLD + 1:  # a line for the rest would save nothing
        return list(map(_skipped, runs))
    between = runs[1 : 1 - _RUNS_TOLD]
    rest = ("Skipped", f"{between[-1].versions[-1]} to {between[0].versions[0]}: for other reasons; --json has them.")
    return [_skipped(runs[0]), rest, *map(_skipped, runs[1 - _RUNS_TOLD :])]


def plan_report(planned: Plan) -> Report:
    report = stack_report(planned.choice.stack if planned.choice else Stack(()), planned.findings, planned.host)
    advice = [("Unlock", f"{text[0].upper()}{text[1:]}.") for text in planned.unlocks]
    extra = {
        "host": host_to_json(planned.host),
        "passed_over": [asdict(run) for run in planned.passed_over],
        "unlocks": planned.unlocks,
        "nearest": planned.nearest,
    }
    if planned.choice:
        return replace(report, extra=extra, lines=[*report.lines, *skipped_lines(planned.passed_over), *advice])
    return replace(report, extra=extra, closing=[*advice, *([("Try", planned.nearest)] if planned.nearest else [])])


def run(arguments: Namespace, session: Session) -> Report:
    request = request_from(arguments, session.database)
    request = replace(request, as_of=None if arguments.as_of is None else parse_date(arguments.as_of))
    hosts, reports = targets_from(arguments, session.database), {}
    for host in hosts:
        planned = plan_as_of(request_for(request, host, hosts), host, session.database)
        stack = planned.choice.stack if planned.choice else None
        findings = explained(planned.findings, request, host, session.database)
        report = replace(plan_report(planned), findings=findings)
        reports[host.platform] = fleet_report(report, planned, stack)
    return platforms_report(reports)
