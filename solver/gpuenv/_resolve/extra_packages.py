"""What `--with` and `--pip` packages, the extras, bring in by themselves, and what that means for the choice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from gpuenv._base.errors import Refused
from gpuenv._catalog.database import Database
from gpuenv._core.conda_spec import parse_conda_spec
from gpuenv._core.lock import Package, conda_closure
from gpuenv._core.model import Build, Finding, parse_version
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.request import FrameworkSpec, Request, conda_name, conda_versions, merge_framework_specs
from gpuenv._core.rules import Stack
from gpuenv._core.rules.audit import identify, packages_of
from gpuenv._formats.readers.channels import channel_of, is_own_channel, is_public_or_mirror
from gpuenv._resolve.constraints import python_specs
from gpuenv._resolve.resolvers import Resolvers
from gpuenv._resolve.uv import WheelQuery, requirement_names

_PYTHONS_TRIED = 8


@dataclass(frozen=True)
class ExtrasSurvey:
    """The extras resolved with nothing else asked of them."""

    packages: tuple[Package, ...] = ()
    without_framework: tuple[str, ...] = ()  # --with specs that need a framework which the channels lack for this host
    refused_pythons: tuple[str, ...] = ()  # those that were tried before the one that worked


def survey(request: Request, pythons: Sequence[str], resolvers: Resolvers) -> ExtrasSurvey:
    """Resolve the extras alone. Raises `Refused` if they cannot be had with any framework, as with a misspelt name."""
    try:
        return _resolve_alone(request, pythons, resolvers)
    except Refused:
        specs = tuple(spec for spec in request.conda if _fails_on_framework(spec, request, resolvers))
        if not specs or not all(is_same_on_pypi(spec, resolvers) for spec in specs):
            raise
    moved, _ = moved_to_pip(request, specs, resolvers.database)
    return replace(_resolve_alone(moved, pythons, resolvers), without_framework=specs)


def _resolve_alone(request: Request, pythons: Sequence[str], resolvers: Resolvers) -> ExtrasSurvey:
    """Resolve the extras with the first Python that suits them."""
    if not pythons or not (request.conda or request.pip):
        return ExtrasSurvey()
    # When the frameworks are free to move, it is the newest releases of the extras that say how far.
    earlier = resolvers.preferred.versions("pip") if resolvers.preferred.builds else {}
    preferred = {name: version for name, version in earlier.items() if not is_of_stack(name, resolvers.database)}
    refusals: dict[str, Refused] = {}
    for python in pythons[:_PYTHONS_TRIED]:
        try:
            packages = resolvers.solve_conda_near_lock([*python_specs(python, request), "pip", *request.conda])
            wheels = []
            if request.pip:
                query = WheelQuery(request.pip, resolvers.exact_python(python, packages), preferred=preferred)
                wheels = resolvers.resolve_wheels(query)
        except Refused as refusal:
            refusals[python] = refusal
            if refusal.causes.has_missing_package:
                break
        else:
            return ExtrasSurvey((*packages, *wheels), refused_pythons=tuple(refusals))
    first = refusals[pythons[0]]
    message = f"The extra packages cannot be resolved. {first.message}"
    raise Refused(message, "Check their names and versions.", causes=first.causes)


def _fails_on_framework(spec: str, request: Request, resolvers: Resolvers) -> bool:
    """Tell whether a conda spec, solved alone, is refused over conda's package of a requested framework."""
    try:
        resolvers.solve_conda([spec])
    except Refused as refusal:
        for wanted in request.frameworks:
            names = resolvers.database.framework(wanted.framework).names("conda")
            if any(canonicalize_name(name) in refusal.causes.conflicting for name in names):
                return True
    return False


def with_brought_frameworks(
    request: Request, extras: ExtrasSurvey, among: Sequence[str], resolvers: Resolvers
) -> Request:
    """Add the frameworks that extras bring in, so that their builds are chosen and not left to a resolver."""
    database = resolvers.database
    requested = {spec.framework for spec in request.frameworks}
    specs = list(request.frameworks)
    if extras.packages:  # or else no other framework's data has to be loaded
        for framework in map(database.framework, among):
            for package in packages_of(framework, extras.packages):
                build = identify(package, framework, resolvers.host.platform)
                # An unrelated framework's CPU build is left alone: it loads no CUDA to clash with.
                if framework.base in requested or (build and not build.is_cpu):
                    specs.append(FrameworkSpec(framework.name))
    return replace(request, frameworks=merge_framework_specs(specs, database))


