"""Resolving wheels for any host with uv."""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.credentials import anonymous, file_name, filled_in, note_link, set_aside
from gpuenv._base.errors import Causes, Refused
from gpuenv._base.process import capture
from gpuenv._base.uv import until, uv_command, uv_environment
from gpuenv._core.lock import Package
from gpuenv._core.model import Host
from gpuenv._core.runtime_requirements import split_requirement
from gpuenv._resolve import uv_output
from gpuenv._resolve.indexes.finder import Finder
from gpuenv._resolve.tags import WheelRanker, uv_platform

_STAND_IN = "-0gpuenv-py3-none-any.whl"
_ALWAYS_FROM_CONDA = {"pip", "setuptools", "wheel", "packaging"}  # they come with its Python


class StandIn(NamedTuple):
    """An empty wheel: uv checks other packages' bounds against it, and follows only these requirements from it."""

    name: str
    version: str
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class WheelQuery:
    requirements: tuple[str, ...]
    python: str  # as exact as it is known
    constraints: tuple[str, ...] = ()
    # Packages that come from one index alone, which in turn serves nothing else.
    indexes: Mapping[str, str] = field(default_factory=dict)
    # Versions of what conda installs, or of what another package stands in for. None of them is locked.
    supplied: Mapping[str, str] = field(default_factory=dict)
    glibc: tuple[str | None, ...] = ()  # the floors of the chosen builds
    preferred: Mapping[str, str] = field(default_factory=dict)  # versions to keep where they can be
    as_of: str | None = None
    fixed: tuple[StandIn, ...] = ()  # the only release of its name
    offers: tuple[StandIn, ...] = ()  # releases beside those of the index


def _write(folder: Path, stand_in: StandIn) -> str:
    """Gives the requirement that stands for the file."""
    name, version, requires = stand_in
    stem = f"{name.replace('-', '_')}-{version}"
    extras = {extra for text in requires for extra in re.findall(r"""extra == ["']([^"']+)""", text)}
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [*(f"Provides-Extra: {extra}" for extra in sorted(extras)), *(f"Requires-Dist: {r}" for r in requires)]
    folder.mkdir(exist_ok=True)
    path = folder / f"{stem}{_STAND_IN}"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join([*lines, ""]))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(f"{member},,\n" for member in wheel.namelist()))
    return f"{name} @ {path.as_uri()}"


def is_stand_in(package: Package) -> bool:
    return package.url.endswith(_STAND_IN)


def _preferences(versions: Mapping[str, str]) -> str:
    """uv keeps the versions that it finds in its output file, where it can."""
    rows = (f"[[packages]]\nname = {json.dumps(name)}\nversion = {json.dumps(v)}" for name, v in versions.items())
    return "\n".join(['lock-version = "1.0"', 'created-by = "gpuenv"', *rows, ""])


def _project(query: WheelQuery) -> str:
    labels = {url: f"publisher-{number}" for number, url in enumerate(dict.fromkeys(query.indexes.values()))}
    lines = ["[project]", f'name = "{uv_output.ROOT_PROJECT}"', 'version = "0"']
    lines += [f"dependencies = {json.dumps(query.requirements, ensure_ascii=False)}", "[tool.uv.sources]"]
    lines += [f"{json.dumps(name)} = {{ index = {json.dumps(labels[url])} }}" for name, url in query.indexes.items()]
    for url, label in labels.items():
        lines += ["[[tool.uv.index]]", f'name = "{label}"', f"url = {json.dumps(url)}", "explicit = true"]
    return "\n".join(lines)


def _files(entry: dict[str, Any]) -> list[dict[str, Any]]:
    return list(entry.get("wheels") or filter(None, [entry.get("archive")]))


