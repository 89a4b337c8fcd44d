"""How an environment has come to differ from the lock that it was made from."""

from __future__ import annotations

from dataclasses import dataclass

from packaging.utils import canonicalize_name

from gpuenv._core.lock import Lock, Package
from gpuenv._environment.install.changes import matches_locked
from gpuenv._environment.inventory import InstalledPackage, Inventory, projects_in


@dataclass(frozen=True)
class Drift:
    """A locked package that is not installed as it was locked."""

    locked: Package
    now: str  # what is there instead, in words

    def __str__(self) -> str:
        return f"The lock has {self.locked.name} {self.locked.version}, and {self.now}"


def _instead_of_missing(package: Package, lock: Lock, found: Inventory) -> str | None:
    """Say what is there for a package that its own manager lacks, or return None if conda supplies it well enough."""
    provider = projects_in(found).get(canonicalize_name(package.name))
    if package.manager != "pip" or provider is None:
        return "it is not installed"
    conda_package, version = provider
    if version == package.version or _is_named_in_lock(conda_package, lock):
        return None
    return f"conda's {conda_package} is installed"


def _instead_of(package: Package, lock: Lock, found: Inventory) -> str | None:
    """Return in words what is there in the place of a locked package, or None if it is as it was locked."""
    present = found.get(package.key)
    if present is None:
        return _instead_of_missing(package, lock, found)
    if not matches_locked(package, present, root=None):
        build = f" ({present.build})" if present.version == package.version else ""
        return f"{present.version}{build} is installed"
    for project in present.projects:
        wheel = found.get(("pip", project))
        if wheel and not _is_named_in_lock(wheel, lock):
            return f"pip's {wheel} is installed over it"
    return None


def _is_named_in_lock(installed: InstalledPackage, lock: Lock) -> bool:
    return any(package.key == installed.key for package in lock.packages)


def drift_from(lock: Lock, found: Inventory) -> list[Drift]:
    """Return the locked packages that are missing or have been replaced. Packages beyond the lock do not count."""
    drifts = []
    for package in lock.packages:
        if now := _instead_of(package, lock, found):
            drifts.append(Drift(package, now))
    return drifts
