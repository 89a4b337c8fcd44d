"""A lock that exists, and the environment that was made from it."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from gpuenv._base.errors import InputError
from gpuenv._base.prefix import recorded_lock
from gpuenv._base.text import read_text, real_path, user_path
from gpuenv._catalog.database import Database
from gpuenv._cli.commands.verify import named_prefix
from gpuenv._cli.report import Session
from gpuenv._core.lock import Lock
from gpuenv._core.model import Host
from gpuenv._core.request import Request
from gpuenv._core.rules.audit import packages_of
from gpuenv._environment.state import active_environment, environments_of, project_of, read_state
from gpuenv._environment.transaction import is_environment, recover
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.lock import environment_yml as environment
from gpuenv._formats.lock.condalock import FILE_NAME, LockFile, read_lock
from gpuenv._formats.lock.files import LockFiles
from gpuenv._formats.readers import is_conda_lock
from gpuenv._host import probe, resolve_hosts
from gpuenv._operations.saved_environment import lists_lock
from gpuenv._resolve.conda import Conda, find_conda

_HOST_OPTIONS = {"hosts": "--host", "gpus": "--gpu", "platform": "--platform", "driver": "--driver", "glibc": "--glibc"}
_HOST_OPTIONS |= {"system_cuda": "--system-cuda", "system_cudnn": "--system-cudnn", "jetpack": "--jetpack"}


def host_flags(arguments: Namespace) -> list[str]:
    """As they were typed."""
    typed = {**vars(arguments), "platform": ",".join(arguments.platform)}
    given = ((flag, typed.get(key) or []) for key, flag in _HOST_OPTIONS.items())
    return [
        word for flag, found in given for one in ([found] if isinstance(found, str) else found) for word in (flag, one)
    ]


def says_host(arguments: Namespace) -> bool:
    return bool(host_flags(arguments))


def site_hosts(database: Database) -> list[Host]:
    """Those of the file that GPUENV_HOST names, which stand for this machine."""
    return resolve_hosts(database) if os.environ.get("GPUENV_HOST") else []


def this_host(database: Database) -> list[Host]:
    return site_hosts(database) or [probe(database)]


def is_lock(path: str | os.PathLike[str]) -> bool:
    """Whether this is a conda-lock file. Standard input can be read only once, so it is taken for one."""
    return path == "-" or (os.path.exists(os.path.expanduser(path)) and is_conda_lock(read_text(os.fspath(path))))


def lock_path(file: str | None, folder: str | Path) -> Path:
    """Return the lock that `--file` names: itself, that of a folder, or the one that an environment.yml lists."""
    path = user_path(file or folder)
    if file is None or path.is_dir():
        return path / FILE_NAME
    if path.name != environment.FILE_NAME:
        return path
    sibling = path.with_name(FILE_NAME)
    if path.is_file() and sibling.is_file() and not lists_lock(path, sibling):
        raise InputError(f"{path} does not list what {sibling} locks.", f"To go by the lock, name {sibling}.")
    return sibling


@dataclass(frozen=True)
class Project:
    files: LockFiles
    locks: list[Lock]
    request: Request
    conda: Conda | None
    prefix: Path | None

    @property
    def hosts(self) -> list[Host]:
        return [host for lock in self.locks for host in lock.hosts]


def _named(arguments: Namespace, session: Session) -> Path | None:
    if arguments.name is None and arguments.prefix is None:
        return None
    if arguments.name is None:
        prefix = real_path(arguments.prefix)
    else:
        prefix = named_prefix(arguments.name, find_conda(will_solve=False))
    if arguments.name and not prefix.exists() and is_environment(Path(arguments.name)):
        prefix = real_path(arguments.name)
    if not arguments.dry_run:
        recover(prefix, session.tell)
    if not recorded_lock(prefix).exists():
        message = (
            f"gpuenv did not make {prefix}." if is_environment(prefix) else f"There is no environment at {prefix}."
        )
        raise InputError(message, "Make one with create; its --file starts from an environment.yml.")
    return prefix


def _foreign_reason(prefix: Path, folder: Path, locks: list[Lock], database: Database) -> str | None:
    """Say why a lock is not the one that an environment was made from, nor a later version of it."""
    recorded = read_lock(recorded_lock(prefix))
    identities = {package.identity for package in recorded.packages}
    if any({package.identity for package in lock.packages} == identities for lock in locks):
        return None
    if read_state(prefix).origin != real_path(folder):
        return "it holds other packages"
    locked = [package for lock in locks for package in lock.packages]
    for framework in map(database.framework, verifiable_frameworks(database)):
        if not framework.base and packages_of(framework, recorded.packages) and not packages_of(framework, locked):
            return f"it holds {framework.name}, and the lock does not"
    return None


def _path(arguments: Namespace, named: Path | None) -> Path:
    """Find the lock that a command is to change."""
    if arguments.file or arguments.output_dir:
        return lock_path(arguments.file, arguments.output_dir or ".")
    active = active_environment()
    origin = read_state(prefix).origin if (prefix := named or active) else None
    places = [origin, Path()] if named else [Path(), origin]
    if found := next((place / FILE_NAME for place in places if place and (place / FILE_NAME).is_file()), None):
        return found
    fix = "Name it with --file, or make one with create."
    if named:
        fix = f"Name it with --file. The environment has a copy, {recorded_lock(named)}, to put in your project."
    raise InputError(f"There is no {FILE_NAME} here{f' or in {origin}' if origin else ''}.", fix)


def _environment_of(path: Path, locks: list[Lock], arguments: Namespace, session: Session) -> Path | None:
    """Find the environment of a lock. One that an earlier, unrelated lock in its folder made comes last."""
    found = environments_of(real_path(path.parent))
    if not arguments.dry_run:
        for prefix in found:
            recover(prefix, session.tell)
    found = [prefix for prefix in found if recorded_lock(prefix).exists()]
    related = [prefix for prefix in found if not _foreign_reason(prefix, path.parent, locks, session.database)]
    if len(related) > 1:
        fix = "Name one with -n or -p, activate it, or change only the lock with --no-install."
        raise InputError(f"Several environments were made from {path}: {', '.join(map(str, related))}.", fix)
    return next(iter(related or found), None)


def _check_made_from(prefix: Path, path: Path, locks: list[Lock], session: Session) -> None:
    if reason := _foreign_reason(prefix, path.parent, locks, session.database):
        install = f"{session.program} {shlex.join(['create', '--file', str(path), '-p', str(prefix)])}"
        fix = (
            f"Change only the lock with --no-install, or first give the environment this lock: {install}\n"
            f"A copy of the lock that it was made from is in {recorded_lock(prefix)}."
        )
        raise InputError(f"{prefix} was not made from {path}: {reason}.", fix)


def open_project(arguments: Namespace, session: Session) -> Project:
    """Find and read the lock that a command is to change, and the environment that changes with it."""
    prefix = _named(arguments, session)
    path = _path(arguments, prefix)
    if path.name != FILE_NAME:
        raise InputError(f"{path} is not a {FILE_NAME}.", "For another kind of file, use create --file or lock --file.")
    if project_of(real_path(path.parent)) != real_path(path.parent):
        raise InputError(f"{path} is an environment's record of its lock.", "Copy it to your project, and name that.")
    files = LockFiles(path.parent)
    locks = LockFile(path).locks()
    if locks[0].request is None or not all(lock.hosts for lock in locks):
        raise InputError(f"{path} was not written by gpuenv, so it holds no request.", "Start with create --file.")
    conda = None if locks[0].is_venv else find_conda()
    if conda is None and not locks[0].is_venv:
        raise InputError(f"{path} holds conda packages.", "Run gpuenv inside conda, or with micromamba on PATH.")
    is_lock_named = bool(arguments.file or arguments.output_dir)
    if prefix is None and not arguments.no_install:
        prefix = _environment_of(path, locks, arguments, session)
    # With --no-install an environment only says which lock is meant, and its own folder's lock is that one.
    if prefix and not (arguments.no_install and (is_lock_named or read_state(prefix).origin == real_path(path.parent))):
        _check_made_from(prefix, path, locks, session)
    return Project(files, locks, locks[0].request, conda, None if arguments.no_install else prefix)
