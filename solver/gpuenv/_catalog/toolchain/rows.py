"""What `matrices/toolchains/` holds, and which of its rows apply to a job. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gpuenv._core.model import Capability, Evidence, Severity, matches

Mode = Literal["source", "extensions"]
COMPILERS = ("gcc", "clang", "msvc")
OPTIONS = ("mkl", "xla", "no-xla")


@dataclass(frozen=True)
class Job:
    """One thing to compile: a release of a project, or extensions for a prebuilt one."""

    project: str
    version: str
    mode: Mode
    system: str
    cuda: str | None  # None for the CPU
    glibc: str | None = None
    compiler: str | None = None  # its family, once that is settled
    options: frozenset[str] = frozenset()
    capability: str | None = None  # the highest that code is written for, once that is settled

    def __str__(self) -> str:
        return f"{self.project} {self.version}"


@dataclass(frozen=True)
class When:
    """The jobs that a row is about. An empty field does not narrow it."""

    mode: str  # or "any"
    versions: str
    systems: tuple[str, ...]
    device: str | None
    cuda: str
    glibc: str
    capability: str
    compiler: str | None
    option: str | None

    def holds(self, job: Job) -> bool:
        return (
            self.mode in ("any", job.mode)
            and matches(job.version, self.versions)
            and (not self.systems or job.system in self.systems)
            and self.device in (None, "gpu" if job.cuda else "cpu")
            and (not self.cuda or (job.cuda is not None and matches(job.cuda, self.cuda)))
            and (not self.glibc or (job.glibc is not None and matches(job.glibc, self.glibc)))
            and (not self.capability or (job.capability is not None and matches(job.capability, self.capability)))
            and self.compiler in (None, job.compiler)
            and (self.option is None or self.option in job.options)
        )


@dataclass(frozen=True)
class Tested:
    """The versions that a project's authors built it with."""

    when: When
    tools: Mapping[str, str]
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Limit:
    """The versions outside which a build fails."""

    when: When
    accepts: Mapping[str, str]
    why: str | None
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Note:
    when: When
    code: str
    severity: Severity
    message: str
    fix: str | None
    patch: bool  # the sources or the headers must be changed
    prebuilt: bool  # it is also news to someone who only wants to install
    commands: tuple[str, ...]
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Setup:
    """A part of the recipe. Of a variable, `checkout`, `commands` and `wheel` the last row counts; the rest add up."""

    when: When
    variables: Mapping[str, str]
    checkout: tuple[str, ...]
    commands: tuple[str, ...]
    flags: tuple[str, ...]
    wheel: str | None
    pypi: tuple[str, ...]
    no_deps: tuple[str, ...]
    left_out: tuple[str, ...]  # the requirements of `no_deps` that nothing else brings
    conda: tuple[str, ...]
    downloads: tuple[str, ...]  # the tools that the build fetches for itself
    targets: str  # the compute capabilities that it can be told to build for
    unchecked: bool  # nvcc's limits on the compiler do not apply
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Rows:
    tested: tuple[Tested, ...] = ()
    limits: tuple[Limit, ...] = ()
    notes: tuple[Note, ...] = ()
    setups: tuple[Setup, ...] = ()

    def __add__(self, other: Rows) -> Rows:
        return Rows(
            self.tested + other.tested, self.limits + other.limits, self.notes + other.notes, self.setups + other.setups
        )

    def about(self, job: Job) -> Rows:
        return Rows(
            tuple(row for row in self.tested if row.when.holds(job)),
            tuple(row for row in self.limits if row.when.holds(job)),
            tuple(row for row in self.notes if row.when.holds(job)),
            tuple(row for row in self.setups if row.when.holds(job)),
        )

    def tested_with(self, tool: str) -> str | None:
        return next((row.tools[tool] for row in reversed(self.tested) if tool in row.tools), None)

    def accepted(self, tool: str) -> str:
        return ",".join(row.accepts[tool] for row in self.limits if tool in row.accepts)

    def downloads(self, tool: str) -> bool:
        return any(tool in row.downloads for row in self.setups)

    def listed(self, field: Literal["flags", "pypi", "no_deps", "left_out", "conda"]) -> tuple[str, ...]:
        return tuple(entry for row in self.setups for entry in getattr(row, field))

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        groups = (self.tested, self.limits, self.notes, self.setups)
        return tuple(dict.fromkeys(found for rows in groups for row in rows for found in row.evidence))


@dataclass(frozen=True)
class SourceProject:
    name: str
    aliases: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()  # releases that the main database lacks
    usual: Mode = "source"  # what people compile when they do not say
    device: str | None = None  # set if it has no other
    extends: str | None = None  # the framework with one release of which it works, the `base` of its tested rows
    read_up_to: str | None = None  # the last minor release whose sources were read
    rows: Rows = Rows()


@dataclass(frozen=True)
class Nvcc:
    version: str  # in full if measured, else major.minor
    accepts: Mapping[str, str]  # by family of compiler
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class CpuFeature:
    name: str
    gcc: str
    msvc: str | None
    apart: bool  # the others form a ladder, in which each comes with those before it


@dataclass(frozen=True)
class ToolkitPackages:
    manager: str
    cuda: str
    compiler: tuple[str, ...]
    libraries: tuple[str, ...]
    complete: tuple[str, ...]


@dataclass(frozen=True)
class ToolFacts:
    nvccs: tuple[Nvcc, ...]  # oldest first
    targets: Mapping[Capability, str]  # the CUDA releases that compile for each
    studios: Mapping[str, str]  # the MSVC versions of each Visual Studio
    cpu: tuple[CpuFeature, ...]
    rows: Rows  # those that hold for every project

    def nvcc(self, version: str) -> Nvcc | None:
        """That very release, or else the last of its minor: the limits can move within one."""
        kin = [nvcc for nvcc in self.nvccs if nvcc.version.split(".")[:2] == version.split(".")[:2]]
        return next((nvcc for nvcc in kin if nvcc.version == version), kin[-1] if kin else None)
