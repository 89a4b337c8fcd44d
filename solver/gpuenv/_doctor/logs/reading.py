"""Read a log of any size.

Start-up faults stand at the head of a log and the fatal error at its tail, so of a long log both ends are kept.
"""

from __future__ import annotations

import sys
from collections import deque
from typing import BinaryIO, NamedTuple

from gpuenv._base.errors import InputError
from gpuenv._base.index_config import redact
from gpuenv._base.text import decode, user_path
from gpuenv._doctor.logs.text import GAP_MARK

END_SIZE = 2 * 2**20  # how much of each end is read
_BLOCK_SIZE = 2**16
# The first bytes of gzip, zip, PNG, JPEG, ELF, PDF, zstd and xz files.
_BINARY_MAGIC = (
    b"\x1f\x8b",
    b"PK\x03\x04",
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"\x7fELF",
    b"%PDF",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ",
)


class _FileEnds(NamedTuple):
    """The two ends of a file."""

    head: bytes
    skipped_lines: int | None  # how many line ends lie between them; None if nothing does
    tail: bytes


def read_log(path: str) -> str:
    """Return the text of the file that `--log` names, without passwords. `-` is standard input."""
    try:
        if path == "-":
            ends = _read_ends(sys.stdin.buffer)
        else:
            with user_path(path).open("rb") as file:
                ends = _read_ends(file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None

    name = "Standard input" if path == "-" else path
    if ends.head.startswith(_BINARY_MAGIC):
        raise InputError(f"{name} is an archive, a picture or a program, not a text.", "Give the error as plain text.")
    if ends.skipped_lines is None:
        text = decode(ends.head + ends.tail)
    else:
        # A byte-order mark at the start of the head gives the encoding of the tail too.
        tail = decode(ends.head[:4] + ends.tail)
        text = _join_ends(decode(ends.head), ends.skipped_lines, tail)
    if not text.strip():
        raise InputError(f"{name} is empty.", "Errors go to standard error: save them with `COMMAND > log.txt 2>&1`.")
    return redact(text)


def clip(text: str) -> str:
    """Return a short text as it is, and the two ends of a long one."""
    if len(text) <= 2 * END_SIZE + _BLOCK_SIZE:
        return text
    return _join_ends(text[:END_SIZE], text.count("\n", END_SIZE, -END_SIZE), text[-END_SIZE:])


def _read_ends(file: BinaryIO) -> _FileEnds:
    """Read through a file, which may be a pipe, and keep its two ends."""
    head = file.read(END_SIZE)
    skipped_lines = None
    tail: deque[bytes] = deque()
    # Whole blocks are dropped, so a UTF-16 or UTF-32 text stays aligned.
    while block := file.read(_BLOCK_SIZE):
        tail.append(block)
        if len(tail) > END_SIZE // _BLOCK_SIZE:
            skipped_lines = (skipped_lines or 0) + tail.popleft().count(b"\n")
    return _FileEnds(head, skipped_lines, b"".join(tail))


def _join_ends(head: str, skipped_lines: int, tail: str) -> str:
    """Join two ends with a mark that counts the lines between them, so that later lines keep their numbers."""
    return f"{head}\n{GAP_MARK}{skipped_lines}\n{tail}"
