"""`pyproject.toml`: the standard tables, uv's sources and indexes, and Poetry's own tables."""

from __future__ import annotations

import os.path
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from glob import glob
from itertools import count
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError
from gpuenv._base.index_config import default_index, with_uv_login
from gpuenv._base.json_toml import parse_toml
from gpuenv._base.text import read_text
from gpuenv._core.model import matches
from gpuenv._core.origins import Index
from gpuenv._formats.readers.model import Entry, Manifest, MarkerEnvironment
from gpuenv._formats.readers.requirements import Read, logical_lines, read_requirements
from gpuenv._formats.readers.specs import conda_versions, from_repository, index_address, pip_entry, placed

Table = dict[str, Any]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _by_name(table: Table) -> Table:
    return {canonicalize_name(name): value for name, value in table.items()}


def poetry_versions(text: str, where: str) -> tuple[str, ...]:
    """Poetry's `^1.2`, `~1.2`, `1.2.*` and `a || b` as alternative PEP 440 specifiers, without local versions."""

    def clause(part: str) -> str:
        found = re.fullmatch(r"([\^~])((\d+(?:\.\d+)*).*)", part)
        if not found:
            return "".join(conda_versions(re.sub(r"^=(?=\d)", "==", part))) or ("" if part == "*" else part)
        numbers = [int(number) for number in found[3].split(".")]
        first = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
        bumped = first if found[1] == "^" else min(1, len(numbers) - 1)
        return f">={found[2]},<{'.'.join(map(str, [*numbers[:bumped], numbers[bumped] + 1]))}"

    _limits.check_spec(text, where)
    compact = re.sub(r"\+[\w.]+|(?<=[<>=!~^])\s+", "", text)
    try:
        alternatives = [re.split(r"[,\s]+", one.strip()) for one in re.split(r"\|\|?", compact)]
        return tuple(str(SpecifierSet(",".join(map(clause, parts)))) for parts in alternatives)
    except InvalidSpecifier:
        raise InputError(f"{where}: cannot read the version {text!r}.") from None


