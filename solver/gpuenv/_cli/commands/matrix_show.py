"""The `matrix show` command."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from gpuenv._cli.inputs import host_options, request_options
from gpuenv._cli.present.matrix import listing_report, overview_report
from gpuenv._cli.present.matrix_packages import packages_report
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._operations.matrix_packages import list_packages, split_specs
from gpuenv._operations.matrix_show import discrete_gpus, list_builds, names_host, summarize

_RELEASES_IN_DIGEST = 2  # of each framework in the text, when no framework is named


def run(arguments: Namespace, session: Session) -> Report:
    database = session.database
    filters, packages = split_specs(request_options(arguments), database)
    hosts = host_options(arguments)
    if packages:
        listings = list_packages(packages, filters, hosts, database)
        return packages_report(listings, discrete_gpus(database.cuda), with_evidence=arguments.evidence)
    if not (filters.is_given or arguments.evidence or names_host(hosts)):
        return overview_report(summarize(database), sorted(database.inspected_names))
    is_digest = not filters.frameworks and not session.as_json
    listing = list_builds(filters, hosts, database, max_releases=_RELEASES_IN_DIGEST if is_digest else None)
    report = listing_report(listing, discrete_gpus(database.cuda), with_evidence=arguments.evidence)
    if not is_digest or not listing.frameworks:
        return report
    hint = f"These are the newest {_RELEASES_IN_DIGEST} releases of each. --framework NAME lists all."
    return replace(report, closing=[*report.closing, ("More", hint)])
