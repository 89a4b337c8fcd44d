"""Read which NuGet packages a .NET program uses, from its build output or its project files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gpuenv._base.errors import InputError
from gpuenv._base.text import glob_or_empty, read_text

_LARGEST_FILE = 32 << 20
_LEVELS_TO_BIN = 5  # as from bin/x64/Release/net8.0/publish
_LONGEST_CHAIN = 8  # of packages that bring one another in; the limit also ends a cycle
_PROJECT_PATTERNS = ("*.csproj", "*.fsproj", "*.vbproj")
_SOLUTION_FILES = ("Directory.Packages.props", "Directory.Build.props")


@dataclass(frozen=True)
class NugetReference:
    """A NuGet package that a program uses."""

    name: str
    version: str
    file: Path  # that says so
    through: tuple[str, ...] = ()  # the packages that bring it in, from the program's own reference down

    @property
    def evidence(self) -> str:
        """Return a line that says where it is referred to."""
        line = f"{self.file.name} has {self.name} {self.version}"
        return f"{line}, through {' > '.join(self.through)}" if self.through else line


def find_projects(folder: Path) -> list[Path]:
    """Return the project files in a folder, or else in the folder whose `bin` holds it."""
    ancestors = (folder, *folder.parents)[:_LEVELS_TO_BIN]
    above_bin = [ancestor.parent for ancestor in ancestors if ancestor.name.lower() == "bin"]
    for candidate in (folder, *above_bin):
        if projects := [path for pattern in _PROJECT_PATTERNS for path in glob_or_empty(candidate, pattern)]:
            return projects
    return []


def read_references(folder: Path) -> list[NugetReference]:
    """Return the packages that the program in a folder uses.

    What the build wrote comes first, since it has the versions that were resolved, and indirect packages too.
    """
    projects = find_projects(folder)
    resolved = glob_or_empty(folder, "*.deps.json")
    declared = list(projects)
    for project in projects:
        resolved.append(project.parent / "obj" / "project.assets.json")
        declared += glob_or_empty(project.parent, "packages.config")
    references: list[NugetReference] = []
    for path in resolved:
        if path.is_file():
            references += _read_resolved(path)
    for path in declared:
        references += _read_declared(path)
    return references


def _read_resolved(path: Path) -> Iterator[NugetReference]:
    """Yield the packages in a `.deps.json` or a `project.assets.json`."""
    packages: dict[str, Any] = {}  # by NAME/VERSION
    dependents: dict[str, str] = {}  # for each name in lower case, the first package that depends on it
    try:
        for target in json.loads(_read_limited(path))["targets"].values():
            packages.update(target)
        for key, package in packages.items():
            for dependency in package.get("dependencies", ()):
                dependents.setdefault(dependency.lower(), key.partition("/")[0])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a .NET dependency file ({error}).", "Build the program again.") from None
    program = path.name.removesuffix(".deps.json")
    for key in packages:
        name, _, version = key.partition("/")
        yield NugetReference(name, version, path, through=_chain_to(name, dependents, program))


def _chain_to(name: str, dependents: Mapping[str, str], program: str) -> tuple[str, ...]:
    """Return the packages that bring one in, from the program's own reference down."""
    chain: list[str] = []
    dependent = dependents.get(name.lower())
    while dependent and dependent.lower() != program.lower() and len(chain) < _LONGEST_CHAIN:
        chain.insert(0, dependent)
        dependent = dependents.get(dependent.lower())
    return tuple(chain)


def _read_declared(path: Path) -> Iterator[NugetReference]:
    """Yield the packages in a project file or a `packages.config`.

    A version may stand in the reference, in a property, or in a file that the whole solution shares.
    """
    elements = _read_elements(path)
    properties: dict[str, str] = {}
    central_versions: dict[str, str] = {}
    for element in (*elements, *_solution_elements(path)):
        properties.setdefault(f"$({_tag(element)})", (element.text or "").strip())
        if _tag(element) == "PackageVersion":
            central_versions.setdefault(element.get("Include", "").lower(), element.get("Version", ""))
    for element in elements:
        if _tag(element) not in ("PackageReference", "package"):
            continue
        name = element.get("Include") or element.get("id", "")
        version = (_stated_version(element) or central_versions.get(name.lower(), "")).strip()
        if version:
            yield NugetReference(name, _lowest_version(properties.get(version, version)), path)


def _solution_elements(project: Path) -> Iterator[Element]:
    """Yield the elements of the files that MSBuild applies to every project below them, the nearest first."""
    for folder in project.parents:
        for name in _SOLUTION_FILES:
            if (folder / name).is_file():
                yield from _read_elements(folder / name)


def _stated_version(reference: Element) -> str | None:
    """Return the version that a reference has in an attribute or a child element."""
    versions = [reference.get(attribute) for attribute in ("VersionOverride", "Version", "version")]
    versions += [child.text for child in reference if _tag(child) == "Version"]
    return next((version for version in versions if version), None)


def _lowest_version(version_range: str) -> str:
    """Return the lower bound of a range such as [1.2,2), which is the release that NuGet takes."""
    return version_range.strip("[]() ").partition(",")[0].strip()


def _read_elements(path: Path) -> list[Element]:
    """Return all the elements of an XML file."""
    try:
        return list(ElementTree.fromstring(_read_limited(path).lstrip()).iter())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}.") from None


def _tag(element: Element) -> str:
    """Return an element's name without its namespace."""
    return element.tag.rpartition("}")[2]


def _read_limited(path: Path) -> str:
    """Return a file's text, unless it is too large to be one of a .NET project."""
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is larger than {_LARGEST_FILE >> 20} MiB, which is the most that gpuenv reads of it.")
    return read_text(path)
