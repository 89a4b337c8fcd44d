"""A folder that holds a lock and all its packages, for a machine without a network."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv._base.credentials import file_name
from gpuenv._base.errors import InputError
from gpuenv._base.json_toml import parse_json
from gpuenv._base.process import capture
from gpuenv._base.text import read_text
from gpuenv._core.lock import Package

MARKER = "gpuenv-packages.json"
FORMAT = 1
_FAULTS_SHOWN = 3


@dataclass(frozen=True)
class DownloadedFolder:
    """A folder that `gpuenv download` writes, as one platform uses it."""

    folder: Path
    platform: str

    @classmethod
    def open(cls, folder: Path, platform: str) -> DownloadedFolder:
        """Check that a folder is finished and has packages for a platform."""
        if not (folder / MARKER).is_file():
            raise InputError(f"{folder} is not a folder that gpuenv download finished: it has no {MARKER}.")
        try:
            data = parse_json(read_text(folder / MARKER), folder / MARKER)
            is_newer = data["format"] > FORMAT
            platforms = [str(name) for name in data["platforms"]]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{folder / MARKER} is damaged.", "Copy the folder again.") from None
        if is_newer:
            raise InputError(f"{folder} was written by a newer gpuenv.", "Update gpuenv.")
        if platform not in platforms:
            fix = f"Run gpuenv download --platform {platform}"
            raise InputError(f"{folder} holds packages for {', '.join(platforms)}, not for {platform}.", fix)
        return cls(folder, platform)

    @property
    def build_folder(self) -> Path:
        """The folder of the wheels that the builds of source packages need."""
        return self.folder / "build" / self.platform

    def path(self, package: Package) -> Path | None:
        """Return where a package lies, or None for a folder of the project, which travels by itself."""
        location = package.source.location if package.source else None
        if location and location.kind == "folder":
            return None
        if location and location.kind == "git":
            return self.folder / "git" / f"{package.name}-{location.revision}.git"
        name = Path(file_name(package.url)).name
        if package.manager == "conda":
            return self.folder / "conda" / ("noarch" if "/noarch/" in package.url else self.platform) / name
        if location:  # archives of different projects are often called alike, as main.zip
            return self.folder / "sdists" / package.name / name
        return self.folder / "wheels" / name

    def address(self, package: Package) -> str:
        """Return the address from which an installer takes a package."""
        uri = (self.path(package) or self.folder).as_uri()
        return replace(package.source.location, address=uri).url if package.source else uri

    def fault(self, package: Package) -> str | None:
        """Return in words what is wrong with a package's file, if anything."""
        path = self.path(package)
        if path is None:
            return None
        if not path.exists():
            return f"{path.relative_to(self.folder)} is missing"
        if not _has_locked_content(path, package):
            return f"{path.relative_to(self.folder)} does not have the hash that is locked"
        return None

    def check(self, packages: Sequence[Package]) -> None:
        """Raise if a package is missing or damaged. Installers check too, but not what is already in their caches."""
        with ThreadPoolExecutor(4) as pool:
            faults = [fault for fault in pool.map(self.fault, packages) if fault]
        if not faults:
            return
        listed = "; ".join(faults[:_FAULTS_SHOWN])
        if len(faults) > _FAULTS_SHOWN:
            listed += f", and {len(faults) - _FAULTS_SHOWN} more are missing or damaged"
        fix = "Copy the folder again, or run gpuenv download again: it fetches only what is wrong."
        raise InputError(f"In {self.folder}, {listed}.", fix)


def _has_locked_content(path: Path, package: Package) -> bool:
    """Tell whether a file has the locked hash, or a repository the whole locked commit."""
    if package.source and (commit := package.source.location.revision):
        return capture(["git", f"--git-dir={path}", "fsck", "--no-dangling", commit]).status == 0
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256" if package.sha256 else "md5").hexdigest()
    return digest == (package.sha256 or package.md5)
