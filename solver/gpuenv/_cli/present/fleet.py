"""Reports about several machines: a table of hosts against verdicts, and one report for several platforms."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from gpuenv._cli.report import Line, Report, Table, build_json
from gpuenv._core.fleet import label
from gpuenv._core.model import Host, verdict_of
from gpuenv._core.plan import Plan
from gpuenv._core.plan.fleet import Fleet, MachineVerdict, survey
from gpuenv._core.rules import Stack

_ROWS_SHOWN = 30
_REASONS_TOLD = 5
_WORST_FIRST = ("fails", "unknown", "caveat", "works")


def _builds(stack: Stack) -> list[dict[str, Any]]:
    return [build_json(build, stack.cudnn) for build in stack.builds]


def _words(stack: Stack) -> str:
    return ", ".join(map(str, stack.builds))


def _names(hosts: Sequence[Host]) -> list[str]:
    return [name for host in hosts for name in host.names or [label([host])]]


def _cells(host: Host) -> list[str]:
    """The name, the GPUs and the driver."""
    name = host.names[0] if host.names else "-"
    cards = dict.fromkeys(re.sub(r"^(?:NVIDIA )?(?:GeForce (?=\w))?", "", gpu.name or str(gpu)) for gpu in host.gpus)
    return [f"{name} +{host.count - 1:,}" if host.count > 1 else name, ", ".join(cards) or "none", host.driver or "-"]


def _table(host: Host, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    hidden = len(rows) - _ROWS_SHOWN
    rest = [[f"{hidden:,} more kinds: see --json", *[""] * (len(columns) + 2)]] if hidden > 0 else []
    return Table(f"Hosts: {host.platform}", ["Host", "GPU", "Driver", *columns], [*rows[:_ROWS_SHOWN], *rest])


def machines_table(host: Host) -> Table:
    return _table(host, ["CUDA"], [[*_cells(kind), kind.cuda or "-"] for kind in host.kinds])


def _row_json(row: MachineVerdict) -> dict[str, Any]:
    host = row.host
    gpus = dict.fromkeys((gpu.name, gpu.capability and str(gpu.capability)) for gpu in host.gpus)
    return {
        "names": _names([host]),
        "count": host.count,
        "platform": host.platform,
        "driver": host.driver,
        "gpus": [{"name": name, "compute_capability": capability} for name, capability in gpus],
        "verdict": verdict_of(row.findings),
        "alone": _builds(row.alone) if row.alone else None,
        "holds_back": row.holds_back is not None,
        "findings": [asdict(finding) for finding in row.findings],
    }


def _held_back(fleet: Fleet, report: Report) -> Iterator[Line]:
    reasons: dict[str, list[Host]] = {}
    for row in fleet.rows:
        if row.holds_back and not any(finding.message.endswith(row.holds_back) for finding in report.findings):
            reasons.setdefault(row.holds_back, []).append(row.host)
    told = [(label(hosts), reason) for reason, hosts in reasons.items()]
    yield from (("Held by", f"{name}: {reason}") for name, reason in told[:_REASONS_TOLD])
    if told[_REASONS_TOLD:]:
        yield "Held by", "others too; --json has them."
    if fleet.without:
        yield "Held by", f"The rest could have {_words(fleet.without)}."


def _groups(fleet: Fleet) -> Iterator[Line]:
    left = sum(row.host.count for row in fleet.rows) - sum(h.count for group in fleet.groups for h in group.hosts)
    if fleet.groups:
        which = f"Leaving out {left:,}, the" if left else "The"
        yield "Split", f"No environment is known to run on all. {which} fewest groups that have one each:"
    for number, group in enumerate(fleet.groups, 1):
        yield f"Group {number}", f"{label(group.hosts)}: {_words(group.stack)}"


def with_hosts(report: Report, host: Host, fleet: Fleet) -> Report:
    """Add the table of hosts against verdicts, and what follows from it."""
    homes = {id(member): number for number, group in enumerate(fleet.groups, 1) for member in group.hosts}
    rows = sorted(fleet.rows, key=lambda row: (_WORST_FIRST.index(verdict_of(row.findings)), not row.holds_back))
    columns: dict[str, list[str]] = {
        "Verdict": [verdict_of(row.findings) for row in rows],
        "Alone": [row.alone.builds[0].version if row.alone else "-" for row in rows],
        "Group": [str(homes.get(id(row.host), "-")) for row in rows],
    }
    shown = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    cells = [[*_cells(row.host), *(column[index] for column in shown.values())] for index, row in enumerate(rows)]
    extra = {
        "hosts": list(map(_row_json, fleet.rows)),
        "held_back_by": _names([row.host for row in fleet.rows if row.holds_back]),
        "groups": [
            {"names": _names(group.hosts), "python": group.stack.python, "builds": _builds(group.stack)}
            for group in fleet.groups
        ],
    }
    return replace(
        report,
        tables=[*report.tables, _table(host, list(shown), cells)],
        extra={**report.extra, **extra},
        lines=[*report.lines, *_held_back(fleet, report)],
        closing=[*_groups(fleet), *report.closing],
    )


def fleet_report(report: Report, planned: Plan, stack: Stack | None) -> Report:
    """Add how each machine fares with `stack`, or with None how to split them. One machine's report is unchanged."""
    if planned.host.count == 1 or planned.problem.request.cpu:
        return report
    return with_hosts(report, planned.host, survey(planned, stack))


def platforms_report(reports: Mapping[str, Report]) -> Report:
    """One report from one for each platform. The verdict is the worst; other keys of the JSON are the first's."""
    first, *others = reports.values()
    if not others:
        return first
    common = set(first.findings).intersection(*(report.findings for report in others))
    findings = [
        finding if finding in common else replace(finding, message=f"{platform}: {finding.message}")
        for platform, report in reports.items()
        for finding in report.findings
    ]
    each = [{"platform": platform, **report.to_json()} for platform, report in reports.items()]
    return replace(
        first,
        findings=list(dict.fromkeys(findings)),
        extra={**first.extra, "platforms": [{k: v for k, v in one.items() if k != "schema"} for one in each]},
        lines=[line for report in reports.values() for line in (*report.lines, *report.closing)],
        closing=(),
        tables=[table for report in reports.values() for table in report.tables],
    )
