"""What a shared library asks of the loader, from its dynamic section or its PE import tables."""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv._catalog.binaries import elf
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._core.model import parse_version

if TYPE_CHECKING:
    import pefile

_ELF_MACHINES = {62: "x86-64", 3: "x86", 183: "arm64"}
_PE_MACHINES = {0x8664: "x86-64", 0x14C: "x86", 0xAA64: "arm64"}
_PE_TABLES = {"DIRECTORY_ENTRY_IMPORT": 1, "DIRECTORY_ENTRY_RESOURCE": 2, "DIRECTORY_ENTRY_DELAY_IMPORT": 13}
_DOTNET_DIRECTORY = 14
_DOTNET_FLAGS_OFFSET = 16
_NEEDS_32_BITS = 2  # a .NET assembly's flag, also set by "Prefer 32-bit"
_NAME_ENDINGS = {"linux": re.compile(rb"\.so(?:\.\d+)*\0"), "win": re.compile(rb"\.(?:dll|DLL)\0")}
_NOT_IN_A_NAME = re.compile(rb"[^\w.+%{}-]")
_LONGEST_STEM = 80


@dataclass(frozen=True)
class Linkage:
    """A library's imports, search paths and symbol versions."""

    imports: tuple[str, ...]  # in the loader's order; delay-loaded DLLs come last
    glibc: str | None = None  # the newest glibc symbol version that it needs
    # What only a loader cares about. Two libraries that differ in nothing else ask for the same.
    system: str = field(default="linux", compare=False)  # linux for ELF, win for PE
    machine: str | None = field(default=None, compare=False)  # None for a .NET assembly that runs on any
    delayed: tuple[str, ...] = field(default=(), compare=False)
    soname: str | None = field(default=None, compare=False)
    rpath: tuple[str, ...] = field(default=(), compare=False)
    runpath: tuple[str, ...] = field(default=(), compare=False)
    needs_versions: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)  # by library
    has_versions: tuple[str, ...] = field(default=(), compare=False)


@contextmanager
def _parsing() -> Iterator[None]:
    """Turn whatever a parser raises into a BinaryError."""
    try:
        yield
    except struct.error:
        raise BinaryError("it is damaged (its tables run past the end of the file)") from None
    except Exception as error:  # on corrupt input the parsers raise errors of many kinds
        raise BinaryError(f"it is damaged ({error or type(error).__name__})") from None


def read_linkage(path: Path) -> Linkage:
    """Read an ELF or PE file, or raise a BinaryError whose message does not name the file."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic != b"\x7fELF" and not magic.startswith(b"MZ"):
        raise BinaryError("it is neither an ELF nor a PE file")
    with _parsing():
        return _elf_linkage(path) if magic == b"\x7fELF" else _pe_linkage(path)


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    """Map a file into memory.

    pefile gets these bytes and not the path, since closing a file that it opened starts a full garbage collection.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _open_pe(data: mmap.mmap) -> pefile.PE:
    """Parse the headers of a PE file, and none of its tables."""
    import pefile  # here for start-up time: every lock and check loads this module, and few read a DLL

    return pefile.PE(data=data, fast_load=True)


def read_symbols(path: Path, *, defined: bool) -> frozenset[bytes]:
    """Return the dynamic symbols that an ELF library defines, or else those that it needs."""
    with _parsing(), _mapped(path) as data:
        return elf.Elf(data).symbols(defined=defined)


def read_imported_names(path: Path, dlls: re.Pattern[str]) -> frozenset[bytes]:
    """Return the functions and variables that a PE file imports from the DLLs whose names match."""
    names: set[bytes] = set()
    with _parsing(), _mapped(path) as data:
        pe = _open_pe(data)
        pe.parse_data_directories([_PE_TABLES["DIRECTORY_ENTRY_IMPORT"]])
        for entry in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ()):
            if dlls.fullmatch(entry.dll.decode()):
                names.update(bytes(imported.name) for imported in entry.imports if imported.name)
    return frozenset(names)


