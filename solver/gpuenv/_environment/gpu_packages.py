"""Inspecting the packages that are installed, so that the rules for GPU packages can judge them as they are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from gpuenv._base.text import read_or_empty
from gpuenv._catalog.binaries.errors import BinaryError
from gpuenv._catalog.database import Database
from gpuenv._catalog.inspection import Inspector
from gpuenv._core.facts import Facts
from gpuenv._core.gpu_packages.identify import is_part_of_stack, may_hold_gpu_code, measured_build, present_packages
from gpuenv._core.gpu_packages.inspection import Inspection
from gpuenv._core.gpu_packages.verdicts import PresentPackage
from gpuenv._core.lock import Lock, Package
from gpuenv._core.model import canonical_name
from gpuenv._environment.inventory import InstalledPackage
from gpuenv._environment.modules import any_python


@dataclass
class InspectedPackages:
    """The packages of an environment as the rules take them."""

    present: list[PresentPackage] = field(default_factory=list)
    installed: dict[tuple[str, str], InstalledPackage] = field(default_factory=dict)  # by manager and canonical name
    unreadable: dict[InstalledPackage, str] = field(default_factory=dict)  # the reason, for one with a damaged library

    def installed_as(self, package: PresentPackage) -> InstalledPackage | None:
        """Return the installed package that a verdict is about."""
        return self.installed.get((package.manager, package.name))


def inspect_packages(
    packages: Iterable[InstalledPackage],
    *,
    platform: str,
    python: str | None,
    lock: Lock | None,
    database: Database,
    fresh: Iterable[Package] = (),
) -> InspectedPackages:
    """Inspect each package that has native libraries or shows signs of GPU code, unless a row or the cache knows it.

    `fresh` are those that have just been installed from the lock, so that their files are known by its hash.
    """
    locked = {(package.manager, package.name): package for package in present_packages(lock)} if lock else {}
    upload_times = {(package.manager, canonical_name(package.name)): package.uploaded for package in fresh}
    inspector = Inspector(database)
    result = InspectedPackages()
    for installed in packages:
        key = (installed.manager, canonical_name(installed.name))
        package = _as_present(installed, locked.get(key), database, is_fresh=key in upload_times)
        if _is_worth_reading(installed, package, database):
            try:
                inspection = _matching_row(installed, package, platform, database)
                inspection = inspection or _inspect(
                    installed, package, inspector, platform=platform, python=python, uploaded=upload_times.get(key)
                )
                package = replace(package, inspection=inspection)
            except BinaryError as error:
                result.unreadable[installed] = error.message
        result.present.append(package)
        result.installed[key] = installed
    return result


def _as_present(
    installed: InstalledPackage, locked: PresentPackage | None, database: Database, *, is_fresh: bool
) -> PresentPackage:
    """Describe an installed package. The lock tells whether the user named it, and what its extras require."""
    if locked and is_fresh:
        return replace(locked, requires=tuple(dict.fromkeys([*locked.requires, *installed.required_names])))
    requires = list(installed.required_names)
    if locked and locked.version == installed.version:
        requires += locked.requires
    return PresentPackage(
        name=canonical_name(installed.name),
        version=installed.version,
        manager=installed.manager,
        build=installed.build,
        file_name=_wheel_name(installed),
        requires=tuple(dict.fromkeys(requires)),
        is_source=is_compiled_by_user(installed, database),
        is_named=locked is not None and locked.is_named,
    )


def is_compiled_by_user(installed: InstalledPackage, facts: Facts) -> bool:
    """Tell whether a package was built from source. Some wheels on PyPI are tagged inside as if they had been."""
    return installed.is_local_build and (installed.direct_url.is_source_tree or not facts.inspections(installed.name))


def _wheel_name(installed: InstalledPackage) -> str | None:
    """Return the name that its wheel had, as far as its records tell."""
    if installed.manager == "conda" or installed.info is None:
        return None
    tag = re.search(r"(?m)^Tag: *(\S+)", read_or_empty(installed.info / "WHEEL"))
    return f"{installed.name.replace('-', '_')}-{installed.version}-{tag[1]}.whl" if tag else None


def _is_worth_reading(installed: InstalledPackage, package: PresentPackage, database: Database) -> bool:
    """Tell whether a package's files can say something. Those of an editable one are not listed anywhere."""
    if is_part_of_stack(package, database) or installed.direct_url.editable or not installed.files:
        return False
    if may_hold_gpu_code(package, database):
        return True
    # A conda package declares the CUDA that it is built with, and a wheel need not.
    return installed.manager == "pip" and bool(installed.libraries)


def _matching_row(
    installed: InstalledPackage, package: PresentPackage, platform: str, database: Database
) -> Inspection | None:
    """Return the database's row for a package if it is about these very files, and not another build of the release."""
    row = measured_build(package, platform, database)
    if row is None or (package.sha256 and row.sha256 == package.sha256):
        return row
    profile = database.package_profile(package.name, package.version, platform)
    # Such builds may have the same names for their files, and another CUDA in them.
    if installed.is_local_build or (profile and profile.on_torch_index):
        return None
    files = {any_python(name.rpartition("site-packages/")[2]) for name in installed.files}
    is_same = bool(row.provides) and files.issuperset(map(any_python, row.provides))
    return row if is_same else None


def _inspect(
    installed: InstalledPackage,
    package: PresentPackage,
    inspector: Inspector,
    *,
    platform: str,
    python: str | None,
    uploaded: str | None,
) -> Inspection:
    return inspector.inspect_installed(
        installed.root,
        installed.files,
        name=package.name,
        version=installed.version,
        platform=platform,
        manager=installed.manager,
        requires=list(_written_requirements(installed)),
        python=python,
        uploaded=uploaded,
        sha256=None if package.is_source else package.sha256,  # that of an sdist does not tell what was built from it
    )


def _written_requirements(installed: InstalledPackage) -> Iterator[str]:
    if installed.manager == "conda":
        yield from installed.depends
    else:
        yield from re.findall(r"(?im)^Requires-Dist: *(.+)$", installed.metadata)
