"""Noticing that an index has a release which the database lacks. Every lock does this, so it loads no harvester."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress

from gpuenv._base.errors import GpuenvError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import pip_settings
from gpuenv._base.simple_index import list_files
from gpuenv._catalog.database import Database
from gpuenv._catalog.harvest.releases import newest_version
from gpuenv._core.model import Finding, parse_version
from gpuenv._core.request import Request
from gpuenv._core.rules import Stack


def newer_releases(request: Request, stack: Stack, database: Database, indexes: Sequence[str]) -> list[Finding]:
    """Return a note for each requested framework of which the user's index has a release that the database lacks."""
    findings = []
    packages = {build.framework: build.package for build in stack.builds if build.source != "conda"}
    for spec in request.frameworks:
        package = packages.get(spec.framework)
        if package is None:
            continue
        offered = newest_release(package, indexes)
        builds = database.framework(spec.framework).builds
        # Each distribution has its own newest release, but any build of this one shows that it is known.
        known = [build.version for build in builds if build.package == package or build.version == offered]
        if offered and spec.accepts(offered) and all(parse_version(offered) > parse_version(old) for old in known):
            message = f"{spec.framework} {offered} is newer than the database: `gpuenv matrix update` measures it."
            findings.append(Finding("database-outdated", "info", message))
    return findings


def newest_release(distribution: str, index_urls: Sequence[str], *, client: HttpClient | None = None) -> str | None:
    """Return the newest final release on the first index that has any. An index that fails is passed over."""
    with ExitStack() as stack:
        if client is None:
            client = HttpClient(pip_settings(), attempts=1, timeout=5)
            stack.callback(client.close)
        for index in index_urls:
            with suppress(GpuenvError):
                if links := list_files(client, index, distribution):
                    return newest_version(links)
    return None
