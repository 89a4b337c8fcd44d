"""Installing a lock, and nothing but the lock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.errors import InputError
from gpuenv._base.prefix import recorded_lock
from gpuenv._base.process import show
from gpuenv._base.threads import in_background
from gpuenv._base.uv import installed_pythons, uv_command, uv_environment
from gpuenv._catalog.database import Database
from gpuenv._core.lock import Lock
from gpuenv._core.model import Build
from gpuenv._core.runtime_requirements import runtime_requirements
from gpuenv._environment.activation.variables import complete
from gpuenv._environment.activation.venv_scripts import hook_venv
from gpuenv._environment.install.changes import Changes
from gpuenv._environment.install.guard import guard, lift
from gpuenv._environment.install.installers import Installers, succeed
from gpuenv._environment.inventory import inventory
from gpuenv._environment.scripts_record import write_scripts
from gpuenv._formats.lock.condalock import render_lock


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
    import_module("gpuenv._environment.activation.build_variables")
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
    readying = in_background(lambda: _get_ready(lock, installers))
    installers.install_conda([package for package in changes.install if package.manager == "conda"])
    record = readying.result()
    # The name map keeps conda's packages out of the lock. One that it does not know must still not be overwritten.
    found = inventory(prefix)
    supplied = {name for package in found.values() for name in package.projects}
    wanted = [package for package in changes.install if package.manager == "pip" and package.name not in supplied]
    installers.install_wheels([package for package in wanted if not package.source])
    needs = [runtime_requirements(build, database) for build in builds]
    complete(prefix, needs)
    if lock.request and lock.hosts:
        from gpuenv._environment.activation.build_variables import equip  # which imports this package

        equip(prefix, lock.request, lock.hosts[0], builds, database)
    # Those that are built in isolation come first: the others may need them to build.
    for package in sorted((p for p in wanted if p.source), key=lambda p: bool(p.source and p.source.against)):
        installers.build(package, lock.request.as_of if lock.request else None)
    guard(prefix, lock, builds, found, database, {} if installers.bundle else publishers)
    replace_file(recorded_lock(prefix), record.encode())
