"""Access to `matrices/toolchains/`: what each project needs in order to be compiled."""

from __future__ import annotations

from functools import cached_property, lru_cache

from gpuenv._catalog.database import Database, matrix_names
from gpuenv._catalog.toolchain.rows import Job, Rows, SourceProject, ToolFacts, ToolkitPackages

FOLDER = "toolchains"
_SHARED = ("tools", "nvcc-measured", "packages")  # every other file is a project


class Toolchains:
    """The toolchain files of a database. Each is read on first use, and kept parsed for the next run.

    The readers are imported where they are called, for start-up time: a run with a warm cache needs none of them.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._folder = database.root / FOLDER
        self._projects: dict[str, SourceProject] = {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The projects that have a file."""
        return tuple(name for name in matrix_names(self.database.root, FOLDER) if name not in _SHARED)

    @cached_property
    def tools(self) -> ToolFacts:
        """What is known of nvcc and the compilers, whatever they compile."""

        def read() -> ToolFacts:
            from gpuenv._catalog.toolchain.schema import read_tools

            return read_tools(self._folder)

        return self.database.cached_on_disk("toolchain-tools", read)

    @cached_property
    def packages(self) -> tuple[ToolkitPackages, ...]:
        """The packages that make up each CUDA toolkit."""

        def read() -> tuple[ToolkitPackages, ...]:
            from gpuenv._catalog.toolchain.schema import read_packages

            return read_packages(self._folder)

        return self.database.cached_on_disk("toolchain-packages", read)

    def project(self, name: str) -> SourceProject:
        """Return a project. A framework without a file has only the rows that hold for every project."""

        def read() -> SourceProject:
            from gpuenv._catalog.toolchain.schema import read_project

            return read_project(self._folder, name, self.database.names)

        if name not in self.names:
            return SourceProject(name, usual="extensions")  # by default one compiles extensions for it, not itself
        if name not in self._projects:
            self._projects[name] = self.database.cached_on_disk(f"toolchain-{name}", read)
        return self._projects[name]

    def rows(self, job: Job) -> Rows:
        """Return the rows that apply to a job: the common ones, then its project's."""
        return (self.tools.rows + self.project(job.project).rows).about(job)


@lru_cache(maxsize=4)
def toolchains_of(database: Database) -> Toolchains:
    """Return the one `Toolchains` of a database, so that a command reads each file once."""
    return Toolchains(database)
