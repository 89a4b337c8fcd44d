"""How an environment has come to differ from the lock that it was made from."""

from __future__ import annotations

from dataclasses import dataclass

from packaging.utils import canonicalize_name

from gpuenv._core.lock import Lock, Package
from gpuenv._environment.install.changes import is_installed
from gpuenv._environment.inventory import Inventory, projects_in


@dataclass(frozen=True)
class Drift:
    """A locked package that is not installed as it was locked."""

    locked: Package
    now: str  # what is there instead, in words

    def __str__(self) -> str:
        return f"The lock has {self.locked.name} {self.locked.version}, and {self.now}"


def _instead_of(package: Package, lock: Lock, found: Inventory) -> str | None:
    present = found.get(package.key)
    if present is None:
        provider = projects_in(found).get(canonicalize_name(package.name)) if package.manager == "pip" else None
        if provider is None:
            return "it is not installed"
        supplier, version = provider
        is_meant = version == package.version or any(other.key == supplier.key for other in lock.packages)
        return None if is_meant else f"conda's {supplier} is installed"
    if not is_installed(package, present, None):
        build = f" ({present.build})" if present.version == package.version else ""
        return f"{present.version}{build} is installed"
    for project in present.projects:
        wheel = found.get(("pip", project))
        if wheel and all(other.key != wheel.key for other in lock.packages):
            return f"pip's {wheel} is installed over it"
    return None


def drift_from(lock: Lock, found: Inventory) -> list[Drift]:
    """Return the locked packages that are missing or have been replaced. Packages beyond the lock do not count."""
    drifts = []
    for package in lock.packages:
        if now := _instead_of(package, lock, found):
            drifts.append(Drift(package, now))
    return drifts
