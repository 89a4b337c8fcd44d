"""Finding the programs that solve and install conda packages on this machine."""

from __future__ import annotations

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from gpuenv._resolve.conda.client import Conda
from gpuenv._resolve.conda.libmambapy_backend import LibmambapyBackend
from gpuenv._resolve.conda.mamba_backend import MambaBackend


def find_conda(*, will_solve: bool = True) -> Conda | None:
    """Return a client for conda's packages, or None if only a venv can be made.

    With `will_solve`, the solver starts loading at once. Without it, it loads only if it is asked to solve.
    """
    if find_spec("conda") and find_spec("libmambapy"):
        backend = LibmambapyBackend(will_solve=will_solve)
        mamba = _find_mamba(Path(sys.prefix, "bin"), Path(sys.prefix, "Library", "bin"))
        installer = [mamba] if mamba else [sys.executable, "-P", "-m", "conda"]
        return Conda(backend, installer=installer, activator="conda")
    if mamba := _find_mamba():
        return Conda(MambaBackend(mamba), installer=[mamba], activator=Path(mamba).stem)
    return None


def _find_mamba(*folders: Path) -> str | None:
    """Return the path of mamba, or else of micromamba, in these folders or on PATH."""
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])
    return shutil.which("mamba", path=path) or shutil.which("micromamba", path=path)
