"""Finding the lock that a path stands for."""

from __future__ import annotations

import os
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.text import read_text, user_path
from gpuenv._core.lock import Lock
from gpuenv._formats.lock import environment_yml
from gpuenv._formats.lock.condalock import FILE_NAME, LockFile
from gpuenv._formats.readers import is_conda_lock
from gpuenv._operations.saved_environment import lists_lock


def is_lock(path: str | os.PathLike[str]) -> bool:
    """Tell whether a file is a conda-lock file. Standard input can be read only once, so it is taken for one."""
    if path == "-":
        return True
    return os.path.exists(os.path.expanduser(path)) and is_conda_lock(read_text(os.fspath(path)))


def lock_path(file: str | None, folder: str | Path = ".") -> Path:
    """Return the lock that `file` names: itself, that of a folder, or the one that an environment.yml lists."""
    path = user_path(file or folder)
    if file is None or path.is_dir():
        return path / FILE_NAME
    if path.name != environment_yml.FILE_NAME:
        return path
    sibling = path.with_name(FILE_NAME)
    if path.is_file() and sibling.is_file() and not lists_lock(path, sibling):
        raise InputError(f"{path} does not list what {sibling} locks.", f"To go by the lock, name {sibling}.")
    return sibling


def open_lock(file: str) -> LockFile:
    """Read the lock that `file` names; `-` is standard input."""
    return LockFile(file if file == "-" else lock_path(file))


def lock_for(lock_file: LockFile, platform: str) -> Lock:
    """Return a file's lock for a platform, or say how to add that platform."""
    if platform not in lock_file.platforms:
        fix = f"Add it with gpuenv add --platform {platform}"
        raise InputError(f"The lock is for {', '.join(lock_file.platforms)}, not for {platform}.", fix)
    return lock_file.lock(platform)
