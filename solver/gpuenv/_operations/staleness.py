"""The ways in which a lock can stop matching its request."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.lock import Lock
from gpuenv._core.model import matches
from gpuenv._core.request import Request, conda_name
from gpuenv._core.rules import Stack
from gpuenv._core.rules.audit import packages_of
from gpuenv._formats.readers.model import MarkerEnvironment
from gpuenv._resolve.constraints import supplied_by
from gpuenv._resolve.preferences import rules_out
from gpuenv._resolve.sdists.metadata_cache import project_at


def _frameworks(request: Request, lock: Lock, stack: Stack) -> Iterator[str]:
    builds = {build.framework: build for build in stack.builds}
    for wish in request.frameworks:
        if (build := builds.get(wish.framework)) is None:
            continue
        if not wish.accepts(build.version) or wish.variant not in (None, build.variant):
            yield f"The request asks for {wish}, and the lock holds {build}."
        elif not request.accepts_cuda(build.cuda) or build.source not in request.sources:
            yield f"The request's CUDA or sources rule out {build}, which the lock holds."
    if not request.accepts_python(lock.python):
        yield f"The request asks for Python {request.python}, and the lock has {lock.python}."


def _extras(request: Request, lock: Lock, facts: Database) -> Iterator[str]:
    conda = {package.name: package for package in lock.of("conda")}
    versions = supplied_by(lock.of("conda"), facts.package_names)
    versions |= {canonicalize_name(package.name): package.version for package in lock.of("pip")}
    for spec in request.conda:
        name = conda_name(spec)
        # One that needs the framework is taken from PyPI when the framework is.
        is_moved = any(project in versions for project in facts.package_names.pypi(name, is_python=True))
        if rules_out(spec, conda[name]) if name in conda else not is_moved:
            yield f"The request asks for {spec}, and the lock has {conda[name].version if name in conda else 'none'}."
    for spec in request.pip:
        requirement = Requirement(spec)
        version = versions.get(canonicalize_name(requirement.name))
        is_wanted = MarkerEnvironment(lock.platform, lock.python).meets(str(requirement.marker or ""), spec)
        if is_wanted and not (version and matches(version, str(requirement.specifier))):
            yield f"The request asks for {spec}, and the lock has {version or 'none'}."


def _code(request: Request, lock: Lock, root: Path) -> Iterator[str]:
    sources = {package.source.asked: package.source for package in lock.packages if package.source}
    for place in request.code:
        if place not in sources:
            yield f"The request asks for {place}, which the lock does not hold."
        elif place.kind == "folder":
            try:
                if project_at(place, root).fingerprint != sources[place].fingerprint:
                    yield f"The requirements of the project in {root / place.address} have changed since it was locked."
            except InputError as error:
                yield error.message


def mismatches(lock: Lock, stack: Stack, root: Path, facts: Database) -> list[str]:
    """`stack` is what the audit found in the lock."""
    assert lock.request
    request = lock.request
    missing = [
        f"The request asks for {wish}, and the lock has none."
        for wish in (() if request.from_source else request.frameworks)
        if not packages_of(facts.framework(wish.framework), lock.packages)
    ]
    return [*missing, *_frameworks(request, lock, stack), *_extras(request, lock, facts), *_code(request, lock, root)]
