"""Reading text files as editors and shells save them."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO

from gpuenv._base import limits as _limits
from gpuenv._base.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 (PowerShell's `>`), UTF-32 or a Windows code page, and end lines with \\n."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        text = data.decode(encoding or "cp1252", errors="replace")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def user_path(text: str | Path) -> Path:
    """A path as typed. Unlike `Path.expanduser`, this leaves `~name` alone when there is no such user."""
    return Path(os.path.expanduser(text))


def real_path(text: str | Path) -> Path:
    """Where a typed path leads. Unlike `Path.resolve`, this leaves a loop of links for the first use to report."""
    return Path(os.path.realpath(user_path(text)))


def nearest_existing(path: Path) -> Path:
    """The path itself, or else the closest folder above it that exists."""
    return next(place for place in (path, *path.absolute().parents) if place.exists())


def can_write(folder: Path) -> bool:
    """Whether a folder can be written to, or made."""
    try:
        return (nearest := nearest_existing(folder)).is_dir() and os.access(nearest, os.W_OK)
    except OSError:  # a folder above it is closed to us
        return False


def read_limited(file: IO[bytes], what: object, limit: int = _limits.TEXT) -> bytes:
    """All of a stream, which may be endless."""
    chunks, size = [], 0
    while chunk := file.read(_limits.MIB):
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise _limits.too_large(what, limit)
    return b"".join(chunks)


def read_bytes(path: str | Path, limit: int = _limits.TEXT) -> bytes:
    """Read a file that the user named; `-` is standard input."""
    if path == "-" and sys.stdin is None:
        raise InputError("Standard input is closed.")
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else user_path(path).open("rb") as file:
            if path != "-" and os.fstat(file.fileno()).st_size > limit:
                raise _limits.too_large(path, limit)
            return read_limited(file, "Standard input" if path == "-" else path, limit)
    except (OSError, ValueError) as error:  # a name may hold a null character
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_text(path: str | Path) -> str:
    return decode(read_bytes(path))


def as_saved(text: str) -> str:
    """A file's text without what copying it from a terminal, a page or a chat has added."""
    plain = re.sub(r"\x1b\[[\d;]*m|[\u200b\ufeff]", "", text).replace("\xa0", " ")
    return re.sub(r"(?m)^```\w*$", "", plain)


def some_of(names: Sequence[str], limit: int = 6) -> str:
    """Join names for a message, and count those past the limit."""
    listed = ", ".join(names[:limit])
    if len(names) > limit:
        return f"{listed} and {len(names) - limit:,} more"
    return listed


def printable(text: str) -> str:
    """One line that cannot steer a terminal."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text).strip()


def read_or_empty(path: Path) -> str:
    """A file's text, or nothing: any file that a probe wants may be absent or forbidden."""
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""


def glob_or_empty(folder: Path, pattern: str = "*") -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []
