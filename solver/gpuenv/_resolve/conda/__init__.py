"""The conda side of resolving: libmambapy inside a conda installation, else a mamba or micromamba on PATH."""

from gpuenv._resolve.conda.client import Conda
from gpuenv._resolve.conda.discovery import find_conda

__all__ = ["Conda", "find_conda"]
