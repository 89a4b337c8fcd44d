"""Rules about the CUDA libraries that a build loads from other packages, or from the system."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from gpuenv._core.facts import Facts, Framework
from gpuenv._core.fleet import on_each, with_gpus
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, major, matches, parse_version
from gpuenv._core.nvidia.cudnn import CUDNN, judge_cudnn
from gpuenv._core.nvidia.device_code import judge_code
from gpuenv._core.rules.issues import known_issues
from gpuenv._core.runtime_requirements import loadable_cudnn, runtime_requirements

_TOOLKITS = re.compile(r"nvidia-cuda-runtime(-cu\d+)?|cuda-toolkit|cudatoolkit|cuda-cudart|cuda-libraries|cuda")


def library_build(library: Framework, version: str, user: Build) -> Build | None:
    """The measured wheel that speaks for conda's package of a library: its release, else the closest earlier one."""
    wanted = parse_version(version).release[:3]
    kin = [b for b in library.builds if b.platform == user.platform and major(b.cuda or "0") == major(user.cuda or "0")]
    earlier = [build for build in kin if parse_version(build.version).release[:3] <= wanted]
    found = max(earlier, key=lambda build: parse_version(build.version), default=None)
    return replace(found, package=library.name, version=version) if found else None


def judge_library(library: Build, host: Host, facts: Facts) -> Iterator[Finding]:
    """A library such as cuBLAS or NCCL that has dropped a GPU. One needed only for several GPUs may lack a lone one."""
    if library.code:
        yield from on_each(with_gpus(host), lambda kind: _judge_library(library, kind, facts))


def _judge_library(library: Build, host: Host, facts: Facts) -> Iterator[Finding]:
    optional = facts.framework(library.framework).multi_gpu and len(host.gpus) < 2
    for finding in judge_code(library, f"{library.package} {library.version}", host, facts.cuda):
        if finding.code == "gpu-too-old":
            yield replace(finding, severity="info") if optional else finding


def _may_suit(version: str, specifier: str) -> bool:
    """Whether a version is a bare major, some release of which would do."""
    return "." not in version and any(matches(f"{version}.{minor}", loadable_cudnn(specifier)) for minor in range(40))


def judge_runtime(
    build: Build, host: Host, facts: Facts, *, installed: Collection[str] | None = None, python: str | None = None
) -> list[Finding]:
    """What a plain install of a build leaves to the machine.

    `installed` names the packages beside it. None means that it comes with its CUDA extra, if it has one.
    """
    return on_each(with_gpus(host), lambda kind: _judge_runtime(build, kind, facts, installed, python))


def _judge_runtime(
    build: Build, host: Host, facts: Facts, installed: Collection[str] | None, python: str | None
) -> list[Finding]:
    needs, subject = runtime_requirements(build, facts), f"{build.framework} {build.version}"
    findings = list(known_issues(build, host, facts, python, plain_install=True)) if host.gpus else []
    if not host.gpus or needs.toolkit is None or (installed is None and needs.extra):
        return findings
    listed, assumed = installed or (), []
    fix = f"`gpuenv create --framework {build.framework}=={build.version}` installs the right ones, with no root."
    if not any(map(_TOOLKITS.fullmatch, listed)):
        if host.system_cuda is None:
            assumed.append(f"CUDA {build.cuda}")
        elif _may_suit(host.system_cuda, needs.toolkit):
            assumed.append(f"CUDA {needs.toolkit}")
        elif not matches(host.system_cuda, needs.toolkit):
            untested = needs.older_untested and major(host.system_cuda) == major(build.cuda or "0")
            wants = f"{'is tested only with' if untested else 'needs'} CUDA {build.cuda} ({needs.toolkit})"
            message = f"{subject} {wants}, and the system has {host.system_cuda}."
            findings.append(Finding("cuda-mismatch", "warning" if untested else "error", message, fix))
        else:
            findings += known_issues(build, host, facts, python, plain_install=True, runtime=host.system_cuda)
    cudnn = facts.framework(CUDNN)
    if build.cudnn and not set(listed) & {*cudnn.names("conda"), *cudnn.names("pypi")}:
        if host.system_cudnn is None or _may_suit(host.system_cudnn, build.cudnn):
            assumed.append(f"cuDNN {build.cudnn.removeprefix('==')}")
        else:
            judged = judge_cudnn(host.system_cudnn, build, host, facts)
            findings += [replace(found, fix=fix) for found in judged]
    if assumed:
        message = (
            f"{subject} brings no CUDA libraries of its own: this assumes that {' and '.join(assumed)} can be found."
        )
        findings.append(Finding("library-missing", "warning", message, fix))
    return list(dict.fromkeys(findings))


def judge_pinned_libraries(build: Build, host: Host, facts: Facts) -> Iterator[Finding]:
    """The cuBLAS and NCCL wheels that a build pins exactly."""
    pins = runtime_requirements(build, facts).pins
    for name in (name for name in facts.names if name != CUDNN and any(name in package for package in pins)):
        library = facts.framework(name)
        for package in (package for package in library.names("pypi") if library.library and package in pins):
            yield from judge_library_wheel(library, package, pins[package], build.platform, host, facts)


def judge_library_wheel(
    library: Framework, package: str, version: str, platform: str, host: Host, facts: Facts
) -> Iterator[Finding]:
    kin = [build for build in library.builds if (build.package, build.platform) == (package, platform)]
    if same := next((build for build in kin if parse_version(build.version) == parse_version(version)), None):
        yield from judge_library(same, host, facts)
    elif (
        max(len(kind.gpus) for kind in host.kinds) >= (2 if library.multi_gpu else 1)
        and kin
        and all(parse_version(b.version) < parse_version(version) for b in kin)
    ):
        message = f"It is not known which GPUs {package} {version} has code for."
        yield Finding(UNKNOWN, "warning", message, "gpuenv matrix update measures new releases.")
