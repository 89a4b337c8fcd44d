"""Telling the files that a package manager or gpuenv put in an environment from those that are the user's."""

from __future__ import annotations

import csv
import hashlib
import json
import os
import posixpath
import re
import stat
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name, canonicalize_version

from gpuenv._base.atomic import drafted
from gpuenv._base.prefix import recorded_lock, site_packages
from gpuenv._environment.activation.alias_modules import is_forwarder
from gpuenv._environment.scripts_record import SCRIPTS_RECORD, script_hashes
from gpuenv._formats.guard_settings import PINNED, PIP_SETTINGS, user_lines

# What installers, Python and gpuenv write without listing it in a package's record. Nobody edits these.
_BOOKKEEPING = re.compile(
    r"""
      (.*/)?__pycache__/[^/]+\.pyc(\.\d+)?
    | conda-meta/([^/]+-[^/]+-[^/]+\.json | history | created_at | mamba_trash\.txt)
    | .*/site-packages/[^/]+\.dist-info/(METADATA | RECORD | WHEEL | INSTALLER | REQUESTED | direct_url\.json)
    | .*/site-packages/(_virtualenv | _gpuenv_startup)\.(py | pth)
    | etc/gpuenv/(conda-lock\.yml | (state | variables | scripts)\.json | (pinned | pip-guard)\.txt)
    | etc/gpuenv/toolchain/bin/nvcc
    | Scripts/pythonw?\.exe
    | CACHEDIR\.TAG | \.lock | \.messages\.txt | \.nonadmin | \.DS_Store
    """,
    re.VERBOSE,
)
_LINKS = re.compile(r"etc/gpuenv/(cuda|toolchain)/.+|lib64|bin/(python|pypy|\U0001d70bthon)[\d.t]*")
_VENV_SCRIPTS = re.compile(r"(bin|Scripts)/((de)?[aA]ctivate(\.\w+|_this\.py)?|pydoc\.bat)|pyvenv\.cfg|\.gitignore")
_GPUENV_SCRIPTS = re.compile(r"etc/(conda|gpuenv)/(de)?activate\.d/gpuenv\.\w+|etc/gpuenv/constraints\.txt")
_SAME_MOMENT = 1.0  # seconds between the files that one step writes


class InstalledRelease(NamedTuple):
    """A package as the name of its record gives it."""

    manager: str
    name: str
    version: str

    @classmethod
    def of(cls, manager: str, name: str, version: str) -> InstalledRelease:
        """Spell a release so that a lock's entry and the installed record compare equal."""
        if manager == "pip":
            return cls(manager, canonicalize_name(name), canonicalize_version(version.partition("+")[0]))
        return cls(manager, name, version)


@dataclass(frozen=True)
class _Listing:
    """What the record of a package says of one of its files."""

    release: InstalledRelease
    record_time: int  # when the record was written, in nanoseconds
    hashes: tuple[str, ...] = ()  # SHA-256: conda's in hexadecimal, pip's in base64
    size: int | None = None


def _conda_listings(root: Path, record: Path) -> Iterator[tuple[str, _Listing]]:
    try:
        data = json.loads(record.read_bytes())
        release = InstalledRelease.of("conda", data["name"], data["version"])
        details = {entry["_path"]: entry for entry in (data.get("paths_data") or {}).get("paths", ())}
        names = [name.replace("\\", "/") for name in data.get("files", ())]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return  # the files of a damaged record count as the user's, which loses nothing
    written = record.stat().st_mtime_ns
    yield record.relative_to(root).as_posix(), _Listing(release, written)
    for name in names:
        entry = details.get(name, {})
        hashes = tuple(entry[key] for key in ("sha256", "sha256_in_prefix") if entry.get(key))
        yield name, _Listing(release, written, hashes, entry.get("size_in_bytes"))


