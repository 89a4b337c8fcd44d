"""Reading the native files of any package, without knowing in advance which of them matter."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv._catalog.binaries.archives import Archive
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.binaries.library import Library, read_library
from gpuenv._catalog.binaries.linkage import read_imported_names, read_library_names, read_symbols
from gpuenv._catalog.binaries.scan import is_native, read_members, search_chunks
from gpuenv._catalog.inspection.torch_use import TORCH_LIBRARY, is_torch_symbol

_COMPILER = re.compile(r"(.*/)?(ptxas|nvcc)([-_][\w-]+)?(\.exe)?")
_COMPILER_RELEASE = re.compile(rb"Cuda compilation tools, release (\d+\.\d+)")
_MAGICS = (b"\x7fELF", b"MZ")


@dataclass(frozen=True)
class NativeFile:
    """A library, with what it names and the symbols that tie it to torch."""

    library: Library
    names: frozenset[str] = frozenset()  # of the libraries that occur in it as text
    needs: frozenset[bytes] = frozenset()  # symbols that are named as torch's
    defines: frozenset[bytes] = frozenset()  # likewise: an extension may add to torch's namespaces


@dataclass(frozen=True)
class Contents:
    """What is in a package's files. The keys are their paths in the archive."""

    native: Mapping[str, NativeFile] = field(default_factory=dict)
    compilers: Mapping[str, str] = field(default_factory=dict)  # the CUDA release of each


def members_to_read(names: Iterable[str]) -> list[str]:
    """Return the files that an inspection reads. If there are none, the list of files says all."""
    return [name for name in names if is_native(name) or _COMPILER.fullmatch(name)]


def read_contents(archive: Archive) -> Contents:
    """Read a package's libraries and compilers. A damaged library raises BinaryError."""
    wanted = members_to_read(archive.names)
    found = read_members(archive, {name for name in wanted if is_native(name)}, _read_native_file)
    compilers = {}
    for name, chunks in archive.stream([name for name in wanted if not is_native(name)]):
        if release := search_chunks(_COMPILER_RELEASE, chunks):
            compilers[name] = release[1].decode()
    return Contents({name: file for name, file in found.items() if file}, compilers)


def _read_native_file(path: Path, name: str) -> NativeFile | None:
    """Read one library. Return None for a linker script, a library for macOS or the like."""
    try:
        with path.open("rb") as file:
            if not file.read(4).startswith(_MAGICS):
                return None
    except OSError as error:
        raise BinaryError(f"Cannot read {name}: {error.strerror or error}.") from None
    library = read_library(path, name)
    try:
        names = read_library_names(path, library.linkage.system)
        if library.linkage.system == "win":
            return NativeFile(library, names, needs=read_imported_names(path, TORCH_LIBRARY))
        needs = frozenset(filter(is_torch_symbol, read_symbols(path, defined=False)))
        defines = frozenset(filter(is_torch_symbol, read_symbols(path, defined=True)))
    except BinaryError as error:
        raise BinaryError(f"Cannot read {name}: {error.message}.") from None
    return NativeFile(library, names, needs, defines)
