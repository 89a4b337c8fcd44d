"""Reading the members of an archive that a recipe names."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import TypeVar

from gpuenv._base.errors import OutsideError
from gpuenv._catalog.binaries.archives import Archive, InstalledFiles
from gpuenv._catalog.binaries.library import Library, read_library
from gpuenv._catalog.harvest.recipes import Probe

T = TypeVar("T")
_OVERLAP = 4096  # longer than any match, so that none is lost between two chunks
_LIBRARY_OR_EXTENSION = re.compile(r"(?i).*\.(so(\.\d+)*|dll|pyd)")
_LIBRARY_ONLY = re.compile(r"lib[^ ]*\.so(\.\d+)*|[^ ]+\.dll")
_BEFORE_SITE_PACKAGES = re.compile(r"^([^/]+\.data/(purelib|platlib)|(lib/python[\d.t]+/|[Ll]ib/)?site-packages)/")


def matching(archive: Archive, patterns: Sequence[str]) -> list[str]:
    """Return the members whose paths end as one of the globs does."""
    return [name for name in archive.names if any(fnmatchcase(f"/{name}", f"*/{pattern}") for pattern in patterns)]


def native_members(archive: Archive, patterns: Sequence[str]) -> list[str]:
    """Return the native libraries among the members that match."""
    return [name for name in matching(archive, patterns) if is_native(name)]


def is_native(name: str) -> bool:
    """Tell whether a file is named as a shared library or an extension module."""
    return bool(_LIBRARY_OR_EXTENSION.fullmatch(name))


def search(archive: Archive, probes: Iterable[Probe]) -> tuple[str, Probe] | None:
    """Return what the first matching probe captures, joined with dots as in 12.4, and that probe."""
    for probe in probes:
        for _, chunks in archive.stream(matching(archive, [probe.file])):
            if found := search_chunks(probe.pattern, chunks):
                answer = b".".join(group for group in found.groups() if group)
                return answer.decode(errors="replace"), probe
    return None


def search_chunks(pattern: re.Pattern[bytes], chunks: Iterable[bytes]) -> re.Match[bytes] | None:
    """Find a pattern in a stream, also where it lies across two chunks."""
    tail = b""
    found = None
    for chunk in chunks:
        text = tail + chunk
        found = pattern.search(text)
        if found and found.end() < len(text):  # else the next chunk may lengthen the match
            break
        tail = text[-_OVERLAP:]
    return found


def read_members(archive: Archive, names: Collection[str], read: Callable[[Path, str], T]) -> dict[str, T]:
    """Return what `read` finds in each named member. It is given a file, and what to call that file in an error.

    A member of a real archive passes through a temporary file, as the parsers need to seek.
    """
    if isinstance(archive, InstalledFiles):
        return {name: read(archive.root / name, name) for name in names}
    found = {}
    for name, chunks in archive.stream(names):
        try:
            with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
                path = Path(folder, "library")
                with path.open("wb") as file:
                    file.writelines(chunks)
                found[name] = read(path, f"{name} in {archive.filename}")
        except OSError as error:
            raise OutsideError(f"Cannot unpack {name} into {tempfile.gettempdir()}: {error.strerror}.") from None
    return found


def read_libraries(archive: Archive, patterns: Sequence[str]) -> dict[str, Library]:
    """Read the matching libraries, by path."""
    return read_members(archive, native_members(archive, patterns), read_library)


def installed_path(name: str) -> str:
    """Return where under site-packages a member of a wheel or of a conda package is installed, if it goes there."""
    return _BEFORE_SITE_PACKAGES.sub("", name)


def shared_libraries(archives: Iterable[Archive]) -> dict[str, tuple[str, ...]]:
    """Return the shared libraries that the archives install, Python's extension modules aside, by folder."""
    folders: dict[str, tuple[str, ...]] = {}
    installed = (installed_path(name) for archive in archives for name in archive.names)
    for name in sorted(installed):
        if _LIBRARY_ONLY.fullmatch(PurePosixPath(name).name):
            folder, _, file = name.rpartition("/")
            folders[folder] = (*folders.get(folder, ()), file)
    return folders
