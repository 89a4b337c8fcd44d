"""`gpuenv detect`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._cli.inputs import host_options
from gpuenv._cli.present.hosts import host_lines
from gpuenv._cli.report import Line, Report
from gpuenv._cli.session import Session
from gpuenv._core.model import Capability, Finding, Host, parse_version, verdict_of
from gpuenv._core.nvidia.driver import unidentified
from gpuenv._host import host_to_json
from gpuenv._host.system import job_node
from gpuenv._operations.hosts import find_hosts

_Machines = Sequence[Host]


def _listed(values: Iterable[object]) -> str:
    """As CMake and TORCH_CUDA_ARCH_LIST write lists."""
    return ";".join(dict.fromkeys(str(value) for value in values if value))


def _oldest(versions: Iterable[str | None]) -> str:
    return min(filter(None, versions), key=parse_version, default="")


def _capabilities(machines: _Machines) -> list[Capability]:
    return sorted(gpu.capability for machine in machines for gpu in machine.gpus if gpu.capability)


_FIELDS: dict[str, Callable[[_Machines], str]] = {
    "gpu-count": lambda machines: str(sum(len(machine.gpus) * machine.count for machine in machines)),
    "gpus": lambda machines: _listed(gpu.name for machine in machines for gpu in machine.gpus),
    "capabilities": lambda machines: _listed(_capabilities(machines)),
    "cuda-architectures": lambda machines: _listed(f"{c.major}{c.minor}" for c in _capabilities(machines)),
    "driver": lambda machines: _oldest(machine.driver for machine in machines),
    "cuda": lambda machines: _oldest(machine.cuda for machine in machines),
    "platform": lambda machines: _listed(machine.platform for machine in machines),
    "glibc": lambda machines: _oldest(machine.glibc for machine in machines),
    "system-cuda": lambda machines: _oldest(machine.system_cuda for machine in machines),
    "system-cudnn": lambda machines: _oldest(machine.system_cudnn for machine in machines),
}
_ALIASES = {
    "count": "gpu-count",
    "capability": "capabilities",
    "compute-capability": "capabilities",
    "compute-capabilities": "capabilities",
    "driver-version": "driver",
}


def _field_name(text: str) -> str:
    name = text.strip().lower().replace("_", "-")
    if _ALIASES.get(name, name) not in _FIELDS:
        raise InputError(f"--field: there is no field {text!r}.", f"Choose among {', '.join(_FIELDS)}.")
    return _ALIASES.get(name, name)


def _unidentified(host: Host) -> list[Finding]:
    cards = () if verdict_of(host.findings) == "fails" else dict.fromkeys(host.gpus)
    return [unidentified(gpu) for gpu in cards if gpu.capability is None]


def _field(name: str, hosts: Sequence[Host], session: Session) -> Report:
    """Standard output holds the value or nothing: a script must not take part of a list, or a message, for it."""
    if errors := [finding for host in hosts for finding in host.findings if finding.severity == "error"]:
        return Report(errors, status=1)
    if name in ("capabilities", "cuda-architectures") and (gaps := [f for h in hosts for f in _unidentified(h)]):
        return Report(gaps, status=3)
    value = _FIELDS[name]([kind for host in hosts for kind in host.kinds])
    if not session.as_json:
        print(value)
    return Report(extra={"field": name, "value": value}, status=0, judged=not session.as_json)


def _lines(host: Host) -> list[Line]:
    lines = host_lines(host)
    if host.cpu_features:
        lines.append(("CPU", " ".join(host.cpu_features)))
    installed = (("CUDA", host.system_cuda), ("cuDNN", host.system_cudnn))
    if system := ", ".join(f"{name} {version}" for name, version in installed if version):
        lines.append(("System", system))
    return lines


def run(arguments: Namespace, session: Session) -> Report:
    name = None if arguments.field is None else _field_name(arguments.field)
    hosts = find_hosts(host_options(arguments), session.database)
    if name:
        return _field(name, hosts, session)
    if not host_options(arguments).describes_another and (node := job_node(os.environ)):
        hosts = [replace(hosts[0], names=(node,))]
    findings = [finding for host in hosts for finding in host.findings]
    status = 1 if verdict_of(findings) == "fails" else 0
    extra = {**host_to_json(hosts[0]), **({"platforms": list(map(host_to_json, hosts))} if hosts[1:] else {})}
    if session.as_json:  # a host file: what follows from its GPUs is worked out anew when it is read
        return Report(findings, extra=extra, status=status, judged=False)
    from gpuenv._cli.present.fleet import machines_table

    findings += [finding for host in hosts for finding in _unidentified(host)]
    lines = [line for host in hosts for line in _lines(host)]
    tables = [machines_table(host) for host in hosts if host.members]
    return Report(findings, lines=lines, tables=tables, status=status, judged=False)
