"""Planning with the releases of an earlier day."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

from gpuenv._catalog.database import Database
from gpuenv._core.facts import Framework
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, parse_version
from gpuenv._core.plan import Choice, Plan, choices, plan
from gpuenv._core.request import FrameworkSpec, Request, merge_framework_specs

_SETTLING = timedelta(days=14)  # a release's files for other Pythons, and its companions, come in the days after it


def released(build: Build, database: Database) -> str:
    """Return the day of a build's first file on PyPI. For a release that is not listed, use the one before it."""
    days = database.release_days.get(build.framework, [])
    place = bisect_right(days, parse_version(build.version), key=lambda item: parse_version(item[0]))
    return days[place - 1][1] if place else date.min.isoformat()


class _DatabaseAsOf(Database):
    """A database without the releases after a day. This need not be exact: the resolvers hold to the day."""

    def __init__(self, today: Database, day: str) -> None:
        vars(self).update(vars(today))  # share whatever has been read already
        self._today = today
        self._day = day
        self._cut: dict[str, Framework] = {}

    def framework(self, name: str) -> Framework:
        if name not in self._cut:
            whole = self._today.framework(name)
            builds = tuple(build for build in whole.builds if released(build, self._today) <= self._day)
            self._cut[name] = replace(whole, builds=builds)
        return self._cut[name]


def plan_as_of(request: Request, host: Host, database: Database, pythons: Sequence[str] | None = None) -> Plan:
    """Plan within the request's date, if it has one. If nothing of that time runs, offer the oldest that does."""
    if request.as_of is None:
        return plan(request, host, database, pythons)
    planned = plan(request, host, _DatabaseAsOf(database, request.as_of), pythons)
    if planned.choice or not request.frameworks:
        return planned
    # Only a wheel's day is known: conda-forge builds a release months later, and again for each new CUDA.
    wheels_only = replace(request, sources=tuple(source for source in request.sources if source != "conda"))
    oldest = _oldest_choice(wheels_only, host, database, pythons) if wheels_only.sources else None
    if oldest is None:
        oldest = _oldest_choice(request, host, database, pythons)
    if oldest is None:
        return planned
    return _with_offer(planned, request, oldest, database)


def _last_release_day(choice: Choice, database: Database) -> str:
    return max(released(build, database) for build in choice.stack.builds)


def _oldest_choice(request: Request, host: Host, database: Database, pythons: Sequence[str] | None) -> Choice | None:
    """Return the oldest choice that runs without a caveat, whatever its date; failing that, the best of any age."""
    problem = plan(replace(request, as_of=None), host, database, pythons).problem
    first = request.frameworks[0]
    for version in sorted({build.version for build in problem.offered(first)}, key=parse_version):
        specs = merge_framework_specs([*request.frameworks, FrameworkSpec(first.framework, f"=={version}")], database)
        found = choices(replace(problem, request=replace(problem.request, frameworks=specs)))
        # PTX may reach the GPU, but the libraries of that time rarely do.
        clean = [choice for choice in found if all(finding.severity == "info" for finding in choice.findings)]
        if clean:
            return min(clean, key=lambda choice: _last_release_day(choice, database))
    return next(choices(problem), None)


def _with_offer(refusal: Plan, request: Request, oldest: Choice, database: Database) -> Plan:
    """Add to a refusal the oldest builds that run, and the flags that ask for them."""
    builds = oldest.stack.builds
    day = date.fromisoformat(max(request.as_of or "", _last_release_day(oldest, database)))
    specs = tuple(FrameworkSpec(build.framework, f"=={build.version}") for build in builds)
    offer = replace(request, frameworks=specs, as_of=min(day + _SETTLING, date.today()).isoformat())
    names = " with ".join(map(str, builds))
    message = f"Nothing released by {request.as_of} fits. The oldest that runs here is {names}."
    context = [Finding("as-of-too-early", "error", message)]
    context += [finding for finding in refusal.context if finding.code != UNKNOWN]
    return replace(refusal, context=tuple(context), unlocks=(), nearest=offer.as_flags())
