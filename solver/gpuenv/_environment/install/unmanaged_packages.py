"""Keeping the packages that the user installed by hand working when the locked ones change."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.errors import Refused
from gpuenv._base.prefix import OLD, activated
from gpuenv._base.process import ProcessResult
from gpuenv._base.text import read_text, some_of
from gpuenv._base.uv import index_options
from gpuenv._core.lock import Lock
from gpuenv._core.model import Finding
from gpuenv._core.request import conda_name
from gpuenv._environment.activation.variables import constraints_file
from gpuenv._environment.install.changes import CHANGED_BY_HAND, by_hand
from gpuenv._environment.install.dependencies import unmet_requirements
from gpuenv._environment.install.installers import Installers, require_success, write_list
from gpuenv._environment.inventory import InstalledPackage, Inventory, inventory, projects_in
from gpuenv._environment.transaction.user_files import carry_over_files
from gpuenv._formats.guard_settings import inherit_settings

_UNINSTALL_OR_STAY = "Uninstall it, or keep the Python with --python."
_AFTER_OUR_HOOK = re.compile(rb"(?s).*activate\.d[/\\]gpuenv\.[^\n]*\n(.*)")


def carry_over(packages: Sequence[InstalledPackage], lock: Lock, installers: Installers) -> Iterator[Finding]:
    """Give an environment that had to be made anew the user's settings, files and packages, and yield notes on that.

    The packages are installed at their versions if those fit, and else at any.
    """
    prefix = installers.prefix
    inherit_settings(prefix, prefix / OLD)
    _inherit_activation(prefix, prefix / OLD)
    if files := carry_over_files(prefix / OLD, prefix):
        yield Finding("files-carried", "info", f"Your own files are in the new environment too: {some_of(files)}.")

    locked = {package.name for package in lock.packages}
    conda = [package for package in packages if package.manager == "conda" and package.name not in locked]
    pypi = [package for package in packages if package.manager == "pip" and package.name not in locked]
    dependencies = {conda_name(spec) for package in conda for spec in package.depends}
    conda_names = sorted({package.name for package in conda} - dependencies)
    if conda_names:
        _reinstall_conda(conda_names, lock, installers)
    if pypi:
        _reinstall_pypi(pypi, lock, installers)
    if conda or pypi:
        names = ", ".join(sorted({*conda_names, *(package.name for package in pypi)}))
        yield Finding(CHANGED_BY_HAND, "info", f"Installed by hand, and now installed again: {names}.")


def repair_dependents(before: Inventory, lock: Lock, installers: Installers) -> Iterator[Finding]:
    """Move the user's packages whose requirements a change has broken, and yield notes on that.

    A new torch, for one, needs another torchvision. `before` is what was installed before the change.
    """
    found = inventory(installers.prefix)
    for package in _newly_broken(before, found, lock):
        if installers.downloaded or package.manager != "pip":
            continue
        line = _requirement(package, installers.prefix, pinned=False)
        if _install_around_lock([line], lock, installers).status == 0:
            found = inventory(installers.prefix)
            version = found[package.key].version
            if version != package.version:
                yield Finding(CHANGED_BY_HAND, "info", f"{package}, installed by hand, followed to {version}.")
    for package, requirements in _newly_broken(before, found, lock).items():
        message = f"{package}, which was installed by hand, needs {' and '.join(requirements)}."
        yield Finding("package-conflict", "warning", message, f"Uninstall it, or lock it: gpuenv add {package.name}")


def _newly_broken(before: Inventory, found: Inventory, lock: Lock) -> dict[InstalledPackage, list[str]]:
    """Return the user's packages that have requirements which were met before and are not now, with those."""
    broken = {}
    for package in by_hand(lock, found):
        if package.key not in before:
            continue
        unmet_before = unmet_requirements(package, before, lock)
        unmet = [text for text in unmet_requirements(package, found, lock) if text not in unmet_before]
        if unmet:
            broken[package] = unmet
    return broken


def _inherit_activation(prefix: Path, old: Path) -> None:
    """Append to a venv's scripts what the user had appended to those of the one that it replaces."""
    for old_script in (*old.glob("bin/activate*"), *old.glob("Scripts/activate*")):
        appended = _AFTER_OUR_HOOK.search(old_script.read_bytes())
        script = prefix / old_script.relative_to(old)
        if appended and script.is_file():
            replace_file(script, script.read_bytes() + appended[1])


def _reinstall_conda(names: Sequence[str], lock: Lock, installers: Installers) -> None:
    """Solve for conda packages beside the locked ones, and install them."""
    if installers.conda is None:
        message = f"A venv cannot take the conda packages that were installed by hand: {', '.join(names)}."
        raise Refused(message, "Choose another place with -p, or give them up with --force.")
    pins = [f"{package.name} =={package.version} {package.build}" for package in lock.of("conda")]
    try:
        solved = installers.conda.solve([*pins, *names], lock.hosts[0])
    except Refused as refusal:
        message = f"What was installed by hand does not fit the new lock. {refusal.message}"
        raise Refused(message, _UNINSTALL_OR_STAY, causes=refusal.causes) from None
    locked = {package.name for package in lock.packages}
    installers.install_conda([package for package in solved if package.name not in locked])


def _reinstall_pypi(packages: Sequence[InstalledPackage], lock: Lock, installers: Installers) -> None:
    """Install PyPI packages at their versions. A list that fails is halved, so that only those that must move do."""
    lines = [_requirement(package, installers.prefix, pinned=True) for package in packages]
    if _install_around_lock(lines, lock, installers).status == 0:
        return
    if len(packages) > 1:
        middle = len(packages) // 2
        _reinstall_pypi(packages[:middle], lock, installers)
        _reinstall_pypi(packages[middle:], lock, installers)
        return
    done = _install_around_lock([_requirement(packages[0], installers.prefix, pinned=False)], lock, installers)
    require_success(done, f"Reinstalling {packages[0]}", f"It was installed by hand. {_UNINSTALL_OR_STAY}")


def _requirement(package: InstalledPackage, prefix: Path, *, pinned: bool) -> str:
    """Return the line that asks for an installed package again, at its version or at any.

    One that came from an address keeps it, since the index's package of that name may be a stranger's. Only a wheel
    that is free to move, and for which the guard names another, gives its address up.
    """
    address = package.direct_url.address
    if address is None:
        return f"{package.name}=={package.version}" if pinned else package.name
    is_wheel = address.partition("#")[0].endswith(".whl")
    is_guarded = re.search(rf"(?m)^{re.escape(package.name)}[= ]", read_text(constraints_file(prefix)))
    if is_wheel and is_guarded and not pinned:
        return package.name
    return f"-e {address}" if package.direct_url.editable else f"{package.name} @ {address}"


def _install_around_lock(lines: Sequence[str], lock: Lock, installers: Installers) -> ProcessResult:
    """Resolve and install requirements with uv, while all that the lock holds stays as it is."""
    prefix = installers.prefix
    locked = {package.key for package in lock.packages}
    pins = []
    for name, (provider, version) in projects_in(inventory(prefix)).items():
        if provider.key in locked and version:
            pins.append(f"{name}=={version}")
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
        requirements = write_list(Path(scratch, "requirements.txt"), lines)
        constraints = write_list(Path(scratch, "constraints.txt"), pins)
        options = ["-c", constraints.as_uri(), "-c", constraints_file(prefix).as_uri(), *index_options()]
        with installers.step("Reinstalling what was installed by hand", may_prompt=True) as on_line:
            return installers.uv("install", "-r", requirements, *options, on_line=on_line, env=activated(prefix))
