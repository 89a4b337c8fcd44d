"""Opening a wheel or a conda package, on disk or on a server."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.http import HttpClient
from gpuenv._base.json_toml import parse_json
from gpuenv._base.remote_file import RemoteFile, open_remote
from gpuenv._base.simple_index import Link, local_path
from gpuenv._catalog.binaries.archives import CondaArchive, read_member
from gpuenv._catalog.binaries.errors import BinaryError

_LAST_SECOND = 253402300799  # of the year 9999: a larger timestamp counts milliseconds


def check_artifact_name(path: Path) -> None:
    """Raise InputError unless a file is named as a wheel or a conda package."""
    if not path.name.endswith((".whl", ".conda", ".tar.bz2")):
        raise InputError(f"{path} is not a wheel or a conda package (.whl, .conda or .tar.bz2).")


def open_local(path: Path, sha256: str | None) -> tuple[IO[bytes], str]:
    """Open a file, and return it with its hash, which is computed unless an index has given it."""
    try:
        file = path.open("rb")
        return file, sha256 or hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def open_wheel(client: HttpClient, link: Link, on_bytes: Callable[[int], None]) -> tuple[IO[bytes] | RemoteFile, str]:
    """Open a wheel on disk or on a server, and return it with its hash."""
    try:
        if path := local_path(link.url):
            return open_local(path, link.sha256)
        return open_remote(client, link.url, link.sha256, on_bytes)
    except OSError as error:
        raise OutsideError(f"Cannot store {link.filename}: {error.strerror or error}.") from None


@dataclass(frozen=True, kw_only=True)
class CondaIndex:
    """What a conda package's info/index.json says."""

    name: str
    version: str
    build: str
    platform: str
    depends: tuple[str, ...]
    built: str | None  # the day

    @property
    def pythons(self) -> tuple[str, ...]:
        """The one Python that it was built for, or none if any will do."""
        python = self._first(r"python_abi (\d+\.\d+)")
        return (python,) if python else ()

    def floor(self, virtual_package: str) -> str | None:
        """Return the oldest release of a virtual package, such as __glibc, that it accepts."""
        return self._first(rf"{virtual_package} >=(\d+\.\d+)")

    def _first(self, pattern: str) -> str | None:
        """Return the first group of a pattern in the first dependency that it matches."""
        return next((found[1] for spec in self.depends if (found := re.match(pattern, spec))), None)


def read_conda_index(archive: CondaArchive) -> CondaIndex:
    """Read a conda package's description of itself, or raise BinaryError."""
    try:
        index = parse_json(read_member(archive, "info/index.json"), archive.filename)
        return CondaIndex(
            name=str(index["name"]),
            version=str(index["version"]),
            build=str(index["build"]),
            platform=str(index["subdir"]),
            depends=tuple(spec.strip() for spec in index.get("depends", ())),
            built=_day_of(index.get("timestamp")),
        )
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise BinaryError(f"Cannot read {archive.filename}: its info/index.json is invalid ({error!r}).") from None


def _day_of(timestamp: float | None) -> str | None:
    if not timestamp:
        return None
    if timestamp > _LAST_SECOND:
        timestamp /= 1000
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()
