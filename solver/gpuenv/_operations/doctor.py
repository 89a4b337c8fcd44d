"""The `doctor` operations: diagnose an environment, a program's folder or an error text.

Each imports its half of the doctor when it is called, since either half is slow to load.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv._base.errors import InputError
from gpuenv._base.text import real_path
from gpuenv._catalog.database import Database
from gpuenv._core.model import Finding, Host
from gpuenv._core.rules import Stack
from gpuenv._formats.request_words import parse_request
from gpuenv._host import probe, resolve_host
from gpuenv._operations.context import Context
from gpuenv._operations.hosts import HostOptions, find_host
from gpuenv._operations.options import EnvironmentName
from gpuenv._operations.request_options import RequestOptions

if TYPE_CHECKING:
    from gpuenv._core.gpu_packages.verdicts import PackageVerdict
    from gpuenv._doctor.files.fix_commands import Invocation
    from gpuenv._doctor.model import Examination


@dataclass(frozen=True, kw_only=True)
class DoctorResult:
    """What the doctor found."""

    host: Host | None  # None if a text says nothing of its machine
    stack: Stack
    findings: Sequence[Finding]
    place: Path | None = None  # the environment or folder that was examined
    kind: str = ""  # what kind of environment that is, in words
    gpu_packages: Sequence[PackageVerdict] = ()  # each with its share of `findings`


def _described_host(hosts: HostOptions, database: Database) -> Host | None:
    """Return the host as far as the options give it. A text may come from any machine, so this one is not probed."""
    if hosts.describes_another:
        return find_host(hosts, database)
    if not (hosts.glibc or hosts.system_cuda or hosts.system_cudnn):
        return None
    host = resolve_host(
        database, platform="linux-64", glibc=hosts.glibc, system_cuda=hosts.system_cuda, system_cudnn=hosts.system_cudnn
    )
    return replace(host, assumed=("platform", *host.assumed))


def diagnose_log(log: str, request: RequestOptions, hosts: HostOptions, context: Context) -> DoctorResult:
    """Name the cause of the errors in a file of text; `-` is standard input."""
    from gpuenv._doctor.logs import diagnose, read_log
    from gpuenv._doctor.logs.faults import faults_of
    from gpuenv._formats.readers.requested import judged_names

    if log == "-" and "-" in hosts.files:
        raise InputError("--log and --host cannot both read standard input.")
    database = context.database
    parsed = parse_request(
        database, judged_names(database), request.frameworks, may_be_empty=True, **request.keywords()
    )
    diagnosis = diagnose(read_log(log), _described_host(hosts, database), parsed, database)
    stack = Stack(diagnosis.builds, diagnosis.python)
    return DoctorResult(host=diagnosis.host, stack=stack, findings=faults_of(diagnosis))


def _invocation(request: RequestOptions, hosts: HostOptions, context: Context) -> Invocation:
    from gpuenv._doctor.files.fix_commands import Invocation

    if replace(request, sources=()).is_given:
        message = "Doctor reads what is installed, so flags such as --framework go only with --log."
        raise InputError(message, f"To judge builds by name, use {context.program} check.")
    return Invocation(context.program, request.allowed_sources(), context.publishers, hosts.describes_another)


def _result(place: Path, examination: Examination, host: Host) -> DoctorResult:
    stack = Stack(examination.builds, examination.python, examination.cudnn)
    return DoctorResult(
        host=host,
        stack=stack,
        findings=examination.findings,
        place=place,
        kind=examination.kind,
        gpu_packages=examination.gpu_packages,
    )


def diagnose_environment(
    environment: EnvironmentName, request: RequestOptions, hosts: HostOptions, context: Context
) -> DoctorResult:
    """Examine the files of the environment that is named, or else of the active one."""
    from gpuenv._doctor.examine import examine_environment
    from gpuenv._doctor.model import as_fault
    from gpuenv._operations.drift import drift_findings
    from gpuenv._operations.environment_paths import prefix_to_examine

    invocation = _invocation(request, hosts, context)
    other_ways = "For a program's folder use --app, and for an error text --log."
    prefix = prefix_to_examine(environment, other_ways=other_ways)
    host = find_host(hosts, context.database)
    result = _result(prefix, *examine_environment(prefix, host, context.database, invocation))
    return replace(result, findings=[*result.findings, *map(as_fault, drift_findings(prefix, context))])


def diagnose_app(app: str, request: RequestOptions, hosts: HostOptions, context: Context) -> DoctorResult:
    """Examine the folder of a program that brings its own libraries."""
    from gpuenv._doctor.examine import examine_app

    invocation = _invocation(request, hosts, context)
    place = real_path(app)
    if not app or not place.exists():
        raise InputError(f"There is no folder at {app!r}.")
    folder = place if place.is_dir() else place.parent
    return _result(folder, *examine_app(folder, find_host(hosts, context.database), context.database, invocation))


def check_health(prefix: str, context: Context) -> DoctorResult:
    """Examine an environment against this machine, for `conda doctor`."""
    from gpuenv._doctor.examine import examine_environment
    from gpuenv._doctor.files.fix_commands import Invocation

    invocation = Invocation(context.program, indexes=context.publishers)
    place = real_path(prefix)
    return _result(place, *examine_environment(place, probe(context.database), context.database, invocation))
