"""Finding the build tools and frameworks that are installed on this machine."""

from __future__ import annotations

import os
import re
import subprocess
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from gpuenv._base.conda_records import record_paths
from gpuenv._base.errors import OutsideError
from gpuenv._base.prefix import site_packages
from gpuenv._base.process import capture
from gpuenv._base.text import glob_or_empty
from gpuenv._catalog.toolchain.judge import Tools
from gpuenv._catalog.toolchain.ranges import Tool, tool
from gpuenv._host.machine import Machine

_TIMEOUT = 10
_VERSION = r"(\d+\.\d+(?:\.\d+)?)"
# Apple's clang has numbers of its own, to which no range applies; it passes as the clang of that number.
_BANNERS = (
    ("clang", rf"clang version {_VERSION}"),
    ("gcc", rf"(?m)^gcc version {_VERSION}"),
    ("msvc", rf"C/C\+\+[^\n]*? {_VERSION}"),
)


def _output(program: str, *arguments: str) -> str:
    """Return all that a program prints, or nothing if it cannot be run or hangs."""
    try:
        done = capture([program, *arguments], {"LC_ALL": "C"}, timeout=_TIMEOUT)
    except (OutsideError, subprocess.TimeoutExpired):
        return ""
    return done.out + done.err


def _ask_version(name: str, program: str | None, before: str) -> Tool | None:
    """Run `program --version`, and read the version that follows the text `before`."""
    if program is None:
        return None
    found = re.search(before + _VERSION, _output(program, "--version"))
    return tool(name, found[1], program) if found else None


def parse_banner(text: str, path: str | None = None) -> Tool | None:
    """Return the compiler that printed this in answer to `g++ -v`, `clang++ -v` or `cl`."""
    for family, pattern in _BANNERS:
        if found := re.search(pattern, text):
            return tool(family, found[1], path)
    return None


def _compiler_names(machine: Machine) -> list[str]:
    """Return the C++ compilers to look for: those that variables name, the usual ones, then the numbered ones."""
    names = []
    for variable in ("CUDAHOSTCXX", "CXX"):
        value = machine.environ.get(variable, "")
        # A launcher such as ccache may come before the compiler, and flags after it.
        names += [word for word in (value, *value.split()) if re.search(r"\+\+|\bcl\b", word)]
    if machine.system == "win":
        return [*names, "cl"]
    return [*names, "g++", "clang++", *_numbered_compilers(machine)]


def _numbered_compilers(machine: Machine) -> list[str]:
    """Return the names such as g++-12 on PATH, newest first."""
    majors = {}
    for folder in filter(None, machine.environ.get("PATH", "").split(os.pathsep)):
        for path in glob_or_empty(Path(folder), "*++-[0-9]*"):
            if found := re.fullmatch(r"(?:g|clang)\+\+-(\d+)(?:\.\d+)?", path.name):
                majors[path.name] = int(found[1])
    return sorted(majors, key=lambda name: (-majors[name], name))


def _compilers(machine: Machine) -> Iterator[Tool]:
    """Yield the installed compilers: the one that a build would take, then the others, newest first."""
    arguments = [] if machine.system == "win" else ["-v"]
    seen = set()
    for path in filter(None, map(machine.which, _compiler_names(machine))):
        real = os.path.realpath(path)
        if real in seen and "ccache" not in real:  # every one of ccache's links leads to ccache itself
            continue
        seen.add(real)
        if compiler := parse_banner(_output(path, *arguments), path):
            yield compiler


def _bazel(machine: Machine) -> tuple[Tool | None, bool]:
    """Return Bazel's version, and whether the command is Bazelisk, which is never run: it would download a Bazel."""
    if (path := machine.which("bazel")) is None:
        return None, machine.which("bazelisk") is not None
    real = Path(os.path.realpath(path))
    # Bazel ends in a zip that holds its version. Old releases start a server just to say it.
    for file in (real, real.with_name("bazel-real")):
        with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            if found := re.match(_VERSION, archive.read("build-label.txt").decode(errors="replace")):
                return tool("bazel", found[1], path), False
    with suppress(OSError), real.open("rb") as program:
        if "bazelisk" in real.name or b"bazelbuild/bazelisk" in program.read(32 << 20):
            return None, True
    return _ask_version("bazel", path, "bazel "), False


def _find_nvcc(machine: Machine) -> str | None:
    """Return the nvcc that CUDA_HOME or CUDA_PATH names, or else the one on PATH or in the usual place."""
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        home = machine.environ.get(variable)
        if home and (path := machine.which(str(Path(home, "bin", "nvcc")))):
            return path
    if path := machine.which("nvcc"):
        return os.path.realpath(path)
    return machine.which(str(machine.path("/usr/local/cuda/bin/nvcc")))


def _find_cudnn_home(machine: Machine, nvcc: Tool | None) -> str | None:
    """Return the first of the usual folders that has cuDNN's header."""
    toolkit = str(Path(nvcc.path).parent.parent) if nvcc and nvcc.path else None
    homes = (machine.environ.get("CUDNN_PATH"), toolkit, machine.environ.get("CONDA_PREFIX"), str(machine.path("/usr")))
    return next((home for home in homes if home and os.path.exists(Path(home, "include", "cudnn.h"))), None)


def probe_tools(machine: Machine) -> Tools:
    """Return the compilers and other build tools that are installed."""
    bazel, bazelisk = _bazel(machine)
    nvcc = _ask_version("nvcc", _find_nvcc(machine), ", V")
    return Tools(
        compilers=tuple(_compilers(machine)),
        bazel=bazel,
        cmake=_ask_version("cmake", machine.which("cmake"), "cmake version "),
        nvcc=nvcc,
        python=_ask_version("python", machine.which("python"), "Python "),
        bazelisk=bazelisk,
        cudnn_home=_find_cudnn_home(machine, nvcc),
        probed=True,
    )


def active_release(machine: Machine, package: str) -> tuple[str, list[str]] | None:
    """Return the version of a package in the active environment, and the names of conda's records there.

    The list of names is empty unless conda installed the package.
    """
    prefix = machine.environ.get("VIRTUAL_ENV") or machine.environ.get("CONDA_PREFIX")
    if not prefix:
        return None
    folders = [str(folder) for folder in site_packages(Path(prefix))]
    found = next(iter(distributions(name=package, path=folders)), None)
    if found is None or not found.version:
        return None
    if "conda" not in (found.read_text("INSTALLER") or ""):
        return found.version, []
    return found.version, [record.stem for record in record_paths(Path(prefix))]
