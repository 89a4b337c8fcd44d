"""The ways into an examination. What only one of them needs is imported by it, as the others should be quick."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuenv._base.errors import GpuenvError
from gpuenv._catalog.binaries.dynamic_loader import Disk
from gpuenv._catalog.database import Database
from gpuenv._catalog.database.load_steps import load_loading
from gpuenv._core.fleet import change_each
from gpuenv._core.model import Host
from gpuenv._core.request import FrameworkSpec, Request
from gpuenv._doctor.files.checks import examine
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.environment import open_environment
from gpuenv._doctor.files.fix_commands import Invocation
from gpuenv._doctor.model import Examination, Fault, as_fault


def _on(platform: str, host: Host, asker: Invocation) -> Host:
    """The host, on the platform that the files are for. This machine says nothing about one of another system."""
    if platform == host.platform or (asker.described and "platform" not in host.assumed):
        return host
    if not asker.described:
        return Host(platform)
    glibc = host.glibc if platform.startswith("linux") else None
    return change_each(host, lambda one: replace(one, platform=platform, glibc=glibc))


def examine_environment(
    prefix: Path,
    host: Host,
    database: Database,
    asker: Invocation,
    shell: Mapping[str, str] | None = None,
) -> tuple[Examination, Host]:
    """Returns the host as it was judged, too."""
    env = open_environment(prefix, dict(os.environ if shell is None else shell), Disk())
    host = _on(env.platform, host, asker)
    return examine(DoctorContext(env, host, database, load_loading(), asker)), host


def examine_app(
    folder: Path,
    host: Host,
    database: Database,
    asker: Invocation,
    shell: Mapping[str, str] | None = None,
) -> tuple[Examination, Host]:
    from gpuenv._doctor.files.app import examine_bundles
    from gpuenv._doctor.files.app_libraries import bundles_in

    variables = dict(os.environ if shell is None else shell)
    bundles = list(bundles_in(folder, host.platform, variables, Disk(), database, load_loading()))
    host = _on(bundles[0].target_platform, host, asker) if bundles else host
    return examine_bundles(folder, bundles, host, asker), host


def explain_failure(prefix: Path, host: Host, text: str, database: Database, program: str = "gpuenv") -> list[Fault]:
    """The causes of a failure in an environment, root causes first. Empty if none is found; it never raises.

    What the files show is certain, so the text is asked only when they show no error.
    """
    from gpuenv._doctor.logs import diagnose
    from gpuenv._doctor.logs.faults import faults_of

    try:
        asker = Invocation(program, indexes=database.defaults.indexes)
        found, host = examine_environment(prefix, host, database, asker)
        if errors := [as_fault(finding) for finding in found.findings if finding.severity == "error"]:
            return errors
        wishes = tuple(FrameworkSpec(build.framework, f"=={build.version}", None) for build in found.builds)
        diagnosis = diagnose(text, host, Request(wishes, found.python), database)
        return faults_of(diagnosis) if diagnosis.recognised else []
    except (GpuenvError, OSError):
        return []
