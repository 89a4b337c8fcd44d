"""The dynamic section, versions and symbols of an ELF file.

pyelftools, which the tests compare this with, takes ten times as long over the hundred libraries of one framework.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

NEEDED, SONAME, RPATH, RUNPATH = 1, 14, 15, 29
_STRTAB = 5
_LOAD, _DYNAMIC = 1, 2
_DYNSYM, _VERDEF, _VERNEED = 11, 0x6FFFFFFD, 0x6FFFFFFE
_WEAK_VERSION, _GLOBAL = 2, 1
_MOST = 1000  # entries of one list: a corrupt count must not keep the reader circling
_LONGEST = 1 << 20  # Bazel writes run paths of many kilobytes


class _Formats(NamedTuple):
    header: str  # machine; where the segments and the sections are; the size and number of each
    segment: str  # type, offset, address, size in the file
    section: str  # type, offset, size, link, info
    tag: str
    symbol: str  # name, binding and type, section


_FORMATS = {
    1: _Formats("18xH8xII6xHHHH", "III4xI", "4xI8xIIII", "iI", "I8xBxH"),
    2: _Formats("18xH12xQQ6xHHHH", "I4xQQ8xQ", "4xI16xQQII", "qQ", "IBxH16x"),
}


class Elf:
    """Raises ValueError, LookupError or struct.error on a damaged file."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._formats, self._order = data, _FORMATS[data[4]], {1: "<", 2: ">"}[data[5]]
        self.machine, segments, sections, *sizes = self._unpack(self._formats.header, 0)
        self._segments = [self._unpack(self._formats.segment, segments + n * sizes[0]) for n in range(sizes[1])]
        self._sections = [self._unpack(self._formats.section, sections + n * sizes[2]) for n in range(sizes[3])]
        if any(kind == _LOAD and offset + size > len(data) for kind, offset, _, size in self._segments):
            raise ValueError("its segments run past the end of the file")

    def _unpack(self, form: str, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(self._order + form, self._data, offset)

    def _text(self, offset: int) -> str:
        end = self._data.find(b"\0", offset, offset + _LONGEST)
        if end < 0:
            raise ValueError("a name has no end")
        return self._data[offset:end].decode(errors="replace")

    def _tags(self) -> Iterator[tuple[int, ...]]:
        step = struct.calcsize(self._order + self._formats.tag)
        for offset, size in [(offset, size) for kind, offset, _, size in self._segments if kind == _DYNAMIC][:1]:
            for place in range(offset, offset + size, step)[:_MOST]:
                if (tag := self._unpack(self._formats.tag, place))[0] == 0:
                    return
                yield tag

    def strings(self) -> list[tuple[int, str]]:
        """The entries of the dynamic section that name libraries and folders."""
        tags = list(self._tags())
        named = [(tag, value) for tag, value in tags if tag in (NEEDED, SONAME, RPATH, RUNPATH)]
        if not named:
            return []
        table = [value for tag, value in tags if tag == _STRTAB][0]  # noqa: RUF015 (its absence must be an IndexError)
        places = [
            o + table - start for kind, o, start, size in self._segments if kind == _LOAD and 0 <= table - start < size
        ]
        return [(tag, self._text(places[0] + value)) for tag, value in named]

    def _section(self, wanted: int) -> list[tuple[int, int, int, int]]:
        """The offset, size, number of entries and string table of the section of one type, if there is one."""
        found = [section for section in self._sections if section[0] == wanted][:1]
        return [(offset, size, count, self._sections[link][1]) for _, offset, size, link, count in found]

    def _chain(self, form: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        """Records whose last field is the distance to the next, each with its own offset in front."""
        for _ in range(min(count, _MOST)):
            *fields, step = self._unpack(form, offset)
            yield offset, *fields
            if not step:
                return
            offset += step

    def needed_versions(self) -> dict[str, tuple[str, ...]]:
        """By library. Weak ones, which the loader does not insist on, are left out."""
        return {
            self._text(names + library): tuple(
                self._text(names + name)
                for _, flags, name in self._chain("4xH2xII", place + first, number)
                if not flags & _WEAK_VERSION
            )
            for offset, _, count, names in self._section(_VERNEED)
            for place, number, library, first in self._chain("2xHIII", offset, count)
        }

    def defined_versions(self) -> tuple[str, ...]:
        return tuple(
            self._text(names + self._unpack("I", place + first)[0])
            for offset, _, count, names in self._section(_VERDEF)
            for place, first in self._chain("12xII", offset, count)
        )

    def symbols(self, *, defined: bool) -> frozenset[bytes]:
        """Those that it defines, or else those that it needs. A weak need may go unmet, and is left out."""
        data = self._data
        return frozenset(
            data[names + name : data.find(b"\0", names + name, names + name + _LONGEST)]
            for offset, size, _, names in self._section(_DYNSYM)
            for name, kind, section in struct.iter_unpack(
                self._order + self._formats.symbol, data[offset : offset + size]
            )
            if (section if defined else not section and kind >> 4 == _GLOBAL)
        )
