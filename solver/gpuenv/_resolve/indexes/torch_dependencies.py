"""Finding the projects that torch depends on. PyTorch's index and its mirrors carry their own builds of those."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv._base.http import HttpClient
from gpuenv._base.remote_file import open_remote
from gpuenv._base.simple_index import Link, local_path
from gpuenv._catalog.binaries.archives import WheelArchive
from gpuenv._catalog.wheel_metadata import WheelMetadata, metadata_of_wheel, parse_metadata
from gpuenv._core.nvidia.package_names import is_nvidia_wheel
from gpuenv._resolve.indexes.namesakes import release_of
from gpuenv._resolve.sdists import fetch


def _newest_wheel(links: Sequence[Link]) -> Link | None:
    """Return a wheel of the newest release. One for Linux is preferred, since it has the most requirements."""
    ranks = {}
    for link in links:
        release = release_of(link)
        if release and link.filename.endswith(".whl"):
            ranks[link] = (release.version, "linux_x86_64" in link.filename or "manylinux" in link.filename)
    return max(ranks, key=ranks.__getitem__, default=None)


def _metadata(client: HttpClient, wheel: Link) -> WheelMetadata:
    """Read a wheel's metadata, without downloading the whole wheel if its server allows that."""
    if wheel.has_metadata:
        address, mark, query = wheel.url.partition("?")
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
            copy = Path(scratch, "METADATA")
            fetch.download(client, f"{address}.metadata{mark}{query}", copy)
            return parse_metadata(copy.read_text(encoding="utf-8", errors="replace"))
    if path := local_path(wheel.url):
        with path.open("rb") as local:
            return metadata_of_wheel(WheelArchive(wheel.filename, local))
    remote, _ = open_remote(client, wheel.url, wheel.sha256, lambda _: None)
    with remote:
        return metadata_of_wheel(WheelArchive(wheel.filename, remote))


def torch_dependencies(client: HttpClient, files_of: Callable[[str], Sequence[Link]]) -> frozenset[str]:
    """Return all that the newest torch needs, on any platform and without extras. `files_of` lists a project."""
    found: set[str] = set()
    waiting = ["torch"]
    while waiting:
        wheel = _newest_wheel(files_of(waiting.pop()))
        if wheel is None:
            continue
        for requirement in _metadata(client, wheel).requirements(skip_invalid=True):
            name = canonicalize_name(requirement.name)
            if name in found or "extra" in str(requirement.marker):
                continue
            found.add(name)
            if not is_nvidia_wheel(name):  # those are large, and need only each other
                waiting.append(name)
    return frozenset(found)
