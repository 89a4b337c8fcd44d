"""Judging the packages that a lock really holds, by the same rules that chose them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import combinations
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from gpuenv._base.credentials import file_name
from gpuenv._core.facts import Facts, Framework
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, major, parse_version
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.nvidia.libraries import judge_library, judge_library_wheel, library_build
from gpuenv._core.nvidia.mixed_sources import judge_second_copy
from gpuenv._core.rules import Stack, judge
from gpuenv._core.runtime_requirements import runtime_requirements


def packages_of(framework: Framework, packages: Sequence[Package]) -> list[Package]:
    names = {"conda": framework.names("conda"), "pip": tuple(map(canonicalize_name, framework.names("pypi")))}
    return [p for p in packages if (p.name if p.manager == "conda" else canonicalize_name(p.name)) in names[p.manager]]


def _toolkit(packages: Sequence[Package]) -> Package | None:
    return next((p for p in packages if p.manager == "conda" and p.name in ("cuda-version", "cudatoolkit")), None)


def _conda_build(package: Package, builds: Sequence[Build], beside: Sequence[Package]) -> Build | None:
    """Where the build string does not name the CUDA, the toolkit that the solver put beside it does."""
    named = [build for build in builds if fnmatchcase(package.build or "", build.variant or "*")]
    if len(named) > 1 and (toolkit := _toolkit(beside)):
        named = [build for build in named if build.cuda and major(build.cuda) == major(toolkit.version)]
    return named[0] if len({build.cuda and major(build.cuda) for build in named}) == 1 else None


def identify(package: Package, framework: Framework, platform: str, beside: Sequence[Package] = ()) -> Build | None:
    """The database's build that a resolved package is. `beside` are the other packages of its environment."""
    try:
        version = parse_version(package.version)
    except InvalidVersion:
        return None
    same = [
        build
        for build in framework.builds
        if build.platform == platform
        and (build.source == "conda") == (package.manager == "conda")
        and canonicalize_name(build.package) == canonicalize_name(package.name)
        and parse_version(build.version) == parse_version(version.public)
    ]
    if package.manager == "conda":
        return _conda_build(package, same, beside)
    # PyTorch's index names the variant in the local version, or for some platforms only in the folder.
    variants = [version.local] if version.local else urlsplit(package.url).path.split("/")[-3:-1]
    published = (build for build in same if build.source == "pytorch" and build.variant in variants)
    plain = (build for build in same if build.source != "pytorch" and not version.local)
    return next(published, None) or next(plain, None)


def _brings_cudnn(build: Build, facts: Facts) -> bool:
    return (
        build.source != "conda"
        and not runtime_requirements(build, facts).toolkit
        and (build.cudnn or "").startswith("==")
    )


def _cudnn(packages: Sequence[Package], builds: Sequence[Build], facts: Facts) -> Iterator[Package]:
    """The cuDNN packages that the builds would load: a conda build ignores wheels, and a wheel prefers them."""
    found = packages_of(facts.framework(CUDNN), packages)
    wheels = [] if all(build.source == "conda" for build in builds) else [p for p in found if p.manager == "pip"]
    if wheels or all(_brings_cudnn(build, facts) for build in builds):
        yield from wheels  # none, for a wheel that has its cuDNN inside
    else:
        yield from (package for package in found if package.manager == "conda")


def library_paths(library: Framework, name: str, version: str | None, platform: str) -> set[str]:
    """The files that releases of a wheel have been seen to install: those of the same major as `version`, or all."""
    line = version and version.partition(".")[0]
    kin = (b for b in library.builds if (b.package, b.platform) == (canonicalize_name(name), platform))
    return {path for build in kin if line in (None, build.version.partition(".")[0]) for path in build.owns}


def _judge_libraries(lock: Lock, host: Host, facts: Facts) -> Iterator[Finding]:
    """The wheels of NVIDIA's libraries: one of each, with code for the GPUs. The stack's own rules judge cuDNN's."""
    for library in (found for found in map(facts.framework, facts.names) if found.library):
        wheels = packages_of(library, lock.of("pip"))
        for first, second in combinations(wheels, 2):
            if set.intersection(*(library_paths(library, p.name, p.version, lock.platform) for p in (first, second))):
                message = f"{first.name} and {second.name} would overwrite each other's libraries."
                yield Finding("package-conflict", "error", message)
        for wheel in wheels if library.name != CUDNN else ():
            yield from judge_library_wheel(library, wheel.name, wheel.version, lock.platform, host, facts)


