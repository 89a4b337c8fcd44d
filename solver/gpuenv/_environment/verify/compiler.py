"""Proving an environment's nvcc: it compiles a kernel, and the result has code for the GPUs."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpuenv._base.prefix import Variables, activated
from gpuenv._base.process import ProcessResult, capture
from gpuenv._catalog.binaries.fatbin import fat_binaries
from gpuenv._core.model import CodeTarget, Finding
from gpuenv._environment.activation.compilers import find_compiler, find_nvcc, nvcc_version
from gpuenv._environment.activation.toolkit_links import build_folder

_KERNEL = """
#include <vector>
__global__ void twice(float *values) { values[threadIdx.x] *= 2; }
void launch(float *values, const std::vector<int> &sizes) { twice<<<1, sizes[0]>>>(values); }
"""


def try_compiling(prefix: Path) -> tuple[str | None, list[Finding]]:
    """Compile a kernel, and return in words what passed, or else the findings on why it failed.

    There is neither if a tool is the user's to install, and is not there yet.
    """
    nvcc = find_nvcc(prefix)
    if nvcc is None:
        return None, []
    env = activated(prefix)
    has_own_compiler = find_compiler(prefix, "g++") is not None
    if not has_own_compiler and not any(shutil.which(name, path=env["PATH"]) for name in ("g++", "cl")):
        return None, []
    architectures = [number for number in (env.get("CUDAARCHS") or "").split(";") if number]
    name, command = _compiler_command(prefix, nvcc, architectures, env)
    done, targets = _compile_kernel(command, env)
    if targets and set(architectures) <= set(map(str, targets)):
        capabilities = ", ".join(str(target.capability) for target in sorted(targets) if not target.ptx)
        return f"{name} compiled a kernel for {capabilities}", []
    return None, [_failure(name, done, has_own_compiler=has_own_compiler)]


def _compiler_command(prefix: Path, nvcc: Path, architectures: Sequence[str], env: Variables) -> tuple[str, list[str]]:
    """Return the compiler's name for messages, and its command without the files.

    Where clang is the environment's compiler, it compiles the GPU code too, and nvcc may refuse it.
    """
    uses_clang = (env.get("CUDAHOSTCXX") or "").endswith("clang++")
    if uses_clang and (clang := find_compiler(prefix, "clang++")):
        # In its default dialect, gcc's headers use a __float128 that GPU code lacks.
        command = [str(clang), "-std=c++17", f"--cuda-path={build_folder(prefix)}"]
        command += [f"--cuda-gpu-arch=sm_{number}" for number in architectures]
        return f"clang with CUDA {nvcc_version(prefix)}", command
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures]
    return f"nvcc {nvcc_version(prefix)}", [str(nvcc), *flags]


def _compile_kernel(command: Sequence[str], env: Variables) -> tuple[ProcessResult, set[CodeTarget]]:
    """Return how the compiler ended, and the GPUs that its output has code for."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        Path(folder, "kernel.cu").write_text(_KERNEL, encoding="utf-8")
        done = capture([*command, "-c", "kernel.cu", "-o", "kernel.o"], env, folder=folder)
        if done.status != 0:
            return done, set()
        with Path(folder, "kernel.o").open("rb") as file:
            return done, {image.target for images in fat_binaries(file) for image in images}


def _failure(name: str, done: ProcessResult, *, has_own_compiler: bool) -> Finding:
    """Return an error if the environment brought every tool, and a warning if the system's compiler had a part."""
    output = " ".join((done.err or done.out).split())[:500] or "Its output has no code for the GPUs."
    if has_own_compiler:
        return Finding("compiler-unsupported", "error", f"The environment's {name} cannot compile a kernel. {output}")
    message = f"The environment's nvcc cannot compile a kernel with the system's compiler. {output}"
    fix = "In the activated environment, gpuenv toolchain names the compilers that will do."
    return Finding("compiler-unsupported", "warning", message, fix)
