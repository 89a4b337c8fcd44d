"""Check that the files of a framework's packages are in place: neither lost, nor overwritten by another package."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path

from gpuenv._core.model import Severity
from gpuenv._core.nvidia.package_names import is_nvidia_wheel, wheel_cuda_major
from gpuenv._doctor.files.context import DoctorContext
from gpuenv._doctor.files.environment import Environment
from gpuenv._doctor.files.installed_frameworks import InstalledFramework
from gpuenv._doctor.files.load_messages import join_names
from gpuenv._doctor.model import Fault, Remedy, make_fault
from gpuenv._environment.inventory import InstalledPackage

_Pair = tuple[InstalledPackage, InstalledPackage]


def overwritten_file_faults(framework: InstalledFramework, context: DoctorContext) -> Iterator[Fault]:
    """Yield a fault for each two packages that wrote the same files of a framework, or of NVIDIA's wheels."""
    packages = set(framework.files.packages)
    if framework.build.cuda:
        packages.update(package for package in context.env.packages if is_nvidia_wheel(package.name))
    for pair, paths in _clashing_libraries(context.env, packages).items():
        yield _clash_fault(pair, paths, _package_to_keep(pair, framework, context), context)


def _clashing_libraries(env: Environment, packages: Collection[InstalledPackage]) -> dict[_Pair, list[Path]]:
    """Return the paths at which two packages, one of them among these, list libraries of different sizes."""
    clashes: dict[_Pair, list[Path]] = {}
    for path, owners in env.owners.items():
        for first, second in combinations(owners, 2):
            if (first in packages or second in packages) and first.libraries[path] != second.libraries[path]:
                clashes.setdefault((first, second), []).append(path)
    return clashes


def _package_to_keep(pair: _Pair, framework: InstalledFramework, context: DoctorContext) -> InstalledPackage:
    """Choose pip's package over the remains of conda's, NVIDIA's wheel for a CUDA in use, or the build's own."""
    first, second = pair
    if first.manager != second.manager:
        return first if first.manager == "pip" else second
    if not is_nvidia_wheel(first.name):
        return second if second is framework.package else first
    for user in context.frameworks:
        for package in pair:
            if user.build.cuda and wheel_cuda_major(package.name) == user.build.cuda_major:
                return package
    return first


def _clash_fault(pair: _Pair, paths: list[Path], keep: InstalledPackage, context: DoctorContext) -> Fault:
    """Describe two packages that own the same files. It is worse if those in place are not of the one to keep."""
    first, second = pair
    remove = second if keep is first else first
    severity: Severity = "warning"
    if first.manager != second.manager:
        message = f"pip has installed {keep} over conda's {remove}, so conda may undo or damage it."
    else:
        is_intact = all(context.env.owner(path) is keep and path.exists() for path in paths)
        in_place = keep if is_intact else remove
        message = f"{first} and {second} own the same files, and those of {in_place.name} are in place."
        if not is_intact and not context.is_made_for_cpu:
            severity = context.gpu_fault_severity
    evidence = f"Both list {paths[0]}"
    if len(paths) > 1:
        evidence += f" and {len(paths) - 1} more"
    # Removing either deletes the shared files, so the one that stays is installed again.
    remedy = Remedy(
        f"Keep only {keep.name}.", (*context.commands.uninstall([remove]), context.commands.reinstall(keep))
    )
    return make_fault("package-conflict", severity, message, evidence=[evidence], remedies=[remedy])


def lost_file_faults(framework: InstalledFramework, context: DoctorContext) -> Iterator[Fault]:
    """Yield a fault for each package that has lost files which the framework loads.

    That happens when another package that shared them is removed.
    """
    init_file = f"{framework.profile.module}/__init__.py"
    for package in framework.files.packages:
        lost = [path for path in package.lost_libraries if _is_loaded_by(framework, path)]
        if init_file in package.files and not os.path.lexists(package.root / init_file):
            lost.append(package.root / init_file)
        if lost:
            yield make_fault(
                "library-missing",
                "error",
                f"The package {package} has lost {join_names(path.name for path in lost)}.",
                evidence=[f"It lists {lost[0]}, which is not there"],
                remedies=[Remedy(f"Install {package.name} again.", (context.commands.reinstall(package),))],
            )


def _is_loaded_by(framework: InstalledFramework, path: Path) -> bool:
    return any(fnmatchcase(path.as_posix(), f"*/{pattern}") for pattern in framework.library_patterns)
