"""Reading the members of an archive that a recipe names."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from gpuenv._base.errors import OutsideError
from gpuenv._catalog.binaries.archives import Archive
from gpuenv._catalog.binaries.library import Library, read_library
from gpuenv._catalog.harvest.recipes import Probe

_OVERLAP = 4096  # longer than any match, so that none is lost between two chunks
_NATIVE = re.compile(r".*\.(so(\.\d+)*|dll|pyd)")
_SHARED = re.compile(r"lib[^ ]*\.so(\.\d+)*|[^ ]+\.dll")


def matching(archive: Archive, patterns: Sequence[str]) -> list[str]:
    """The members whose paths end as one of the globs does."""
    return [name for name in archive.names if any(fnmatchcase(f"/{name}", f"*/{pattern}") for pattern in patterns)]


def search(archive: Archive, probes: Iterable[Probe]) -> tuple[str, Probe] | None:
    """The answer of the first probe that finds its pattern."""
    for probe in probes:
        for _, chunks in archive.stream(matching(archive, [probe.file])):
            tail, found = b"", None
            for chunk in chunks:
                text = tail + chunk
                found = probe.pattern.search(text)
                if found and found.end() < len(text):  # else the next chunk may lengthen the match
                    break
                tail = text[-_OVERLAP:]
            if found:
                return b".".join(filter(None, found.groups())).decode(errors="replace"), probe
    return None


def read_libraries(archive: Archive, patterns: Sequence[str]) -> dict[str, Library]:
    """The matching libraries by path. Each passes through a temporary file, as the parsers need to seek."""
    libraries = {}
    wanted = [name for name in matching(archive, patterns) if _NATIVE.fullmatch(name)]
    for name, chunks in archive.stream(wanted):
        try:
            with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
                path = Path(folder, "library")
                with path.open("wb") as file:
                    file.writelines(chunks)
                libraries[name] = read_library(path, f"{name} in {archive.filename}")
        except OSError as error:
            raise OutsideError(f"Cannot unpack {name} into {tempfile.gettempdir()}: {error.strerror}.") from None
    return libraries


def shared_libraries(archives: Iterable[Archive]) -> dict[str, tuple[str, ...]]:
    """The shared libraries that the archives install, Python's extension modules aside, by folder."""
    folders: dict[str, tuple[str, ...]] = {}
    installed = (re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name) for archive in archives for name in archive.names)
    for name in sorted(installed):
        if _SHARED.fullmatch(PurePosixPath(name).name):
            folder, _, file = name.rpartition("/")
            folders[folder] = (*folders.get(folder, ()), file)
    return folders