def read_library_names(path: Path, system: str) -> frozenset[str]:
    """Return the names of shared libraries that occur as text in a file. It may open any of them as it runs."""
    names = set()
    with _parsing(), _mapped(path) as data:
        # Searching for the fixed ending first is many times quicker than searching for the whole name.
        for start, end in [ending.span() for ending in _NAME_ENDINGS[system].finditer(data)]:
            stem = _NOT_IN_A_NAME.split(data[max(0, start - _LONGEST_STEM) : start])[-1]
            names.add((stem + data[start : end - 1]).decode())
    return frozenset(names)


def read_version(path: Path) -> tuple[int, int, int, int] | None:
    """Return the file version in a DLL's resources."""
    with _parsing(), _mapped(path) as data:
        pe = _open_pe(data)
        pe.parse_data_directories([_PE_TABLES["DIRECTORY_ENTRY_RESOURCE"]])
        for info in getattr(pe, "VS_FIXEDFILEINFO", ()):
            return *divmod(info.FileVersionMS, 1 << 16), *divmod(info.FileVersionLS, 1 << 16)
    return None


def _elf_linkage(path: Path) -> Linkage:
    """Read the dynamic section and the symbol versions of an ELF file."""
    with _mapped(path) as data:
        library = elf.Elf(data)
        strings = library.strings()
        needs = library.needed_versions()
        has = library.defined_versions()

    def texts(wanted: int) -> list[str]:
        return [text for tag, text in strings if tag == wanted]

    def folders(tag: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys(folder for text in texts(tag) for folder in text.split(":")))

    return Linkage(
        imports=tuple(texts(elf.NEEDED)),
        glibc=_newest_glibc(needs),
        machine=_ELF_MACHINES.get(library.machine, f"machine {library.machine}"),
        soname=next(iter(texts(elf.SONAME)), None),
        rpath=folders(elf.RPATH),
        runpath=folders(elf.RUNPATH),
        needs_versions=needs,
        has_versions=has,
    )


def _newest_glibc(needs: Mapping[str, tuple[str, ...]]) -> str | None:
    """Return the newest glibc among some needed symbol versions, as major.minor."""
    releases = []
    for versions in needs.values():
        for version in versions:
            if found := re.fullmatch(r"GLIBC_([0-9]+\.[0-9]+)(\..*)?", version):
                releases.append(found[1])
    return max(releases, key=parse_version, default=None)


def _pe_linkage(path: Path) -> Linkage:
    """Read the import tables of a DLL or a Windows program."""
    with _mapped(path) as data:
        pe = _open_pe(data)
        # pefile is lenient, and half a DLL must not pass for one without GPU code.
        ends = [section.PointerToRawData + section.SizeOfRawData for section in pe.sections]
        if len(ends) < max(1, pe.FILE_HEADER.NumberOfSections) or max(ends) > path.stat().st_size:
            raise ValueError("its sections run past the end of the file")
        imports = _imported_dlls(pe, "DIRECTORY_ENTRY_IMPORT")
        delayed = _imported_dlls(pe, "DIRECTORY_ENTRY_DELAY_IMPORT")
        return Linkage((*imports, *delayed), system="win", machine=_pe_machine(pe), delayed=delayed)


def _imported_dlls(pe: pefile.PE, table: str) -> tuple[str, ...]:
    pe.parse_data_directories([_PE_TABLES[table]])
    return tuple(entry.dll.decode() for entry in getattr(pe, table, ()))


def _pe_machine(pe: pefile.PE) -> str | None:
    """Return the processor that a PE file is for, or None for a .NET assembly that runs on any."""
    machine = _PE_MACHINES.get(pe.FILE_HEADER.Machine, hex(pe.FILE_HEADER.Machine))
    directories = pe.OPTIONAL_HEADER.DATA_DIRECTORY
    if machine == "x86" and len(directories) > _DOTNET_DIRECTORY:  # such an assembly is marked as x86
        header = directories[_DOTNET_DIRECTORY].VirtualAddress
        if header and not pe.get_dword_at_rva(header + _DOTNET_FLAGS_OFFSET) & _NEEDS_32_BITS:
            return None
    return machine
