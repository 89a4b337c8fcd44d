"""What is in a prefix, and whether gpuenv may replace or change it."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from gpuenv._base.conda_records import is_conda_environment
from gpuenv._base.errors import InputError, OutsideError
from gpuenv._base.prefix import LAYOUT, MOVING, OLD, UNDO, UNFINISHED, contents_of, foreign_entries
from gpuenv._base.text import some_of

_ELSEWHERE = "Choose another place with -n NAME or -p PREFIX"


def is_environment(prefix: Path) -> bool:
    """Tell whether a folder is a conda environment or a venv."""
    return is_conda_environment(prefix) or (prefix / "pyvenv.cfg").is_file()


def is_unfinished(prefix: Path) -> bool:
    """Tell whether a run is making or changing the environment, or was killed doing so."""
    return any((prefix / name).exists() for name in (UNFINISHED, MOVING, UNDO))


def is_occupied(prefix: Path) -> bool:
    """Tell whether something of the user's is there, or will be once an interrupted run is rolled back."""
    if not prefix.is_dir():
        return prefix.exists()
    if (prefix / UNFINISHED).exists() or (prefix / MOVING).exists():
        return (prefix / OLD).exists() or (prefix / MOVING).exists()
    return bool(contents_of(prefix))


def _mounts_inside(prefix: Path) -> list[str]:
    """Return the mount points below a folder, on Linux."""
    try:
        table = Path("/proc/self/mountinfo").read_bytes()
    except OSError:
        return []
    mounts = []
    for row in table.splitlines():
        escaped = row.split()[4]
        place = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped))
        if prefix in Path(place).parents:
            mounts.append(place)
    return mounts


def _check_not_in_use(prefix: Path) -> None:
    """Refuse a prefix that this very run needs."""
    running = (Path(path).resolve() for path in (sys.prefix, sys.base_prefix))
    if any(path.is_relative_to(prefix) for path in running) or (prefix / "condabin").is_dir():
        raise InputError(f"{prefix} holds conda or gpuenv itself, so it cannot be replaced.", f"{_ELSEWHERE}.")
    if Path.cwd().is_relative_to(prefix):
        raise InputError(f"The current folder is inside {prefix}, so it cannot be replaced.", f"{_ELSEWHERE}.")


def check_replaceable(prefix: Path, *, force: bool) -> None:
    """Refuse a place whose contents gpuenv must not, or cannot, replace."""
    if not is_occupied(prefix):
        return
    if not is_environment(prefix) and not is_unfinished(prefix):
        holds = f" (it holds {some_of(contents_of(prefix))})" if prefix.is_dir() else ""
        message = f"{prefix} exists and is not an environment{holds}, so gpuenv will not replace it."
        raise InputError(message, f"{_ELSEWHERE}.")
    _check_not_in_use(prefix)
    if foreign := [*foreign_entries(prefix), *_mounts_inside(prefix)]:
        message = f"{prefix} holds more than an environment ({some_of(foreign)}), so gpuenv will not replace it."
        raise InputError(message, f"{_ELSEWHERE}, or move these out of it.")
    if not force:
        raise InputError(f"The environment {prefix} already exists.", f"{_ELSEWHERE}, or replace it with --force.")
    check_writable(prefix)


def check_writable(prefix: Path) -> None:
    """Refuse an environment whose top folders the user may not write to."""
    for folder in (prefix, *(prefix / name for name in sorted(LAYOUT))):
        if folder.is_dir() and not folder.is_symlink() and not os.access(folder, os.W_OK):
            raise OutsideError(f"You may not write to {folder}, so the environment stays as it is.", f"{_ELSEWHERE}.")
