"""Compile CUDA code in environments from `gpuenv create --build-tools`, and look for the target's code in it.

The machine's own compilers are kept off PATH. It needs no GPU, and downloads several gigabytes: not for CI.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpuenv._base.prefix import activated
from gpuenv._catalog.binaries.library import read_library
from gpuenv._core.model import Capability, CodeTarget

SOURCES = Path(__file__).parent / "build_tools"
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="saxpy", ext_modules=[CUDAExtension("saxpy", ["extension.cu"])], cmdclass={"build_ext": BuildExtension})
"""
# Each with the file that it must leave.
BUILDS = {
    "PyTorch extension": ("python -m pip install --no-build-isolation --no-deps --target site .", "site/saxpy*.so"),
    "CMake with cuBLAS": ("cmake -G Ninja -B cmake . && cmake --build cmake", "cmake/libblas.so"),
    "nvcc by hand": ('nvcc -arch="sm_$CUDAARCHS" standalone.cu -o standalone', "standalone"),
}
_BUILD_TOOL = re.compile(
    r"(.*-)?(nvcc|gcc|g\+\+|cc|c\+\+|cpp|clang.*|as|ld.*|ar|c?make|ninja|python.*|pip.*)(-[\d.]+)?"
)


def bare_path(folder: Path) -> str:
    """The system's programs without its build tools."""
    folder.mkdir(exist_ok=True)
    for program in Path("/usr/bin").iterdir():
        if not _BUILD_TOOL.fullmatch(program.name) and not (folder / program.name).is_symlink():
            (folder / program.name).symlink_to(program)
    return str(folder)


def check(spec: str, arguments: argparse.Namespace, work: Path) -> bool:
    prefix, project = work / f"env-{spec}".replace("=", ""), work / f"build-{spec}".replace("=", "")
    if not prefix.exists():
        request = ["--framework", spec, "--build-tools", "--python", arguments.python, "--source", arguments.source]
        host = ["--gpu", arguments.gpu, "--driver", arguments.driver]
        place = ["--prefix", str(prefix), "--output-dir", str(project), "--yes"]
        subprocess.run([sys.executable, "-m", "gpuenv", "create", *request, *host, *place], check=True)
    shutil.copytree(SOURCES, project, dirs_exist_ok=True)
    (project / "setup.py").write_text(SETUP, encoding="utf-8")
    start = {"PATH": bare_path(work / "bin"), "HOME": os.environ["HOME"]}
    env = {name: value for name, value in activated(prefix, start).items() if value is not None}
    target, passed = CodeTarget(Capability.parse(arguments.gpu)), True
    for title, (command, pattern) in BUILDS.items():
        began = time.monotonic()
        done = subprocess.run(command, shell=True, cwd=project, env=env, capture_output=True, text=True, check=False)
        if done.returncode:
            print(f"{spec}: {title} FAILED\n{(done.stdout + done.stderr)[-4000:]}", flush=True)
            passed = False
            continue
        library = read_library(next(project.glob(pattern)))
        found = sorted({str(code) for targets in library.code for code in targets})
        passed &= any(target in targets for targets in library.code)
        print(
            f"{spec}: {title}: code {' '.join(found)} by nvcc {library.toolkit}, {time.monotonic() - began:.0f} s",
            flush=True,
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", default=["torch==2.7.1", "torch==2.11.0"], metavar="SPEC")
    parser.add_argument("--gpu", default="9.0", metavar="CAPABILITY")
    parser.add_argument("--driver", default="580.178.04")
    parser.add_argument("--python", default="3.12")
    parser.add_argument("--source", default="pypi")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the environments and what was built here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.keep or Path(temporary)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        results = [check(spec, arguments, work) for spec in arguments.specs]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
