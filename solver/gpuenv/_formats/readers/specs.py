"""Reading one requirement of pip's or one spec of conda's."""

from __future__ import annotations

import os.path
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from gpuenv._base.credentials import anonymous, file_name, note_index, set_aside
from gpuenv._base.errors import InputError
from gpuenv._base.index_config import redact
from gpuenv._base.limits import check_spec
from gpuenv._formats.readers.model import Entry, MarkerEnvironment

_LOCATION = re.compile(r"(?i)[a-z][a-z0-9+]*://|git\+|file:|[.~/\\]|[a-z]:[\\/]|[\w.-]+[/\\]")
_ARCHIVE = re.compile(r"(?i)[^\s@]+\.(whl|zip|tar\.gz|tar\.bz2|tgz)(\[.*\])?$")
_CONDA = re.compile(r"(?:(\S+)::)?([A-Za-z0-9_][\w.+-]*)\s*([^\[\]]*?)\s*(?:\[(.*)\])?")
_CLAUSE = r"[<>=!~]{0,2}[\w.*+]+(?:![\w.*+]+)?"
_VERSION_AND_BUILD = re.compile(rf"((?:{_CLAUSE}(?:[,|]{_CLAUSE})*)?)(?:(?:\s+=?|=)([\w.*+]+))?")
_CONDA_FILE = re.compile(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)")
SUBDIR = re.compile(r"(?:linux|win|osx)-\w+")


def located(location: str, where: str, name: str = "") -> Entry:
    """A wheel, or source code, given by its address or path."""
    try:
        shown, file = anonymous(location), file_name(location.replace("\\", "/"))
    except ValueError:
        raise InputError(f"{where}: the address is not valid.") from None
    if not file.endswith(".whl"):
        egg = re.search(r"[#&]egg=([\w.-]+)", location)
        text = f"{name} @ {shown}" if name else shown
        return Entry("pip", canonicalize_name(name or (egg[1] if egg else "")), text, where, is_source=True)
    try:
        project, version, _, _ = parse_wheel_filename(file)
    except InvalidWheelFilename:
        raise InputError(f"{where}: {file} is not the name of a wheel.") from None
    text = f"{project} @ {set_aside(location)}"
    return Entry("pip", project, text, where, (f"=={version.public}",), version.local, url=shown)


def placed(name: str, place: str, where: str, *, subdirectory: str | None = None, editable: bool = False) -> Entry:
    """A package that a lock or a table takes from an address, or from a path beside its file."""
    if not re.match(r"(?i)[a-z][a-z0-9+]+:|[.~/\\]|[a-z]:[\\/]", place):
        place = f"./{place}"
    entry = located(place, where, name)
    if not entry.is_source:
        return entry
    if subdirectory:
        place += f"#subdirectory={subdirectory}" if "://" in place else f"/{subdirectory}"
    written = f"{name} @ {place}" if name else place
    return replace(entry, written=f"-e {written}" if editable else written)


def from_repository(
    name: str, address: str, where: str, *, revision: str | None = None, subdirectory: str | None = None
) -> Entry:
    """A package from git. uv and pixi write the revision that was asked for as a query, and the commit after a #."""
    address, _, fragment = address.removeprefix("git+").partition("#")
    address, _, query = address.partition("?")
    options = {key: values[0] for key, values in parse_qs(f"{query}&{fragment}").items()}
    if short := re.fullmatch(r"([\w.-]+@[\w.-]+):(?!//)(.+)", address):  # git's own short form of ssh
        address = f"ssh://{short[1]}/{short[2]}"
    elif "://" not in address:
        address = (Path(folder_of(where)) / address).resolve().as_uri()
    if re.fullmatch(r"[0-9a-f]{7,64}", fragment):
        revision = fragment
    revision = revision or options.get("rev") or options.get("tag") or options.get("branch")
    if revision:
        if "@" in urlsplit(address).path:
            address = address.rpartition("@")[0]
        address = f"{address}@{revision}"
    return placed(name, f"git+{address}", where, subdirectory=subdirectory or options.get("subdirectory"))


def folder_of(where: str) -> str:
    """Return the folder of the file in which an entry stands."""
    return os.path.dirname(re.sub(r", (line|package|environment) [^/\\]*$", "", where))


def index_address(address: str, where: str) -> str:
    """Return the address of an index without its secrets. A path is taken from beside the file if it is there."""
    if "://" in address or address.startswith(("file:", "${")):
        try:
            anonymous(address)
        except ValueError:
            raise InputError(f"{where}: the address is not valid.") from None
        return set_aside(note_index(address))
    beside = os.path.join(folder_of(where), os.path.expanduser(address))
    return beside if os.path.exists(beside) else os.path.expanduser(address)


def pip_entry(text: str, where: str, target: MarkerEnvironment | None = None) -> Entry | None:
    """Read a PEP 508 requirement, an address or a path. None if its marker rules the target out."""
    check_spec(text, where)
    if _LOCATION.match(text) or _ARCHIVE.match(text):
        location, *marker = re.split(r"\s+;|;\s+", text, maxsplit=1)
        wanted = target is None or target.meets("".join(marker).strip(), where)
        entry = located(re.sub(r"\[[^\]]*\]$", "", location.strip()), where)
        return replace(entry, written=location.strip() if entry.is_source else None) if wanted else None
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        fix = "pip pins a version with ==; a single = is conda's." if re.match(r"[\w.-]+\s*=\s*\d", text) else None
        raise InputError(f"{where}: {redact(text)[:80]!r} is not a requirement such as torch==2.7.1.", fix) from None
    if target and requirement.marker and not target.meets(str(requirement.marker), where):
        return None
    extras, requirement.marker = tuple(sorted(map(canonicalize_name, requirement.extras))), None
    if requirement.url:
        entry = located(requirement.url, where, requirement.name)
        return replace(entry, extras=extras, written=str(requirement) if entry.is_source else None)
    clauses = [str(clause).lower().replace("===", "==").partition("+") for clause in requirement.specifier]
    public = ",".join(sorted(clause for clause, _, local in clauses if not local or clause.startswith("==")))
    local = next((local for clause, _, local in clauses if local and clause.startswith("==")), None)
    versions = (public,) if conda_versions(public) else ()  # === takes any text
    return Entry("pip", canonicalize_name(requirement.name), str(requirement), where, versions, local, extras)


