"""Telling whether two indexes hold the same project under a name. Mirrors share files, and strangers do not."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    canonicalize_name,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import InvalidVersion, Version

from gpuenv._base.http import HttpClient
from gpuenv._base.simple_index import Link
from gpuenv._resolve.sdists import fetch

_FILES_COMPARED = 3  # of those that must be downloaded to learn their hashes
_GPU_BUILD = re.compile(r"cpu|cu(da)?\d|rocm|xpu|pt\d|torch")  # in a local version, such as +pt24cu121


def release_of(link: Link) -> tuple[str, Version] | None:
    """Return the project and the version that a file's name states."""
    try:
        if link.filename.endswith(".whl"):
            return parse_wheel_filename(link.filename)[:2]
        name, version = parse_sdist_filename(link.filename)
    except (InvalidWheelFilename, InvalidSdistFilename, InvalidVersion):
        return None
    return canonicalize_name(name), version


def _sha256(client: HttpClient, link: Link) -> str:
    if link.sha256:
        return link.sha256
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
        return fetch.download(client, link.url, Path(scratch, "file"))


def share_a_file(client: HttpClient, ours: Sequence[Link], theirs: Sequence[Link]) -> bool:
    """Tell whether two listings have a file with the same name and content."""
    by_name = {link.filename.lower(): link for link in theirs}
    unhashed = []
    for link in ours:
        other = by_name.get(link.filename.lower())
        if other is None:
            continue
        if link.sha256 is None or other.sha256 is None:
            unhashed.append((link, other))
        elif link.sha256 == other.sha256:
            return True
    return any(_sha256(client, link) == _sha256(client, other) for link, other in unhashed[:_FILES_COMPARED])


def _is_built_from(client: HttpClient, wheel: Link, sdist: Link) -> bool:
    """Tell whether most modules of a wheel are in an sdist. Neither is run."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
        modules = []
        for link, folder in ((wheel, Path(scratch, "wheel")), (sdist, Path(scratch, "sdist"))):
            fetch.download(client, link.url, archive := Path(scratch, "archive"))
            if link is wheel and not zipfile.is_zipfile(archive):
                return False
            fetch.unpack(archive, folder, link.filename)
            modules.append({fetch.digest(path) for path in folder.rglob("*.py") if path.stat().st_size})
    built, source = modules
    return 2 * len(built & source) >= len(built)


def _holds_a_build_of(client: HttpClient, builds: Sequence[Link], releases: Sequence[Link]) -> bool:
    """Tell whether one listing has a wheel that was built from a release in the other."""
    published: dict[Version, list[Link]] = {}
    for link in releases:
        if release := release_of(link):
            published.setdefault(release[1], []).append(link)
    for wheel in builds:
        release = release_of(wheel)
        if release is None or not wheel.filename.endswith(".whl"):
            continue
        files = published.get(Version(release[1].public), [])
        if files and _GPU_BUILD.search(release[1].local or ""):
            return True
        sdist = next((link for link in files if not link.filename.endswith(".whl")), None)
        if sdist:
            return _is_built_from(client, wheel, sdist)
    return False


def is_same_project(client: HttpClient, ours: Sequence[Link], theirs: Sequence[Link]) -> bool:
    """Tell whether two listings under one name are of one project."""
    return (
        share_a_file(client, ours, theirs)
        or _holds_a_build_of(client, theirs, ours)
        or _holds_a_build_of(client, ours, theirs)
    )