@dataclass(frozen=True)
class _Project:
    data: Table
    text: str
    path: str
    target: MarkerEnvironment
    counter: Iterator[int] = field(default_factory=lambda: count(1))  # a group counts each time that it is included

    def table(self, *keys: str) -> Table:
        found = self.data
        for key in keys:
            found = found.get(key, {})
        return found

    def where(self, pattern: str) -> str:
        """tomllib keeps no positions, so the line is found by its text."""
        found = re.search(pattern, self.text, re.MULTILINE)
        line = self.text.count("\n", 0, found.end()) + 1 if found else None
        return f"{self.path}, line {line}" if line else self.path

    @cached_property
    def groups(self) -> Table:
        return _by_name({**self.table("dependency-groups"), **self.table("project", "optional-dependencies")})

    def requirements(self, items: list[Any], seen: tuple[str, ...] = ()) -> Iterator[Entry]:
        """A group may include another, or the project itself with extras."""
        own = canonicalize_name(self.table("project").get("name", "-"))
        if len(seen) > _limits.DEPTH:
            raise _limits.too_deep(self.path)
        _limits.check_count(len(items), self.path)
        for item in items:
            _limits.check_count(next(self.counter), self.path)
            entry = (
                pip_entry(item, self.where(f"[\"']{re.escape(item[:200])}"), self.target)
                if isinstance(item, str)
                else None
            )
            included = [canonicalize_name(item["include-group"])] if isinstance(item, dict) else []
            if entry and entry.name != own:
                yield self._sourced(entry)
            for group in entry.extras if entry and entry.name == own else included:
                if group not in seen:
                    yield from self.requirements(self.groups.get(group, []), (*seen, group))

    @cached_property
    def workspace(self) -> _Project | None:
        """The project at the root of the uv workspace that this one belongs to, which may be this one."""
        if "workspace" in self.table("tool", "uv"):
            return self
        own = Path(self.path).absolute().parent
        for folder in own.parents:
            if (folder / "pyproject.toml").is_file():
                root = _open(folder, self.target)
                return root if own.resolve() in root.members() else None
        return None

    def members(self) -> list[Path]:
        """Return the folders of the workspace that this project defines."""
        if "workspace" not in self.table("tool", "uv"):
            return []
        root, table = Path(self.path).absolute().parent, self.table("tool", "uv", "workspace")

        def matching(key: str) -> set[Path]:
            found = (name for pattern in table.get(key, ()) for name in glob(pattern, root_dir=root))
            return {(root / name).resolve() for name in found}

        folders = {root.resolve(), *(matching("members") - matching("exclude"))}
        return sorted(folder for folder in folders if (folder / "pyproject.toml").is_file())

    def _member(self, entry: Entry) -> Entry:
        for folder in self.workspace.members() if self.workspace else []:
            if canonicalize_name(_open(folder, self.target).table("project").get("name", "-")) == entry.name:
                return placed(entry.name, str(folder), entry.where, editable=True)
        # Judging the file needs no folder, so it is for whoever installs it to stop.
        return replace(entry, text=f"{entry.name} @ its workspace", is_source=True, written="")

    @cached_property
    def sources(self) -> Table:
        """[tool.uv.sources], or the sources that Poetry's table adds to dependencies."""
        return _by_name(self.table("tool", "uv", "sources")) or _by_name(self.table("tool", "poetry", "dependencies"))

    def _sourced(self, entry: Entry) -> Entry:
        """Apply this project's source for a package, or else that of its workspace."""
        for source in _listed(self.sources.get(entry.name, [])):
            if isinstance(source, dict) and self._applies(source, entry.where):
                return self._from(entry, source)
        if entry.name not in self.sources and self.workspace and self.workspace is not self:
            return self.workspace._sourced(replace(entry, where=self.workspace.path))
        return entry

    def redirects(self) -> Iterator[Entry]:
        """Give every package that has a source of its own, whether or not the project asks for it."""
        names = [*self.sources, *(self.workspace.sources if self.workspace else ())]
        entries = [self._sourced(Entry("pip", name, name, self.path)) for name in dict.fromkeys(names)]
        for key in ("constraint-dependencies", "override-dependencies"):
            entries += self.requirements(self.table("tool", "uv").get(key, []))
        return (entry for entry in entries if entry.is_source or entry.url or entry.index)

    def _applies(self, source: Table, where: str) -> bool:
        group, target = source.get("extra") or source.get("group"), self.target
        pythons = poetry_versions(source.get("python", "*"), where)
        return (
            (not group or canonicalize_name(group) in target.groups)
            and any(matches(f"{target.python}.99", specifier) for specifier in pythons)
            and target.meets(source.get("marker") or source.get("markers"), where)
            and target.meets(f"sys_platform == '{source['platform']}'" if "platform" in source else None, where)
        )

    def _from(self, entry: Entry, source: Table) -> Entry:
        """Apply one source table of uv's or Poetry's."""
        name, where, subdirectory = entry.name, entry.where, source.get("subdirectory")
        if "git" in source:
            revision = source.get("rev") or source.get("tag") or source.get("branch")
            found = from_repository(name, source["git"], where, revision=revision, subdirectory=subdirectory)
        elif address := source.get("url") or source.get("path") or source.get("file"):
            editable = bool(source.get("editable") or source.get("develop"))
            found = placed(name, str(address), where, subdirectory=subdirectory, editable=editable)
        elif source.get("workspace"):
            found = self._member(entry)
        elif label := source.get("index") or source.get("source"):
            return self._from_index(entry, label)
        else:
            return entry
        return replace(found, extras=entry.extras)

    def _from_index(self, entry: Entry, label: str) -> Entry:
        tables = [*self.indexes(), *(self.workspace.indexes() if self.workspace else ())]
        table = next((table for table in tables if table.get("name") == label and "url" in table), None)
        if table is None and label.lower() == "pypi":
            return replace(entry, index=Index(default_index()))
        if table is None:
            raise InputError(f"{entry.where}: {entry.name} comes from the index {label!r}, which is not defined.")
        address = self.address_of(table)
        return replace(entry, origin=address, index=Index(address, is_flat=table.get("format") == "flat"))

    def address_of(self, index: Table) -> str:
        return index_address(with_uv_login(index["url"], index.get("name")), self.path)

    def indexes(self) -> list[Table]:
        return [*self.table("tool", "uv").get("index", ()), *self.table("tool", "poetry").get("source", ())]

    def poetry(self) -> Iterator[Entry]:
        tool, groups = self.table("tool", "poetry"), self.target.groups
        optional = {canonicalize_name(n) for g in groups for n in _by_name(tool.get("extras", {})).get(g, ())}
        tables = [] if "dependencies" in self.table("project") else [tool.get("dependencies", {})]
        tables += [
            group.get("dependencies", {})
            for name, group in _by_name(tool.get("group", {})).items()
            if name in groups or not group.get("optional")
        ]
        for name, value in (item for table in tables for item in table.items() if item[0] != "python"):
            _limits.check_count(next(self.counter), self.path)
            where = self.where(rf"^[ \t]*+\"?{re.escape(name)}\"?\s*=")
            for option in _listed(value):
                source = {"version": option} if isinstance(option, str) else option
                if self._applies(source, where) and (not source.get("optional") or canonicalize_name(name) in optional):
                    version = source.get("version", "*")
                    versions, local = poetry_versions(version, where), version.lower().partition("+")[2] or None
                    extras = tuple(map(canonicalize_name, source.get("extras", ())))
                    entry = Entry("pip", canonicalize_name(name), name + versions[0], where, versions, local, extras)
                    yield self._from(entry, source)

    def python(self) -> str | None:
        stated: str | None = self.table("project").get("requires-python")
        poetry = self.table("tool", "poetry", "dependencies").get("python")
        return stated or (poetry_versions(poetry, self.path)[-1] if poetry else None)