def pinned(name: str, version: str, where: str) -> Entry:
    """A PyPI package of a listing or a lock. Its version may be older than PEP 440."""
    if name and not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]*", name):
        raise InputError(f"{where}: {name[:80]!r} is not the name of a package.")
    public, _, local = version.lower().partition("+")
    versions = conda_versions(f"=={public}")
    return Entry("pip", canonicalize_name(name), f"{name}=={version}", where, versions, local or None)


def conda_versions(text: str) -> tuple[str, ...]:
    """conda's version expression as alternative PEP 440 specifiers; none if it cannot be put so."""

    def clause(part: str) -> str:
        sign, number, star = re.split(r"^([<>=!~]*)(.*?)(\.?\*)?$", part)[1:4]
        if not number:
            return ""
        if sign == "=" or (star and sign in ("", "==", "!=")):
            return f"{'!=' if sign == '!=' else '=='}{number}.*"
        return f"{sign or '=='}{number}"

    try:
        return tuple(str(SpecifierSet(",".join(map(clause, one.split(","))))) for one in text.split("|"))
    except InvalidSpecifier:
        return ()


def channel_name(channel: str) -> str:
    """conda-forge, from `conda-forge/linux-64` or from the address of the channel or a mirror of it."""
    path = urlsplit(anonymous(channel)).path if "://" in channel else channel
    parts = [part for part in path.lower().split("/") if part and part != "noarch" and not SUBDIR.fullmatch(part)]
    return "/".join(parts[-3:] if "label" in parts[-2:-1] else parts[-1:]) or anonymous(channel)


def channel_address(channel: str, where: str) -> str:
    """Return a channel as conda takes it from any folder, without secrets or a platform."""
    parent, _, last = channel.rstrip("/").rpartition("/")
    channel = parent if parent and (last == "noarch" or SUBDIR.fullmatch(last)) else channel.rstrip("/")
    if channel.startswith((".", "~", "/")):
        return Path(index_address(channel, where)).resolve().as_uri()
    return index_address(channel, where) if "://" in channel else channel


def _from_channel(entry: Entry, channel: str | None) -> Entry:
    if not channel:
        return entry
    address = channel_address(channel, entry.where)
    return replace(entry, origin=channel_name(address), channel=address)


def conda_package(url: str, where: str) -> Entry:
    check_spec(url, where)
    found = _CONDA_FILE.fullmatch(file_name(url))
    if not found:
        raise InputError(f"{where}: {file_name(url)[:80]!r} is not a conda package.")
    entry = conda_listed(found[1], found[2], found[3], url.partition("#")[0].rpartition("/")[0], where)
    return replace(entry, url=anonymous(url))


def conda_listed(name: str, version: str, build: str | None, channel: str | None, where: str) -> Entry:
    """A row of `conda list`, which shows pip's packages too."""
    if build in ("pypi_0", "<pip>") or channel == "pypi":
        return pinned(name, version, where)
    if "<develop>" in (build, channel):  # an editable install, whose folder conda does not show
        return replace(pinned(name, version, where), is_source=True, written="")
    versions = conda_versions(f"=={version}")
    entry = Entry("conda", name.lower(), f"{name.lower()}=={version}", where, versions, build=build)
    return _from_channel(entry, channel)


def conda_entry(text: str, where: str) -> Entry:
    """Read `name`, `name=1.2`, `name=1.2.3=build`, `name >=1.2 build`, `channel::name` or `name[build=...]`."""
    check_spec(text, where)
    if "://" in text and "::" not in text:
        return conda_package(text, where)
    found = _CONDA.fullmatch(" ".join(text.split()))
    rest = re.sub(r"\s*([,|])\s*|(?<=[<>=!~])\s+", r"\1", found[3]) if found else ""
    parts = _VERSION_AND_BUILD.fullmatch(rest)
    if not found or not parts:
        raise InputError(f"{where}: {redact(text)[:80]!r} is not a conda package such as numpy=1.26.")
    options = dict(re.findall(r"""(\w+)\s*=\s*("[^"]*"|'[^']*'|[^,\s]+)""", found[4] or ""))
    options = {key: value.strip("\"'") for key, value in options.items()}
    if found[4] and not options:
        raise InputError(f"{where}: {text!r} has an extra, which conda does not know.", "Move it to the pip: list.")
    version, build = str(options.get("version", parts[1])), options.get("build", parts[2])
    name, channel = found[2].lower(), options.get("channel", found[1])
    if build and re.match(r"=\d", version):
        version = f"={version}"  # beside a build string, = is exact
    if build == "pypi_0":
        return pinned(name, version.lstrip("="), where)
    shown = "" if version.strip("=") in ("", "*") else version if version[0] in "<>=!~" else f" {version}"
    return _from_channel(Entry("conda", name, name + shown, where, conda_versions(version), build=build), channel)
