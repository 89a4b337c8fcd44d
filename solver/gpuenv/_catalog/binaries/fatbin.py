"""Finding CUDA fat binaries in a file and listing their images.

NVIDIA does not publish the layout. `scripts/check_cuobjdump.py` checks this reading of it against NVIDIA's tool.
The whole file is searched, since TensorFlow and cuDNN keep fat binaries outside the section that nvcc uses.
"""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

import lz4.block
import zstandard

from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._core.model import Capability, CodeTarget

_SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, format version, header size
_HEADER = struct.Struct("<8xQ")  # the size of all images
# kind, version, header size, padded size, packed size, ISA minor, ISA major, architecture, flags, unpacked size
_IMAGE = struct.Struct("<HHIQI4xHHI8xQ8xQ")
_IMAGE_VERSION = 0x0101
# Kinds of image.
_PTX = 1
_CUBIN = 2
# Flags of an image.
_LZ4 = 0x2000
_ZSTD = 0x8000
_SPECIFIC = 0x100000  # for one architecture alone, as sm_90a is
_FAMILY = 0x200000  # for one family, as sm_100f is

_CHUNK = 1 << 16
_LARGEST_UNPACKED = 32 << 20


class Image(NamedTuple):
    """One cubin or PTX text, and where its bytes are."""

    target: CodeTarget
    offset: int
    stored: int
    size: int  # once unpacked
    flags: int


def fat_binaries(file: IO[bytes]) -> Iterator[tuple[Image, ...]]:
    """Yield the images of each fat binary that holds a cubin or PTX. The caller may move the file's position."""
    size = file.seek(0, io.SEEK_END)
    position = 0
    while position + len(_SIGNATURE) <= size:
        file.seek(position)
        found = file.read(_CHUNK).find(_SIGNATURE)
        if found < 0:
            position += _CHUNK - len(_SIGNATURE) + 1
            continue
        images, position = _read_fat_binary(file, position + found, size)
        if images:
            yield images


def _read_fat_binary(file: IO[bytes], start: int, size: int) -> tuple[tuple[Image, ...], int]:
    """Return the images of the fat binary at `start`, and where to search next."""
    file.seek(start)
    head = file.read(_HEADER.size + 4)
    # Code that writes fat binaries holds the signature too, with no image after it.
    if head[_HEADER.size + 2 :] != _IMAGE_VERSION.to_bytes(2, "little"):
        return (), start + len(_SIGNATURE)
    position = start + _HEADER.size
    end = position + _HEADER.unpack_from(head)[0]
    if end > size:
        raise BinaryError(f"the fat binary at byte {start} runs past the end of the file")
    images = []
    while position < end:
        damaged = f"the fat binary at byte {start} has a damaged image at byte {position}"
        file.seek(position)
        raw = file.read(_IMAGE.size)
        if len(raw) < _IMAGE.size:
            raise BinaryError(damaged)
        kind, version, header, padded, packed, minor, major, arch, flags, unpacked = _IMAGE.unpack(raw)
        if version != _IMAGE_VERSION or header < _IMAGE.size or position + header + padded > end:
            raise BinaryError(damaged)
        if kind in (_PTX, _CUBIN):  # the other kinds are input for a linker, which no driver loads
            if not 10 <= arch <= 999 or packed > padded:
                raise BinaryError(damaged)
            target = _target(arch, flags, ptx_isa=f"{major}.{minor}" if kind == _PTX else "")
            stored, unpacked = (packed, unpacked) if flags & (_LZ4 | _ZSTD) else (padded, padded)
            images.append(Image(target, offset=position + header, stored=stored, size=unpacked, flags=flags))
        position += header + padded
    return tuple(images), end


def _target(arch: int, flags: int, ptx_isa: str) -> CodeTarget:
    """Return what an image is compiled for. `ptx_isa` is empty for a cubin."""
    suffix = ""
    if flags & _SPECIFIC:
        suffix = "a"
    elif flags & _FAMILY:
        suffix = "f"
    return CodeTarget(Capability(*divmod(arch, 10)), suffix, bool(ptx_isa), ptx_isa)


def toolkit_of(file: IO[bytes], image: Image) -> str | None:
    """Return the CUDA release (major.minor) that wrote a cubin, if it is small enough to unpack and says so."""
    if image.target.ptx or not 0 < max(image.size, image.stored) <= _LARGEST_UNPACKED:
        return None
    file.seek(image.offset)
    cubin = file.read(image.stored)
    try:
        if image.flags & _ZSTD:
            cubin = zstandard.ZstdDecompressor().stream_reader(cubin).read(image.size)
        elif image.flags & _LZ4:
            cubin = lz4.block.decompress(cubin, uncompressed_size=image.size)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError):
        return None
    if not cubin.startswith(b"\x7fELF"):
        return None
    # Newer cubins name their compiler in a note. Older ones keep its release in the ELF header's e_version.
    if note := re.search(rb"Cuda compilation tools, release (\d+\.\d+)", cubin):
        return note[1].decode()
    release = int.from_bytes(cubin[20:24], "little")
    return f"{release // 10}.{release % 10}" if 10 <= release <= 999 else None
