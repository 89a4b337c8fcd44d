"""Which builds of the database the user's channels and indexes have turned out to lack."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from gpuenv._core.lock import Package
from gpuenv._core.model import Build


class Availability:
    """What has been learned of the sources for one host. A build counts as present until it is known not to be."""

    def __init__(self) -> None:
        self.conda_listings: dict[str, list[Package]] = {}  # every build in the channels, by package name
        # By source, variant, package and version. A version of None stands for all.
        self._absent: set[tuple[str, str | None, str, str | None]] = set()

    def note_absent_package(self, build: Build) -> None:
        """Remember that a build's source has no release of its package."""
        self._absent.add((build.source, build.variant, build.package, None))

    def note_absent_release(self, build: Build) -> None:
        """Remember that a build's source lacks this release, or cannot install it."""
        self._absent.add((build.source, build.variant, build.package, build.version))

    def first_absent(self, builds: Sequence[Build], python: str | None = None) -> Build | None:
        """Return a build that its source is known not to have, at all or for one Python."""
        for build in builds:
            package = build.source, build.variant, build.package
            if (*package, None) in self._absent or (*package, build.version) in self._absent:
                return build
        for build in builds:
            if build.source == "conda" and build.package in self.conda_listings:
                listed = self.conda_listings[build.package]
                if not any(_is_package_of(build, package, python) for package in listed):
                    return build
        return None


def _is_package_of(build: Build, package: Package, python: str | None) -> bool:
    """Tell whether a channel's package is a build of the database, and is for a Python if one is given."""
    if package.version != build.version or not fnmatchcase(package.build or "", build.variant or "*"):
        return False
    abi = dict(package.dependencies).get("python_abi")
    return not python or not abi or abi.startswith(f"{python}.")
