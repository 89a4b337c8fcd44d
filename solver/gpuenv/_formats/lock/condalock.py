"""Writing and reading `conda-lock.yml` (CEP 37)."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from gpuenv._base import limits as _limits
from gpuenv._base.credentials import file_name, set_aside
from gpuenv._base.errors import InputError
from gpuenv._base.json_toml import parse_json
from gpuenv._base.text import clean_pasted, printable, read_text
from gpuenv._base.yaml import compose, construct, dump_yaml
from gpuenv._core.fleet import change_each
from gpuenv._core.lock import Lock, Package
from gpuenv._formats.lock.metadata import request_from_json, request_to_json, source_from_json, source_to_json
from gpuenv._host import host_from_json, host_to_json

FILE_NAME = "conda-lock.yml"  # under another name, micromamba makes an empty environment and reports success
FORMAT = 3
_HEADER = """\
# Written by gpuenv. To install exactly these packages and prove them on the GPU:
#   gpuenv create --file conda-lock.yml
"""
_RESTORE = (
    "Take both files whole from one commit: git checkout COMMIT -- conda-lock.yml environment.yml. "
    "After a merge, COMMIT is one of its two sides; repeat the other side's changes with gpuenv add. "
    "Without such a copy, run your gpuenv lock command again with --force."
)
_NULLS = ("", "~", "null", "Null", "NULL")
# What is read from a file's name goes on into specs, paths and a Dockerfile's commands, so only the usual letters pass.
_CONDA_FILE = r"([\w.+-]+)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2)"
_WHEEL_FILE = r"([\w.]+)-([\w.+!]+)-([\w.-]+)\.whl"
_SUBDIR = re.compile(r"[a-z0-9]+-[a-z0-9_]+")
T = TypeVar("T")


class InconsistentLock(InputError):
    """A lock can be read, but its parts are not those that gpuenv wrote together."""

    def __init__(self, message: str, locks: Sequence[Lock]) -> None:
        super().__init__(message, _RESTORE)
        self.locks = locks  # as the file has them, for saying what is wrong


def _compact(data: object) -> str:
    return json.dumps(data, sort_keys=True)


def _entry(package: Package, platform: str) -> dict[str, object]:
    # As conda-lock does, a repository's commit takes the place of its hash.
    sha256 = package.sha256 or (package.source and package.source.location.revision)
    return {
        "name": package.name,
        "version": package.version,
        "manager": package.manager,
        "platform": platform,
        "dependencies": dict(package.dependencies),
        "url": package.url,
        "hash": {kind: value for kind, value in (("md5", package.md5), ("sha256", sha256)) if value},
        "category": "main",
        "optional": False,
    }


def _is_folder(package: Package) -> bool:
    return package.source is not None and package.source.location.kind == "folder"


def _entries(lock: Lock) -> list[dict[str, object]]:
    """Folders are left out: other installers could not find them."""
    return [_entry(p, lock.platform) for p in sorted(lock.packages, key=lambda p: p.key) if not _is_folder(p)]


def content_hash(lock: Lock) -> str:
    return hashlib.sha256(_compact(_entries(lock)).encode()).hexdigest()


def _details(lock: Lock) -> dict[str, object]:
    details: dict[str, object] = {"python": lock.python, "sizes": dict(lock.sizes)}
    details["packages"] = len(_entries(lock))  # YAML that is cut between two packages is still valid
    sources = {package.name: source_to_json(package) for package in lock.packages if package.source}
    return details | ({"sources": sources} if sources else {})


def _seal(lock: Lock, request: object, details: Mapping[str, object]) -> str:
    """Hash a platform's packages together with what the metadata says of them, so that a mix of two locks shows."""
    binding = {key: value for key, value in details.items() if key != "sizes"}  # those only inform the user
    return hashlib.sha256(_compact([content_hash(lock), request, binding]).encode()).hexdigest()


