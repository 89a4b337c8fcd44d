"""The locks of conda-lock, pixi, uv and PEP 751. Each is read for one platform and Python."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from gpuenv._base.credentials import anonymous, file_name
from gpuenv._base.errors import InputError
from gpuenv._base.index_config import is_public
from gpuenv._core.origins import Index
from gpuenv._formats.lock.condalock import LockFile, is_ours
from gpuenv._formats.readers.model import Entry, Manifest, MarkerEnvironment
from gpuenv._formats.readers.specs import conda_package, from_repository, index_address, pinned, placed

Table = dict[str, Any]


def _supported(version: object, known: range, kind: str, path: str) -> None:
    if str(version).partition(".")[0] not in map(str, known):
        raise InputError(f"{path} is a {kind} of version {version}, which gpuenv cannot read.")


def _code(package: Entry, place: Entry) -> Entry:
    """A locked package that comes from a place of its own."""
    if not place.is_source:
        return place
    return replace(package, text=place.text, is_source=True, written=place.written)


def _download(url: str, name: str, version: str | None, where: str, *, editable: bool = False) -> Entry:
    """A locked PyPI package that is known by one address: a wheel, an sdist, a repository or a folder."""
    package = pinned(name, version or "0", where)
    if url.startswith("git+"):
        return _code(package, from_repository(name, url, where))
    if is_public(url) and not file_name(url).endswith(".whl"):
        return replace(package, is_source=True)
    return _code(package, placed(name, url, where, editable=editable))


def _stated_python(data: Table, text: str, path: str, target: MarkerEnvironment) -> str | None:
    """Return the Python of a lock that gpuenv wrote. Refuse a lock that is not whole, as installing it would."""
    if is_ours(data):
        locks = LockFile(path, text).locks()
        return next((f"=={lock.python}.*" for lock in locks if lock.platform == target.platform), None)
    hashed = [bool(package.get("hash")) for package in data["package"]]
    if any(hashed) and not hashed[-1]:
        raise InputError(f"{path}: its last package has no hash, so it was cut short.", "Restore the file.")
    return None


def read_conda_lock(data: Table, text: str, path: str, target: MarkerEnvironment) -> Manifest:
    _supported(data.get("version", 1), range(1, 2), "conda-lock file", path)
    python = _stated_python(data, text, path, target)
    entries = []
    for package in data["package"]:
        if package["platform"] == target.platform and package.get("category", "main") in ("main", *target.groups):
            where = f"{path}, package {package['name']}"
            if package["manager"] not in ("conda", "pip"):
                raise InputError(f"{where}: its manager is {package['manager']!r}, not conda or pip.")
            if package["manager"] == "conda":
                glibc = (package.get("dependencies") or {}).get("__glibc")
                entries.append(replace(conda_package(package["url"], where), glibc=glibc))
            else:
                entries.append(_download(package["url"], package["name"], package["version"], where))
    return Manifest(
        tuple(entries),
        "conda-lock.yml",
        complete=True,
        python=python,
        platforms=tuple(data["metadata"]["platforms"]),
        groups=tuple(sorted({package.get("category", "main") for package in data["package"]} - {"main"})),
    )


def read_pixi_lock(data: Table, path: str, target: MarkerEnvironment) -> Manifest:
    _supported(data["version"], range(4, 8), "pixi.lock", path)
    environments = data["environments"]
    if len(target.groups) > 1:
        raise InputError(f"{path}: name one environment, not {len(target.groups)}.")
    name = next((name for name in environments if name in (target.groups or ("default",))), None)
    # A platform may go by a name of the project's own.
    subdirs = {row["name"]: row.get("subdir", row["name"]) for row in data.get("platforms") or ()}
    listed = (environments[name].get("packages") or {}) if name else {}
    here = [key for key in listed if subdirs.get(key, key) == target.platform]
    if len(here) > 1:
        raise InputError(f"{path}: {' and '.join(here)} are both {target.platform}, and gpuenv cannot tell which.")
    details = {row.get("conda") or row.get("pypi") or row.get("url"): row for row in data.get("packages") or ()}
    entries, where = [], f"{path}, environment {name}"
    for row in listed[here[0]] if here else ():
        if "conda" in row and re.search(r"\.(conda|tar\.bz2)$", row["conda"]):
            depends = dict(spec.partition(" ")[::2] for spec in details.get(row["conda"], {}).get("depends") or ())
            entries.append(replace(conda_package(row["conda"], where), glibc=depends.get("__glibc")))
        elif "conda" in row or "conda_source" in row:  # source code that pixi builds into a conda package
            place = row.get("conda") or row["conda_source"]
            built = details.get(place, {}).get("name", "")
            entries.append(Entry("conda", built, f"{built} @ {anonymous(place)}", where, is_source=True, written=""))
        elif "pypi" in row:
            known, url = details.get(row["pypi"], {}), row["pypi"].removeprefix("direct+")
            editable = str(known.get("editable")).lower() == "true"
            entries.append(_download(url, known.get("name", ""), known.get("version"), where, editable=editable))
    platforms = tuple(subdirs.get(key, key) for key in listed)
    return Manifest(tuple(entries), "pixi.lock", True, platforms=platforms, groups=tuple(environments))


def _listed_file(file: Table) -> str:
    """Return a file of a pylock.toml or a uv.lock as ADDRESS#sha256=HASH."""
    address = str(file.get("url") or file.get("path") or file.get("filename") or file["name"]).partition("#")[0]
    kind, _, digest = file.get("hash", "").partition(":")
    sha256 = digest if kind == "sha256" else file.get("hashes", {}).get("sha256")
    return f"{address}#sha256={sha256}" if sha256 else address


