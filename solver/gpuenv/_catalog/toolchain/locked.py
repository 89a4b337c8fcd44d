"""Judging the build tools of a lock that was read from a file. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from packaging.utils import canonicalize_name

from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.choose import ToolchainChoice, for_extensions
from gpuenv._catalog.toolchain.load import toolchains_of
from gpuenv._catalog.toolchain.packages import Tooling, build_tools, locked_cuda, source_choice, source_environment
from gpuenv._core.lock import Lock
from gpuenv._core.model import Build, Finding, Host
from gpuenv._core.nvidia.device_code import fits
from gpuenv._core.request import Request, conda_name


def _supplied(lock: Lock, request: Request, toolings: Sequence[Tooling]) -> Tooling:
    """The way of supplying the tools that was taken. Its findings say what is left to the user."""
    versions = {canonicalize_name(package.name): package.version for package in lock.packages}
    named = {canonicalize_name(conda_name(spec)) for spec in (*request.conda, *request.pip)}

    def is_locked(spec: str) -> bool:
        name = canonicalize_name(conda_name(spec))
        stem = spec.replace("==", " ").split()[-1][:-1] if spec.endswith(".*") else ""
        return name in named or (name in versions and f"{versions[name]}.".startswith(stem))

    for tooling in toolings:
        absent = [spec for spec in (*tooling.conda, *tooling.pypi) if not is_locked(spec)]
        if set(absent) <= set(tooling.spare):
            return reduce(Tooling.without, absent, tooling)
    return Tooling()


def _other_gpus(choice: ToolchainChoice, host: Host, database: Database) -> Iterator[Finding]:
    for gpu in dict.fromkeys(host.gpus) if choice.targets else ():
        if gpu.capability and not any(fits(target, gpu.capability, database.cuda) for target in choice.targets):
            built = ", ".join(dict.fromkeys(str(target.capability) for target in choice.targets))
            message = f"The environment's variables compile for {built}, and that code does not load on {gpu}."
            fix = "Add this host to the lock with gpuenv add, or take the variables from gpuenv toolchain."
            yield Finding("other-architecture", "warning", message, fix)


def judge_tools(lock: Lock, builds: Sequence[Build], host: Host, database: Database) -> list[Finding]:
    """What the lock leaves to the user, and whether what is compiled in its environment runs on the host."""
    request, data, findings = lock.request, toolchains_of(database), list[Finding]()
    if not (request and lock.hosts and lock.platform == host.platform):
        return []
    own, has_conda = lock.hosts[0], not lock.is_venv
    if request.from_source:
        request = replace(request, cuda=locked_cuda(request, own))
        choice, (wish, *others) = source_choice(request, own, data), request.frameworks
        toolings = list(source_environment(request, own, database, has_conda=has_conda).toolings)
        wishes = (replace(wish, specifier=f"=={choice.job.version}"), *others)
        pinned = replace(request, frameworks=wishes, cuda=choice.job.cuda, cpu=choice.job.cuda is None)
        findings += source_environment(pinned, host, database, has_conda=has_conda).findings
    elif request.build_tools and builds:
        choice, toolings = for_extensions(builds, own, data), build_tools(builds, own, database, has_conda=has_conda)
    else:
        return []
    findings += [*_supplied(lock, request, toolings).findings, *_other_gpus(choice, host, database)]
    return findings
