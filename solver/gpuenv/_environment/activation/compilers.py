"""Finding the compilers that an environment's packages have brought."""

from __future__ import annotations

import re
from pathlib import Path

from gpuenv._base.conda_records import record_names
from gpuenv._base.prefix import site_packages


def nvidia_wheel_folders(prefix: Path) -> list[Path]:
    """Return the folders of NVIDIA's wheels, each of which has its own `bin`, `include` and `lib`."""
    return [folder for site in site_packages(prefix) for folder in sorted(site.glob("nvidia/*"))]


def find_nvcc(prefix: Path) -> Path | None:
    """Return conda's nvcc, or else that of NVIDIA's wheel."""
    for root in (prefix, prefix / "Library", *nvidia_wheel_folders(prefix)):
        for name in ("nvcc", "nvcc.exe"):
            if (root / "bin" / name).is_file():
                return root / "bin" / name
    return None


def nvcc_version(prefix: Path) -> str | None:
    """Return nvcc's version as major.minor, from the names of the packages' records."""
    versions = [record.version for record in record_names(prefix) if record.name == "cuda-nvcc"]
    for site in site_packages(prefix):
        versions += [info.name.partition("-")[2] for info in site.glob("nvidia_cuda_nvcc-*.dist-info")]
    for version in versions:
        if found := re.match(r"\d+\.\d+", version):
            return found[0]
    return None


def find_compiler(prefix: Path, name: str) -> Path | None:
    """Return the environment's gcc, g++, clang or clang++. conda's gcc has the name of its target in front."""
    candidates = [*sorted(prefix.glob(f"bin/*-conda*-linux-gnu-{name}")), prefix / "bin" / name]
    return next((path for path in candidates if path.is_file()), None)
