"""The `plan` command."""

from __future__ import annotations

from argparse import Namespace

from gpuenv._cli.inputs import host_options, request_options
from gpuenv._cli.present.platforms import combine_reports, platform_report
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.plan import parse_plan_request, plan


def run(arguments: Namespace, session: Session) -> Report:
    request = parse_plan_request(request_options(arguments), session.database)
    results = plan(request, host_options(arguments), session.database)
    return combine_reports({result.host.platform: platform_report(result) for result in results})
