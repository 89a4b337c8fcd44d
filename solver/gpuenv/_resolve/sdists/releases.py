"""Which releases on an index exist only as source code. Pure."""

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
    sdist: Link | None = None
    platforms: set[str] = field(default_factory=set)  # the tags of its wheels
    uploaded: str = ""  # empty if the index does not say

    def is_source_only(self, system: str) -> bool:
        """A publisher who makes wheels, and none for this host, has not meant it to be built there.

        The exception is Linux, where compilers are at hand: many projects make wheels only for the other systems.
        """
        elsewhere = system == "linux" and all(tag.startswith(("win", "macosx")) for tag in self.platforms)
        return self.sdist is not None and (not self.platforms or elsewhere)

    def is_compiled_for(self, system: str) -> bool:
        return any({"osx": "macosx"}.get(system, system) in tag for tag in self.platforms)


def _suits(link: Link, python: str) -> bool:
    try:
        return matches(python, link.requires_python)
    except InvalidSpecifier:
        return True


def releases(links: Iterable[Link], python: str, as_of: str | None) -> dict[Version, IndexRelease]:
    """Those that one Python can take. Pre-releases are left to the resolver, which takes them only if asked."""
    found: dict[Version, IndexRelease] = defaultdict(IndexRelease)
    for link in links:
        if link.yanked or not _suits(link, python) or (as_of and (link.uploaded or "9")[:10] > as_of):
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
    """The sdists of a project from before its compiled wheels, such as NumPy 1.3, are no way out of a conflict."""
    compiled = [version for version, release in found.items() if release.is_compiled_for(system)]
    return {
        version: release.sdist
        for version, release in found.items()
        if release.sdist and release.is_source_only(system) and all(version > other for other in compiled)
    }
