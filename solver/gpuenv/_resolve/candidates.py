"""The order in which stacks of builds are tried."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuenv._base.errors import Refused
from gpuenv._core.model import Build, Finding, parse_version
from gpuenv._core.plan import Choice, PlanProblem, choices
from gpuenv._core.plan.explain import conflict
from gpuenv._core.request import Request, conda_name
from gpuenv._core.rules import Stack
from gpuenv._core.rules.audit import packages_of
from gpuenv._resolve import extra_packages
from gpuenv._resolve.extra_packages import Survey
from gpuenv._resolve.preferences import choices_near
from gpuenv._resolve.resolvers import Resolvers
from gpuenv._resolve.setbacks import Setbacks, Unfit


@dataclass(frozen=True)
class StackCandidate:
    """Builds to try, with their Pythons and the request that the resolvers get for them."""

    choice: Choice
    request: Request  # with the frameworks that the extra packages bring in
    findings: tuple[Finding, ...] = ()  # reported if it is taken
    floors: tuple[str, ...] = ()  # constraints that keep named packages from going back for these builds' sake

    def __str__(self) -> str:
        return " with ".join(map(str, self.choice.stack.builds)) or "The packages"


class _SourceGroup(NamedTuple):
    """Sources that are searched together, and the request that goes with their builds."""

    sources: tuple[str, ...]
    request: Request
    findings: tuple[Finding, ...] = ()


def stack_candidates(
    extras: Survey, original: Request, resolvers: Resolvers, setbacks: Setbacks
) -> Iterator[StackCandidate]:
    """Yield each stack that runs on the host, the best first. `original` is the request as the user made it.

    The search is lazy, so it skips the builds that earlier attempts have found to be absent or unreachable.
    """
    if extras.packages and not any(choices(extras.problem)):
        raise _extras_conflict(extras.problem, original)

    def ruled_out(build: Build) -> bool:
        if not resolvers.pins.allows(build) or extras.objection(build):
            return True
        if resolvers.availability.first_absent([build]):
            setbacks.absent.append(build)
            return True
        if build.source == "conda":
            return False
        # A publisher's index holds the framework alone: its dependencies come from the user's index.
        return build.source in setbacks.unreachable or "pypi" in setbacks.unreachable

    def python_rank(python: str) -> tuple[bool, bool]:
        return python != extras.python, python != resolvers.preferred.python

    seen: set[tuple[Stack, tuple[str, ...]]] = set()
    for choice, group, floors in _choices_in_order(extras, resolvers, ruled_out):
        if (choice.stack, floors) not in seen:
            seen.add((choice.stack, floors))
            pythons = tuple(sorted(choice.pythons, key=python_rank))
            yield StackCandidate(replace(choice, pythons=pythons), group.request, group.findings, floors)


def first_stack(extras: Survey, resolvers: Resolvers) -> Stack | None:
    """Return the stack that suits a survey best, if any does."""

    def ruled_out(build: Build) -> bool:
        return bool(resolvers.pins.against(build) or extras.objection(build))

    for choice, _, _ in _choices_in_order(extras, resolvers, ruled_out):
        if _is_within(choice, extra_packages.capped_by_extras(extras)) and _is_as_drafted(choice, extras, resolvers):
            return replace(choice.stack, python=extras.python)
    return None


def _is_as_drafted(choice: Choice, extras: Survey, resolvers: Resolvers) -> bool:
    """Tell whether a choice is not just an earlier lock's, from whose releases the survey has moved on."""
    for build in choice.stack.builds:
        for package in packages_of(resolvers.database.framework(build.framework), extras.packages):
            is_later = package.manager == "pip" and parse_version(package.version) > parse_version(build.version)
            if is_later and build in resolvers.preferred.builds:
                return False
    return True


def _is_within(choice: Choice, request: Request) -> bool:
    return all(spec.accepts(build.version) for spec, build in zip(request.frameworks, choice.stack.builds, strict=True))


def _choices_in_order(
    extras: Survey, resolvers: Resolvers, ruled_out: Callable[[Build], bool]
) -> Iterator[tuple[Choice, _SourceGroup, tuple[str, ...]]]:
    """Yield the choices nearest to the earlier lock, then those that suit the extras' newest releases, then all.

    Each comes with its floors. No package goes back to suit a later framework than its newest release takes: such a
    release merely states no limit. Nor does a package that is to be updated stay behind for the earlier lock's builds.
    """
    problem, preferred = extras.problem, resolvers.preferred
    groups = _source_groups(problem.request, extras, resolvers)
    capped = extra_packages.capped_by_extras(extras)

    def limited(request: Request, group: _SourceGroup) -> PlanProblem:
        return replace(problem, request=replace(request, sources=group.sources))

    if preferred.builds:
        of_updated = tuple(floor for floor in extras.floors if conda_name(floor) in preferred.fresh)
        for group in sorted(groups, key=lambda group: preferred.builds[0].source not in group.sources):
            for choice in choices_near(limited(problem.request, group), preferred, ruled_out):
                yield choice, group, of_updated if _is_within(choice, capped) else extras.floors
    for group in groups:
        for request in dict.fromkeys([capped, problem.request]):
            for choice in choices(limited(request, group), ruled_out=ruled_out):
                yield choice, group, () if _is_within(choice, capped) else extras.floors


def _source_groups(request: Request, extras: Survey, resolvers: Resolvers) -> list[_SourceGroup]:
    """Split the request's sources so that a `--with` package that needs a framework stays a conda package if it can.

    A wheel that extends torch was built against torch's wheel, so there conda's builds come last.
    """
    tied = extra_packages.tied_to_conda(request, extras, resolvers.database)
    wheel_sources = tuple(source for source in request.sources if source != "conda")
    if not tied and extras.extensions:
        return [_SourceGroup(sources, request) for sources in dict.fromkeys([wheel_sources, request.sources])]
    if not tied:
        return [_SourceGroup(request.sources, request)]
    conda_only = _SourceGroup(tuple(source for source in request.sources if source == "conda"), request)
    if not all(extra_packages.is_same_on_pypi(spec, resolvers) for spec in tied):
        return [conda_only]
    moved, finding = extra_packages.moved_to_pip(request, tied, resolvers.database)
    return [conda_only, _SourceGroup(wheel_sources, moved, (finding,))]


def need_for_frameworks(request: Request, original: Request) -> str:
    """Return the sentence that says which frameworks the packages have brought in, or nothing if there are none."""
    brought = [spec.framework for spec in request.frameworks if spec not in original.frameworks]
    return f"The packages need {', '.join(brought)}." if brought else ""


def _extras_conflict(problem: PlanProblem, original: Request) -> Refused:
    """Return the error for extra packages that bring in frameworks for which the host has no solution."""
    findings = conflict(problem)
    message = " ".join([need_for_frameworks(problem.request, original), *(finding.message for finding in findings)])
    brought = [spec.framework for spec in problem.request.frameworks if spec not in original.frameworks]
    return Unfit(replace(findings[0], message=message.strip()), brought)
