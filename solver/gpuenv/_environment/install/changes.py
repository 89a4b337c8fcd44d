"""What to take out of an environment and put into it, so that it matches a lock. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from gpuenv._base.errors import InputError
from gpuenv._catalog.database import Database
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import Finding, matches
from gpuenv._core.nvidia.package_names import is_of_stack
from gpuenv._core.request import conda_name
from gpuenv._core.rules.audit import packages_of
from gpuenv._environment.inventory import InstalledPackage, Inventory, projects_in
from gpuenv._formats.readers.model import MarkerEnvironment
from gpuenv._formats.readers.specs import conda_entry


@dataclass(frozen=True)
class Changes:
    remove: tuple[InstalledPackage, ...]  # those that are replaced included
    install: tuple[Package, ...]
    notes: tuple[Finding, ...] = ()


def _requirements(package: InstalledPackage, lock: Lock) -> Iterator[Requirement]:
    for requirement in package.requires:
        try:
            if MarkerEnvironment(lock.platform, lock.python).meets(str(requirement.marker or ""), package.name):
                yield requirement
        except InputError:
            continue  # installers have let such metadata through


def _needed(roots: Iterable[InstalledPackage], found: Inventory, lock: Lock) -> dict[tuple[str, str], InstalledPackage]:
    """All that some packages depend on, each with the one that wants it. What the lock holds ends the walk."""
    projects, locked = projects_in(found), {package.key for package in lock.packages}
    needed: dict[tuple[str, str], InstalledPackage] = {}
    waiting = [(root, root) for root in roots]
    while waiting:
        package, root = waiting.pop()
        if package.manager == "conda":
            keys = [("conda", conda_name(text)) for text in package.depends]
        else:
            names = (canonicalize_name(requirement.name) for requirement in _requirements(package, lock))
            keys = [projects[name][0].key for name in names if name in projects and ("pip", name) not in locked]
        for key in keys:
            if key in found and key not in needed and key not in locked:
                needed[key] = root
                waiting.append((found[key], root))
    return needed


def is_installed(package: Package, present: InstalledPackage | None, root: Path | None) -> bool:
    """Tell whether what is present is the locked release. `root` is the lock's folder, if it is known."""
    if present is None:
        return False
    if package.source and package.source.location.kind == "folder":
        # Its version is the user's to change.
        return root is None or present.direct_url.address == (root / package.source.location.address).resolve().as_uri()
    if package.manager == "conda":
        return (present.version, present.build) == (package.version, package.build)
    # A build may add a local part to the version that its source code states.
    version = present.version.partition("+")[0] if package.source and "+" not in package.version else present.version
    return canonicalize_version(version) == canonicalize_version(package.version)


def _in_the_way(package: Package, found: Inventory, locked: set[tuple[str, str]]) -> list[InstalledPackage]:
    """The conda packages outside the lock that hold the same project as a locked PyPI package."""
    others = (other for key, other in found.items() if package.manager == "pip" and key not in locked)
    return [other for other in others if package.name in dict(other.projects)]


def by_hand(old: Lock, found: Inventory) -> list[InstalledPackage]:
    locked = {package.key for package in old.packages}
    return [package for key, package in found.items() if key not in locked]


def changes(
    old: Lock | None, new: Lock, found: Inventory, root: Path | None, facts: Database, *, exact: bool
) -> Changes:
    """Unless `exact`, a package outside the GPU stack that was changed by hand stays so until its pin moves."""
    before = {package.key: package for package in (old.packages if old else ())}
    locked = {package.key for package in new.packages}
    supplied = {name for package in new.of("conda") for name in facts.package_names.pypi(package.name, is_python=True)}
    install, notes = [], []
    remove: Inventory = {}
    for package in new.packages:
        present = found.get(package.key)
        projects = dict(present.projects) if present else facts.package_names.pypi(package.name, is_python=True)
        is_python = package.manager == "conda" and (present or package.depends_on("python"))
        over = [found[key] for name in projects if is_python and (key := ("pip", name)) in found and key not in locked]
        if rivals := _in_the_way(package, found, locked):
            is_same = dict(rivals[0].projects)[package.name] == package.version and rivals[0].key not in before
            if is_same and not (present or package.source or is_of_stack(package.name, facts)):
                continue
            over = rivals
        has_moved = package.key not in before or before[package.key].identity != package.identity
        is_damaged = present and present.lost_libraries and (exact or is_of_stack(package.name, facts))
        if not (has_moved or over or is_damaged) and is_installed(package, present, root):
            continue
        if present and not (has_moved or exact or package.source or is_of_stack(package.name, facts)):
            message = f"{(over or [present])[0]} was installed by hand and stays; the lock has {package.version}."
            notes.append(Finding("changed-by-hand", "info", message, "create --file conda-lock.yml puts it back."))
            continue
        install.append(package)
        for other in (*filter(None, [present]), *over):
            remove[other.key] = other
            if old and other.key not in before and other.version != package.version:
                message = f"{other} was installed by hand, and the lock's {package.version} takes its place."
                notes.append(
                    Finding(
                        "changed-by-hand", "info", message, f"To keep that release, add {other.name}=={other.version}"
                    )
                )
    for package in new.packages:
        against = package.source.against if package.source else ()
        if package not in install and any(packages_of(facts.framework(name), install) for name in against):
            install.append(package)
            remove[package.key] = found[package.key]
    dropped = [found[key] for key in before if key not in locked and key in found and key not in remove]
    own = [p for p in dropped if not is_of_stack(p.name, facts) and not is_installed(before[p.key], p, None)]
    stay = [p for p in [*(by_hand(old, found) if old else ()), *own] if p.key not in remove]
    needed = _needed(stay, found, new)
    kept: dict[InstalledPackage, list[str]] = {}
    for present in dropped:
        if present.key in needed and not (present.manager == "pip" and present.name in supplied):
            kept.setdefault(needed[present.key], []).append(present.name)
        elif present not in own:
            remove[present.key] = present
    for user, names in kept.items():
        message = f"No longer locked, but kept for {user}, which was installed by hand: {', '.join(names)}."
        notes.append(Finding("changed-by-hand", "info", message))
    return Changes(tuple(remove.values()), tuple(install), tuple(notes))


def unmet(package: InstalledPackage, found: Inventory, lock: Lock) -> list[str]:
    """The requirements of an installed package that the environment does not meet."""

    def conda_lacks(text: str) -> bool:
        name = conda_name(text)
        if name.startswith("__") or ("conda", name) not in found:
            return not name.startswith("__")
        try:
            entry = conda_entry(text, package.name)
            return bool(entry.versions) and not entry.accepts(found["conda", name].version)
        except (InputError, ValueError):
            return False  # conda's versions are not all PEP 440's

    def pip_lacks(requirement: Requirement) -> bool:
        provider = projects.get(canonicalize_name(requirement.name))
        try:
            return provider is None or not matches(provider[1], str(requirement.specifier))
        except ValueError:
            return False

    if package.manager == "conda":
        return list(filter(conda_lacks, package.depends))
    projects = projects_in(found)
    return [f"{r.name}{r.specifier}" for r in _requirements(package, lock) if pip_lacks(r)]