def render_lock(*locks: Lock) -> str:
    """One lock for each platform. They always give the same bytes: no time, no path of this machine, a fixed order."""
    details = {lock.platform: _details(lock) for lock in locks}
    request = request_to_json(locks[0].request) if locks[0].request else None
    custom = {"created_by": "gpuenv", "gpuenv_format": str(FORMAT)}
    if request:
        custom["gpuenv_request"] = _compact(request)
    hosts = (change_each(host, lambda kind: replace(kind, findings=())) for lock in locks for host in lock.hosts)
    custom["gpuenv_hosts"] = _compact(list(map(host_to_json, hosts)))
    custom["gpuenv_platforms"] = _compact(details)
    channels = dict.fromkeys(channel for lock in locks for channel in lock.channels)
    metadata = {
        "content_hash": {lock.platform: _seal(lock, request, details[lock.platform]) for lock in locks},
        "channels": [{"url": channel, "used_env_vars": []} for channel in channels],
        "platforms": [lock.platform for lock in locks],
        "sources": ["environment.yml"],  # micromamba refuses an empty list
        "custom_metadata": custom,
    }
    entries = [entry for lock in locks for entry in _entries(lock)]
    return _HEADER + dump_yaml({"version": 1, "metadata": metadata, "package": entries})


def _maybe(table: object, key: str, kind: type[T], where: str, pattern: str = "") -> T | None:
    value = table.get(key) if isinstance(table, dict) else None
    value = value.strip() if isinstance(value, str) else value
    if value is None or value in _NULLS:
        return None
    if not isinstance(value, kind) or (pattern and not re.fullmatch(pattern, str(value))):
        raise InputError(f"{where}: '{key}' is not valid.")
    return value


def _field(table: object, key: str, kind: type[T], where: str, pattern: str = "") -> T:
    value = _maybe(table, key, kind, where, pattern)
    if value is None:
        raise InputError(f"{where}: '{key}' is missing.")
    return value


def _url(entry: dict[str, Any], where: str) -> str:
    url = _field(entry, "url", str, where, r"(https?|file)://[^\s\x00-\x1f\x7f-\x9f]+").partition("#")[0]
    _limits.check_spec(url, where)
    try:
        file_name(url)
    except ValueError:
        raise InputError(f"{where}: 'url' is not valid.") from None
    return url


def _dependencies(entry: dict[str, Any], where: str) -> tuple[tuple[str, str], ...]:
    table = _maybe(entry, "dependencies", dict, where) or {}
    return tuple(sorted((name, _maybe(table, name, str, f"{where}, dependencies") or "") for name in table))


def _built(entry: dict[str, Any], package: Package, where: str) -> Package:
    url = _field(entry, "url", str, where)
    if set_aside(url) != package.url:
        raise InputError(f"{where}: its URL is not the one that gpuenv locked.", _RESTORE)
    package = replace(package, url=url)
    if url.startswith("git+"):
        return package
    digest = _field(_field(entry, "hash", dict, where), "sha256", str, where, "[0-9a-fA-F]{64}")
    return replace(package, sha256=digest.lower())


def _package(entry: dict[str, Any], sources: Mapping[str, Package], where: str) -> Package:
    name = _field(entry, "name", str, where, r"[A-Za-z0-9_][\w.+-]*")
    where = f"{where} ({name})"
    conda = _field(entry, "manager", str, where, "conda|pip") == "conda"
    if name in sources and not conda:
        return _built(entry, sources[name], where)
    url, hashes = _url(entry, where), _field(entry, "hash", dict, where)
    version = _field(entry, "version", str, where)
    md5 = (_maybe(hashes, "md5", str, where, "[0-9a-fA-F]{32}") or "").lower() or None
    sha256 = (_maybe(hashes, "sha256", str, where, "[0-9a-fA-F]{64}") or "").lower() or None
    if not sha256 and not (conda and md5):
        raise InputError(f"{where}: 'sha256' is missing.")
    # The file decides what is installed, so the fields that the audit judges must describe it.
    pattern = _CONDA_FILE if conda else _WHEEL_FILE
    named = re.fullmatch(pattern, file_name(url), re.ASCII)
    if not named:
        raise InputError(f"{where}: {printable(file_name(url))} is not a {'conda package' if conda else 'wheel'}.")
    if _plain(named[1]) != _plain(name) or _plain(named[2].partition("+")[0]) != _plain(version.partition("+")[0]):
        raise InputError(f"{where}: its URL is that of {named[1]} {named[2]}, not of {name} {version}.")
    depends = _dependencies(entry, where)
    return Package(name, named[2], "conda" if conda else "pip", url, sha256, md5, named[3] if conda else None, depends)


