"""Modules for import names whose own package is source code that downloads things as it builds."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.prefix import site_packages
from gpuenv._environment.activation.shells import HEADER

_FIRST_LINE = f"# {HEADER}"


def is_forwarder(path: Path) -> bool:
    """Tell whether a file is one of the modules that `provide_modules` writes."""
    if path.name != "__init__.py":
        return False
    with path.open("rb") as file:
        return file.read(len(_FIRST_LINE)) == _FIRST_LINE.encode()


def provide_modules(prefix: Path, modules: Mapping[str, str]) -> None:
    """`modules` gives, for each name, the installed module that it stands for. Earlier ones are taken away."""
    for site in site_packages(prefix):
        for package in [path for path in site.glob("*/__init__.py") if path.is_file() and is_forwarder(path)]:
            shutil.rmtree(package.parent)
        for name, real in modules.items():
            for package in sorted((site / real).glob("**/__init__.py")) if not (site / name).exists() else ():
                inner = package.parent.relative_to(site / real)
                lines = [_FIRST_LINE, f"from {'.'.join((real, *inner.parts))} import *"]
                version = [] if inner.parts else [f"from {real} import __version__"]
                replace_file(site / name / inner / "__init__.py", "\n".join([*lines, *version, ""]).encode())
