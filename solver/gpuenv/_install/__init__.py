"""Installing a lock, and nothing but the lock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from gpuenv._atomic import replace_file
from gpuenv._database import Database
from gpuenv._errors import InputError
from gpuenv._install.activation import complete
from gpuenv._install.changes import Changes
from gpuenv._install.guard import guard, lift
from gpuenv._install.installers import Installers, succeed
from gpuenv._install.inventory import inventory
from gpuenv._install.prefix import recorded_lock
from gpuenv._install.scripts_record import write_scripts
from gpuenv._install.venv_scripts import hook_venv
from gpuenv._lock.condalock import render_lock
from gpuenv._lock.model import Lock
from gpuenv._model import Build
from gpuenv._needs import needs_of
from gpuenv._process import show
from gpuenv._threads import meanwhile
from gpuenv._uv import installed_pythons, uv_command, uv_environment


def base_python(lock: Lock) -> Path:
    """The interpreter that a venv for this lock is made from."""
    found = installed_pythons()
    if lock.python not in found:
        raise InputError(
            f"The lock is for a venv with Python {lock.python}, and this machine has {', '.join(found)}.",
            f"Put a Python {lock.python} on PATH, or lock the request again here.",
        )
    return found[lock.python][1]


def start(lock: Lock, prefix: Path) -> None:
    """Turn an empty folder into an environment without packages."""
    if lock.is_venv:
        command = uv_command("venv", "--quiet", "--no-project", "--allow-existing", "--python", base_python(lock))
        succeed(show([*command, prefix], uv_environment()), "Making the venv")
        hook_venv(prefix)
        scripts = [*prefix.glob("bin/*activate*"), *prefix.glob("Scripts/*activate*")]
        write_scripts(prefix, {path: path.read_bytes() for path in (*scripts, prefix / "pyvenv.cfg")})
    else:
        (prefix / "conda-meta").mkdir()
        (prefix / "conda-meta" / "history").touch()


def _get_ready(lock: Lock, installers: Installers) -> str:
    """What the later steps need and is slow to load. Gives the text of the lock."""
    import_module("gpuenv._toolchain.activation")
    installers.indexes()
    return render_lock(lock)


def apply(
    changes: Changes,
    lock: Lock,
    builds: Sequence[Build],
    installers: Installers,
    database: Database,
    publishers: Mapping[str, str],
) -> None:
    """Removals come first, since a package that goes may own files of one that comes. Source code comes last."""
    prefix = installers.prefix
    if lock.request:
        installers = replace(installers, origins=lock.request.origins)
    lift(prefix)
    installers.remove_pip([package.name for package in changes.remove if package.manager == "pip"])
    installers.remove_conda([package.name for package in changes.remove if package.manager == "conda"])
    readying = meanwhile(lambda: _get_ready(lock, installers))
    installers.install_conda([package for package in changes.install if package.manager == "conda"])
    record = readying.result()
    # The name map keeps conda's packages out of the lock. One that it does not know must still not be overwritten.
    found = inventory(prefix)
    supplied = {name for package in found.values() for name, _ in package.projects}
    wanted = [package for package in changes.install if package.manager == "pip" and package.name not in supplied]
    installers.install_wheels([package for package in wanted if not package.source])
    needs = [needs_of(build, database) for build in builds]
    complete(prefix, needs)
    if lock.request and lock.hosts:
        from gpuenv._toolchain.activation import equip  # which imports this package

        equip(prefix, lock.request, lock.hosts[0], builds, database)
    # Those that are built in isolation come first: the others may need them to build.
    for package in sorted((p for p in wanted if p.source), key=lambda p: bool(p.source and p.source.against)):
        installers.build(package, lock.request.as_of if lock.request else None)
    guard(prefix, lock, builds, found, database, {} if installers.bundle else publishers)
    replace_file(recorded_lock(prefix), record.encode())