def _plain(text: str) -> str:
    return re.sub(r"(^|-)0+(?=\d)", r"\1", re.sub(r"[-_.]+", "-", text.lower()))


def _custom(custom: dict[str, Any], key: str, where: str, convert: Callable[[Any], T]) -> T:
    try:
        return convert(parse_json(custom[key], where))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, InputError):
        raise InputError(f"{where}: '{key}' in custom_metadata is missing or damaged.") from None


def _document(text: str, path: str | Path) -> dict[str, Any]:
    text = clean_pasted(text)
    if re.search(r"(?m)^<<<<<<< ", text):
        raise InputError(f"{path} has unresolved merge conflicts.", _RESTORE)
    try:
        document = construct(compose(text, path))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else str(error).partition("\n")[0]
        raise InputError(f"{path} is not valid YAML: {cause}.", _RESTORE) from None
    if not isinstance(document, dict) or "package" not in document:
        raise InputError(
            f"{path} is not a conda-lock.yml: it has no 'package' list.", "Give the lock that gpuenv wrote."
        )
    if document.get("version", "1") != "1":
        raise InputError(f"{path} is a conda-lock file of version {document['version']}; gpuenv reads version 1.")
    return document


def _packages(
    document: dict[str, Any], platform: str, sources: Mapping[str, Package], where: str
) -> tuple[Package, ...]:
    packages = []
    for number, entry in enumerate(_field(document, "package", list, where), 1):
        place = f"{where}, package {number}"
        category = _maybe(entry, "category", str, place) or "main"
        if _field(entry, "platform", str, place) == platform and category == "main":
            packages.append(_package(entry, sources, place))
    for (manager, name), count in Counter((package.manager, package.name) for package in packages).items():
        if count > 1:
            raise InputError(f"{where} locks the {manager} package {name} {count} times.", _RESTORE)
    if not packages:
        raise InputError(f"{where} locks no package for {platform}.", _RESTORE)
    return tuple(packages)


class _Details(NamedTuple):
    python: str
    packages: int
    sizes: tuple[tuple[str, int], ...]
    sources: Mapping[str, Package]


def _sizes(data: dict[str, Any]) -> tuple[tuple[str, int], ...]:
    return tuple((manager, int(size)) for manager, size in data.items())


def _read_details(custom: dict[str, Any], platform: str, where: str) -> _Details:
    def convert(platforms: dict[str, Any]) -> _Details:
        data = platforms[platform]
        sources = {name: source_from_json(name, source) for name, source in data.get("sources", {}).items()}
        python = _field(data, "python", str, where, r"\d\.\d+")
        return _Details(python, int(data["packages"]), _sizes(data["sizes"]), sources)

    if _custom(custom, "gpuenv_format", where, int) >= 2:
        return _custom(custom, "gpuenv_platforms", where, convert)
    count = _custom(custom, "gpuenv_packages", where, int) if "gpuenv_packages" in custom else 0
    python = _field(custom, "gpuenv_python", str, where, r"\d\.\d+")
    return _Details(python, count, _custom(custom, "gpuenv_sizes", where, _sizes), {})


def is_ours(document: Mapping[str, Any]) -> bool:
    """Tell whether gpuenv wrote a parsed conda-lock file."""
    metadata = document.get("metadata")
    custom = metadata.get("custom_metadata") if isinstance(metadata, dict) else None
    return isinstance(custom, dict) and (custom.get("created_by") == "gpuenv" or "gpuenv_format" in custom)


def _without_secrets(lock: Lock) -> Lock:
    """Keep the secrets that a lock was written with from going on into exports and later locks."""
    packages = tuple(replace(package, url=set_aside(package.url)) for package in lock.packages)
    return replace(lock, packages=packages, channels=tuple(map(set_aside, lock.channels)))


def _without_logins(lock: Lock) -> Lock:
    """Take out the logins that someone has added to a lock for another installer. They change no package."""
    packages = (replace(p, url=re.sub(r"^(https?://)[^/]*@", r"\1", p.url)) for p in lock.packages)
    return replace(lock, packages=tuple(packages))


