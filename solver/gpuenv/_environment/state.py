"""What an environment remembers of its making, and how the environments of a lock are found again."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.errors import InputError
from gpuenv._base.json_toml import parse_json
from gpuenv._base.prefix import recorded_lock
from gpuenv._base.text import read_text, real_path
from gpuenv._catalog.database.layers import cache_folder
from gpuenv._core.model import Host
from gpuenv._formats.guard_settings import guarded_prefix
from gpuenv._formats.lock.condalock import FILE_NAME
from gpuenv._host import host_from_json, host_to_json

_FORMAT = 1


@dataclass(frozen=True)
class State:
    """The contents of `etc/gpuenv/state.json`."""

    origin: Path | None = None  # the folder of its lock
    machine: Host | None = None  # as it was probed, if the lock was made for it and not for a description
    is_default: bool = False  # the user gave it no name or place
    kernel: str | None = None  # the name of its Jupyter kernel
    copied_from: Path | None = None  # where it was made, if it has been copied or moved since


def _state_file(prefix: Path) -> Path:
    return recorded_lock(prefix).with_name("state.json")


def _index_folder() -> Path:
    """Return the folder in the user's cache that has a file with the path of each environment."""
    return cache_folder().with_name("environments")


def read_state(prefix: Path) -> State:
    """Return an environment's state. One without the file has nothing to tell."""
    path = _state_file(prefix)
    if not path.exists():
        return State()
    try:
        data = parse_json(read_text(path), path)
        if data["format"] != _FORMAT:
            raise InputError(f"{path} was written by a newer gpuenv.", "Update gpuenv.")
        state = State(
            origin=Path(data["origin"]) if data["origin"] else None,
            machine=host_from_json(data["machine"], str(path)) if data["machine"] else None,
            is_default=data["is_default"],
            kernel=data["kernel"],
        )
        # Earlier releases did not record the prefix, but their guard in pip's settings names it.
        made_at = Path(data["prefix"]) if "prefix" in data else guarded_prefix(prefix)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged.", "Delete it, and name the environment with -n or -p.") from None
    if made_at is None or (os.path.exists(made_at) and made_at.samefile(prefix)):
        return state
    return _as_copy(state, made_at, prefix)


def _as_copy(state: State, made_at: Path, prefix: Path) -> State:
    """Return the state of an environment that was copied or moved. The lock and kernel are the original's.

    If it came along with its project, its lock is the one that lies in the same place relative to it.
    """
    origin = None if os.path.exists(made_at) else state.origin
    if state.origin and prefix.name == made_at.name:
        with suppress(ValueError):  # they are on different drives
            alongside = Path(os.path.normpath(prefix / os.path.relpath(state.origin, made_at)))
            if alongside != state.origin and (alongside / FILE_NAME).is_file():
                origin = alongside
    return replace(state, origin=origin, kernel=None, copied_from=made_at)


def write_state(prefix: Path, state: State) -> None:
    """Save an environment's state, and list the environment in the user's cache."""
    data = {
        "format": _FORMAT,
        "prefix": str(prefix),
        "origin": str(state.origin) if state.origin else None,
        "machine": host_to_json(state.machine) if state.machine else None,
        "is_default": state.is_default,
        "kernel": state.kernel,
    }
    replace_file(_state_file(prefix), json.dumps(data, indent=1).encode() + b"\n")
    with suppress(OSError):  # with a read-only home, the environment has to be named or active
        replace_file(_index_folder() / hashlib.sha256(os.fsencode(prefix)).hexdigest()[:16], os.fsencode(prefix))


def project_of(folder: Path) -> Path | None:
    """Return a lock's folder; for the copy that an environment keeps, that of the lock which it is a copy of."""
    prefix = folder.parent.parent
    return read_state(prefix).origin if recorded_lock(prefix).parent == folder else folder


def installed_lock_file(prefix: Path) -> Path:
    """Return the project's lock while it is the one that was installed, and else the environment's copy."""
    copy = recorded_lock(prefix)
    with suppress(InputError, OSError):
        origin = read_state(prefix).origin
        if origin and (origin / copy.name).read_bytes() == copy.read_bytes():
            return origin / copy.name
    return copy


def active_environment() -> Path | None:
    """Return the environment that the user's shell has activated."""
    place = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return Path(os.path.realpath(place)) if place else None


def environments_of(folder: Path) -> list[Path]:
    """Return the environments that were made from the lock in a folder. If the active one is, it alone."""

    def is_from_there(prefix: Path) -> bool:
        with suppress(InputError, OSError):
            return read_state(prefix).origin == folder
        return False

    active = active_environment()
    if active and is_from_there(active):
        return [active]
    listed = (Path(os.fsdecode(entry.read_bytes())) for entry in _index_folder().glob("[!.]*"))
    # One that was moved or copied along with the folder is not listed yet.
    inside = (state.parents[2] for state in folder.glob("*/etc/gpuenv/state.json"))
    return sorted(prefix for prefix in {*listed, *map(real_path, inside)} if is_from_there(prefix))
