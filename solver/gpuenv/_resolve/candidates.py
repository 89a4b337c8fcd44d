"""The order in which stacks of builds are tried."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from gpuenv._base.errors import Causes, Refused
from gpuenv._core.model import Build, Finding
from gpuenv._core.plan import Choice, Plan, PlanProblem, choices
from gpuenv._core.plan.explain import conflict
from gpuenv._core.request import Request
from gpuenv._core.rules import Stack
from gpuenv._resolve import extra_packages
from gpuenv._resolve.extra_packages import ExtrasSurvey
from gpuenv._resolve.preferences import choices_near
from gpuenv._resolve.resolvers import Resolvers
from gpuenv._resolve.setbacks import Setbacks


@dataclass(frozen=True)
class StackCandidate:
    """Builds to try, with their Pythons and the request that the resolvers get for them."""

    choice: Choice
    request: Request  # with the frameworks that the extra packages bring in
    findings: tuple[Finding, ...] = ()  # reported if it is taken

    def __str__(self) -> str:
        return " with ".join(map(str, self.choice.stack.builds)) or "the packages"


class _SourceGroup(NamedTuple):
    """Sources that are searched together, and the request that goes with their builds."""

    sources: tuple[str, ...]
    request: Request
    findings: tuple[Finding, ...] = ()


def stack_candidates(
    plan: Plan, extras: ExtrasSurvey, among: Sequence[str], resolvers: Resolvers, setbacks: Setbacks
) -> Iterator[StackCandidate]:
    """Yield each stack that runs on the host once, the best first.

    The search is lazy, so it skips the builds that earlier attempts have found to be absent or unreachable.
    """
    request = extra_packages.with_brought_frameworks(plan.problem.request, extras, among, resolvers)
    problem = replace(plan.problem, request=request)
    if extras.packages and not any(choices(problem)):
        raise _extras_conflict(problem, plan.problem.request)

    def ruled_out(build: Build) -> bool:
        if not resolvers.pins.allows(build):
            return True
        if resolvers.availability.first_absent([build]):
            setbacks.absent.append(build)
            return True
        if build.source == "conda":
            return False
        # A publisher's index holds the framework alone: its dependencies come from the user's index.
        return build.source in setbacks.unreachable or "pypi" in setbacks.unreachable

    def python_rank(python: str) -> tuple[bool, bool]:
        return python != resolvers.preferred.python, python in extras.refused_pythons

    seen: set[Stack] = set()
    for choice, group in _choices_in_order(problem, extras, resolvers, ruled_out):
        if choice.stack not in seen:
            seen.add(choice.stack)
            pythons = tuple(sorted(choice.pythons, key=python_rank))
            yield StackCandidate(replace(choice, pythons=pythons), group.request, group.findings)


def _choices_in_order(
    problem: PlanProblem, extras: ExtrasSurvey, resolvers: Resolvers, ruled_out: Callable[[Build], bool]
) -> Iterator[tuple[Choice, _SourceGroup]]:
    """Yield the choices nearest to the earlier lock, then those that suit the extras' newest releases, then all."""
    groups = _source_groups(problem.request, extras, resolvers)

    def limited(request: Request, group: _SourceGroup) -> PlanProblem:
        return replace(problem, request=replace(request, sources=group.sources))

    if resolvers.preferred.builds:
        for group in groups:
            for choice in choices_near(limited(problem.request, group), resolvers.preferred, ruled_out):
                yield choice, group
    capped = extra_packages.capped_by_extras(problem.request, extras, resolvers.database)
    for group in groups:
        for request in dict.fromkeys([capped, problem.request]):
            for choice in choices(limited(request, group), ruled_out=ruled_out):
                yield choice, group


def _source_groups(request: Request, extras: ExtrasSurvey, resolvers: Resolvers) -> list[_SourceGroup]:
    """Split the request's sources so that a `--with` package that needs a framework stays a conda package if it can."""
    tied = extra_packages.tied_to_conda(request, extras, resolvers.database)
    if not tied:
        return [_SourceGroup(request.sources, request)]
    conda_only = _SourceGroup(tuple(source for source in request.sources if source == "conda"), request)
    if not all(extra_packages.is_same_on_pypi(spec, resolvers) for spec in tied):
        return [conda_only]
    wheel_sources = tuple(source for source in request.sources if source != "conda")
    moved, finding = extra_packages.moved_to_pip(request, tied, resolvers.database)
    return [conda_only, _SourceGroup(wheel_sources, moved, (finding,))]


def _extras_conflict(problem: PlanProblem, original: Request) -> Refused:
    """Return the error for extra packages that bring in frameworks for which the host has no solution."""
    brought = [spec.framework for spec in problem.request.frameworks if spec not in original.frameworks]
    reasons = " ".join(finding.message for finding in conflict(problem))
    causes = Causes(conflicting=tuple(map(canonicalize_name, brought)))
    return Refused(f"The extra packages need {', '.join(brought)}. {reasons}", causes=causes)
