"""What `--with` and `--pip` packages would bring in by themselves, and what that means for the choice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from gpuenv._base.errors import Refused
from gpuenv._core.lock import Package, conda_closure
from gpuenv._core.model import Finding, parse_version
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.request import FrameworkSpec, Request, conda_name, conda_versions, merge_framework_specs
from gpuenv._core.rules import Stack
from gpuenv._core.rules.audit import identify, packages_of
from gpuenv._formats.readers.channels import channel_of, is_own_channel, is_public_or_mirror
from gpuenv._resolve import constraints as specs
from gpuenv._resolve.resolvers import Resolvers
from gpuenv._resolve.uv import WheelQuery, requirement_names

_PYTHONS_TRIED = 8


@dataclass(frozen=True)
class ExtrasSurvey:
    """The extras resolved with nothing else asked of them."""

    packages: tuple[Package, ...] = ()
    stranded: tuple[str, ...] = ()  # --with specs that need a framework which the channels lack for this host
    unsuited: tuple[str, ...] = ()  # the Pythons that were tried first, and refused


def _is_stranded(spec: str, request: Request, resolvers: Resolvers) -> bool:
    try:
        resolvers.solve([spec])
    except Refused as refusal:
        names = (
            name for wish in request.frameworks for name in resolvers.database.framework(wish.framework).names("conda")
        )
        return any(canonicalize_name(name) in refusal.causes.conflicting for name in names)
    return False


def survey(request: Request, pythons: Sequence[str], resolvers: Resolvers) -> ExtrasSurvey:
    """Raises `Refused` when the extras cannot be had whatever the framework, as with a misspelt name."""
    try:
        return _survey(request, pythons, resolvers)
    except Refused:
        stranded = tuple(spec for spec in request.conda if _is_stranded(spec, request, resolvers))
        if not stranded or not all(has_pypi_twin(spec, resolvers) for spec in stranded):
            raise
    return replace(_survey(moved_to_pip(request, stranded, resolvers)[0], pythons, resolvers), stranded=stranded)


def _survey(request: Request, pythons: Sequence[str], resolvers: Resolvers) -> ExtrasSurvey:
    refusals: list[Refused] = []
    # When the frameworks are free to move, it is the newest releases of the extras that say how far.
    held = resolvers.held.versions("pip") if resolvers.held.builds else {}
    kept = {name: held[name] for name in held if not is_of_stack(name, resolvers.database)}
    for python in pythons[:_PYTHONS_TRIED] if request.conda or request.pip else ():
        try:
            packages = resolvers.solve_held([*specs.python_specs(python, request), "pip", *request.conda])
            query = WheelQuery(request.pip, resolvers.exact_python(python, packages), preferred=kept)
            wheels = resolvers.wheels(query) if request.pip else []
            return ExtrasSurvey((*packages, *wheels), unsuited=tuple(pythons[: len(refusals)]))
        except Refused as refusal:
            refusals.append(refusal)
            if refusal.causes.has_missing_package:
                break
    if refusals:
        raise Refused(
            f"The extra packages cannot be resolved. {refusals[0].message}",
            "Check their names and versions.",
            causes=refusals[0].causes,
        )
    return ExtrasSurvey()


def widened(request: Request, found: ExtrasSurvey, among: Sequence[str], resolvers: Resolvers) -> Request:
    """Add the frameworks that extras bring in, so that their builds are chosen and not left to a resolver."""
    facts, wished = resolvers.database, {wish.framework for wish in request.frameworks}
    brought = []
    for framework in map(facts.framework, among if found.packages else ()):
        for package in packages_of(framework, found.packages):
            build = identify(package, framework, resolvers.host.platform)
            # An unrelated framework's CPU build is left alone: it loads no CUDA to clash with.
            if framework.base in wished or (build and build.cuda):
                brought.append(FrameworkSpec(framework.name))
    return replace(request, frameworks=merge_framework_specs([*request.frameworks, *brought], facts))


def tied_to_conda(request: Request, found: ExtrasSurvey, resolvers: Resolvers) -> list[str]:
    """The `--with` specs that depend on conda's package of a requested framework."""
    frameworks = [resolvers.database.framework(wish.framework) for wish in request.frameworks]
    closures = {spec: conda_closure([conda_name(spec)], found.packages) for spec in request.conda}
    return [*found.stranded, *(spec for spec in closures if any(packages_of(f, closures[spec]) for f in frameworks))]


