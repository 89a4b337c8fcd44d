"""Requests that may name projects of which there are no prebuilt packages. Pure."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.choose import known_versions
from gpuenv._catalog.toolchain.load import toolchains_of
from gpuenv._catalog.toolchain.recipe import note_finding
from gpuenv._catalog.toolchain.rows import Job
from gpuenv._core.facts import CudaFacts, Defaults, Facts, Framework
from gpuenv._core.model import Build, Finding, Host
from gpuenv._core.request import FrameworkSpec, Request, parse_request


class WithProjects:
    """The database, with the names and releases that only `matrices/toolchains/` has. Only for reading a request."""

    def __init__(self, database: Database) -> None:
        self._database, self._data = database, toolchains_of(database)
        self.cuda: CudaFacts = database.cuda
        self.defaults: Defaults = database.defaults
        self.names = tuple(sorted({*database.names, *self._data.names}))

    @property
    def buildable(self) -> list[str]:
        """The projects, and the companions that are compiled against one."""
        others = (name for name in self._database.names if name not in self._data.names)
        return [*self._data.names, *(name for name in others if self._database.framework(name).base)]

    def framework(self, name: str) -> Framework:
        project = self._data.project(name)
        known = self._database.framework(name) if name in self._database.names else Framework(name, project.aliases)
        releases = (Build(name, version, "source", "", name) for version in project.versions)
        return replace(known, builds=(*known.builds, *releases))


def facts_for(request: Request, database: Database) -> Facts:
    """Those that know every name in a request."""
    return WithProjects(database) if request.from_source else database


def project_first(request: Request, database: Database) -> Request:
    """A request for something to compile: one project, then only what it is paired with."""
    facts, data = WithProjects(database), toolchains_of(database)
    wishes = sorted(request.frameworks, key=lambda wish: data.project(wish.framework).extends is None)
    names = [wish.framework for wish in wishes]
    for other in names[1:]:
        if data.project(names[0]).extends != other and facts.framework(other).base != names[0]:
            raise InputError(f"{names[0]} and {other} are compiled separately.", "Name one of them.")
    return replace(request, frameworks=tuple(wishes))


def parse_source_request(database: Database, frameworks: list[str], **options: Any) -> Request:
    facts = WithProjects(database)
    return project_first(parse_request(facts, facts.buildable, frameworks, **options), database)


def install_notes(wish: FrameworkSpec, host: Host, database: Database) -> list[Finding]:
    """Why the newest release that a wish accepts has no package for a host, where the rows here know."""
    data = toolchains_of(database)
    project = data.project(wish.framework)
    if not any(note.prebuilt for note in project.rows.notes):
        return []
    try:
        version = known_versions(wish, data)[0][0]
    except InputError:
        return []
    notes = project.rows.about(Job(project.name, version, "extensions", host.system, None)).notes
    return [note_finding(note, defaultdict(str, version=version)) for note in notes if note.prebuilt]
