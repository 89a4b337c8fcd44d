"""Reading requests that may name projects of which there are no prebuilt packages."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.from_source import known_versions
from gpuenv._catalog.toolchain.load import toolchains_of
from gpuenv._catalog.toolchain.recipe import note_finding
from gpuenv._catalog.toolchain.rows import Job
from gpuenv._core.facts import CudaFacts, Defaults, Facts, Framework
from gpuenv._core.model import Build, Finding, Host
from gpuenv._core.nvidia.library_files import LibraryFiles
from gpuenv._core.request import FrameworkSpec, Request


class WithProjects:
    """The database, with the names and releases that only `matrices/toolchains/` has. Only for reading a request."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._data = toolchains_of(database)
        self.cuda: CudaFacts = database.cuda
        self.defaults: Defaults = database.defaults
        self.names = tuple(sorted({*database.names, *self._data.names}))
        self.package_profile = database.package_profile
        self.inspections = database.inspections

    @property
    def library_files(self) -> LibraryFiles:
        return self._database.library_files

    @property
    def buildable(self) -> list[str]:
        """The projects, and the companions that are compiled against one."""
        others = (name for name in self._database.names if name not in self._data.names)
        return [*self._data.names, *(name for name in others if self._database.framework(name).base)]

    def framework(self, name: str) -> Framework:
        """Return a framework or a project, with a placeholder build for each release that exists only as sources."""
        project = self._data.project(name)
        known = self._database.framework(name) if name in self._database.names else Framework(name, project.aliases)
        releases = (Build(name, version, "source", "", name) for version in project.versions)
        return replace(known, builds=(*known.builds, *releases))


def facts_for(request: Request, database: Database) -> Facts:
    """Return facts that know every name in a request."""
    return WithProjects(database) if request.from_source else database


def project_first(request: Request, database: Database) -> Request:
    """Order a request so that the project to compile comes first. Refuse others that it is not paired with."""
    facts = WithProjects(database)
    data = toolchains_of(database)
    specs = sorted(request.frameworks, key=lambda spec: data.project(spec.framework).extends is None)
    names = [spec.framework for spec in specs]
    for other in names[1:]:
        if data.project(names[0]).extends != other and facts.framework(other).base != names[0]:
            raise InputError(f"{names[0]} and {other} are compiled separately.", "Name one of them.")
    return replace(request, frameworks=tuple(specs))


def install_notes(spec: FrameworkSpec, host: Host, database: Database) -> list[Finding]:
    """Return the toolchain notes on why the newest release that a spec accepts has no package for a host."""
    data = toolchains_of(database)
    project = data.project(spec.framework)
    if not any(note.prebuilt for note in project.rows.notes):
        return []
    try:
        versions, _ = known_versions(spec, data)
    except InputError:
        return []
    version = versions[0]
    notes = project.rows.about(Job(project.name, version, "extensions", host.system, cuda=None)).notes
    return [note_finding(note, defaultdict(str, version=version)) for note in notes if note.prebuilt]
