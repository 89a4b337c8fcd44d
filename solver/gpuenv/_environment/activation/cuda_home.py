"""One folder, laid out like a CUDA toolkit, that links to the libraries scattered through an environment.

Putting that folder alone on LD_LIBRARY_PATH keeps the environment's other libraries from shadowing the system's.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from gpuenv._base.prefix import site_packages

_CONDA_PACKAGES = ("cudatoolkit", "cudnn", "libcudnn")


def toolkit_folder(prefix: Path) -> Path:
    return prefix / "etc" / "gpuenv" / "cuda"


def _files(prefix: Path) -> Iterator[tuple[PurePosixPath, Path]]:
    """Each file of the CUDA packages, by its path within its package."""
    for site in site_packages(prefix):
        for package in sorted(site.glob("nvidia/*")):
            for path in sorted(package.rglob("*")):
                yield PurePosixPath(path.relative_to(package).as_posix()), path
    for record in sorted(prefix.glob("conda-meta/*.json")):
        if record.name.rsplit("-", 2)[0] in _CONDA_PACKAGES:
            for name in json.loads(record.read_bytes()).get("files", ()):
                yield PurePosixPath(name.replace("\\", "/").removeprefix("Library/")), prefix / name


def library_folders(prefix: Path) -> list[Path]:
    """For Windows: the folders that hold the DLLs."""
    return list(dict.fromkeys(path.parent for inner, path in _files(prefix) if inner.suffix == ".dll"))


def _copy_toolkit(folder: Path, links: Mapping[Path, Path]) -> None:
    """Symbolic links need privileges on Windows. The DLLs stay where they are, and the small rest is hard-linked."""
    shutil.rmtree(folder, ignore_errors=True)
    if links:
        (folder / "bin").mkdir(parents=True, exist_ok=True)
    for link, target in links.items():
        if target.suffix not in (".dll", ".lib") and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.hardlink_to(target)
            except OSError:
                shutil.copyfile(target, link)


def link_toolkit(prefix: Path) -> None:
    """Bring the links in line with the packages that are there now."""
    folder = toolkit_folder(prefix)
    links: dict[Path, Path] = {}
    for inner, path in _files(prefix):
        if inner.suffix == ".bc":  # conda keeps libdevice under lib, and XLA looks where a toolkit has it
            inner = PurePosixPath("nvvm", "libdevice", inner.name)
        wanted = inner.parts[0] in ("bin", "include", "lib", "nvvm") and inner.suffix not in (".py", ".pyc")
        if wanted and path.is_file():
            links.setdefault(folder / inner, path)
    if os.name == "nt":
        _copy_toolkit(folder, links)
        return
    for link in list(folder.rglob("*")):
        if link.is_symlink() and not link.exists():
            link.unlink()
    for link, target in links.items():
        if not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(target.parent.resolve() / target.name, link.parent.resolve()))
