"""Folders that are laid out like a CUDA toolkit, and link to the parts that are scattered through an environment.

There are two. The runtime folder is for frameworks that bring no CUDA of their own: putting it alone on
LD_LIBRARY_PATH keeps the environment's other libraries from shadowing the system's. The build folder is a CUDA_HOME
for build systems, which expect bin/nvcc, include and lib64 together, and the unversioned names by which a linker finds
a library. conda keeps those parts apart, and NVIDIA's wheels lack those names.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from gpuenv._base.conda_records import read_records
from gpuenv._base.shell_syntax import quote
from gpuenv._environment.activation.compilers import find_compiler, find_nvcc, nvidia_wheel_folders

_RUNTIME_CONDA_PACKAGES = ("cudatoolkit", "cudnn", "libcudnn")
_COMPILER_NAMES = {"gcc": ("gcc", "cc"), "g++": ("g++", "c++")}
_NVCC_HELPERS = ("ptxas", "fatbinary", "nvlink", "bin2c", "cudafe++", "crt")
_VERSIONED_LIBRARY = re.compile(r"(lib/.+\.so)(?:\.\d+)*")

_Links = dict[str, Path]  # the target of each link, by the link's path in the folder


def runtime_folder(prefix: Path) -> Path:
    """Return the folder of links to the CUDA libraries that frameworks load."""
    return prefix / "etc" / "gpuenv" / "cuda"


def build_folder(prefix: Path) -> Path:
    """Return the folder of links to the compilers, headers and libraries that builds use."""
    return prefix / "etc" / "gpuenv" / "toolchain"


def link_runtime(prefix: Path) -> None:
    """Bring the runtime folder in line with the packages that are there now."""
    folder = runtime_folder(prefix)
    links = _runtime_links(prefix)
    if os.name == "nt":
        _make_hard_links(folder, links)
        return
    for link in list(folder.rglob("*")):
        if link.is_symlink() and not link.exists():
            link.unlink()
    _make_symbolic_links(folder, links)


def link_build_tools(prefix: Path) -> Path:
    """Make the build folder anew from the packages that are there now, and return it."""
    folder = build_folder(prefix)
    shutil.rmtree(folder, ignore_errors=True)
    _make_symbolic_links(folder, _host_compiler_links(prefix))
    if nvcc := find_nvcc(prefix):
        links = {**_header_and_library_links(prefix), "lib64": folder / "lib", "nvvm": nvcc.parent.parent / "nvvm"}
        links |= {f"bin/{name}": nvcc.parent / name for name in _NVCC_HELPERS if (nvcc.parent / name).exists()}
        _make_symbolic_links(folder, links)
        _write_launcher(folder / "bin" / "nvcc", nvcc)
    return folder


def dll_folders(prefix: Path) -> list[Path]:
    """Return the folders that hold the CUDA libraries on Windows."""
    return list(dict.fromkeys(path.parent for _, path in _runtime_files(prefix) if path.suffix == ".dll"))


def _conda_files(prefix: Path, pattern: str) -> Iterator[str]:
    """Yield the files of the conda packages whose records match a glob. conda puts them among all other packages'."""
    for record in read_records(prefix, pattern).records:
        yield from record.files


def _runtime_files(prefix: Path) -> Iterator[tuple[PurePosixPath, Path]]:
    """Yield each file of the CUDA packages, with its path within its package first."""
    for package in nvidia_wheel_folders(prefix):
        for path in sorted(package.rglob("*")):
            yield PurePosixPath(path.relative_to(package).as_posix()), path
    for package_name in _RUNTIME_CONDA_PACKAGES:
        for name in _conda_files(prefix, f"{package_name}-[0-9]*"):
            yield PurePosixPath(name.removeprefix("Library/")), prefix / name


def _runtime_links(prefix: Path) -> _Links:
    links: _Links = {}
    for place, path in _runtime_files(prefix):
        if place.suffix == ".bc":  # conda keeps libdevice under lib, and XLA looks where a toolkit has it
            place = PurePosixPath("nvvm", "libdevice", place.name)
        is_of_toolkit = place.parts[0] in ("bin", "include", "lib", "nvvm") and place.suffix not in (".py", ".pyc")
        if is_of_toolkit and path.is_file():
            links.setdefault(str(place), path)
    return links


def _host_compiler_links(prefix: Path) -> _Links:
    links: _Links = {}
    for name, aliases in _COMPILER_NAMES.items():
        if compiler := find_compiler(prefix, name):
            links |= {f"bin/{alias}": compiler for alias in aliases}
    return links


def _header_and_library_links(prefix: Path) -> _Links:
    """Return the links for `include` and `lib`. nvcc's own headers come first, so that they match it."""
    paths: list[Path] = []
    for root in (*sorted(prefix.glob("targets/*")), *nvidia_wheel_folders(prefix)):
        paths += [*sorted(root.glob("include/*")), *sorted(root.glob("lib/*"))]
    paths += [prefix / name for name in _conda_files(prefix, "*cudnn*") if re.fullmatch(r"(include|lib)/[^/]+", name)]
    links: _Links = {}
    for path in paths:
        if not path.name.startswith("__"):  # as Python's own files in a wheel do
            links.setdefault(f"{path.parent.name}/{path.name}", path)
    for name, path in list(links.items()):
        if library := _VERSIONED_LIBRARY.fullmatch(name):
            links.setdefault(library[1], path)
    return links


def _make_symbolic_links(folder: Path, links: Mapping[str, Path]) -> None:
    """Make the links that are not there yet. They are relative, so that a copy of the environment uses its own."""
    for name, target in links.items():
        link = folder / name
        if not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(target.parent.resolve() / target.name, link.parent.resolve()))


def _make_hard_links(folder: Path, links: Mapping[str, Path]) -> None:
    """Make a folder anew on Windows, where symbolic links need privileges. The large libraries are left out."""
    shutil.rmtree(folder, ignore_errors=True)
    if links:
        (folder / "bin").mkdir(parents=True, exist_ok=True)
    for name, target in links.items():
        link = folder / name
        if target.suffix not in (".dll", ".lib") and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.hardlink_to(target)
            except OSError:
                shutil.copyfile(target, link)


def _write_launcher(path: Path, nvcc: Path) -> None:
    """Write a script that runs nvcc. A link would not do: nvcc seeks its parts beside the name it was called by."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {quote(nvcc, "bash")} "$@"\n', encoding="utf-8")
    path.chmod(0o755)