def has_pypi_twin(spec: str, resolvers: Resolvers) -> bool:
    """Tell whether PyPI's project of a conda package's name is the same. Another channel's may be a private one."""
    channel = spec.rpartition("::")[0]
    if channel:
        return not is_own_channel(channel)
    if resolvers.conda is None or len(resolvers.conda.channels) == 1:
        return True
    packages = resolvers.conda.search(conda_name(spec), resolvers.host.platform, resolvers.as_of)
    return all(is_public_or_mirror(channel_of(package.url)) for package in packages)


def moved_to_pip(request: Request, tied: Sequence[str], resolvers: Resolvers) -> tuple[Request, Finding]:
    """Beside a framework from wheels, such a package must be a wheel too, or conda would add a second copy."""
    names = resolvers.database.package_names
    wheels = [
        next(iter(names.pypi(conda_name(spec), is_python=True)), conda_name(spec)) + conda_versions(spec)
        for spec in tied
    ]
    message = (
        f"conda's {', '.join(map(conda_name, tied))} would bring a second copy of the framework, "
        f"so {', '.join(wheels)} is taken from PyPI."
    )
    changed = replace(request, conda=tuple(s for s in request.conda if s not in tied), pip=(*request.pip, *wheels))
    return changed, Finding("extra-moved", "warning", message, "Ask for it with --pip to silence this.")


def narrowed(request: Request, found: ExtrasSurvey, resolvers: Resolvers) -> Request:
    """The request, capped at the framework versions that the newest releases of the `--pip` extras accept."""
    wheels = [package for package in found.packages if package.manager == "pip"]
    caps = [
        FrameworkSpec(wish.framework, f"<={parse_version(package.version).public}")
        for wish in request.frameworks
        for package in packages_of(resolvers.database.framework(wish.framework), wheels)
    ]
    return replace(request, frameworks=merge_framework_specs([*request.frameworks, *caps], resolvers.database))


def narrowing(
    request: Request, found: ExtrasSurvey, planned: Stack, locked: Stack, resolvers: Resolvers
) -> Iterator[Finding]:
    """Say when the `--pip` extras are why a framework is older than planned."""
    caps = {wish.framework: wish for wish in narrowed(request, found, resolvers).frameworks}
    taken = {build.framework: build.version for build in locked.builds}
    for build in planned.builds:
        cap = caps[build.framework]
        if not cap.accepts(build.version) and cap.accepts(taken[build.framework]):
            names = ", ".join(requirement_names(request.pip))
            reason = f"the newest {names} cannot take {build.version}"
            message = f"{build.framework} is held at {taken[build.framework]}: {reason}."
            yield Finding("held-back", "info", message)


def held_back(
    request: Request, found: ExtrasSurvey, stack: Stack, packages: Sequence[Package], before: Sequence[Package]
) -> Iterator[Finding]:
    wanted = [*(("pip", name) for name in requirement_names(request.pip))]
    wanted += [("conda", conda_name(spec)) for spec in request.conda]
    newest, locked, kept = ({p.key: p.version for p in side} for side in (found.packages, packages, before))
    cause = ", ".join([*(f"{build.framework} {build.version}" for build in stack.builds), f"Python {stack.python}"])
    for key in wanted:
        if key in newest and key in locked and newest[key] != locked[key] != kept.get(key):
            reason = f"its newest installable release, {newest[key]}, does not go with {cause}"
            message = f"{key[1]} is held at {locked[key]}: {reason}."
            yield Finding("held-back", "info", message)
