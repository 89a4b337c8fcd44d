"""The dynamic section, versions and symbols of an ELF file.

pyelftools, which the tests compare this with, takes ten times as long over the hundred libraries of one framework.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

# Tags of the dynamic section.
NEEDED = 1
SONAME = 14
RPATH = 15
RUNPATH = 29
_END = 0
_STRTAB = 5
# Types of segments.
_LOAD = 1
_DYNAMIC = 2
# Types of sections.
_DYNSYM = 11
_VERDEF = 0x6FFFFFFD
_VERNEED = 0x6FFFFFFE

_WEAK_VERSION = 2  # a flag of a needed version
_GLOBAL = 1  # the binding of a symbol
_MOST = 1000  # entries of one list: a corrupt count must not keep the reader circling
_LONGEST = 1 << 20  # Bazel writes run paths of many kilobytes


class _Segment(NamedTuple):
    """An entry of the program header table."""

    type: int
    offset: int
    address: int
    size: int  # in the file


class _Section(NamedTuple):
    """An entry of the section header table."""

    type: int
    offset: int
    size: int
    link: int  # the index of the section that holds its names
    entries: int


class _Formats(NamedTuple):
    """The `struct` formats that pick the fields we need out of each kind of record."""

    header: str  # machine; where the segments and the sections are; the size and number of each
    segment: str
    section: str
    tag: str  # tag, value
    symbol: str  # name, binding and type, section


# By the class in the file's header: 32 or 64 bits.
_FORMATS = {
    1: _Formats("18xH8xII6xHHHH", "III4xI", "4xI8xIIII", "iI", "I8xBxH"),
    2: _Formats("18xH12xQQ6xHHHH", "I4xQQ8xQ", "4xI16xQQII", "qQ", "IBxH16x"),
}
_BYTE_ORDERS = {1: "<", 2: ">"}


class Elf:
    """A mapped ELF file. Any method raises ValueError, LookupError or struct.error if the file is damaged."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._formats = _FORMATS[data[4]]
        self._order = _BYTE_ORDERS[data[5]]
        header = self._unpack(self._formats.header, 0)
        self.machine, segments_at, sections_at, segment_size, segment_count, section_size, section_count = header
        self._segments = [
            _Segment(*self._unpack(self._formats.segment, segments_at + index * segment_size))
            for index in range(segment_count)
        ]
        self._sections = [
            _Section(*self._unpack(self._formats.section, sections_at + index * section_size))
            for index in range(section_count)
        ]
        if any(segment.type == _LOAD and segment.offset + segment.size > len(data) for segment in self._segments):
            raise ValueError("its segments run past the end of the file")

    def strings(self) -> list[tuple[int, str]]:
        """Return the entries of the dynamic section that name libraries and folders, each with its tag."""
        tags = list(self._tags())
        named = [(tag, value) for tag, value in tags if tag in (NEEDED, SONAME, RPATH, RUNPATH)]
        if not named:
            return []
        address = next((value for tag, value in tags if tag == _STRTAB), None)
        if address is None:
            raise ValueError("it has no table of names")
        names = self._file_offset(address)
        return [(tag, self._text(names + value)) for tag, value in named]

    def needed_versions(self) -> dict[str, tuple[str, ...]]:
        """Return the symbol versions that it needs, by library. Weak ones, which may go unmet, are left out."""
        section = self._section(_VERNEED)
        if section is None:
            return {}
        names = self._sections[section.link].offset
        needed = {}
        for offset, count, library, first in self._chain("2xHIII", section.offset, section.entries):
            versions = self._chain("4xH2xII", offset + first, count)
            needed[self._text(names + library)] = tuple(
                self._text(names + name) for _, flags, name in versions if not flags & _WEAK_VERSION
            )
        return needed

    def defined_versions(self) -> tuple[str, ...]:
        """Return the symbol versions that it defines."""
        section = self._section(_VERDEF)
        if section is None:
            return ()
        names = self._sections[section.link].offset
        versions = []
        for offset, first in self._chain("12xII", section.offset, section.entries):
            (name,) = self._unpack("I", offset + first)
            versions.append(self._text(names + name))
        return tuple(versions)

    def symbols(self, *, defined: bool) -> frozenset[bytes]:
        """Return the symbols that it defines, or else those that it needs. Weak needs are left out."""
        section = self._section(_DYNSYM)
        if section is None:
            return frozenset()
        data = self._data
        names = self._sections[section.link].offset
        entries = struct.iter_unpack(
            self._order + self._formats.symbol, data[section.offset : section.offset + section.size]
        )
        if defined:
            starts = [names + name for name, _, home in entries if home]
        else:
            starts = [names + name for name, kind, home in entries if not home and kind >> 4 == _GLOBAL]
        return frozenset(data[start : data.find(b"\0", start, start + _LONGEST)] for start in starts)

    def _unpack(self, form: str, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(self._order + form, self._data, offset)

    def _text(self, offset: int) -> str:
        """Return the zero-terminated text at an offset."""
        end = self._data.find(b"\0", offset, offset + _LONGEST)
        if end < 0:
            raise ValueError("a name has no end")
        return self._data[offset:end].decode(errors="replace")

    def _file_offset(self, address: int) -> int:
        """Return where in the file the bytes are that get loaded at an address."""
        for segment in self._segments:
            if segment.type == _LOAD and 0 <= address - segment.address < segment.size:
                return segment.offset + address - segment.address
        raise ValueError("its table of names lies outside the file")

    def _tags(self) -> Iterator[tuple[int, int]]:
        """Yield the tags of the dynamic section with their values."""
        dynamic = next((segment for segment in self._segments if segment.type == _DYNAMIC), None)
        if dynamic is None:
            return
        step = struct.calcsize(self._order + self._formats.tag)
        for offset in range(dynamic.offset, dynamic.offset + dynamic.size, step)[:_MOST]:
            tag, value = self._unpack(self._formats.tag, offset)
            if tag == _END:
                return
            yield tag, value

    def _section(self, wanted: int) -> _Section | None:
        """Return the first section of a type."""
        return next((section for section in self._sections if section.type == wanted), None)

    def _chain(self, form: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        """Yield the records of a linked list, in which the last field is the distance to the next record.

        Each comes with its own offset in front, and without that last field.
        """
        for _ in range(min(count, _MOST)):
            *fields, step = self._unpack(form, offset)
            yield offset, *fields
            if not step:
                return
            offset += step
