"""Reading a log of any size. Start-up faults stand at its head and the fatal error at its tail, so both are kept."""

from __future__ import annotations

import sys
from collections import deque
from contextlib import nullcontext
from typing import BinaryIO

from gpuenv._base.errors import InputError
from gpuenv._base.index_config import redact
from gpuenv._base.text import decode, user_path
from gpuenv._doctor.logs.text import GAP

END = 2 * 2**20  # how much of each end is read
_BLOCK = 2**16
_PACKED = (
    b"\x1f\x8b",
    b"PK\x03\x04",
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"\x7fELF",
    b"%PDF",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ",
)


def _joined(head: str, skipped_lines: int, tail: str) -> str:
    """The gap is marked, with the number of its lines, so that those after it keep their numbers."""
    return f"{head}\n{GAP}{skipped_lines}\n{tail}"


def clipped(text: str) -> str:
    """The two ends of a long text."""
    if len(text) <= 2 * END + _BLOCK:
        return text
    return _joined(text[:END], text.count("\n", END, -END), text[-END:])


def _ends(file: BinaryIO) -> tuple[bytes, int | None, bytes]:
    """The head, the number of line ends that are left out after it if anything is, and the tail."""
    head, skipped = file.read(END), None
    tail: deque[bytes] = deque()
    # Whole blocks are dropped, so a UTF-16 or UTF-32 text stays aligned.
    while block := file.read(_BLOCK):
        tail.append(block)
        if len(tail) > END // _BLOCK:
            skipped = (skipped or 0) + tail.popleft().count(b"\n")
    return head, skipped, b"".join(tail)


def read_log(path: str) -> str:
    """Read the file that `--log` names; `-` is standard input."""
    where = "Standard input" if path == "-" else path
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else user_path(path).open("rb") as file:
            head, skipped, tail = _ends(file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    if head.startswith(_PACKED):
        raise InputError(f"{where} is an archive, a picture or a program, not a text.", "Give the error as plain text.")
    # The head's first bytes tell the encoding of the tail too.
    if skipped is None:
        text = decode(head + tail, errors="replace")
    else:
        text = _joined(decode(head, errors="replace"), skipped, decode(head[:4] + tail, errors="replace"))
    if not text.strip():
        raise InputError(f"{where} is empty.", "Errors go to standard error: save them with `COMMAND > log.txt 2>&1`.")
    return redact(text)
