"""Planning with the releases of an earlier day."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import cache

from gpuenv._catalog.database import Database
from gpuenv._catalog.database.schema import open_matrix
from gpuenv._core.facts import Framework
from gpuenv._core.model import UNKNOWN, Build, Finding, Host, parse_version
from gpuenv._core.plan import Choice, Plan, choices, plan
from gpuenv._core.request import FrameworkSpec, Request, merge_framework_specs

_SETTLING = timedelta(days=14)  # a release's files for other Pythons, and its companions, come in the days after it


@cache
def _release_days(database: Database) -> dict[str, list[tuple[str, str]]]:
    """For each framework, its versions in order, each with its day."""
    with open_matrix(database.root / "released.json") as root, root.table("frameworks") as table:
        tables = {name: table.table(name) for name in table}
        return {
            name: [(version, days.one(version, str)) for version in sorted(days, key=parse_version)]
            for name, days in tables.items()
        }


def released(build: Build, database: Database) -> str:
    """The day of its first file on PyPI. For a release that is not listed, that of the one before it."""
    days = _release_days(database).get(build.framework, [])
    place = bisect_right(days, parse_version(build.version), key=lambda item: parse_version(item[0]))
    return days[place - 1][1] if place else date.min.isoformat()


class _Then(Database):
    """Without the frameworks' later releases. This need not be exact: the resolvers hold to the day."""

    def __init__(self, now: Database, day: str) -> None:
        vars(self).update(vars(now))
        self._now, self._day, self._cut = now, day, dict[str, Framework]()

    def framework(self, name: str) -> Framework:
        if name not in self._cut:
            whole = self._now.framework(name)
            builds = tuple(build for build in whole.builds if released(build, self._now) <= self._day)
            self._cut[name] = replace(whole, builds=builds)
        return self._cut[name]


def _oldest(request: Request, host: Host, database: Database, pythons: Sequence[str] | None) -> Choice | None:
    problem, first = (
        plan(replace(request, as_of=None), host, database, pythons).problem,
        request.frameworks[0].framework,
    )
    versions = sorted({build.version for build in problem.offered(request.frameworks[0])}, key=parse_version)
    for version in versions:
        wishes = merge_framework_specs([*request.frameworks, FrameworkSpec(first, f"=={version}")], database)
        found = list(choices(replace(problem, request=replace(problem.request, frameworks=wishes))))
        # PTX may reach the GPU, but the libraries of that time rarely do.
        if found := [choice for choice in found if all(finding.severity == "info" for finding in choice.findings)]:
            return min(found, key=lambda choice: max(released(build, database) for build in choice.stack.builds))
    return next(choices(problem), None)


def plan_as_of(request: Request, host: Host, database: Database, pythons: Sequence[str] | None = None) -> Plan:
    """As `plan`, within the request's date if it has one. If nothing of then runs, the oldest that does is offered."""
    if request.as_of is None:
        return plan(request, host, database, pythons)
    planned = plan(request, host, _Then(database, request.as_of), pythons)
    if planned.choice:
        return planned
    # Only a wheel's day is known: conda-forge builds a release months later, and again for each new CUDA.
    wheels = replace(request, sources=tuple(source for source in request.sources if source != "conda"))
    oldest = _oldest(wheels, host, database, pythons) if wheels.sources else None
    if (oldest := oldest or _oldest(request, host, database, pythons)) is None:
        return planned
    builds = oldest.stack.builds
    day = date.fromisoformat(max(request.as_of, *(released(build, database) for build in builds)))
    wishes = tuple(FrameworkSpec(build.framework, f"=={build.version}") for build in builds)
    offer = replace(request, frameworks=wishes, as_of=min(day + _SETTLING, date.today()).isoformat())
    message = (
        f"Nothing released by {request.as_of} fits. The oldest that runs here is {' with '.join(map(str, builds))}."
    )
    finding = Finding("as-of-too-early", "error", message)
    return replace(
        planned,
        context=(finding, *(f for f in planned.context if f.code != UNKNOWN)),
        unlocks=(),
        nearest=offer.as_flags(),
    )
