"""The conda side: conda's own solver inside a conda installation, else a mamba or micromamba on PATH."""

from __future__ import annotations

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from gpuenv._resolve.conda.backends import Backend, CondaApi, Mamba
from gpuenv._resolve.conda.client import Conda

__all__ = ["Conda", "find_conda"]


def _mamba(*folders: Path) -> str | None:
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])
    return shutil.which("mamba", path=path) or shutil.which("micromamba", path=path)


def find_conda(*, will_solve: bool = True) -> Conda | None:
    """None means that only a venv can be made. Without `will_solve`, conda loads its solver only if asked to."""
    backend: Backend
    if find_spec("conda") and find_spec("conda_libmamba_solver"):
        backend = CondaApi(will_solve=will_solve)
        mamba = _mamba(Path(sys.prefix, "bin"), Path(sys.prefix, "Library", "bin"))
        return Conda(backend, [mamba] if mamba else [sys.executable, "-P", "-m", "conda"], "conda")
    if mamba := _mamba():
        return Conda(Mamba(mamba), [mamba], Path(mamba).stem)
    return None
