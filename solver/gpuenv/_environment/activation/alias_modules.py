"""Modules that forward one import name to another, as `tensorrt` to TensorRT's bindings.

They stand in for packages that are only source code which downloads things as it builds.
"""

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
    """Write a module for each name that forwards to the installed one given for it. Earlier ones are taken away."""
    for site in site_packages(prefix):
        for path in list(site.glob("*/__init__.py")):
            if path.is_file() and is_forwarder(path):
                shutil.rmtree(path.parent)
        for alias, real in modules.items():
            if not (site / alias).exists():
                _write_forwarders(site, alias, real)


def _write_forwarders(site: Path, alias: str, real: str) -> None:
    """Mirror the package `real`, and each package inside it, under the name `alias`."""
    for path in sorted((site / real).glob("**/__init__.py")):
        subpackage = path.parent.relative_to(site / real)
        lines = [_FIRST_LINE, f"from {'.'.join((real, *subpackage.parts))} import *"]
        if not subpackage.parts:
            lines.append(f"from {real} import __version__")
        replace_file(site / alias / subpackage / "__init__.py", "\n".join([*lines, ""]).encode())
