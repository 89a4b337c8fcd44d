"""One folder, laid out as NVIDIA installs a toolkit, that links to the build tools scattered through an environment.

Build systems expect bin/nvcc, include and lib64 under one CUDA_HOME. conda keeps them apart, and NVIDIA's wheels lack
the unversioned names by which a linker finds a library.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuenv._base.prefix import site_packages

_COMPILERS = {"gcc": ("gcc", "cc"), "g++": ("g++", "c++")}
_LIBRARY = re.compile(r"(.+\.so)(?:\.\d+)*")


def tools_folder(prefix: Path) -> Path:
    return prefix / "etc" / "gpuenv" / "toolchain"


def _wheels(prefix: Path) -> list[Path]:
    return [package for site in site_packages(prefix) for package in sorted(site.glob("nvidia/*"))]


def find_nvcc(prefix: Path) -> Path | None:
    folders = [prefix / "bin", prefix / "Library" / "bin", *(package / "bin" for package in _wheels(prefix))]
    return next(
        (path for folder in folders for name in ("nvcc", "nvcc.exe") if (path := folder / name).is_file()), None
    )


def nvcc_version(prefix: Path) -> str | None:
    """As major.minor, from the packages' records."""
    records = [*prefix.glob("conda-meta/cuda-nvcc-[0-9]*.json")]
    records += [record for site in site_packages(prefix) for record in site.glob("nvidia_cuda_nvcc-*.dist-info")]
    return next((found[1] for record in records if (found := re.search(r"nvcc-(\d+\.\d+)", record.name))), None)


def find_compiler(prefix: Path, name: str) -> Path | None:
    """gcc, g++, clang or clang++. conda's gcc has the name of its target in front."""
    found = [*sorted(prefix.glob(f"bin/*-conda*-linux-gnu-{name}")), prefix / "bin" / name]
    return next((path for path in found if path.is_file()), None)


def _cudnn_files(prefix: Path) -> Iterator[Path]:
    """conda puts these among all other packages' files."""
    for record in sorted(prefix.glob("conda-meta/*cudnn*.json")):
        with suppress(OSError, ValueError):
            names = json.loads(record.read_bytes()).get("files", ())
            yield from (prefix / name for name in names if re.fullmatch(r"(include|lib)/[^/]+", name))


def _links(prefix: Path) -> dict[str, Path]:
    """nvcc's own headers come first, so that they match it."""
    roots = [*sorted(prefix.glob("targets/*")), *_wheels(prefix)]
    files = [path for root in roots for part in ("include", "lib") for path in sorted((root / part).glob("*"))]
    links: dict[str, Path] = {}
    for path in (*files, *_cudnn_files(prefix)):
        if not path.name.startswith("__"):
            links.setdefault(f"{path.parent.name}/{path.name}", path)
    for path in [path for name, path in links.items() if name.startswith("lib/")]:
        if library := _LIBRARY.fullmatch(path.name):
            links.setdefault(f"lib/{library[1]}", path)
    return links


def link_tools(prefix: Path) -> Path:
    """Make the folder anew, from the packages that are there now."""
    folder, nvcc = tools_folder(prefix), find_nvcc(prefix)
    shutil.rmtree(folder, ignore_errors=True)
    links: dict[str, Path] = {}
    for name, aliases in _COMPILERS.items():
        if compiler := find_compiler(prefix, name):
            links |= {f"bin/{alias}": compiler for alias in aliases}
    if nvcc:
        home = nvcc.parent.parent
        links |= _links(prefix) | {"lib64": folder / "lib", "nvvm": home / "nvvm"}
        helpers = ("ptxas", "fatbinary", "nvlink", "bin2c", "cudafe++", "crt")
        links |= {f"bin/{name}": nvcc.parent / name for name in helpers if (nvcc.parent / name).exists()}
    for name, target in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(
            os.path.relpath(target.parent.resolve() / target.name, (folder / name).parent.resolve())
        )
    if nvcc:  # It looks for its parts beside the name that it was called by, so a link would not do.
        (folder / "bin").mkdir(exist_ok=True)
        (folder / "bin" / "nvcc").write_text(f'#!/bin/sh\nexec {shlex.quote(str(nvcc))} "$@"\n', encoding="utf-8")
        (folder / "bin" / "nvcc").chmod(0o755)
    return folder