def tied_to_conda(request: Request, extras: ExtrasSurvey, database: Database) -> list[str]:
    """Return the `--with` specs that depend on conda's package of a requested framework."""
    frameworks = [database.framework(spec.framework) for spec in request.frameworks]
    tied = list(extras.without_framework)
    for spec in request.conda:
        needed = conda_closure([conda_name(spec)], extras.packages)
        if any(packages_of(framework, needed) for framework in frameworks):
            tied.append(spec)
    return tied


def is_same_on_pypi(spec: str, resolvers: Resolvers) -> bool:
    """Tell whether PyPI's project of a conda package's name is the same. Another channel's may be a private one."""
    channel = parse_conda_spec(spec).channel
    if channel:
        return not is_own_channel(channel)
    if resolvers.conda is None or len(resolvers.conda.channels) == 1:
        return True
    packages = resolvers.conda.search(conda_name(spec), resolvers.host.platform, resolvers.as_of)
    return all(is_public_or_mirror(channel_of(package.url)) for package in packages)


def moved_to_pip(request: Request, specs: Sequence[str], database: Database) -> tuple[Request, Finding]:
    """Return the request with some `--with` specs as `--pip` requirements, and the warning that says so.

    Beside a framework from wheels, a package that needs it must be a wheel too, or conda would add a second copy.
    """
    requirements = []
    for spec in specs:
        projects = database.package_names.pypi(conda_name(spec), is_python=True)
        project = projects[0] if projects else conda_name(spec)
        requirements.append(project + conda_versions(spec))
    message = (
        f"conda's {', '.join(map(conda_name, specs))} would bring a second copy of the framework, "
        f"so {', '.join(requirements)} is taken from PyPI."
    )
    staying = tuple(spec for spec in request.conda if spec not in specs)
    moved = replace(request, conda=staying, pip=(*request.pip, *requirements))
    return moved, Finding("extra-moved", "warning", message, "Ask for it with --pip to silence this.")


def capped_by_extras(request: Request, extras: ExtrasSurvey, database: Database) -> Request:
    """Return the request, capped at the framework versions that the newest releases of the `--pip` extras accept."""
    wheels = [package for package in extras.packages if package.manager == "pip"]
    specs = list(request.frameworks)
    for spec in request.frameworks:
        for package in packages_of(database.framework(spec.framework), wheels):
            specs.append(FrameworkSpec(spec.framework, f"<={parse_version(package.version).public}"))
    return replace(request, frameworks=merge_framework_specs(specs, database))


def frameworks_held_back(
    request: Request, extras: ExtrasSurvey, planned: Sequence[Build], locked: Stack, database: Database
) -> Iterator[Finding]:
    """Yield a note for each framework that is older than planned because of the `--pip` extras."""
    caps = {spec.framework: spec for spec in capped_by_extras(request, extras, database).frameworks}
    locked_versions = {build.framework: build.version for build in locked.builds}
    for build in planned:
        cap, version = caps[build.framework], locked_versions[build.framework]
        if not cap.accepts(build.version) and cap.accepts(version):
            names = ", ".join(requirement_names(request.pip))
            message = f"{build.framework} is held at {version}: the newest {names} cannot take {build.version}."
            yield Finding("held-back", "info", message)


def extras_held_back(
    request: Request, extras: ExtrasSurvey, stack: Stack, *, locked: Sequence[Package], earlier: Sequence[Package]
) -> Iterator[Finding]:
    """Yield a note for each extra that is older than it would be alone, unless the earlier lock had it so."""
    newest_versions = {package.key: package.version for package in extras.packages}
    locked_versions = {package.key: package.version for package in locked}
    earlier_versions = {package.key: package.version for package in earlier}
    cause = ", ".join([*(f"{build.framework} {build.version}" for build in stack.builds), f"Python {stack.python}"])
    keys = [("pip", name) for name in requirement_names(request.pip)]
    keys += [("conda", conda_name(spec)) for spec in request.conda]
    for key in keys:
        newest, version = newest_versions.get(key), locked_versions.get(key)
        if newest and version and version not in (newest, earlier_versions.get(key)):
            _, name = key
            reason = f"its newest installable release, {newest}, does not go with {cause}"
            yield Finding("held-back", "info", f"{name} is held at {version}: {reason}.")
