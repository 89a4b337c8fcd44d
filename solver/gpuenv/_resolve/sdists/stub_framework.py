"""An empty stand-in for a framework such as torch, which answers to any attribute and any submodule.

It is copied into a scratch venv under the framework's name, so that a setup.py which imports the framework can tell its
requirements. Nothing is built with it.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import json
import os
import sys
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

__version__, _CUDA = json.loads(os.environ["GPUENV_STAND_INS"])[__name__]


def _attribute(name: str) -> Any:
    """Return a harmless value for an attribute of the framework or of one of its submodules."""
    setuptools = importlib.import_module("setuptools")
    if name.startswith("__"):
        raise AttributeError(name)
    if name == "BuildExtension":
        base = importlib.import_module("setuptools.command.build_ext").build_ext
        return type(name, (base,), {"with_options": classmethod(lambda cls, **_: cls)})
    if name.endswith("Extension"):
        return lambda name, sources, *_, **__: setuptools.Extension(name, [])
    if name == "version":
        return MagicMock(cuda=_CUDA, hip=None, __version__=__version__)
    if name == "cuda":
        return MagicMock(is_available=lambda: False, device_count=lambda: 0)
    if name.endswith("_HOME"):  # such as CUDA_HOME
        return None
    if name.startswith("IS_"):  # such as IS_WINDOWS
        return False
    return MagicMock()


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes every submodule of the framework importable, as an empty one."""

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if not fullname.startswith(f"{__name__}."):
            return None
        return importlib.machinery.ModuleSpec(fullname, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _attribute


__getattr__ = _attribute
sys.meta_path.insert(0, _Submodules())
