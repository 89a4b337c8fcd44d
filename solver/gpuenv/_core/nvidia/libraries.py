"""Rules about the CUDA libraries that a build loads from other packages, or from the system."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuenv._core.facts import Facts, Framework
from gpuenv._core.fleet import on_each, with_gpus
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, major, matches, parse_version
from gpuenv._core.nvidia.cudnn import CUDNN, judge_cudnn
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.nvidia.package_names import provides_cuda_runtime
from gpuenv._core.rules.issues import known_issues
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements

_MINORS_TRIED = 40  # more than any major of CUDA or cuDNN has had


class FoundToolkit(NamedTuple):
    """A CUDA toolkit that a build would load its libraries from."""

    version: str
    # What has it, for messages: "the system", or a file and line. None if the build was seen to find it.
    holder: str | None = None

    def __str__(self) -> str:
        return f"{self.holder} has {self.version}" if self.holder else f"it finds {self.version}"


def library_build(library: Framework, version: str, user: Build) -> Build | None:
    """Return the measured wheel that stands for conda's package of a library: its release, else the closest earlier."""
    wanted = parse_version(version).release[:3]
    candidates = [b for b in library.builds if b.platform == user.platform and b.cuda_major == user.cuda_major]
    earlier = [build for build in candidates if parse_version(build.version).release[:3] <= wanted]
    if not earlier:
        return None
    closest = max(earlier, key=lambda build: parse_version(build.version))
    return replace(closest, package=library.name, version=version)


def judge_library(library: Build, host: Host, facts: Facts) -> Iterator[Finding]:
    """Report a library such as cuBLAS or NCCL that has dropped one of a host's GPUs."""
    if library.code:
        yield from on_each(with_gpus(host), lambda machine: _judge_library_on(library, machine, facts))


def judge_pinned_libraries(build: Build, host: Host, facts: Facts) -> Iterator[Finding]:
    """Judge the cuBLAS and NCCL wheels that a build pins exactly."""
    pins = runtime_requirements(build, facts).pins
    for name in facts.names:
        # The test of the name spares loading the data of a library that is not pinned.
        if name == CUDNN or not any(name in package for package in pins):
            continue
        library = facts.framework(name)
        for package in library.names("pypi"):
            if library.library and package in pins:
                yield from judge_library_wheel(library, package, pins[package], build.platform, host, facts)


def judge_library_wheel(
    library: Framework, package: str, version: str, platform: str, host: Host, facts: Facts
) -> Iterator[Finding]:
    """Judge one release of a library's wheel. One that is newer than all that were measured is reported as unknown."""
    measured = [build for build in library.builds if build.package == package and build.platform == platform]
    for build in measured:
        if parse_version(build.version) == parse_version(version):
            yield from judge_library(build, host, facts)
            return
    gpus_needed = 2 if library.multi_gpu else 1
    is_loaded = any(len(machine.gpus) >= gpus_needed for machine in host.kinds)
    if is_loaded and measured and all(parse_version(build.version) < parse_version(version) for build in measured):
        message = f"It is not known which GPUs {package} {version} has code for."
        yield Finding(UNKNOWN, "warning", message, "gpuenv matrix update measures new releases.")


def judge_runtime(
    build: Build,
    host: Host,
    facts: Facts,
    *,
    installed: Collection[str] | None = None,
    python: str | None = None,
    fallback: FoundToolkit | None = None,
) -> list[Finding]:
    """Judge what a plain install of a build leaves to the machine: its CUDA and its cuDNN.

    `installed` names the packages beside it. None means that it comes with its CUDA extra, if it has one.
    `fallback` is the toolkit that it would load on a machine that has none of its own.
    """

    def judge_on(machine: Host) -> list[Finding]:
        if not machine.gpus:
            return []
        findings = list(known_issues(build, machine, facts, python, plain_install=True))
        needs = runtime_requirements(build, facts)
        if needs.toolkit is None or (installed is None and needs.extra):
            return findings
        toolkit = FoundToolkit(machine.system_cuda, "the system") if machine.system_cuda else fallback
        findings += _judge_borrowed(build, machine, facts, installed=installed or (), toolkit=toolkit, python=python)
        return list(dict.fromkeys(findings))

    return on_each(with_gpus(host), judge_on)


def judge_toolkit(
    build: Build, toolkit: FoundToolkit, host: Host, facts: Facts, python: str | None = None
) -> list[Finding]:
    """Judge a toolkit as the CUDA of a build that brings none. Any other build has no findings."""
    needs = runtime_requirements(build, facts)
    if needs.toolkit is None or _is_bare_major_within(toolkit.version, needs.toolkit):
        return []
    if matches(toolkit.version, needs.toolkit):
        anywhere = list(known_issues(build, host, facts, python, plain_install=True))
        with_toolkit = known_issues(build, host, facts, python, plain_install=True, runtime=toolkit.version)
        return [finding for finding in with_toolkit if finding not in anywhere]
    is_untested = needs.older_untested and major(toolkit.version) == build.cuda_major
    verb = "is tested only with" if is_untested else "needs"
    message = f"{build.release} {verb} CUDA {build.cuda} ({needs.toolkit}), and {toolkit}."
    return [Finding("cuda-mismatch", "warning" if is_untested else "error", message, _create_advice(build))]


def _judge_library_on(library: Build, machine: Host, facts: Facts) -> Iterator[Finding]:
    """Judge a library on one machine. One that serves only work across GPUs is never loaded for a single GPU."""
    is_unused = facts.framework(library.framework).multi_gpu and len(machine.gpus) < 2
    for finding in judge_code(library, f"{library.package} {library.version}", machine, facts.cuda):
        if finding.code == "gpu-too-old":
            yield replace(finding, severity="info") if is_unused else finding


def _judge_borrowed(
    build: Build,
    machine: Host,
    facts: Facts,
    *,
    installed: Collection[str],
    toolkit: FoundToolkit | None,
    python: str | None,
) -> Iterator[Finding]:
    """Judge the CUDA and cuDNN that no installed package supplies, and say which of them are only assumed to exist."""
    accepted = runtime_requirements(build, facts).toolkit or ""
    assumed = []
    if not any(map(provides_cuda_runtime, installed)):
        if toolkit is None:
            assumed.append(f"CUDA {build.cuda}")
        elif _is_bare_major_within(toolkit.version, accepted):
            assumed.append(f"CUDA {accepted}")
        else:
            yield from judge_toolkit(build, toolkit, machine, facts, python)
    cudnn = facts.framework(CUDNN)
    if build.cudnn and set(installed).isdisjoint([*cudnn.names("conda"), *cudnn.names("pypi")]):
        if machine.system_cudnn is None or _is_bare_major_within(machine.system_cudnn, build.cudnn):
            assumed.append(f"cuDNN {build.cudnn.removeprefix('==')}")
        else:
            for finding in judge_cudnn(machine.system_cudnn, build, machine, facts):
                yield replace(finding, fix=_create_advice(build))
    if assumed:
        subject = build.release
        message = (
            f"{subject} brings no CUDA libraries of its own: this assumes that {' and '.join(assumed)} can be found."
        )
        yield Finding("library-missing", "warning", message, _create_advice(build))


def _is_bare_major_within(version: str, specifier: str) -> bool:
    """Tell whether a version is a bare major, such as 12, some release of which would meet a specifier."""
    if "." in version:
        return False
    return any(matches(f"{version}.{minor}", loadable_cudnn(specifier)) for minor in range(_MINORS_TRIED))


def _create_advice(build: Build) -> str:
    return f"`gpuenv create --framework {build.framework}=={build.version}` installs the right ones, with no root."
