"""Proving an environment's nvcc: it compiles a kernel, and the result has code for the GPUs."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from gpuenv._base.prefix import activated
from gpuenv._base.process import capture
from gpuenv._catalog.binaries.fatbin import fat_binaries
from gpuenv._core.model import Finding
from gpuenv._environment.activation.tools_home import find_compiler, find_nvcc, nvcc_version, tools_folder

_KERNEL = """
#include <vector>
__global__ void twice(float *values) { values[threadIdx.x] *= 2; }
void launch(float *values, const std::vector<int> &sizes) { twice<<<1, sizes[0]>>>(values); }
"""


def try_compiling(prefix: Path) -> tuple[str | None, list[Finding]]:
    """What passed, in words, or why it failed. Neither if a tool is the user's to install, and is not there yet."""
    if (nvcc := find_nvcc(prefix)) is None:
        return None, []
    env = activated(prefix)
    is_own = find_compiler(prefix, "g++") is not None
    if not (is_own or any(shutil.which(name, path=env["PATH"]) for name in ("g++", "cl"))):
        return None, []
    numbers = (env.get("CUDAARCHS") or "").split(";")
    # Where clang is the environment's compiler, it compiles the GPU code too, and nvcc may refuse it.
    clang = find_compiler(prefix, "clang++") if (env.get("CUDAHOSTCXX") or "").endswith("clang++") else None
    name, command = f"nvcc {nvcc_version(prefix)}", [str(nvcc)]
    if clang:  # In its default dialect, gcc's headers use a __float128 that GPU code lacks.
        name = f"clang with CUDA {nvcc_version(prefix)}"
        command = [str(clang), "-std=c++17", f"--cuda-path={tools_folder(prefix)}"]
    flag = "--cuda-gpu-arch=sm_{0}" if clang else "-gencode=arch=compute_{0},code=sm_{0}"
    command += [flag.format(number) for number in numbers if number]
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        Path(folder, "kernel.cu").write_text(_KERNEL, encoding="utf-8")
        done = capture([*command, "-c", "kernel.cu", "-o", "kernel.o"], env, folder=folder)
        found = set()
        if done.status == 0:
            with Path(folder, "kernel.o").open("rb") as file:
                found = {image.target for images in fat_binaries(file) for image in images}
    if found and set(filter(None, numbers)) <= set(map(str, found)):
        built = ", ".join(str(target.capability) for target in sorted(found) if not target.ptx)
        return f"{name} compiled a kernel for {built}", []
    said = " ".join((done.err or done.out).split())[:500] or "Its output has no code for the GPUs."
    if is_own:
        return None, [
            Finding("compiler-unsupported", "error", f"The environment's {name} cannot compile a kernel. {said}")
        ]
    message = f"The environment's nvcc cannot compile a kernel with the system's compiler. {said}"
    fix = "In the activated environment, gpuenv toolchain names the compilers that will do."
    return None, [Finding("compiler-unsupported", "warning", message, fix)]
