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
from gpuenv._environment.install.changes import by_hand, unmet
from gpuenv._environment.install.installers import Installers, succeed
from gpuenv._environment.inventory import InstalledPackage, Inventory, inventory, projects_in
from gpuenv._environment.transaction.user_files import carry_over_files
from gpuenv._formats.guard_settings import inherit_settings


def _install(lines: Sequence[str], lock: Lock, installers: Installers) -> ProcessResult:
    """Resolve around the lock: whatever it holds stays as it is."""
    locked = {package.key for package in lock.packages}
    projects = projects_in(inventory(installers.prefix))
    pins = [f"{name}=={version}" for name, (package, version) in projects.items() if package.key in locked and version]
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
        wanted, held = Path(scratch, "requirements.txt"), Path(scratch, "constraints.txt")
        wanted.write_text("\n".join([*lines, ""]), encoding="utf-8")
        held.write_text("\n".join([*pins, ""]), encoding="utf-8")
        limits = ("-c", held.as_uri(), "-c", constraints_file(installers.prefix).as_uri())
        return installers.uv("install", "-r", wanted, *limits, *index_options(), env=activated(installers.prefix))


def _line(package: InstalledPackage, prefix: Path, *, pinned: bool) -> str:
    """One that came from an address keeps it, unless the guard names another: the index's may be a stranger's."""
    is_guarded = re.search(rf"(?m)^{re.escape(package.name)}[= ]", read_text(constraints_file(prefix)))
    address = package.direct_url.address
    if address and (pinned or not (is_guarded and address.partition("#")[0].endswith(".whl"))):
        return f"-e {address}" if package.direct_url.editable else f"{package.name} @ {address}"
    return f"{package.name}=={package.version}" if pinned else package.name


def _inherit_activation(prefix: Path, old: Path) -> None:
    """Append to a venv's scripts what the user had appended to those of the one that it replaces."""
    for script in (*old.glob("bin/activate*"), *old.glob("Scripts/activate*")):
        own = re.search(rb"(?s).*activate\.d[/\\]gpuenv\.[^\n]*\n(.*)", script.read_bytes())
        if own and (new := prefix / script.relative_to(old)).is_file():
            replace_file(new, new.read_bytes() + own[1])


def _reinstall(packages: Sequence[InstalledPackage], lock: Lock, installers: Installers, fix: str) -> None:
    """If one does not fit at its version, the others still keep theirs."""
    if _install([_line(package, installers.prefix, pinned=True) for package in packages], lock, installers).status == 0:
        return
    if packages[1:]:
        for half in (packages[: len(packages) // 2], packages[len(packages) // 2 :]):
            _reinstall(half, lock, installers, fix)
    else:
        line = _line(packages[0], installers.prefix, pinned=False)
        succeed(_install([line], lock, installers), f"Reinstalling {packages[0]}", fix)


def carry_over(packages: Sequence[InstalledPackage], lock: Lock, installers: Installers) -> Iterator[Finding]:
    """Put them into an environment that had to be made anew: at their versions if they fit, else at any."""
    locked, fix = {package.name for package in lock.packages}, "Uninstall it, or keep the Python with --python."
    old = installers.prefix / OLD
    inherit_settings(installers.prefix, old)
    _inherit_activation(installers.prefix, old)
    if carried := carry_over_files(old, installers.prefix):
        yield Finding("files-carried", "info", f"Your own files are in the new environment too: {some_of(carried)}.")
    packages = [package for package in packages if package.name not in locked]
    conda = [package for package in packages if package.manager == "conda"]
    wanted = {package.name for package in conda} - {conda_name(text) for p in conda for text in p.depends}
    if wanted and installers.conda is None:
        message = f"A venv cannot take the conda packages that were installed by hand: {', '.join(sorted(wanted))}."
        raise Refused(message, "Choose another place with -p, or give them up with --force.")
    if wanted and installers.conda:
        pins = [f"{package.name} =={package.version} {package.build}" for package in lock.of("conda")]
        try:
            solved = installers.conda.solve([*pins, *sorted(wanted)], lock.hosts[0])
        except Refused as refusal:
            raise Refused(f"What was installed by hand does not fit the new lock. {refusal.message}", fix) from None
        installers.install_conda([package for package in solved if package.name not in locked])
    pip = [package for package in packages if package.manager == "pip"]
    if pip:
        _reinstall(pip, lock, installers, f"It was installed by hand. {fix}")
    if packages:
        names = ", ".join(sorted({*wanted, *(package.name for package in pip)}))
        yield Finding("changed-by-hand", "info", f"Installed by hand, and now installed again: {names}.")


def mend(before: Inventory, lock: Lock, installers: Installers) -> Iterator[Finding]:
    """Move those that the change has left with unmet requirements, as torchvision is by a new torch."""

    def broken(found: Inventory) -> dict[InstalledPackage, list[str]]:
        own = (package for package in by_hand(lock, found) if package.key in before)
        lacks = {p: [text for text in unmet(p, found, lock) if text not in unmet(p, before, lock)] for p in own}
        return {package: texts for package, texts in lacks.items() if texts}

    found = inventory(installers.prefix)
    for package in () if installers.bundle else broken(found):
        line = _line(package, installers.prefix, pinned=False)
        if package.manager == "pip" and _install([line], lock, installers).status == 0:
            found = inventory(installers.prefix)
            if (now := found[package.key]).version != package.version:
                yield Finding("changed-by-hand", "info", f"{package}, installed by hand, followed to {now.version}.")
    for package, texts in broken(found).items():
        message = f"{package}, which was installed by hand, needs {' and '.join(texts)}."
        yield Finding("package-conflict", "warning", message, f"Uninstall it, or lock it: gpuenv add {package.name}")
