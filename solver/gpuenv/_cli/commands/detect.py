"""The `detect` command."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from gpuenv._cli.inputs import host_options
from gpuenv._cli.present.fleet import machines_table
from gpuenv._cli.present.host_fields import field_value, parse_field
from gpuenv._cli.present.hosts import host_lines
from gpuenv._cli.report import Line, Report
from gpuenv._cli.session import Session
from gpuenv._core.model import Finding, Host, verdict_of
from gpuenv._core.nvidia.driver import unidentified
from gpuenv._host import host_to_json
from gpuenv._host.system import job_node
from gpuenv._operations.hosts import find_hosts


def _unidentified_gpus(hosts: Sequence[Host]) -> list[Finding]:
    """Return a finding for each GPU of unknown capability, unless its host has a graver fault."""
    findings = []
    for host in hosts:
        if verdict_of(host.findings) != "fails":
            findings += [unidentified(gpu) for gpu in dict.fromkeys(host.gpus) if gpu.capability is None]
    return findings


def _field_report(name: str, hosts: Sequence[Host], *, as_json: bool) -> Report:
    """Print one value or nothing: a script must not take part of a list, or a message, for it."""
    errors = [finding for host in hosts for finding in host.findings if finding.severity == "error"]
    if errors:
        return Report(errors, status=1)
    if name in ("capabilities", "cuda-architectures") and (unknown := _unidentified_gpus(hosts)):
        return Report(unknown, status=3)
    value = field_value(name, hosts)
    if not as_json:
        print(value)
    return Report(extra={"field": name, "value": value}, status=0, judged=not as_json)


def _lines(host: Host) -> list[Line]:
    lines = host_lines(host)
    if host.cpu_features:
        lines.append(("CPU", " ".join(host.cpu_features)))
    versions = {"CUDA": host.system_cuda, "cuDNN": host.system_cudnn}
    installed = [f"{name} {version}" for name, version in versions.items() if version]
    if installed:
        lines.append(("System", ", ".join(installed)))
    return lines


def run(arguments: Namespace, session: Session) -> Report:
    field = None if arguments.field is None else parse_field(arguments.field)
    options = host_options(arguments)
    hosts = find_hosts(options, session.database)
    if field:
        return _field_report(field, hosts, as_json=session.as_json)
    if not options.describes_another and (node := job_node(os.environ)):
        hosts = [replace(hosts[0], names=(node,))]
    findings = [finding for host in hosts for finding in host.findings]
    status = 1 if verdict_of(findings) == "fails" else 0
    if session.as_json:  # a host file: what follows from its GPUs is worked out anew when it is read
        extra = host_to_json(hosts[0])
        if len(hosts) > 1:
            extra["platforms"] = [host_to_json(host) for host in hosts]
        return Report(findings, extra=extra, status=status, judged=False)
    return Report(
        [*findings, *_unidentified_gpus(hosts)],
        lines=[line for host in hosts for line in _lines(host)],
        tables=[machines_table(host) for host in hosts if host.members],
        status=status,
        judged=False,
    )
