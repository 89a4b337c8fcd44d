"""A folder that holds a lock and all its packages, for a machine without a network."""

from __future__ import annotations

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


@dataclass(frozen=True)
class DownloadedFolder:
    folder: Path
    platform: str

    @classmethod
    def open(cls, folder: Path, platform: str) -> DownloadedFolder:
        if not (folder / MARKER).is_file():
            raise InputError(f"{folder} is not a folder that gpuenv download finished: it has no {MARKER}.")
        try:
            data = parse_json(read_text(folder / MARKER), folder / MARKER)
            is_newer, platforms = data["format"] > FORMAT, list(map(str, data["platforms"]))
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
        """The wheels that the builds of source packages need."""
        return self.folder / "build" / self.platform

    def path(self, package: Package) -> Path | None:
        """None for a folder of the project, which travels by itself."""
        location = package.source.location if package.source else None
        if location and location.kind == "folder":
            return None
        if location and location.kind == "git":
            return self.folder / "git" / f"{package.name}-{location.revision}.git"
        name = Path(file_name(package.url)).name
        if package.manager == "conda":
            return self.folder / "conda" / ("noarch" if "/noarch/" in package.url else self.platform) / name
        # Archives of different projects are often called alike, as main.zip.
        return self.folder / "sdists" / package.name / name if location else self.folder / "wheels" / name

    def address(self, package: Package) -> str:
        uri = (self.path(package) or self.folder).as_uri()
        return replace(package.source.location, address=uri).url if package.source else uri

    def fault(self, package: Package) -> str | None:
        if (path := self.path(package)) is None:
            return None
        if not path.exists():
            return f"{path.relative_to(self.folder)} is missing"
        if package.source and (commit := package.source.location.revision):
            is_sound = capture(["git", f"--git-dir={path}", "fsck", "--no-dangling", commit]).status == 0
        else:
            from gpuenv._resolve.sdists.fetch import digest  # whose module is slow to import

            is_sound = digest(path, "sha256" if package.sha256 else "md5") == (package.sha256 or package.md5)
        return None if is_sound else f"{path.relative_to(self.folder)} does not have the hash that is locked"

    def check(self, packages: Sequence[Package]) -> None:
        """The installers check too, but not a package that is already in their caches."""
        with ThreadPoolExecutor(4) as pool:
            faults = list(filter(None, pool.map(self.fault, packages)))
        if faults:
            more = f", and {len(faults) - 3} more are missing or damaged" if faults[3:] else ""
            fix = "Copy the folder again, or run gpuenv download again: it fetches only what is wrong."
            raise InputError(f"In {self.folder}, {'; '.join(faults[:3])}{more}.", fix)