def _from_index(package: Table, index: str | None, where: str) -> Entry:
    """A locked package whose files an index serves."""
    wheels = package.get("wheels") or []
    sdists = [package["sdist"]] if package.get("sdist", {}).keys() & {"url", "path"} else []
    entry = pinned(package["name"], package.get("version", "0"), where)
    entry = replace(entry, is_source=not wheels, files=tuple(map(_listed_file, [*wheels, *sdists])))
    if index:
        address = index_address(index, where)
        return replace(entry, origin=address, index=Index(address))
    folder = wheels[0].get("url", "").rpartition("/")[0] if wheels else ""
    return replace(entry, origin=anonymous(folder) or None)


def _pylock_package(package: Table, where: str) -> Entry:
    name = package["name"]
    entry = pinned(name, package.get("version", "0"), where)
    if vcs := package.get("vcs"):
        address, subdirectory = vcs.get("url") or vcs["path"], vcs.get("subdirectory")
        if vcs.get("type", "git") != "git":
            return _code(entry, placed(name, f"{vcs['type']}+{address}", where))
        return _code(entry, from_repository(name, address, where, revision=vcs["commit-id"], subdirectory=subdirectory))
    if direct := package.get("directory") or package.get("archive"):
        address, editable = direct.get("url") or direct["path"], bool(direct.get("editable"))
        return _code(entry, placed(name, address, where, subdirectory=direct.get("subdirectory"), editable=editable))
    if "version" not in package and package.get("wheels"):
        return placed(name, _listed_file(package["wheels"][0]).partition("#")[0], where)
    return _from_index(package, package.get("index"), where)


def _uv_package(package: Table, where: str) -> Entry:
    name, source = package["name"], package["source"]
    if "registry" in source:
        return _from_index(package, source["registry"], where)
    entry = pinned(name, package.get("version", "0"), where)
    if "git" in source:
        return _code(entry, from_repository(name, source["git"], where))
    address = next((source[key] for key in ("url", "path", "directory", "editable", "virtual") if key in source), None)
    if address is None:
        raise InputError(f"{where}: gpuenv does not know its kind of source, {', '.join(source)}.")
    place = placed(name, address, where, subdirectory=source.get("subdirectory"), editable="editable" in source)
    return _code(entry, place)


