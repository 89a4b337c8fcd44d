"""Choosing the packages beside the frameworks that `verify` tests, and what is done with each."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv._core.gpu_packages.verdicts import PackageVerdict
from gpuenv._core.lock import Lock
from gpuenv._core.model import canonical_name
from gpuenv._core.request_edits import asked_names
from gpuenv._environment.inventory import InstalledPackage, Inventory
from gpuenv._environment.modules import locate_files, main_module, modules_of
from gpuenv._environment.verify.available import package_scripts


@dataclass(frozen=True, kw_only=True)
class PackageToTest:
    """An installed package, and what is tested of it."""

    name: str
    version: str
    module: str | None  # that is imported
    script: str | None = None  # the name of its script in `package_checks`
    essential: tuple[Path, ...] = ()
    borrows: tuple[str, ...] = ()
    is_named: bool = False  # the user asked for it, so it must import and have its tools
    is_incidental: bool = False  # the environment does what it is for without it, so its failure is a warning

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_only_imported(self) -> bool:
        return not self.script and not self.essential


def packages_to_test(
    found: Inventory, frameworks: Collection[str], lock: Lock | None, verdicts: Sequence[PackageVerdict]
) -> list[PackageToTest]:
    """Return the packages that the user named, those with GPU code, and those with a script. Frameworks are left out.

    Without a request, a package counts as named if no other requires it.
    """
    of_frameworks = {key for key, package in found.items() if not set(modules_of(package)).isdisjoint(frameworks)}
    verdict_of = {(verdict.package.manager, verdict.package.name): verdict for verdict in verdicts}
    has_request = lock is not None and lock.request is not None
    named = _named_packages(found, lock)
    chosen = []
    for key, package in found.items():
        verdict = verdict_of.get((package.manager, canonical_name(package.name)))
        test = _what_to_test(package, verdict, is_named=key in named) if key not in of_frameworks else None
        if test is None:
            continue
        dependents = set() if test.is_named else _dependents(package, found.values())
        only_for_frameworks = bool(dependents) and dependents <= of_frameworks
        is_optional = not test.is_named and verdict is not None and verdict.is_optional
        is_incidental = only_for_frameworks or is_optional or _is_users_own(package, lock)
        is_named = test.is_named or not (has_request or dependents)
        chosen.append(replace(test, is_named=is_named, is_incidental=is_incidental))
    return chosen


def _what_to_test(package: InstalledPackage, verdict: PackageVerdict | None, *, is_named: bool) -> PackageToTest | None:
    """Return what can be tested of a package, or None if there is nothing or no reason to."""
    script = next((module for module in modules_of(package) if module in package_scripts()), None)
    essential = locate_files(verdict.essential, package) if verdict else ()
    if not (script or essential or (is_named and main_module(package))):
        return None
    return PackageToTest(
        name=package.name,
        version=package.version,
        module=script or main_module(package),
        script=script,
        essential=essential,
        borrows=verdict.borrows if verdict else (),
        is_named=is_named,
    )


def _named_packages(found: Inventory, lock: Lock | None) -> set[tuple[str, str]]:
    """Return the packages that the request names. One without a module stands for the parts that bear its name."""
    if lock is None or lock.request is None:
        return set()
    asked = asked_names(lock.request, lock.packages) - {spec.framework for spec in lock.request.frameworks}
    named = set()
    for key, package in found.items():
        if asked.isdisjoint([canonical_name(package.name), *package.projects]):
            continue
        named.add(key)
        if main_module(package) is None:  # as conda's matplotlib stands for matplotlib-base
            for name in package.required_names:
                if (package.manager, name) in found and (name in package.name or package.name in name):
                    named.add((package.manager, name))
    return named


def _dependents(package: InstalledPackage, among: Iterable[InstalledPackage]) -> set[tuple[str, str]]:
    """Return the packages that require one."""
    names = {package.name, *package.projects}
    return {other.key for other in among if not names.isdisjoint(other.required_names)}


def _is_users_own(package: InstalledPackage, lock: Lock | None) -> bool:
    """Tell whether a package is the user's work in progress, or was installed by hand beside a lock."""
    locked = {other.key for other in lock.packages} if lock else set()
    return package.direct_url.editable or (bool(locked) and package.key not in locked)
