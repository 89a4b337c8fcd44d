"""Wheels, conda packages and installed files behind one interface: list the members, stream some of them."""

from __future__ import annotations

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol, cast

from gpuenv._base import limits as _limits
from gpuenv._base.errors import GpuenvError
from gpuenv._base.remote_file import RemoteFile
from gpuenv._catalog.binaries.errors import BinaryError

_CHUNK = 1 << 20
_LOCAL_HEADER = 1024  # more than a zip member's header takes in practice
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)


class Archive(Protocol):
    """A set of named files that can be read in chunks."""

    filename: str
    names: list[str]

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Yield the named members in chunks. Each can be read only until the next is asked for."""


def read_member(archive: Archive, name: str) -> bytes:
    """Return the whole of a small member."""
    for _, chunks in archive.stream([name]):
        data = bytearray()
        for chunk in chunks:
            data += chunk
            if len(data) > _limits.TEXT:
                raise BinaryError(_limits.too_large(f"{name} in {archive.filename}", _limits.TEXT).message)
        return bytes(data)
    raise BinaryError(f"Cannot read {archive.filename}: it has no {name}.")


@contextmanager
def _reading(filename: str, damage: tuple[type[Exception], ...]) -> Iterator[None]:
    """Turn the errors that mean a damaged archive into a BinaryError."""
    try:
        yield
    except GpuenvError:
        raise
    except damage as error:
        raise BinaryError(f"Cannot read {filename}: {error or type(error).__name__}.") from None


def _chunks(filename: str, member: IO[bytes], damage: tuple[type[Exception], ...]) -> Iterator[bytes]:
    """Yield an open member piece by piece."""
    with _reading(filename, damage):
        while chunk := member.read(_CHUNK):
            yield chunk


class WheelArchive:
    """A wheel on disk or on a server. Of a remote one, only the members that are read are downloaded."""

    def __init__(self, filename: str, file: IO[bytes] | RemoteFile) -> None:
        self.filename = filename
        self._file = file
        if isinstance(file, RemoteFile):
            file.keep_tail()
        with _reading(filename, _DAMAGE):
            self._zip = zipfile.ZipFile(cast("IO[bytes]", file))
        entries = self._zip.infolist()
        unpacked = sum(entry.file_size for entry in entries)
        _limits.check_archive(filename, packed=file.seek(0, io.SEEK_END), unpacked=unpacked, members=len(entries))
        self.names = [entry.filename for entry in entries if not entry.filename.endswith("/")]

    @property
    def sizes(self) -> dict[str, int]:
        """The unpacked size of each member."""
        return {entry.filename: entry.file_size for entry in self._zip.infolist()}

    def packed_size(self, names: Collection[str]) -> int:
        """Return how many bytes of the wheel the named members take."""
        return sum(self._zip.getinfo(name).compress_size for name in names)

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        for entry in self._zip.infolist():
            if entry.filename in names:
                if isinstance(self._file, RemoteFile):
                    self._file.expect(entry.header_offset + _LOCAL_HEADER + entry.compress_size)
                with _reading(self.filename, _DAMAGE):
                    member = self._zip.open(entry)
                with member:
                    yield entry.filename, _chunks(self.filename, member, _DAMAGE)


class CondaArchive:
    """A `.conda` or `.tar.bz2` file. Neither has an index, so every call to `stream` is a pass over the file."""

    # Which zstd module raises depends on the release of conda-package-streaming.
    _damage = (Exception,)

    def __init__(self, path: Path) -> None:
        self.filename = path.name
        self._path = path
        entries = [entry for _, entry in self._entries(("info", "pkg"))]
        self.sizes = {entry.name: entry.size for entry in entries if entry.isfile()}
        self.names = list(self.sizes)
        self.links = [entry.name for entry in entries if not entry.isfile()]  # further names of its files

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        left = set(names)
        for tar, entry in self._entries({"info" if name.startswith("info/") else "pkg" for name in names}):
            if entry.name in left and entry.isfile() and (member := tar.extractfile(entry)):
                yield entry.name, _chunks(self.filename, member, self._damage)
                left.remove(entry.name)
                if not left:
                    return

    def _entries(self, components: Collection[str]) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
        """Yield the files and links of the package's `info` or `pkg` part, or both."""
        # Imported here for start-up time: every `lock` loads this module, and few runs read a conda package.
        from conda_package_streaming.package_streaming import stream_conda_component

        if not self.filename.endswith(".conda"):
            components = list(components)[:1]  # a .tar.bz2 is one stream, whichever component is asked for
        for component in components:
            with _reading(self.filename, self._damage), self._path.open("rb") as file:
                packed = self._path.stat().st_size
                for count, (tar, entry) in enumerate(stream_conda_component(self._path, file, component)):
                    _limits.check_archive(self.filename, packed, entry.offset + entry.size, count)
                    if not entry.isdir():
                        yield tar, entry


class InstalledFiles:
    """Files on disk, as an archive whose members are named by their paths. One that cannot be read is empty."""

    def __init__(self, paths: Iterable[str], root: Path = Path()) -> None:
        self.filename = "the installed files"
        self.root = root  # where relative paths start
        self.names = list(paths)

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        for name in names:
            yield name, self._chunks(name)

    def _chunks(self, name: str) -> Iterator[bytes]:
        with suppress(OSError), open(self.root / name, "rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk
