"""Turning chosen builds into constraints for the two resolvers. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from gpuenv._base.errors import Causes
from gpuenv._catalog.database.conda_pypi_names import Names
from gpuenv._core.facts import Constraint, Facts, Framework
from gpuenv._core.lock import Package
from gpuenv._core.model import Build, Host, major, parse_version, patch_level, verdict_of
from gpuenv._core.nvidia.cudnn import CUDNN
from gpuenv._core.nvidia.libraries import judge_library, library_build
from gpuenv._core.request import Request, conda_name
from gpuenv._core.rules import Stack
from gpuenv._core.rules.audit import conda_libraries
from gpuenv._core.runtime_requirements import runtime_requirements


def limits(builds: Sequence[Build], facts: Facts) -> Iterator[Constraint]:
    for build in builds:
        yield from (row for row in facts.framework(build.framework).constraints if row.scope.covers(build))


def python_specs(minor: str, request: Request) -> list[str]:
    """One spec for Python, since conda refuses two on one name. CPython's free-threaded build has other wheels."""
    wanted = ",".join(filter(None, [f"{minor}.*", request.python_specifier.replace("==", "")]))
    tag = "cp" + minor.replace(".", "")
    return [f"python {wanted}", *([f"python_abi {minor}.* *_{tag}"] if parse_version(minor).release >= (3, 13) else [])]


def conda_specs(builds: Sequence[Build], host: Host, facts: Facts) -> list[str]:
    """The build string and the CUDA are both pinned, or a newer CPU build would win."""
    chosen = [build for build in builds if build.source == "conda"]
    specs = [f"{build.package} =={build.version} {build.variant or '*'}" for build in chosen]
    specs += [spec for build in chosen for spec in runtime_requirements(build, facts).packages]
    specs += [spec for build in builds for spec in runtime_requirements(build, facts).from_conda]
    if cudas := [build.cuda for build in chosen if build.cuda]:
        # Later minors run the build too. Stopping at the driver's keeps their run-time compilers usable.
        built = max(cudas, key=parse_version)
        reach = max(built, host.cuda or built, key=parse_version)
        top = parse_version(reach).minor + 1 if major(reach) == major(built) else 99
        specs.append(f"cuda-version >={built},<{major(built)}.{top}")
    return specs


def wheel_pin(build: Build) -> str:
    """`===` keeps out another build of the same version, such as a `+cpu` wheel on an extra index."""
    if build.source != "pytorch":
        return f"{build.package}==={build.version}"
    # There the folder fixes the variant, and only some platforms repeat it in a local version.
    return f"{build.package}=={build.version}"


def next_patch(version: str) -> str:
    first, second, third = patch_level(version)
    return f"{first}.{second}.{third + 1}"


def wheel_constraints(stack: Stack, host: Host, facts: Facts) -> Iterator[str]:
    """The limits of old releases, and NVIDIA's wheels that a resolver must not float to."""
    yield from (spec for row in limits(stack.builds, facts) for spec in row.pypi)
    wheels = [build for build in stack.builds if build.cuda and build.source != "conda"] if host.gpus else []
    # An exact pin needs no bound, and the database may know it only roughly.
    if stack.cudnn and any(
        runtime_requirements(b, facts).toolkit or not re.fullmatch(r"==[\d.]+", b.cudnn) for b in wheels if b.cudnn
    ):
        yield from (f"{name}<{next_patch(stack.cudnn)}" for name in facts.framework(CUDNN).names("pypi"))
    for library in map(facts.framework, facts.names if wheels else ()):
        for build in library.builds if library.library and library.name != CUDNN else ():
            if build.platform == host.platform and verdict_of(judge_library(build, host, facts)) == "fails":
                yield f"{build.package}!={build.version}"
    yield from _known_releases(wheels, host, facts)