def conda_libraries(
    builds: Sequence[Build], packages: Sequence[Package], facts: Facts
) -> Iterator[tuple[Framework, Package, Build]]:
    """conda's packages of NVIDIA's libraries other than cuDNN, each with a build that loads it."""
    user = next((build for build in builds if build.source == "conda" and build.cuda), None)
    for library in map(facts.framework, facts.names if user else ()):
        if user and library.library and library.name != CUDNN:
            yield from ((library, found, user) for found in packages_of(library, packages) if found.manager == "conda")


def _glibc_floor(package: Package) -> str | None:
    if package.manager == "conda":
        found = re.match(r">=(\d+\.\d+)", dict(package.dependencies).get("__glibc", ""))
        return found[1] if found else None
    tags = re.findall(r"manylinux(?:_2_(\d+)|(?:1|2010|2014))_", file_name(package.url))
    return f"2.{min(int(minor or 0) for minor in tags)}" if tags else None


def _judge_closure(lock: Lock, builds: Sequence[Build], host: Host) -> Iterator[Finding]:
    if lock.platform != host.platform:
        message = f"The lock is for {lock.platform}, and this host is {host.platform}."
        yield Finding("platform-unsupported", "error", message, "Lock the same request for this host.")
        return
    floors = [(floor, package.name) for package in lock.packages if (floor := _glibc_floor(package))]
    floor, name = max(floors, key=lambda item: parse_version(item[0]), default=("0", ""))
    if host.glibc and parse_version(host.glibc) < parse_version(floor):
        message = f"The locked {name} needs glibc {floor}; the host has {host.glibc}."
        yield Finding("glibc-too-old", "error", message, f"Lock again with --glibc {host.glibc}.")
    toolkit = _toolkit(lock.packages)
    for build in builds:
        if toolkit and build.source == "conda" and build.cuda and major(build.cuda) != major(toolkit.version):
            yield Finding("cuda-mismatch", "error", f"{build} is locked with CUDA {toolkit.version}.")


def _without_bystanders(builds: Sequence[Build], lock: Lock, facts: Facts) -> list[Build]:
    """A CPU build that came in as a mere dependency, as JAX does with TensorFlow 2.12, loads no CUDA to clash with."""
    if not lock.request or not any(build.cuda for build in builds):
        return list(builds)
    wanted = {wish.framework for wish in lock.request.frameworks} | {build.framework for build in builds if build.cuda}
    return [build for build in builds if wanted & {build.framework, facts.framework(build.framework).base}]


def audit(lock: Lock, frameworks: Sequence[str], host: Host, facts: Facts) -> tuple[Stack, list[Finding]]:
    """Judge each of `frameworks` that the lock holds, and the closure around them."""
    builds, findings = [], []
    for framework in map(facts.framework, frameworks):
        found = packages_of(framework, lock.packages)
        if len({package.manager for package in found}) > 1:
            findings.append(Finding("package-conflict", "error", f"Both conda and pip would install {framework.name}."))
        known = [build for package in found if (build := identify(package, framework, lock.platform, lock.packages))]
        if len(lines := {build.package for build in known if build.cuda}) > 1:
            message = f"{' and '.join(sorted(lines))} would overwrite each other's files."
            findings.append(Finding("package-conflict", "error", message))
        if known:
            builds.append(max(known, key=lambda build: build.cuda is not None))
        elif found:
            label = f"{found[0].name} {found[0].version} {found[0].build or ''}".strip()
            findings.append(Finding(UNKNOWN, "warning", f"The database does not know {label}."))
    builds = _without_bystanders(builds, lock, facts)
    cudnn = list(_cudnn(lock.packages, [build for build in builds if build.cudnn], facts))
    findings += _judge_libraries(lock, host, facts)
    findings += judge_second_copy(builds, (canonicalize_name(wheel.name) for wheel in lock.of("pip")), facts)
    for library, package, user in conda_libraries(builds, lock.packages, facts):
        measured = library_build(library, package.version, user)
        findings += judge_library(measured, host, facts) if measured else ()
    stack = Stack(tuple(builds), lock.python, cudnn[0].version if cudnn else None)
    stack, judged = judge(stack, replace(host, platform=lock.platform), facts)
    return stack, [*_judge_closure(lock, builds, host), *findings, *judged]
