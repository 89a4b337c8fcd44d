"""What a shared library asks of the loader, from its dynamic section or its PE import tables."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pefile

from gpuenv._catalog.binaries import elf
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._core.model import parse_version

_ELF_MACHINES = {62: "x86-64", 3: "x86", 183: "arm64"}
_PE_MACHINES = {0x8664: "x86-64", 0x14C: "x86", 0xAA64: "arm64"}
_NEEDS_32_BITS = 2  # a .NET assembly's flag, also set by "Prefer 32-bit"


@dataclass(frozen=True)
class Linkage:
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
    try:
        yield
    except struct.error:
        raise BinaryError("it is damaged (its tables run past the end of the file)") from None
    except Exception as error:  # on corrupt input the parsers raise errors of many kinds
        raise BinaryError(f"it is damaged ({error or type(error).__name__})") from None


def read_linkage(path: Path) -> Linkage:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic != b"\x7fELF" and not magic.startswith(b"MZ"):
        raise BinaryError("it is neither an ELF nor a PE file")
    with _parsing():
        return _elf(path) if magic == b"\x7fELF" else _pe(path)


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    """pefile gets the bytes, not the path: closing a file that it opened starts a full garbage collection."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def read_symbols(path: Path, *, defined: bool) -> frozenset[bytes]:
    """The dynamic symbols that an ELF library defines, or else those that it needs."""
    with _parsing(), _mapped(path) as data:
        return elf.Elf(data).symbols(defined=defined)


def read_version(path: Path) -> tuple[int, int, int, int] | None:
    """The file version in a DLL's resources."""
    with _parsing(), _mapped(path) as data:
        pe = pefile.PE(data=data, fast_load=True)
        pe.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_RESOURCE"]])
        for info in getattr(pe, "VS_FIXEDFILEINFO", ()):
            return *divmod(info.FileVersionMS, 1 << 16), *divmod(info.FileVersionLS, 1 << 16)
    return None


def _elf(path: Path) -> Linkage:
    with _mapped(path) as data:
        library = elf.Elf(data)
        strings, needs, has = library.strings(), library.needed_versions(), library.defined_versions()

    def texts(wanted: int) -> list[str]:
        return [text for tag, text in strings if tag == wanted]

    def folders(tag: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys(folder for text in texts(tag) for folder in text.split(":")))

    numbers = [name[6:].split(".")[:2] for names in needs.values() for name in names if name.startswith("GLIBC_")]
    glibcs = [".".join(parts) for parts in numbers if len(parts) == 2 and all(map(str.isdecimal, parts))]
    return Linkage(
        imports=tuple(texts(elf.NEEDED)),
        glibc=max(glibcs, key=parse_version, default=None),
        machine=_ELF_MACHINES.get(library.machine, f"machine {library.machine}"),
        soname=next(iter(texts(elf.SONAME)), None),
        rpath=folders(elf.RPATH),
        runpath=folders(elf.RUNPATH),
        needs_versions=needs,
        has_versions=has,
    )


def _pe(path: Path) -> Linkage:
    tables = ("DIRECTORY_ENTRY_IMPORT", "DIRECTORY_ENTRY_DELAY_IMPORT")
    with _mapped(path) as data:
        pe = pefile.PE(data=data, fast_load=True)
        # pefile is lenient, and half a DLL must not pass for one without GPU code.
        ends = [section.PointerToRawData + section.SizeOfRawData for section in pe.sections]
        if len(ends) < max(1, pe.FILE_HEADER.NumberOfSections) or max(ends) > path.stat().st_size:
            raise ValueError("its sections run past the end of the file")
        pe.parse_data_directories([pefile.DIRECTORY_ENTRY[f"IMAGE_{table}"] for table in tables])
        imports, delayed = (tuple(entry.dll.decode() for entry in getattr(pe, table, ())) for table in tables)
        machine: str | None = _PE_MACHINES.get(pe.FILE_HEADER.Machine, hex(pe.FILE_HEADER.Machine))
        managed = [d.VirtualAddress for d in pe.OPTIONAL_HEADER.DATA_DIRECTORY[14:15] if d.VirtualAddress]
        if machine == "x86" and managed and not pe.get_dword_at_rva(managed[0] + 16) & _NEEDS_32_BITS:
            machine = None
        return Linkage((*imports, *delayed), system="win", machine=machine, delayed=delayed)
