"""Telling from an index's listing which releases of a project exist only as source code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.specifiers import InvalidSpecifier
from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from gpuenv._base.simple_index import Link
from gpuenv._core.model import matches


@dataclass
class IndexRelease:
    """The files of one release on an index."""

    sdist: Link | None = None
    platforms: set[str] = field(default_factory=set)  # the tags of its wheels
    uploaded: str = ""  # empty if the index does not say

    def is_source_only(self, system: str) -> bool:
        """Tell whether this release is meant to be built from its sdist on a system.

        A publisher who makes wheels, and none for this host, has not meant it to be built there. The exception is
        Linux, where compilers are at hand: many projects make wheels only for the other systems.
        """
        if self.sdist is None:
            return False
        if system == "linux":
            return all(tag.startswith(("win", "macosx")) for tag in self.platforms)
        return not self.platforms

    def is_compiled_for(self, system: str) -> bool:
        """Tell whether this release has a wheel that is specific to a system."""
        word = "macosx" if system == "osx" else system
        return any(word in tag for tag in self.platforms)


def _is_available(link: Link, python: str | None, as_of: str | None) -> bool:
    """Tell whether a file suits a Python, is not yanked, and is known to have been there on the day `as_of`."""
    if link.yanked:
        return False
    if as_of and (not link.uploaded or link.uploaded[:10] > as_of):
        return False
    try:
        return python is None or matches(python, link.requires_python)
    except InvalidSpecifier:
        return True


def releases(links: Iterable[Link], python: str | None, as_of: str | None) -> dict[Version, IndexRelease]:
    """Return the releases that one Python, or with None any, can take. Pre-releases are among them."""
    found: dict[Version, IndexRelease] = defaultdict(IndexRelease)
    for link in links:
        if not _is_available(link, python, as_of):
            continue
        try:
            if link.filename.endswith(".whl"):
                _, version, _, tags = parse_wheel_filename(link.filename)
                found[version].platforms.update(tag.platform for tag in tags)
            else:
                version = parse_sdist_filename(link.filename)[1]
                found[version].sdist = link
        except (InvalidWheelFilename, InvalidSdistFilename, InvalidVersion):
            continue
        found[version].uploaded = link.uploaded or ""
    return dict(found)


def buildable(found: dict[Version, IndexRelease], system: str) -> dict[Version, Link]:
    """Return the sdists that may be built on a system.

    Those from before a project's compiled wheels, such as NumPy 1.3, are no way out of a conflict.
    """
    compiled = [version for version, release in found.items() if release.is_compiled_for(system)]
    if not compiled:  # a project with wheels for Linux alone has not meant its first releases to serve other systems
        compiled = [version for version, release in found.items() if release.is_compiled_for("linux")]
    sdists = {}
    for version, release in found.items():
        if release.sdist and release.is_source_only(system) and all(version > other for other in compiled):
            sdists[version] = release.sdist
    return sdists
