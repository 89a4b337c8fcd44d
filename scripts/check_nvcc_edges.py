"""Compile a kernel with the last gcc and clang that each nvcc should take, and with the first that it should refuse.

It installs nvcc and a dozen compilers from conda-forge, several gigabytes, with the micromamba on PATH: not for CI.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.load import Toolchains
from gpuenv._catalog.toolchain.ranges import newest_major
from gpuenv._host.build_tools import parse_banner

KERNEL = """
#include <vector>
__global__ void twice(float *values) { values[threadIdx.x] *= 2; }
void launch(std::vector<float> &values) { twice<<<1, values.size()>>>(values.data()); }
"""
# clang needs a C++ library, and takes one that every nvcc here can parse.
PACKAGES = {"gcc": ("gxx_linux-64={}",), "clang": ("clangxx={}", "gxx_linux-64=12")}
DRIVERS = {"gcc": "bin/*-linux-gnu-g++", "clang": "bin/clang++"}
REFUSALS = {"gcc": "unsupported GNU version", "clang": "unsupported clang version"}


def environment(folder: Path, *specs: str) -> Path:
    if not (folder / "conda-meta").is_dir():
        command = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", str(folder)]
        subprocess.run([*command, *specs], check=True, env={**os.environ, "CONDA_OVERRIDE_CUDA": "13"})
    return folder


def outcome(nvcc: Path, compiler: Path, family: str, work: Path) -> str:
    command = [str(nvcc), "-ccbin", str(compiler), "-arch=sm_75", "-c", "kernel.cu"]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return "compiles"
    return "refused" if REFUSALS[family] in done.stderr else f"fails: {done.stderr.strip()[-300:]}"


def check(cuda: str, work: Path) -> bool:
    toolkit = environment(work / f"nvcc-{cuda}", f"cuda-nvcc-impl={cuda}")
    record = next(toolkit.glob("conda-meta/cuda-nvcc-impl-*.json"))
    version, agreed = record.name.split("-")[3], True
    nvcc = Toolchains(Database()).tools.nvcc(version)
    if nvcc is None:
        sys.exit(f"The database has no nvcc {version}.")
    for family, specs in PACKAGES.items():
        last = int(newest_major(nvcc.accepts[family]) or 0)
        for number, expected in ((last, "compiles"), (last + 1, "refused")):
            prefix = environment(
                work / f"{family}-{number}", "sysroot_linux-64=2.28", *(s.format(number) for s in specs)
            )
            compiler = next(prefix.glob(DRIVERS[family]))
            banner = subprocess.run([compiler, "-v"], capture_output=True, text=True, check=False).stderr
            seen = outcome(toolkit / "bin" / "nvcc", compiler, family, work)
            agreed &= seen == expected
            verdict = "as recorded" if seen == expected else f"BUT THE RANGE IS {nvcc.accepts[family]}"
            print(f"nvcc {version}  {parse_banner(banner)!s:13} {seen:9} {verdict}", flush=True)
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cudas", nargs="*", default=["12.2", "12.6", "12.9", "13.0"], metavar="CUDA")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the environments here, for another run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.keep or Path(temporary)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        (work / "kernel.cu").write_text(KERNEL, encoding="utf-8")
        results = [check(cuda, work) for cuda in arguments.cudas]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
