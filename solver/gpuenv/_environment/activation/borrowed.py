"""Leading GPU packages to the libraries and the nvcc that other packages of the environment hold.

A borrowed library goes on no search path, where it could displace another program's. The start-up hook loads it by its
full path when the package that needs it is imported.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpuenv._catalog.binaries.dynamic_loader import Disk
from gpuenv._catalog.binaries.linkage import Linkage
from gpuenv._core.facts import Facts
from gpuenv._core.gpu_packages.verdicts import PackageVerdict
from gpuenv._core.model import major
from gpuenv._core.rules import Stack
from gpuenv._environment.activation.compilers import find_nvcc, nvcc_version
from gpuenv._environment.activation.toolkit_links import build_folder, link_build_tools
from gpuenv._environment.activation.variables import Variable, set_up_packages
from gpuenv._environment.gpu_packages import InspectedPackages
from gpuenv._environment.inventory import InstalledPackage
from gpuenv._environment.modules import main_module, modules_of


def serve_gpu_packages(
    prefix: Path, packages: InspectedPackages, verdicts: Sequence[PackageVerdict], stack: Stack, facts: Facts
) -> None:
    """Make findable what the GPU packages borrow. Run it again whenever the packages change."""
    prefix = prefix.absolute()
    by_name = _nvidia_libraries(packages.installed.values(), facts) if any(v.borrows for v in verdicts) else {}
    borrowed: dict[str, list[Path]] = {}
    needs_nvcc = False
    for verdict in verdicts:
        installed = packages.installed_as(verdict.package)
        profile = facts.package_profile(verdict.package.name, verdict.package.version)
        compiles = profile is not None and profile.compiler == "nvcc"
        needs_nvcc = needs_nvcc or compiles
        libraries = _in_loading_order(verdict.borrows, by_name)
        if installed and (libraries or compiles):
            for module in filter(None, [*modules_of(installed), main_module(installed)]):
                borrowed[module] = libraries
    set_up_packages(prefix, borrowed, _nvcc_variables(prefix, stack) if needs_nvcc else [])


def _nvidia_libraries(packages: Iterable[InstalledPackage], facts: Facts) -> dict[str, Path]:
    """Return NVIDIA's libraries by their file names in lower case. A wheel's copy is taken before conda's."""
    by_name: dict[str, Path] = {}
    for package in sorted(packages, key=lambda package: (package.manager != "pip", "nvidia" not in package.name)):
        for path in package.libraries:
            if facts.library_files.component(path.name) and "stubs" not in path.parts:
                by_name.setdefault(path.name.lower(), path)
    return by_name


def _in_loading_order(names: Sequence[str], by_name: Mapping[str, Path]) -> list[Path]:
    """Return some libraries with their parts, each after those that it is linked with.

    Left to the loader, those could come from a CUDA on LD_LIBRARY_PATH. The parts, such as libcudnn_ops.so.9, are for a
    package that has its own copy of the main library, which cannot find them beside itself.
    """
    disk = Disk()
    ordered: list[Path] = []
    seen = set()

    def visit(name: str) -> None:
        path = by_name.get(name.lower())
        if path is None or path in seen:
            return
        seen.add(path)
        linkage = disk.linkage(path)
        for needed in linkage.imports if isinstance(linkage, Linkage) else ():
            visit(needed)
        ordered.append(path)

    for name in names:
        visit(name)
        stem, _, number = name.lower().partition(".so.")
        for other in sorted(by_name):
            if re.fullmatch(rf"{re.escape(stem)}_\w+\.so\.{re.escape(number)}", other):
                visit(other)
    return ordered


def _nvcc_variables(prefix: Path, stack: Stack) -> list[Variable]:
    """Return the variables that lead to the environment's nvcc, unless it is of another CUDA than every framework."""
    nvcc = find_nvcc(prefix)
    version = nvcc_version(prefix)
    majors = {build.cuda_major for build in stack.builds if build.cuda}
    if nvcc is None or (version and majors and major(version) not in majors):
        return []
    if os.name == "nt":  # links need privileges there
        home = nvcc.parent.parent
    else:
        home = build_folder(prefix) if build_folder(prefix).exists() else link_build_tools(prefix)
    return [Variable("CUDA_HOME", str(home))]