def _known_releases(wheels: Sequence[Build], host: Host, facts: Facts) -> Iterator[str]:
    """Where no build fixes the libraries, they stay at releases that have been measured."""
    is_free = wheels and all(runtime_requirements(build, facts).toolkit for build in wheels)
    for library in map(facts.framework, facts.names if is_free else ()):
        here = [b for b in library.builds if library.library and b.source == "pypi" and b.platform == host.platform]
        for package in {build.package for build in here}:
            yield f"{package}<={max((b.version for b in here if b.package == package), key=parse_version)}"


def library_bounds(builds: Sequence[Build], packages: Sequence[Package], host: Host, facts: Facts) -> Iterator[str]:
    """Specs that take conda's cuBLAS or NCCL back to before it dropped a GPU."""
    for library, package, user in conda_libraries(builds, packages, facts):

        def fails(version: str, library: Framework = library, user: Build = user) -> bool:
            build = library_build(library, version, user)
            return build is not None and verdict_of(judge_library(build, host, facts)) == "fails"

        if fails(package.version):
            first = min(filter(fails, {build.version for build in library.builds}), key=parse_version, default=None)
            yield f"{package.name} <{'.'.join((first or package.version).split('.')[:3])}"


def left_out(builds: Sequence[Build], chosen: Sequence[str], facts: Facts) -> dict[str, str]:
    """Wheels that count as present: a framework's other distributions, with the same files, and unused ones."""
    twins = {
        name: build.version
        for build in builds
        for name in map(canonicalize_name, facts.framework(build.framework).names("pypi"))
        if name not in chosen
    }
    return twins | {
        name: version for build in builds for name, version in runtime_requirements(build, facts).unused.items()
    }


def wheel_indexes(builds: Sequence[Build], addresses: Mapping[str, str]) -> dict[str, str]:
    return {
        build.package: "/".join(filter(None, [addresses[build.source].rstrip("/"), build.variant]))
        for build in builds
        if build.source in addresses
    }


def supplied_by(packages: Sequence[Package], names: Names) -> dict[str, str]:
    """The PyPI projects that conda packages provide, with their versions."""
    supplied = {}
    for package in packages:
        for project in names.pypi(package.name, is_python=package.depends_on("python")):
            try:
                version = str(parse_version(package.version))
            except InvalidVersion:
                version = "0"  # conda's grammar is wider; pip must still leave the package alone
            if project not in supplied or canonicalize_name(package.name) == project:
                supplied[project] = version
    return supplied


def merged(wanted: Sequence[str]) -> list[str]:
    """Join plain version bounds on one name, which some solvers would otherwise take as replacing each other."""
    bounds: dict[str, list[str]] = {}
    others = []
    for spec in wanted:
        if plain := re.fullmatch(r"([\w.-]+) *((?:[<>!]=?|==)[\w.*,<>=!]+)?", spec):
            bounds.setdefault(plain[1], []).extend(filter(None, [plain[2]]))
        else:
            others.append(spec)
    return [*others, *(f"{name} {','.join(versions)}".strip() for name, versions in bounds.items())]


def blamed(builds: Sequence[Build], causes: Causes, facts: Facts) -> frozenset[Build]:
    """The builds behind the packages that a refusal names. Any stack that holds them all would be refused too."""
    words = set(causes.conflicting)

    def is_named(build: Build) -> bool:
        needs, rows = runtime_requirements(build, facts), list(limits([build], facts))
        asked = [build.package, *needs.packages, *needs.declared, *needs.from_conda]
        asked += [spec for row in rows for spec in (*row.pypi, *row.conda)]
        asked += ["cuda-toolkit", "cudatoolkit"] if needs.components else []
        asked += ["cuda-version"] if build.source == "conda" else []
        named = any(canonicalize_name(conda_name(spec)) in words for spec in asked)
        return (
            named
            or bool(build.cudnn and any("cudnn" in word for word in words))
            or bool(needs.components and any(word.startswith("nvidia-") for word in words))
        )

    return frozenset(filter(is_named, builds)) or frozenset(builds)
