"""Copied under a framework's name, so that a setup.py which imports it can tell its requirements. Nothing is built."""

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
    return None if name.endswith("_HOME") else False if name.startswith("IS_") else MagicMock()


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        is_ours = fullname.startswith(f"{__name__}.")
        return importlib.machinery.ModuleSpec(fullname, self, is_package=True) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _attribute


__getattr__ = _attribute
sys.meta_path.insert(0, _Submodules())
