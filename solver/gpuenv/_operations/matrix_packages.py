"""The part of `matrix show` that lists what was measured of GPU packages that are no frameworks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.gpu_packages.inspection import Inspection
from gpuenv._core.model import Capability, canonical_name, parse_version
from gpuenv._core.nvidia.required_targets import required_code
from gpuenv._core.request import find_framework
from gpuenv._host import resolve_host
from gpuenv._host.machine import local_platform
from gpuenv._operations.hosts import HostOptions
from gpuenv._operations.matrix_show import gpus_served
from gpuenv._operations.request_options import RequestOptions


@dataclass(frozen=True, kw_only=True)
class ListedRelease:
    """One release of a package, with the GPUs that any of its libraries has code for."""

    version: str
    uploaded: str | None
    pythons: Sequence[str]
    yanked: bool = False
    inspection: Inspection | None = None  # None if it was not measured
    native: Sequence[Capability] = ()
    jit: Sequence[Capability] = ()


@dataclass(frozen=True, kw_only=True)
class PackageListing:
    """The releases of one package on one platform, the newest first."""

    name: str
    platform: str
    releases: Sequence[ListedRelease]


def split_specs(options: RequestOptions, database: Database) -> tuple[RequestOptions, list[Requirement]]:
    """Move the frameworks among the positional names to the options' frameworks, and return the other packages."""
    frameworks = list(options.frameworks)
    packages = []
    for text in options.specs:
        name = canonical_name(re.split(r"[^\w.-]", text.strip(), maxsplit=1)[0])
        if _is_framework(name, database):
            frameworks.append(text)
        else:
            packages.append(_parse_package(text))
    return replace(options, specs=(), frameworks=frameworks), packages


def _is_framework(name: str, database: Database) -> bool:
    try:
        find_framework(name, database, database.names)
    except InputError:
        return False
    return True


def _parse_package(text: str) -> Requirement:
    refusal = InputError(f"{text!r} is not a package with versions, such as vllm or 'vllm>=0.30'.")
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise refusal from None
    if requirement.url or requirement.marker:
        raise refusal
    return requirement


def list_packages(
    packages: Sequence[Requirement], filters: RequestOptions, hosts: HostOptions, database: Database
) -> list[PackageListing]:
    """List the releases that each requirement allows, for the named platforms or else for this machine's."""
    if filters.is_given or replace(hosts, platforms=()).is_given:
        message = f"The rows of {packages[0].name} can be narrowed only by version and by --platform."
        raise InputError(message, "List frameworks apart. `gpuenv check` judges a package on a host.")
    platforms = [resolve_host(database, platform=name).platform for name in hosts.platforms] or [local_platform()]
    listings = []
    for package in packages:
        name = canonical_name(package.name)
        if name not in database.inspected_names:
            fix = f"Measure it with: gpuenv matrix update {name}"
            raise InputError(f"The database has no rows for {name}.", fix)
        for platform in dict.fromkeys(platforms):
            releases = _releases(name, platform, database)
            wanted = [release for release in releases if package.specifier.contains(release.version, prereleases=True)]
            listings.append(PackageListing(name=name, platform=platform, releases=wanted))
    return listings


def _releases(name: str, platform: str, database: Database) -> list[ListedRelease]:
    listed = {}
    for release in database.releases(name):
        if release.platform == platform:
            listed[release.version] = ListedRelease(
                version=release.version, uploaded=release.uploaded, pythons=release.pythons, yanked=release.yanked
            )
    for inspection in database.inspections(name):
        if inspection.platform == platform:
            unlisted = ListedRelease(
                version=inspection.version, uploaded=inspection.uploaded, pythons=inspection.pythons
            )
            listed[inspection.version] = _measured(listed.get(inspection.version, unlisted), inspection, database)
    return sorted(listed.values(), key=lambda release: parse_version(release.version), reverse=True)


def _measured(release: ListedRelease, inspection: Inspection, database: Database) -> ListedRelease:
    native: set[Capability] = set()
    reached: set[Capability] = set()
    for library in inspection.libraries:
        code = required_code((library.code,))
        native.update(gpus_served(code, database.cuda, with_ptx=False))
        reached.update(gpus_served(code, database.cuda, with_ptx=True))
    return replace(release, inspection=inspection, native=sorted(native), jit=sorted(reached - native))