def _compile(
    query: WheelQuery, host: Host, finder: Finder, indexed: frozenset[str]
) -> tuple[list[dict[str, Any]], str]:
    """Run uv once. Supplied packages get stand-ins, except those in `indexed`, whose real metadata is needed."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as temporary:
        folder = Path(temporary)
        pins = [
            f"{name}=={version}" if name in indexed else _write(folder, StandIn(name, version))
            for name, version in query.supplied.items()
        ]
        pins += [_write(folder, stand_in) for stand_in in query.fixed]
        for stand_in in query.offers:
            _write(folder / "offers", stand_in)
        if query.preferred:
            (folder / "pylock.toml").write_text(_preferences(query.preferred), encoding="utf-8")
        (folder / "pyproject.toml").write_text(_project(query), encoding="utf-8")
        (folder / "constraints.txt").write_text("\n".join([*query.constraints, *pins, ""]), encoding="utf-8")
        options, variables = finder.uv_settings(folder)
        command = uv_command(
            *("pip", "compile", folder / "pyproject.toml", "--constraints", folder / "constraints.txt"),
            *("--format=pylock.toml", "--no-header", "--color=never", "--only-binary=:all:"),
            f"--python={sys.executable}",  # uv wants some interpreter, though nothing is built
            f"--python-version={query.python}",
            f"--python-platform={uv_platform(host, query.glibc)}",
            f"--output-file={folder / 'pylock.toml'}",
            *([f"--find-links={(folder / 'offers').as_uri()}"] if query.offers else []),
            *options,
            *until(query.as_of),
            # A publisher's index may state no upload times, and what comes from it has been chosen by its date.
            *(f"--exclude-newer-package={name}=false" for name in query.indexes if query.as_of),
        )
        # The user's constraints are in the query, and gpuenv's own guard must not hold the packages that it locks.
        variables |= {"MACOSX_DEPLOYMENT_TARGET": host.macos, "UV_CONSTRAINT": None, "UV_FIND_LINKS": None}
        done = capture(command, {**uv_environment(), **variables})
    if done.status == 0:
        entries = list(tomllib.loads(done.out).get("packages", ()))
        for wheel in (wheel for entry in entries for wheel in _files(entry) if "url" not in wheel):
            wheel["url"] = Path(os.path.abspath(folder / wheel["path"])).as_uri()
        return entries, done.err
    raise uv_output.failure(done.err, query.indexes.values())


def _package(entry: dict[str, Any], ranker: WheelRanker) -> Package:
    for wheel in entry.get("wheels", ()):  # those that an index links to
        note_link(wheel["url"])
    wheels = {file_name(wheel["url"]): (anonymous(wheel["url"]).partition("#")[0], wheel) for wheel in _files(entry)}
    name = ranker.best(list(wheels))
    if name is None:
        causes = Causes(conflicting=(entry["name"],))
        raise Refused(f"{entry['name']} {entry.get('version', '')} has no wheel for this host.", causes=causes)
    url, wheel = wheels[name]
    package = Package(entry["name"], name.split("-")[1], "pip", url, wheel.get("hashes", {}).get("sha256"))
    return replace(package, size=wheel.get("size"), uploaded=str(wheel.get("upload-time", "")))


def _written_addresses(query: WheelQuery) -> dict[str, str]:
    """Return the addresses by which the query names wheels, as they are to be locked."""
    stand_ins = (*query.fixed, *query.offers)
    addresses: dict[str, str] = {}
    for text in (*(text for one in stand_ins for text in one.requires), *query.constraints, *query.requirements):
        requirement = Requirement(text) if "://" in text else None
        if requirement and requirement.url and "://" in requirement.url:
            address, mark, parameters = set_aside(requirement.url).partition("#")[0].partition("?")
            folder, _, file = address.rpartition("/")
            # A file's name is no secret, and whoever reads the lock needs it.
            addresses[canonicalize_name(requirement.name)] = f"{folder}/{filled_in(file)}{mark}{parameters}"
    return addresses


def _with_secrets(query: WheelQuery, finder: Finder) -> WheelQuery:
    """Give the addresses in a query what uv needs to fetch them."""

    def with_secret(text: str) -> str:
        requirement = Requirement(text) if "://" in text else None
        if requirement is None or not (requirement.url or "").startswith(("http://", "https://")):
            return text
        requirement.url = finder.download_address(requirement.name, requirement.url or "", None)
        return str(requirement)

    def ready(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(with_secret, texts))

    return replace(
        query,
        requirements=ready(query.requirements),
        constraints=ready(query.constraints),
        fixed=tuple(one._replace(requires=ready(one.requires)) for one in query.fixed),
        offers=tuple(one._replace(requires=ready(one.requires)) for one in query.offers),
    )


def _checked_compile(
    query: WheelQuery, host: Host, finder: Finder, indexed: frozenset[str]
) -> tuple[list[dict[str, Any]], str]:
    """Run uv, and stop if a package that it took or missed may be a stranger's. Nothing has been built by then."""
    placed = {*query.indexes, *(one.name for one in query.fixed), *_written_addresses(query)}
    while True:
        try:
            entries, warnings = _compile(query, host, finder, indexed)
        except Refused as refusal:
            causes = refusal.causes
            missing = {*causes.missing, *(name for name, _ in causes.missing_versions)} - placed
            if finder.check(set(causes.conflicting) - placed - {"python"}):
                continue
            for name in missing:
                finder.files_of(name)  # which stops at a sign-in page, where uv sees a project without files
            raise
        names = {entry["name"] for entry in entries} - placed
        if finder.check(names):
            continue
        for entry in entries:
            if entry["name"] in names - set(query.supplied):
                files = [file_name(file["url"]) for file in _files(entry)]
                finder.check_taken(entry["name"], [file for file in files if not file.endswith(_STAND_IN)])
        for name in sorted(names & set(query.supplied) - _ALWAYS_FROM_CONDA):
            if finder.is_bound_elsewhere(name):
                message = f"{name} has an index of its own, and conda's {name} would take its place."
                raise Refused(message, causes=Causes(conflicting=(name,)))
        return entries, warnings


def resolve_wheels(query: WheelQuery, host: Host, finder: Finder) -> list[Package]:
    """The closure of the requirements, less what is supplied. Raises `Refused` or `Unreachable`."""
    written, query = _written_addresses(query), _with_secrets(query, finder)
    indexed: frozenset[str] = frozenset()
    while True:
        entries, warnings = _checked_compile(query, host, finder, indexed)
        # A stand-in has no extras. For fsspec[http], only the real release says what pip must add to conda's fsspec.
        lacking = uv_output.packages_without_extra(warnings) & set(query.supplied) - indexed
        if not lacking:
            break
        indexed |= lacking
    ranker, packages = WheelRanker(host, query.python), []
    for entry in entries:
        if entry["name"] in query.supplied:
            continue
        package = _package(entry, ranker)
        if package.name in written and file_name(written[package.name]) == file_name(package.url):
            package = replace(package, url=written[package.name])
        packages.append(package)
    return packages


def check_build_requirements(requirements: Sequence[str], *, python: str, host: Host, finder: Finder) -> None:
    """Stop if an isolated build would fetch a stranger's package."""
    wanted = tuple(text for text in requirements if not finder.is_of_stack(split_requirement(text)[0]))
    if wanted and finder.has_choices:
        with suppress(Refused):  # one may have no wheel, and the build itself reports what it lacks
            resolve_wheels(WheelQuery(wanted, python), host, finder)


def requirement_names(requirements: Sequence[str]) -> list[str]:
    return [split_requirement(text)[0] for text in requirements]