def read_pyproject(data: Table, text: str, path: str, target: MarkerEnvironment, read: Read) -> Manifest:
    project = _Project(data, text, path, target)
    uv, poetry, groups = project.table("tool", "uv"), project.table("tool", "poetry"), project.groups
    items = [*project.table("project").get("dependencies", ()), *(i for g in target.groups for i in groups.get(g, ()))]
    limits = project.requirements(uv.get("constraint-dependencies", []))
    entries = [*project.requirements(items), *project.poetry(), *(replace(e, is_constraint=True) for e in limits)]
    overrides = {entry.name: entry for entry in project.requirements(uv.get("override-dependencies", []))}
    entries = [replace(overrides[e.name], is_constraint=e.is_constraint) if e.name in overrides else e for e in entries]
    for name in _listed(project.table("tool", "setuptools", "dynamic", "dependencies").get("file", [])):
        included = os.path.join(os.path.dirname(path), name)
        entries += read_requirements(logical_lines(read(included)), included, target, read).entries
    manifest = Manifest(
        tuple(entries),
        "pyproject.toml",
        python=project.python(),
        groups=(*groups, *poetry.get("extras", ()), *poetry.get("group", ())),
        redirects=(*project.redirects(), *_itself(project)),
    )
    return _with_indexes(manifest, project)


def _itself(project: _Project) -> list[Entry]:
    """The project is not installed, and no namesake may take its place if a dependency asks for it."""
    name = project.table("project").get("name") or project.table("tool", "poetry").get("name")
    if not name:
        return []
    return [placed(canonicalize_name(name), ".", project.path, editable=True)]


def _with_indexes(manifest: Manifest, project: _Project) -> Manifest:
    """Add the indexes that serve any package. uv and Poetry take a package from the first that has it."""
    uv = project.table("tool", "uv")
    tables = project.indexes()
    if project.workspace and project.workspace is not project:
        tables += project.workspace.indexes()
    tables += [{"url": address} for address in uv.get("extra-index-url", ())]
    tables += [{"url": address, "default": True} for address in _listed(uv.get("index-url", []))]
    tables += [{"url": address, "format": "flat"} for address in uv.get("find-links", ())]
    first, last, links = [], [], []
    for table in sorted(tables, key=lambda table: bool(table.get("default"))):
        if "url" not in table or table.get("explicit") or table.get("priority") == "explicit":
            continue
        if table.get("format") == "flat":
            links.append(project.address_of(table))
        elif table.get("priority") == "supplemental":
            last.append(project.address_of(table))
        else:
            first.append(project.address_of(table))
    # A primary source of Poetry's switches PyPI off, unless PyPI is listed too.
    poetry = project.table("tool", "poetry").get("source", ())
    defaults = [table for table in poetry if table.get("priority", "primary") in ("primary", "default")]
    if any("url" not in table for table in poetry):
        defaults = []
    defaults += [table for table in tables if table.get("default") and "url" in table]
    return replace(
        manifest,
        first_indexes=tuple(first),
        last_indexes=tuple(last),
        links=tuple(links),
        replaces_default=bool(defaults or uv.get("no-index")),
    )


def _open(folder: Path, target: MarkerEnvironment) -> _Project:
    path = folder / "pyproject.toml"
    text = read_text(path)
    try:
        return _Project(parse_toml(text, path), text, str(path), target)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def read_redirects(folder: Path, target: MarkerEnvironment) -> list[Entry]:
    """Return the packages that the project in a folder takes from places of their own."""
    if not (folder / "pyproject.toml").is_file():
        return []
    try:
        return list(_open(folder, target).redirects())
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"The sources in {folder / 'pyproject.toml'} are not valid ({error}).") from None
