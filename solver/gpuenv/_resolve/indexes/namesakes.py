"""Telling whether two indexes hold the same project under a name. Mirrors share files, and strangers do not."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from gpuenv._base.credentials import anonymous, file_name, note_link
from gpuenv._base.errors import InputError
from gpuenv._base.http import HttpClient
from gpuenv._base.simple_index import Link
from gpuenv._base.url_tokens import storage_folders
from gpuenv._core.lock import Package
from gpuenv._resolve.sdists import fetch

_FILES_COMPARED = 3  # of those that must be downloaded to learn their hashes
_GPU_BUILD = re.compile(r"cpu|cu(da)?\d|rocm|xpu|pt\d|torch")  # in a local version, such as +pt24cu121


class Namesakes(InputError):
    """It is not clear which project a name stands for."""

    code = "namesakes"


class FileRelease(NamedTuple):
    """The project and the version that a file's name states."""

    project: str
    version: Version


def release_of(link: Link) -> FileRelease | None:
    """Return the release that a wheel or an sdist belongs to, or None if its name does not say."""
    try:
        if link.filename.endswith(".whl"):
            project, version, _, _ = parse_wheel_filename(link.filename)
        else:
            project, version = parse_sdist_filename(link.filename)
    except (InvalidWheelFilename, InvalidSdistFilename, InvalidVersion):
        return None
    return FileRelease(project, version)


def _sha256(client: HttpClient, link: Link) -> str:
    """Return a file's hash, which takes a download if its index states none."""
    if link.sha256:
        return link.sha256
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
        return fetch.download(client, link.url, Path(scratch, "file"))


def share_a_file(client: HttpClient, first: Sequence[Link], second: Sequence[Link]) -> bool:
    """Tell whether two listings have a file with the same name and content."""
    by_name = {link.filename.lower(): link for link in second}
    unhashed = []
    for link in first:
        other = by_name.get(link.filename.lower())
        if other is None:
            continue
        if link.sha256 is None or other.sha256 is None:
            unhashed.append((link, other))
        elif link.sha256 == other.sha256:
            return True
    return any(_sha256(client, link) == _sha256(client, other) for link, other in unhashed[:_FILES_COMPARED])


def _module_hashes(client: HttpClient, link: Link) -> set[str]:
    """Download a wheel or an sdist, and return the hashes of its Python files that are not empty. Nothing is run."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
        archive = Path(scratch, "archive")
        fetch.download(client, link.url, archive)
        if link.filename.endswith(".whl") and not zipfile.is_zipfile(archive):
            return set()
        folder = fetch.unpack(archive, Path(scratch, "files"), link.filename)
        return {fetch.digest(path) for path in folder.rglob("*.py") if path.is_file() and path.stat().st_size}


def _is_built_from(client: HttpClient, wheel: Link, sdist: Link) -> bool:
    """Tell whether most modules of a wheel are in an sdist. A wheel of compiled code alone proves nothing."""
    built = _module_hashes(client, wheel)
    if not built:
        return False
    return 2 * len(built & _module_hashes(client, sdist)) >= len(built)


def _holds_a_build_of(client: HttpClient, builds: Sequence[Link], releases: Sequence[Link]) -> bool:
    """Tell whether one listing has a wheel that was built from a release in the other."""
    published: dict[Version, list[Link]] = {}
    for link in releases:
        if release := release_of(link):
            published.setdefault(release.version, []).append(link)
    for wheel in builds:
        release = release_of(wheel)
        if release is None or not wheel.filename.endswith(".whl"):
            continue
        files = published.get(Version(release.version.public), [])
        if files and _GPU_BUILD.search(release.version.local or ""):
            return True
        for file in files:
            if not file.filename.endswith(".whl"):
                return _is_built_from(client, wheel, sdist=file)
    return False


def is_same_project(client: HttpClient, first: Sequence[Link], second: Sequence[Link]) -> bool:
    """Tell whether two listings under one name are of one project."""
    return (
        share_a_file(client, first, second)
        or _holds_a_build_of(client, builds=second, releases=first)
        or _holds_a_build_of(client, builds=first, releases=second)
    )


def storage_of(url: str) -> str:
    """Return the address, without secrets, below which a file's index keeps all its files."""
    parts = urlsplit(anonymous(note_link(url)))
    server = parts.netloc.rpartition("@")[2].lower()
    return f"{parts.scheme}://{server}{'/'.join(storage_folders(parts.path))}"


def lists_locked_project(client: HttpClient, links: Sequence[Link], locked: Package) -> bool:
    """Tell whether a listing has a locked file, or is on the index which that file came from and has since left."""
    storage = storage_of(locked.url)
    if any(storage_of(link.url) == storage for link in links):
        return True
    return bool(locked.sha256) and share_a_file(client, links, [Link(file_name(locked.url), "", locked.sha256)])
