"""Which NuGet packages a .NET program uses, from its build output or its project."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gpuenv._base.errors import InputError
from gpuenv._base.text import glob_or_empty, read_text

_LARGEST = 32 << 20
_LEVELS = 5  # a project lies this far above bin/x64/Release/net8.0/publish


@dataclass(frozen=True)
class Reference:
    name: str
    version: str
    file: Path
    through: tuple[str, ...] = ()  # the packages that bring it in, from the program's own reference down


def projects_of(folder: Path) -> list[Path]:
    """The project files in a folder, or in the one whose bin folder holds it."""
    above = [parent.parent for parent in (folder, *folder.parents)[:_LEVELS] if parent.name.lower() == "bin"]
    found = (
        [path for kind in ["cs", "fs", "vb"] for path in glob_or_empty(place, f"*.{kind}proj")]
        for place in (folder, *above)
    )
    return next(filter(None, found), [])


def references(folder: Path) -> list[Reference]:
    """What the output says comes first: it has the versions that were resolved, and indirect packages too."""
    projects = projects_of(folder)
    resolved = [*glob_or_empty(folder, "*.deps.json"), *(p.parent / "obj" / "project.assets.json" for p in projects)]
    found = [reference for path in resolved if path.is_file() for reference in _resolved(path)]
    listed = [*projects, *(path for project in projects for path in glob_or_empty(project.parent, "packages.config"))]
    return [*found, *(reference for path in listed for reference in _declared(path))]


def _text(path: Path) -> str:
    if path.stat().st_size > _LARGEST:
        raise InputError(f"{path} is larger than {_LARGEST >> 20} MiB, which is the most that gpuenv reads of it.")
    return read_text(path)


def _resolved(path: Path) -> Iterator[Reference]:
    try:
        packages: dict[str, Any] = {}
        for target in json.loads(_text(path))["targets"].values():
            packages.update(target)
        needs = {key.partition("/")[0]: list(entry.get("dependencies", ())) for key, entry in packages.items()}
        users = {need.lower(): name for name, named in reversed(needs.items()) for need in named}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a .NET dependency file ({error}).", "Build the program again.") from None
    program = path.name.removesuffix(".deps.json").lower()
    for name, _, version in (key.partition("/") for key in packages):
        chain: list[str] = []
        while len(chain) < 8 and (user := users.get((chain[0] if chain else name).lower())) and user.lower() != program:
            chain.insert(0, user)
        yield Reference(name, version, path, tuple(chain))


def _elements(path: Path) -> list[ElementTree.Element]:
    try:
        return list(ElementTree.fromstring(_text(path).lstrip()).iter())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}.") from None


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _declared(path: Path) -> Iterator[Reference]:
    """Versions may stand in the reference, in a property, or in a file that the whole solution shares."""
    shared = (p / name for p in path.parents for name in ("Directory.Packages.props", "Directory.Build.props"))
    own = _elements(path)
    every = [*own, *(element for file in shared if file.is_file() for element in _elements(file))]
    properties = {f"$({_tag(element)})": (element.text or "").strip() for element in reversed(every)}
    central = {e.get("Include", "").lower(): e.get("Version") for e in reversed(every) if _tag(e) == "PackageVersion"}
    for element in (element for element in own if _tag(element) in ("PackageReference", "package")):
        name = element.get("Include") or element.get("id") or ""
        stated = [element.get(key) for key in ("VersionOverride", "Version", "version")]
        stated += [*(child.text for child in element if _tag(child) == "Version"), central.get(name.lower())]
        if version := next(filter(None, stated), "").strip():
            # Of a range, NuGet takes the lowest release.
            yield Reference(name, properties.get(version, version).strip("[]() ").partition(",")[0].strip(), path)