class LockFile:
    """A lock by gpuenv or conda-lock, for one platform or several. One by gpuenv gives nothing unless it is whole."""

    def __init__(self, path: str | Path, text: str | None = None) -> None:
        """Read the file at `path`, unless its `text` is given."""
        self._document = _document(read_text(path) if text is None else text, path)
        self._where = "standard input" if path == "-" else str(path)
        self._metadata = _field(self._document, "metadata", dict, self._where)
        self._custom = _maybe(self._metadata, "custom_metadata", dict, self._where) or {}
        self._format = _custom(self._custom, "gpuenv_format", self._where, int) if is_ours(self._document) else None
        if self._format is not None and self._format > FORMAT:
            raise InputError(f"{self._where} was written by a newer gpuenv.", "Update gpuenv.")
        self.platforms: list[str] = _field(self._metadata, "platforms", list, self._where)
        if not self.platforms or not all(isinstance(name, str) and _SUBDIR.fullmatch(name) for name in self.platforms):
            raise InputError(f"{self._where}: 'platforms' is not valid.")
        self.platforms = list(dict.fromkeys(self.platforms))

    def locks(self) -> list[Lock]:
        return [self.lock(platform) for platform in self.platforms]

    def lock(self, platform: str) -> Lock:
        if self._format is None:
            return _without_secrets(self._foreign_lock(platform))
        return self._own_locks[platform]

    def _channels(self) -> tuple[str, ...]:
        listed = _maybe(self._metadata, "channels", list, self._where) or ()
        return tuple(_field(channel, "url", str, f"{self._where}, channels") for channel in listed)

    def _foreign_lock(self, platform: str) -> Lock:
        packages = _packages(self._document, platform, {}, self._where)
        python = next((p.version for p in packages if p.key == ("conda", "python")), None)
        if python is None:
            raise InputError(f"{self._where} locks no Python for {platform}.")
        return Lock(platform, ".".join(python.split(".")[:2]), packages, self._channels())

    @cached_property
    def _own_locks(self) -> dict[str, Lock]:
        """Read every platform, so that damage to one is noticed on all."""
        locks = {platform: self._own_lock(platform) for platform in self.platforms}
        public = {platform: _without_secrets(lock) for platform, lock in locks.items()}
        for lock in locks.values():
            stated = _maybe(self._metadata.get("content_hash"), lock.platform, str, self._where)
            if stated != self._hash_of(lock) and stated != self._hash_of(_without_logins(lock)):
                message = f"The parts of {self._where} were edited after it was written, or merged from two locks."
                raise InconsistentLock(message, list(public.values()))
        return public

    def _hash_of(self, lock: Lock) -> str:
        """Compute the content hash that a whole file of this format states."""
        # A package was given the version in its file's name, which may be spelt otherwise than the one that was hashed.
        stated = {}
        for entry in self._document["package"]:
            stated[entry["platform"], str(entry.get("manager")), str(entry.get("name"))] = entry.get("version")
        packages = (replace(p, version=stated.get((lock.platform, *p.key), p.version)) for p in lock.packages)
        lock = replace(lock, packages=tuple(packages))
        if self._format in (1, 2):
            return content_hash(lock)
        request = _custom(self._custom, "gpuenv_request", self._where, dict) if lock.request else None
        return _seal(lock, request, _custom(self._custom, "gpuenv_platforms", self._where, dict)[lock.platform])

    def _own_lock(self, platform: str) -> Lock:
        where, custom = self._where, self._custom
        details = _read_details(custom, platform, where)
        packages = _packages(self._document, platform, details.sources, where)
        if details.packages > len(packages):
            message = f"{where} has {len(packages)} of its {details.packages} packages: it was cut short or edited."
            raise InputError(message, _RESTORE)
        hosts = _custom(custom, "gpuenv_hosts", where, lambda hosts: [host_from_json(h, where) for h in hosts])
        return Lock(
            platform=platform,
            python=details.python,
            packages=(*packages, *filter(_is_folder, details.sources.values())),
            channels=self._channels(),
            request=_custom(custom, "gpuenv_request", where, request_from_json) if "gpuenv_request" in custom else None,
            hosts=tuple(host for host in hosts if host.platform == platform or len(self.platforms) == 1),
            sizes=details.sizes,
        )


def read_lock(path: str | Path, platform: str | None = None) -> Lock:
    """Of several platforms this takes `platform`, or else the first."""
    file = LockFile(path)
    return file.lock(platform if platform and platform in file.platforms else file.platforms[0])
