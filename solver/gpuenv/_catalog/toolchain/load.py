"""Loading and validating `matrices/toolchains/`."""

from __future__ import annotations

import re
import shlex
from functools import cached_property, lru_cache
from string import Formatter

from gpuenv._catalog.database import Database, framework_names
from gpuenv._catalog.database.schema import Row, minor_version, one_of, open_matrix, requirement, specifier, version
from gpuenv._catalog.toolchain.rows import (
    COMPILERS,
    OPTIONS,
    CpuFeature,
    Job,
    Limit,
    Note,
    Nvcc,
    Rows,
    Setup,
    SourceProject,
    Tested,
    ToolFacts,
    ToolkitPackages,
    When,
)
from gpuenv._core.model import Capability, parse_version

FOLDER = "toolchains"
_SHARED = ("tools", "nvcc-measured", "packages")  # every other file is a project
_TOOLS = ("python", "cuda", "cudnn", "bazel", "cmake", *COMPILERS)
_DEVICE = one_of(("gpu", "cpu"))
PLACEHOLDERS = frozenset(
    (
        *("version", "minor", "tag", "base", "python", "cuda", "cuda_major", "other_cuda", "cudnn_major"),
        *("cuda_home", "nvcc", "cudnn_home", "cudnn_include", "cudnn_lib", "cc", "cxx", "cmake_prefix"),
        *("capabilities", "torch_archs", "cmake_archs", "gencode", "cpu_flags"),
        *("label", "local", "wheel", "flags", "copts"),
    )
)


def placeholders(text: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(text) if name is not None]


def _template(text: str) -> str:
    if unknown := set(placeholders(text)) - PLACEHOLDERS:
        raise ValueError(f"{{{min(unknown)}}} is not a placeholder")
    return text


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("a command is empty")
    return _template(text)


def _when(row: Row) -> When:
    return When(
        mode=row.maybe("mode", one_of(("source", "extensions", "any"))) or "source",
        versions=row.maybe("versions", specifier) or "",
        systems=row.many("systems", one_of(("linux", "win", "osx"))),
        device=row.maybe("device", _DEVICE),
        cuda=row.maybe("cuda", specifier) or "",
        glibc=row.maybe("glibc", specifier) or "",
        capability=row.maybe("capability", specifier) or "",
        compiler=row.maybe("compiler", one_of(COMPILERS)),
        option=row.maybe("option", one_of(OPTIONS)),
    )


def _note(row: Row) -> Note:
    return Note(
        when=_when(row),
        code=row.maybe("code", one_of(("platform-unsupported", "unknown"))) or "known-issue",
        severity=row.one("severity", one_of(("error", "warning", "info"))),
        message=row.one("message", _template),
        fix=row.maybe("fix", _template),
        patch=row.flag("patch"),
        prebuilt=row.flag("prebuilt"),
        commands=row.many("commands", _command),
        evidence=row.evidence(),
    )


def _setup(row: Row) -> Setup:
    with row.table("variables") as table:
        for name in table:
            if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
                raise table.error(name, "is not the name of a variable")
        variables = {name: table.one(name, _template) for name in table}
    return Setup(
        when=_when(row),
        variables=variables,
        checkout=row.many("checkout", _command),
        commands=row.many("commands", _command),
        flags=row.many("flags", _template),
        wheel=row.maybe("wheel", _template),
        pypi=row.many("pypi", requirement),
        no_deps=row.many("no_deps", requirement),
        left_out=row.many("left_out", requirement),
        conda=row.many("conda", str),
        downloads=row.many("downloads", one_of(("cuda", "cudnn", "bazel", "compiler"))),
        targets=row.maybe("targets", specifier) or "",
        unchecked=row.flag("unchecked"),
        evidence=row.evidence(),
    )


def _limit(row: Row) -> Limit:
    accepts = row.mapping("accepts", (*_TOOLS, "capability"), specifier)
    return Limit(_when(row), accepts, row.maybe("why", str), row.evidence())


def _rows(root: Row) -> Rows:
    tested = (
        Tested(_when(row), row.mapping("tools", (*_TOOLS, "base"), version), row.evidence())
        for row in root.rows("tested")
    )
    return Rows(
        tuple(tested),
        tuple(map(_limit, root.rows("limit"))),
        tuple(map(_note, root.rows("note"))),
        tuple(map(_setup, root.rows("setup"))),
    )


def _nvccs(root: Row) -> list[Nvcc]:
    return [
        Nvcc(
            row.one("version", version),
            {family: row.one(family, specifier) for family in COMPILERS if family in row},
            row.evidence(),
        )
        for row in root.rows("nvcc")
    ]


class Toolchains:
    """The files are read on first use."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._folder = database.root / FOLDER
        self._projects: dict[str, SourceProject] = {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in framework_names(self.database.root, FOLDER) if name not in _SHARED)

    @cached_property
    def tools(self) -> ToolFacts:
        with open_matrix(self._folder / "nvcc-measured.toml") as root:
            nvccs = _nvccs(root)
        targets: dict[Capability, str] = {}
        studios, cpu = {}, []
        with open_matrix(self._folder / "tools.toml") as root:
            nvccs = sorted([*nvccs, *_nvccs(root)], key=lambda nvcc: parse_version(nvcc.version))
            for row in root.rows("target"):
                row.evidence()
                capabilities = row.many("capabilities", Capability.parse, required=True)
                targets |= dict.fromkeys(capabilities, row.one("cuda", specifier))
            for row in root.rows("studio"):
                row.evidence()
                studios[row.one("year", version)] = row.one("msvc", specifier)
            for row in root.rows("cpu"):
                row.evidence()
                flags = row.one("gcc", str), row.maybe("msvc", str)
                cpu.append(CpuFeature(row.one("feature", str), *flags, row.flag("apart")))
            rows = _rows(root)
        return ToolFacts(tuple(nvccs), targets, studios, tuple(cpu), rows)

    @cached_property
    def packages(self) -> tuple[ToolkitPackages, ...]:
        found = []
        with open_matrix(self._folder / "packages.toml") as root:
            for row in root.rows("toolkit"):
                row.evidence()
                lists = (row.many(key, _template, required=True) for key in ("compiler", "libraries", "complete"))
                manager = row.one("manager", one_of(("conda", "pypi")))
                found.append(ToolkitPackages(manager, row.one("cuda", specifier), *lists))
        return tuple(found)

    def project(self, name: str) -> SourceProject:
        """A framework without a file has only the rows that hold for every project."""
        if name not in self._projects:
            self._projects[name] = self._load(name) if name in self.names else SourceProject(name, usual="extensions")
        return self._projects[name]

    def _load(self, name: str) -> SourceProject:
        with open_matrix(self._folder / f"{name}.toml") as root:
            return SourceProject(
                name=root.one("name", one_of((name,))),
                aliases=root.many("aliases", str),
                versions=root.many("versions", version, required=name not in self.database.names),
                usual=root.maybe("usual", one_of(("source", "extensions"))) or "source",
                device=root.maybe("device", _DEVICE),
                extends=root.maybe("extends", one_of(self.database.names)),
                read_up_to=root.maybe("read_up_to", minor_version),
                rows=_rows(root),
            )

    def rows(self, job: Job) -> Rows:
        return (self.tools.rows + self.project(job.project).rows).about(job)


@lru_cache(maxsize=4)
def toolchains_of(database: Database) -> Toolchains:
    """One for each database, so that a command reads each file once."""
    return Toolchains(database)