def read_pylock(data: Table, path: str, target: MarkerEnvironment) -> Manifest:
    _supported(data["lock-version"], range(1, 2), "pylock.toml", path)
    target = replace(target, groups=(*target.groups, *data.get("default-groups", ())))
    entries = []
    for package in data.get("packages", ()):
        where = f"{path}, package {package['name']}"
        if target.meets(package.get("marker"), where):
            entries.append(_pylock_package(package, where))
    groups = (*data.get("extras", ()), *data.get("dependency-groups", ()))
    return _for_environments(
        Manifest(tuple(entries), "pylock.toml", True, python=data.get("requires-python"), groups=groups),
        data.get("environments"),
        path,
        target,
    )


def _for_environments(manifest: Manifest, markers: list[str] | None, path: str, target: MarkerEnvironment) -> Manifest:
    if not markers or any(target.meets(marker, path) for marker in markers):
        return manifest
    return replace(manifest, entries=(), platforms=tuple(markers))


def _edges(package: Table, extra: str | None) -> list[Table]:
    if extra is None:
        return list(package.get("dependencies", ()))
    return [
        edge for key in ("optional-dependencies", "dev-dependencies") for edge in package.get(key, {}).get(extra, ())
    ]


def _reached(
    packages: list[Table], roots: list[Table], path: str, target: MarkerEnvironment
) -> Iterator[tuple[Table, set[str]]]:
    """Follow the edges whose markers hold. Gives each package with the extras that were asked of it."""
    by_name: dict[str, list[Table]] = {}
    for package in packages:
        by_name.setdefault(package["name"], []).append(package)
    waiting = [(root, extra) for root in roots for extra in (None, "dev", *target.groups)]
    # uv writes conflicting extras and groups into markers under names of this form.
    coded = [
        f"{kind}-{len(root['name'])}-{root['name']}-{group}"
        for root in roots
        for kind in ("extra", "group")
        for group in ("dev", *target.groups)
    ]
    target = replace(target, groups=tuple(coded))
    seen: dict[int, set[str | None]] = {}
    while waiting:
        package, extra = waiting.pop()
        if extra in seen.setdefault(id(package), set()):
            continue
        seen[id(package)].add(extra)
        for edge in _edges(package, extra):
            if target.meets(edge.get("marker"), f"{path}, package {package['name']}"):
                for other in by_name.get(edge["name"], ()):
                    if all(edge[key] == other.get(key) for key in ("version", "source") if key in edge):
                        waiting += [(other, asked) for asked in (None, *edge.get("extra", ()))]
    yield from ((package, set(filter(None, seen[id(package)]))) for package in packages if id(package) in seen)


def read_uv_lock(data: Table, path: str, target: MarkerEnvironment) -> Manifest:
    _supported(data["version"], range(1, 2), "uv.lock", path)
    packages, about = data.get("package", []), data.get("manifest", {})
    local = [package for package in packages if {"editable", "virtual"} & set(package["source"])]
    roots = [p for p in local if "." in p["source"].values() or p["name"] in about.get("members", ())] or local
    # The lock of a script has its requirements in place of a project.
    asked = [{**row, "extra": row.get("extras", ())} for row in about.get("requirements", ())]
    roots = roots or [{"name": "", "dependencies": asked or [{"name": package["name"]} for package in packages]}]
    entries, virtual = [], []
    for package, extras in _reached(packages, roots, path, target):
        entry = _uv_package(package, f"{path}, package {package['name']}")
        if "virtual" in package["source"]:  # it has dependencies, but is not installed itself
            virtual.append(entry)
        else:
            entries.append(replace(entry, extras=tuple(sorted(map(canonicalize_name, extras)))))
    groups = [name for r in roots for key in ("optional-dependencies", "dev-dependencies") for name in r.get(key, ())]
    manifest = Manifest(tuple(entries), "uv.lock", True, python=data.get("requires-python"), groups=tuple(groups))
    manifest = replace(manifest, redirects=tuple(virtual))
    return _for_environments(manifest, data.get("supported-markers"), path, target)
