"""The names under which an installed package is imported, read from its list of files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gpuenv._base.text import read_or_empty
from gpuenv._environment.inventory import InstalledPackage

_MODULE_FILE = re.compile(r"(?P<name>\w+)(\.py|(\.[\w-]+)?\.(so|pyd))")
# What wheels ship by mistake or for their own use. Importing one may run a program.
_NOT_FOR_IMPORT = re.compile(r"_.*|(test|doc|example|sample|script|benchmark|tool)s?|testing|test_.*|setup|conftest")


def site_files(package: InstalledPackage) -> list[str]:
    """Return the paths of a package's files within site-packages."""
    if package.manager == "pip":
        return [name for name in package.files if not name.startswith("../")]
    return [name.partition("site-packages/")[2] for name in package.files if "site-packages/" in name]


def modules_of(package: InstalledPackage) -> list[str]:
    """Return its outermost modules, the one with the most files first.

    A namespace is not among them, since any package may add to it: protobuf has `google.protobuf`, and not `google`.
    """
    files = site_files(package)
    packages = {name.removesuffix("/__init__.py") for name in files if name.endswith("/__init__.py")}
    counts: Counter[str] = Counter()
    for name in files:
        *folders, file_name = name.split("/")
        match = _MODULE_FILE.fullmatch(file_name)
        if match is None or not all(folder.isidentifier() for folder in folders):
            continue
        if module := _outermost_module(folders, match["name"], packages, is_python=file_name.endswith(".py")):
            counts[module] += 1
    return [module for module, _ in counts.most_common()]


def _outermost_module(folders: list[str], stem: str, packages: set[str], *, is_python: bool) -> str | None:
    """Return the module that a file belongs to. `packages` are the folders that have an `__init__.py`."""
    for depth in range(1, len(folders) + 1):
        if "/".join(folders[:depth]) in packages:
            return ".".join(folders[:depth])
    if not is_python and (folders or stem.startswith("lib")):  # a plain library
        return None
    return folders[0] if folders else stem


def main_module(package: InstalledPackage) -> str | None:
    """Return the module that users of a package import: the one named after it, or else the largest public one."""
    own_name = _letters(package.name)
    modules = modules_of(package)
    if package.direct_url.editable and package.info:  # its files are elsewhere
        modules = read_or_empty(package.info / "top_level.txt").split() or [package.name.replace("-", "_")]
    for module in modules:
        if own_name in (_letters(module), _letters(module.rpartition(".")[2])):
            return module
    for module in modules:
        if not any(_NOT_FOR_IMPORT.fullmatch(part) for part in module.split(".")):
            return module
    return None


def any_python(path: str) -> str:
    """Return a file's path without the release of Python that it is for."""
    return re.sub(r"\.(cpython-|cp)\d+t?-", r".\1*-", path)


def locate_files(paths: Iterable[str], package: InstalledPackage) -> tuple[Path, ...]:
    """Return where a package installed the files that an inspection names, which may be of another Python's wheel."""
    by_path = {any_python(name.rpartition("site-packages/")[2]): name for name in package.files}
    names = [by_path.get(any_python(path)) for path in paths]
    return tuple(package.root / name for name in names if name)


def _letters(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()