def _pip_listings(root: Path, record: Path) -> Iterator[tuple[str, _Listing]]:
    """Read a wheel's RECORD, or the `installed-files.txt` of an older kind of install."""
    name, _, rest = record.parent.stem.partition("-")
    release = InstalledRelease.of("pip", name, rest.partition("-")[0])
    base = record.parent.parent if record.name == "RECORD" else record.parent
    start = base.relative_to(root).as_posix()
    written = record.stat().st_mtime_ns
    yield record.relative_to(root).as_posix(), _Listing(release, written)
    for row in csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines()):
        if not row:
            continue
        path, digest, size = [*row, "", ""][:3]
        hashes = (digest.removeprefix("sha256=").rstrip("="),) if digest else ()
        listing = _Listing(release, written, hashes, int(size) if size.isdecimal() else None)
        yield posixpath.normpath(f"{start}/{path}"), listing


def is_record(name: str) -> bool:
    """Tell whether a path is part of a record of files. These go last, so that a killed run still knows the owners."""
    return name.startswith("conda-meta/") or ".dist-info" in name or name == SCRIPTS_RECORD


def _hashes_of(path: Path) -> set[str]:
    """Return a file's SHA-256 in both spellings."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    return {digest.hex(), urlsafe_b64encode(digest).decode().rstrip("=")}


class Ownership:
    """Who put each file in an environment, or in a copy of one. Paths are relative to `root`, with forward slashes.

    The records are read once, when this is made.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.listings: dict[str, list[_Listing]] = {}
        records = [_conda_listings(root, record) for record in root.glob("conda-meta/*.json")]
        for listings in records:
            self._add(listings)
        for site in site_packages(root):
            for record in (*site.glob("*.dist-info/RECORD"), *site.glob("*.egg-info/installed-files.txt")):
                # conda's Python packages bring a RECORD too, which counts only if pip has written over it.
                name = record.relative_to(root).as_posix()
                if name not in self.listings or self._is_edited(name):
                    self._add(_pip_listings(root, record))

    def _add(self, listings: Iterator[tuple[str, _Listing]]) -> None:
        for name, listing in listings:
            self.listings.setdefault(name, []).append(listing)

    @cached_property
    def releases(self) -> set[InstalledRelease]:
        """The packages that have a record."""
        return {listing.release for listings in self.listings.values() for listing in listings}

    @cached_property
    def _script_hashes(self) -> dict[str, str]:
        return script_hashes(self.root)

    def owners(self, name: str) -> set[InstalledRelease]:
        """Return the packages that list a file."""
        return {listing.release for listing in self.listings.get(name, ())}

    def is_users(self, name: str) -> bool:
        """Tell whether a file holds something of the user's: nobody else put it there, or it was edited since."""
        path = self.root / name
        if name in (PINNED, PIP_SETTINGS):
            return path.is_symlink() or bool(user_lines(self.root, name))
        if _BOOKKEEPING.fullmatch(name) or drafted(path.name):
            return False
        if name in self.listings:
            return self._is_edited(name)
        if _LINKS.fullmatch(name):
            return not path.is_symlink() and os.name != "nt"  # on Windows the links are hard ones
        if not path.is_file() or path.is_symlink():
            return True
        is_venv_script = _VENV_SCRIPTS.fullmatch(name) and (self.root / "pyvenv.cfg").exists()
        if is_venv_script or _GPUENV_SCRIPTS.fullmatch(name):
            return self._is_edited_script(name)
        return not is_forwarder(path)

    def _is_edited(self, name: str) -> bool:
        """Compare a package's file with its record. Only one whose time or size is suspect is read."""
        path = self.root / name
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            return False
        listings = self.listings[name]
        for listing in listings:
            is_older = status.st_mtime_ns <= listing.record_time
            if is_older and (listing.size in (None, status.st_size) or not listing.hashes):
                return False
        return _hashes_of(path).isdisjoint(digest for listing in listings for digest in listing.hashes)

    def _is_edited_script(self, name: str) -> bool:
        """Compare a script with its recorded hash, or else its time with those of the files written with it."""
        path = self.root / name
        if path.stat().st_size == 0:
            return False
        if name in self._script_hashes:
            return self._script_hashes[name] not in _hashes_of(path)
        if _VENV_SCRIPTS.fullmatch(name):
            companions = [*self.root.glob("*/activate"), *self.root.glob("*/activate.fish")]
        else:
            companions = [recorded_lock(self.root)]
        times = [companion.stat().st_mtime for companion in companions if companion.exists()]
        return not times or path.stat().st_mtime > min(times) + _SAME_MOMENT
