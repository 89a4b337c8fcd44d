"""Channels as they were on a day. No conda solver can be told a date, so it is given copies of their indexes."""

from __future__ import annotations

import hashlib
import io
import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import zstandard

from gpuenv._base import limits as _limits
from gpuenv._base.atomic import replace_file
from gpuenv._base.credentials import anonymous, file_name
from gpuenv._base.errors import OutsideError
from gpuenv._base.http import HttpClient, refusal
from gpuenv._base.index_config import redact
from gpuenv._base.simple_index import local_path
from gpuenv._base.text import can_write, read_bytes
from gpuenv._catalog.database.layers import cache_folder
from gpuenv._core.lock import Package

_FRESH_FOR = 24 * 3600  # seconds; a channel's maintainers still mend the dependencies of old packages


def _unpacked(packed: bytes, url: str) -> bytes:
    """Measured first, so that a bomb takes no memory."""
    size, stream = 0, zstandard.ZstdDecompressor().stream_reader(io.BytesIO(packed))
    while chunk := stream.read(_limits.MIB):
        _limits.check_archive(f"the index of {redact(url)}", len(packed), size := size + len(chunk))
        if size > _limits.CHANNEL:
            raise _limits.too_large(f"The index of {redact(url)}", _limits.CHANNEL)
    return zstandard.ZstdDecompressor().stream_reader(io.BytesIO(packed)).read(size)


def _repodata(url: str, settings: Mapping[str, str]) -> bytes:
    if folder := local_path(url):
        return read_bytes(folder / "repodata.json", _limits.CHANNEL) if folder.is_dir() else b"{}"
    with closing(HttpClient(settings)) as client:
        response, data = client.read(f"{url}/repodata.json.zst", _limits.CHANNEL, {})
        if response.ok:
            return _unpacked(data, url)
        response, data = client.read(f"{url}/repodata.json", _limits.CHANNEL, {})
    if not response.ok and response.status_code != 404:  # a channel need not have every platform
        raise refusal(url, response)
    return data if response.ok else b"{}"


def _until(repodata: Any, day: str) -> dict[str, Any]:
    """A package without a time is from before conda recorded one."""
    end = (datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(days=1)).timestamp()

    def is_of_then(record: dict[str, Any]) -> bool:
        made = record.get("timestamp") or 0
        return bool((made / 1000 if made > 1e11 else made) < end)

    return {
        kind: {name: record for name, record in repodata.get(kind, {}).items() if is_of_then(record)}
        for kind in ("packages", "packages.conda")
    }


class DatedChannels:
    def __init__(self, addresses: Sequence[str], platform: str, day: str, settings: Mapping[str, str]) -> None:
        """`addresses` are those of the channels, without a platform."""
        home = cache_folder().with_name("channels-as-of")
        if not can_write(home):
            self._scratch = tempfile.TemporaryDirectory(prefix="gpuenv-")
            home = Path(self._scratch.name)
        self._origins: dict[str, str] = {}
        self.urls = []
        for address in addresses:
            name = f"{day}-{hashlib.sha256(anonymous(address).encode()).hexdigest()[:12]}"
            self._origins[name] = anonymous(address)
            self.urls.append((home / name).absolute().as_uri())
            for subdir in (platform, "noarch"):
                copy = home / name / subdir / "repodata.json"
                if not copy.exists() or time.time() - copy.stat().st_mtime > _FRESH_FOR:
                    self._copy(f"{address}/{subdir}", day, copy, settings)

    @staticmethod
    def _copy(url: str, day: str, copy: Path, settings: Mapping[str, str]) -> None:
        try:
            dated = {"info": {"subdir": copy.parent.name}, **_until(json.loads(_repodata(url, settings)), day)}
        except (ValueError, TypeError, AttributeError, RecursionError, zstandard.ZstdError) as error:
            raise OutsideError(f"The index of {redact(url)} is not valid: {error}.") from None
        replace_file(copy, json.dumps(dated).encode())

    def restored(self, package: Package) -> Package:
        """With the address that it has in its real channel."""
        name, subdir = package.url.split("/")[-3:-1]
        return replace(package, url=f"{self._origins[name]}/{subdir}/{file_name(package.url)}")
