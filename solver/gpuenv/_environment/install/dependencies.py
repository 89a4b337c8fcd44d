"""What installed packages require of one another, by their own metadata."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv._base.errors import InputError
from gpuenv._core.conda_spec import parse_conda_spec
from gpuenv._core.lock import Lock
from gpuenv._core.markers import marker_environment
from gpuenv._core.model import matches
from gpuenv._core.request import conda_name
from gpuenv._environment.inventory import InstalledPackage, Inventory, projects_in


def _requirements(package: InstalledPackage, lock: Lock) -> list[Requirement]:
    """Return the requirements of a PyPI package that apply on the lock's platform and Python."""
    environment = marker_environment(lock.platform, lock.python)
    found = []
    for requirement in package.requires:
        with suppress(ValueError, KeyError):  # installers have let through markers that cannot be evaluated
            if requirement.marker is None or requirement.marker.evaluate(environment):
                found.append(requirement)
    return found


def needed_beyond_lock(
    roots: Iterable[InstalledPackage], found: Inventory, lock: Lock
) -> dict[tuple[str, str], InstalledPackage]:
    """Return the keys of all that some packages depend on, each with the root that needs it.

    What the lock holds ends the walk.
    """
    providers = projects_in(found)
    locked = {package.key for package in lock.packages}

    def dependencies_of(package: InstalledPackage) -> list[tuple[str, str]]:
        if package.manager == "conda":
            return [("conda", conda_name(spec)) for spec in package.depends]
        names = [canonicalize_name(requirement.name) for requirement in _requirements(package, lock)]
        return [providers[name][0].key for name in names if name in providers and ("pip", name) not in locked]

    needed: dict[tuple[str, str], InstalledPackage] = {}
    waiting = [(root, root) for root in roots]
    while waiting:
        package, root = waiting.pop()
        for key in dependencies_of(package):
            if key in found and key not in needed and key not in locked:
                needed[key] = root
                waiting.append((found[key], root))
    return needed


def unmet_requirements(package: InstalledPackage, found: Inventory, lock: Lock) -> list[str]:
    """Return the requirements of an installed package that the environment does not meet, in its manager's words."""
    if package.manager == "conda":
        return [spec for spec in package.depends if not _meets_conda_spec(spec, found)]
    providers = projects_in(found)
    unmet = []
    for requirement in _requirements(package, lock):
        provider = providers.get(canonicalize_name(requirement.name))
        if provider is None or not _meets_requirement(requirement, version=provider[1]):
            unmet.append(f"{requirement.name}{requirement.specifier}")
    return unmet


def _meets_conda_spec(spec: str, found: Inventory) -> bool:
    """Tell whether a package of a fitting version is there. Virtual packages and unreadable specs pass."""
    name = conda_name(spec)
    if name.startswith("__"):
        return True
    if ("conda", name) not in found:
        return False
    try:
        return parse_conda_spec(spec).accepts(found["conda", name].version)
    except InputError:
        return True


def _meets_requirement(requirement: Requirement, version: str) -> bool:
    """Tell whether a version fits a requirement. One that is not PEP 440's passes."""
    try:
        return matches(version, str(requirement.specifier))
    except ValueError:
        return True
