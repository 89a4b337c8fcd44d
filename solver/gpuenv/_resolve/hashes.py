"""Filling in the hashes and sizes that an index leaves out."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from gpuenv._base.credentials import MissingSecret, authenticated
from gpuenv._base.errors import OutsideError
from gpuenv._base.http import IDENTITY, HttpClient
from gpuenv._base.index_config import pip_settings
from gpuenv._base.simple_index import local_path
from gpuenv._base.threads import map_in_threads
from gpuenv._core.lock import Package
from gpuenv._resolve.sdists import fetch


def _measured(package: Package, url: str, client: HttpClient, hasty: HttpClient) -> Package:
    if path := local_path(url):
        return replace(package, sha256=package.sha256 or fetch.digest(path), size=path.stat().st_size)
    if package.sha256:
        with suppress(OutsideError, KeyError, ValueError), hasty.get(url, IDENTITY, method="HEAD") as response:
            return replace(package, size=int(response.headers["Content-Length"])) if response.ok else package
        return package  # the size only informs the user
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
        sha256 = fetch.download(client, url, path := Path(scratch, "wheel"))
        return replace(package, sha256=sha256, size=path.stat().st_size)


def completed(packages: Sequence[Package], configured: Sequence[str]) -> list[Package]:
    """Give every wheel a hash, by reading it if need be. `configured` are addresses that may hold credentials."""

    def complete(package: Package) -> Package:
        if package.manager == "conda" or (package.source and not package.sha256) or (package.sha256 and package.size):
            return package
        try:
            url = authenticated(package.url, configured)
        except MissingSecret:
            if package.sha256:
                return package  # an sdist of the last lock, whose size only informs the user
            raise
        return _measured(package, url, client, hasty)

    settings = pip_settings()
    with closing(HttpClient(settings)) as client, closing(HttpClient(settings, attempts=1)) as hasty:
        return map_in_threads(complete, packages, 8)
