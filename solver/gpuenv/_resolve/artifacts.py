"""Filling in the hashes and sizes that an index leaves out."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from gpuenv._errors import OutsideError
from gpuenv._harvest.client import IDENTITY, Client
from gpuenv._harvest.index import local_path
from gpuenv._indexes import pip_settings
from gpuenv._lock.model import Package
from gpuenv._sources import fetch
from gpuenv._threads import each
from gpuenv._urls import MissingSecret, authenticated


def _measured(package: Package, url: str, client: Client, hasty: Client) -> Package:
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
    with closing(Client(settings)) as client, closing(Client(settings, attempts=1)) as hasty:
        return each(complete, packages, 8)
